"""`mptrain.Sweep`."""

import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_cores
from mptrain.runtime.files import write_whole
from mptrain.sweep.jobs.job import Job, JobFactory
from mptrain.sweep.manager import Manager, SweepOptions
from mptrain.sweep.performers.local import LocalPerformer, Performer
from mptrain.sweep.performers.machine import Machine
from mptrain.sweep.performers.sizing import MAX_WORKERS, check_count, create_performers, time_limit
from mptrain.sweep.results.ledger import Ledger, Record
from mptrain.sweep.results.tables import Tables

Row = dict[str, Any]


class Sweep:
    """Jobs of one command, run as `mptrain sweep` runs them, into the folder `out`.

    The other keywords are flags of the command that all jobs share. For `train`, `data`, `val`
    and `test` may be arrays, as in `mptrain.train`; they are saved in `out`.

        sweep = mptrain.Sweep("runs", data=(x, y), val_split=0.2, epochs=5)
        for lr in (0.001, 0.01):
            sweep.add_job(lr=lr)
        sweep.start(on_status=print)
        rows = sweep.join()
    """

    def __init__(
        self,
        out: str | Path,
        command: str = "train",
        *,
        job_timeout: float | str | None = None,
        fail_fast: bool = False,
        mix_engines: bool = False,
        **shared: Any,
    ) -> None:
        self._out = Ledger(out).path
        self._command = command
        self._rules = SweepOptions(time_limit(job_timeout), fail_fast, mix_engines)
        self._factory = JobFactory(command, self._saved(shared))
        self._machine = Machine()
        self._jobs: dict[str, Job] = {}
        self._performers: list[LocalPerformer] = []
        self._addresses: list[tuple[str, int]] = []
        self._manager: Manager | None = None
        self._clusters: list[Any] = []
        self._open = ExitStack()

    def _saved(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings with files in place of arrays, as other processes must read them."""
        for key in ("data", "val", "test") if self._command == "train" else ():
            source = settings.get(key)
            if isinstance(source, str | os.PathLike | None):
                continue
            if not isinstance(source, Mapping):
                parts = source if isinstance(source, tuple) else (source,)
                source = dict(zip("xy", parts, strict=False))
            arrays: dict[str, Any] = {name: np.ascontiguousarray(a) for name, a in source.items()}
            digest = hashlib.sha256()
            for name, array in arrays.items():
                arrays[name] = array = array.astype(str) if array.dtype == object else array
                digest.update(f"{name} {array.shape} {array.dtype}".encode())
                digest.update(array.reshape(-1).view(np.uint8).data)
            settings[key] = path = self._out / f"data-{digest.hexdigest()[:12]}.npz"
            if not path.exists():
                self._out.mkdir(parents=True, exist_ok=True)
                with write_whole(path) as file:
                    np.savez(file, **arrays)
        return settings

    def add_job(self, **settings: Any) -> str:
        """Queue a job, before or after `start`. Returns its name, which is also its folder's."""
        job = self._factory.make(self._saved(settings))
        if job.problem and job.problem == self._factory.base.problem:
            raise InputError(job.problem)
        self._jobs.setdefault(job.name, job)
        if self._manager:
            self._manager.submit(self._manager.enter([job]))
        return job.name

    def add_performer(self, workers: int = 1, *, gpu: int | None = None) -> None:
        """Add one on this machine. If none is added, and no cluster, `start` chooses them."""
        check_count("workers", workers, MAX_WORKERS)
        gpus = [] if gpu is None else [str(gpu)]
        number = sum(bool(other.gpus) == bool(gpus) for other in self._performers)
        name = f"{'gpu' if gpus else 'cpu'}{number}"
        self._performers.append(LocalPerformer(name, self._machine, workers, gpus))
        if self._manager:
            self._manager.add_performers(self._performers[-1:])

    def add_cluster(self, address: str, workers: int = 1) -> None:
        """Add performers on the workers of the Dask scheduler at that address."""
        check_count("workers", workers, MAX_WORKERS)
        if self._manager:
            self._connect(self._manager, address, workers)
        self._addresses.append((address, workers))

    def _connect(self, manager: Manager, address: str, workers: int) -> None:
        from mptrain.sweep.performers.dask_client import Cluster

        self._clusters.append(self._open.enter_context(Cluster(address, workers)))
        manager.add_performers(self._clusters[-1].create_performers())

    def start(self, on_status: Callable[[Row], object] | None = None) -> None:
        """Begin, and return at once. `on_status` is called from other threads, one call at a
        time: as a job starts, with `status` as "running", and with its row as it ends."""
        if self._manager:
            raise InputError("the sweep has started already")
        tell = on_status or (lambda row: None)

        def on_start(job: Job, performer: Performer) -> None:
            tell({"job": job.name, "status": "running", **job.varied, "performer": performer.name})

        def on_end(record: Record) -> None:
            tell(Tables([record], list(record.varied)).rows[0])

        self._rules.on_start = on_start
        self._rules.on_end = on_end
        ledger = Ledger(self._out)
        self._open.enter_context(ledger.held())
        self._manager = manager = Manager(self._factory, ledger, self._rules)
        try:
            jobs = manager.enter(self._jobs.values())
            for address, workers in self._addresses:
                self._connect(manager, address, workers)
            if not self._performers and not self._addresses:
                # With no jobs yet, any number may come.
                likely = [job for job in jobs if not job.problem] or [
                    self._factory.base
                ] * usable_cores()
                width = self._factory.workers
                mix = self._rules.mix_engines
                self._performers = create_performers(likely, self._machine, None, width, mix)
                self._open.callback(self._performers.clear)
            manager.add_performers(self._performers)
            manager.submit(jobs)
        except BaseException:
            self.__exit__()
            raise

    def join(self) -> list[Row]:
        """Wait for all jobs, starting them if need be, and return the rows of `results.csv`."""
        if not self._manager:
            self.start()
        manager = self._manager
        assert manager

        def tend() -> None:
            for cluster in self._clusters:
                manager.add_performers(cluster.create_performers())

        with self._open:
            try:
                manager.join(tend)
            finally:
                self._manager = None
                self._clusters = []
                tables = manager.ledger.write_tables()
        return tables.rows

    def stop(self) -> None:
        """Have running jobs save and end, and begin no more. `join` waits for that."""
        if self._manager:
            self._manager.stop()

    def clear(self) -> None:
        """Forget the jobs that are waiting or, if the sweep is not running, all. Folders stay."""
        if self._manager:
            self._manager.clear()
        self._jobs = dict(self._manager.ledger.jobs) if self._manager else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._manager:
            self.stop()
            self.join()
