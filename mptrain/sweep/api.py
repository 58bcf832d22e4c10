"""`mptrain.Sweep`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_cores
from mptrain.sweep.driver import Driver
from mptrain.sweep.jobs.arrays import save_arrays, save_table
from mptrain.sweep.jobs.job import Job, JobFactory
from mptrain.sweep.manager import SweepOptions
from mptrain.sweep.performers.local import LocalPerformer, Performer
from mptrain.sweep.performers.machine import Machine
from mptrain.sweep.performers.sizing import MAX_WORKERS, check_count, create_performers, time_limit
from mptrain.sweep.results.ledger import Ledger
from mptrain.sweep.results.record import Record
from mptrain.sweep.results.tables import Tables

Row = dict[str, Any]


class Sweep:
    """Jobs of one command, run as `mptrain sweep` runs them, into the folder `out`.

    The other keywords are flags of the command that all jobs share. For `train`, `data`, `val`
    and `test` may be arrays or tables, as in `mptrain.train`; they are saved in `out`.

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
        self._options = SweepOptions(time_limit(job_timeout), fail_fast, mix_engines)
        self._target = shared.get("target")
        self._factory = JobFactory(command, self._saved(shared), self._out)
        self._machine = Machine()
        self._jobs: dict[str, Job] = {}
        self._performers: list[LocalPerformer] = []
        self._addresses: list[tuple[str, int]] = []
        self._driver: Driver | None = None

    def _saved(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings with files in place of data in memory, as other processes must read it."""
        if self._command != "train":
            return settings
        has_target = bool(settings.get("target") or self._target)
        for key in ("data", "val", "test"):
            source = settings.get(key)
            if isinstance(source, str | os.PathLike | None):
                continue
            is_table = hasattr(source, "columns") or (has_target and isinstance(source, Mapping))
            save = save_table if is_table else save_arrays
            settings[key] = save(source, self._out)
        return settings

    def add_job(self, **settings: Any) -> str:
        """Queue a job, before or after `start`. Returns its name, which is also its folder's."""
        job = self._factory.make(self._saved(settings))
        if job.problem and job.problem == self._factory.base.problem:
            raise InputError(job.problem)
        if self._driver:
            self._factory.fetch()
            self._driver.manager.submit(self._driver.manager.enter([job]))
        self._jobs.setdefault(job.name, job)
        return job.name

    def add_performer(self, workers: int = 1, *, gpu: int | None = None) -> None:
        """Add a performer on this machine. With none, and no cluster, `start` chooses them."""
        check_count("workers", workers, MAX_WORKERS)
        gpus = [] if gpu is None else [str(gpu)]
        running = self._driver.performers if self._driver else self._performers
        number = len([other for other in running if bool(other.gpus) == bool(gpus)])
        name = f"{'gpu' if gpus else 'cpu'}{number}"
        self._performers.append(LocalPerformer(name, self._machine, workers, gpus))
        if self._driver:
            self._driver.start(self._performers[-1:])

    def add_cluster(self, address: str, workers: int = 1) -> None:
        """Add performers on the workers of the Dask scheduler at that address."""
        check_count("workers", workers, MAX_WORKERS)
        if self._driver:
            self._driver.connect(address, workers)
            self._driver.start([])
        self._addresses.append((address, workers))

    def start(self, on_status: Callable[[Row], object] | None = None) -> None:
        """Begin, and return at once. `on_status` is called from other threads, one call at a
        time: as a job starts, with `status` as "running", and with its row as it ends."""
        if self._driver:
            raise InputError("the sweep has started already")
        report = on_status or (lambda row: None)

        def on_start(job: Job, performer: Performer) -> None:
            row = {"job": job.name, "status": "running", **job.varied}
            report(row | {"performer": performer.name})

        def on_end(record: Record) -> None:
            report(Tables([record], list(record.varied)).rows[0])

        self._options.on_start = on_start
        self._options.on_end = on_end
        ledger = Ledger(self._out)
        ledger.check_outputs(self._jobs.values())
        driver = Driver(self._factory, ledger, self._options)
        self._driver = driver
        try:
            jobs = driver.manager.enter(self._jobs.values())
            for address, workers in self._addresses:
                driver.connect(address, workers)
            chosen = self._performers or self._addresses
            driver.start(self._performers if chosen else self._default_performers(jobs), jobs)
        except BaseException:
            self._driver = None
            driver.close()
            raise

    def _default_performers(self, jobs: list[Job]) -> list[LocalPerformer]:
        likely = [job for job in jobs if not job.problem]
        if not likely:  # With no jobs yet, any number may come.
            likely = [self._factory.base] * usable_cores()
        workers = self._factory.workers
        return create_performers(likely, self._machine, None, workers, self._options.mix_engines)

    def join(self) -> list[Row]:
        """Wait for all jobs, starting them if need be, and return the rows of `results.csv`."""
        if not self._driver:
            self.start()
        assert self._driver
        with self._driver:
            try:
                return self._driver.join().rows
            finally:
                self._driver = None

    def stop(self) -> None:
        """Have running jobs save and end, and begin no more. `join` waits for that."""
        if driver := self._driver:
            driver.manager.stop()

    def clear(self) -> None:
        """Forget the jobs that are waiting or, if the sweep is not running, all. Folders stay."""
        if driver := self._driver:
            driver.manager.clear()
        self._jobs = dict(driver.manager.ledger.jobs) if driver else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._driver:
            self.stop()
            self.join()
