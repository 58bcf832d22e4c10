"""A sweep's folder: its locks, and the record in each job's folder of how the job ended."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from mptrain.errors import InputError, RunError
from mptrain.runtime.files import locked, write_whole
from mptrain.runtime.guard import NamedPath, check_outputs, identity
from mptrain.sweep.jobs.job import Job, command_module
from mptrain.sweep.results.record import RECORD, Record, read_record
from mptrain.sweep.results.table_files import check_tables, write_tables
from mptrain.sweep.results.tables import Tables

# While jobs run, the tables are written no more often than this, and in this share of the time.
TABLE_SECONDS = 2.0
TABLE_SHARE = 0.02


class Ledger:
    """The jobs of one command line, and the records of those that have ended."""

    def __init__(
        self, out: str | Path, shard: tuple[int, int] | None = None, overwrite: bool = False
    ) -> None:
        self.path = Path(out).expanduser().absolute()
        self.shard = shard
        self._overwrite = overwrite
        self.jobs: dict[str, Job] = {}
        self.numbers: dict[str, int] = {}
        self.records: dict[str, Record] = {}
        self._tables_due = time.monotonic() + TABLE_SECONDS
        self._inputs: list[NamedPath] = []
        self._checked: set[tuple[str, str]] = set()
        if os.path.exists(self.path) and not self.path.is_dir():
            raise InputError(f"--out {out} is not a folder")
        if os.path.exists(self.path / "last.safetensors"):
            raise InputError(f"--out {out} holds a single run: give the sweep a folder of its own")

    def check_outputs(self, jobs: Iterable[Job], more: Iterable[NamedPath] = ()) -> None:
        """Refuse jobs if the sweep would write over a file that any job reads, or one of `more`."""
        new = list(more)
        paths: set[tuple[str, str]] = set()
        outputs: list[NamedPath] = []
        for job in jobs:
            for key, path in job.inputs:
                if (key, path) not in self._checked and (key, path) not in paths:
                    paths.add((key, path))
                    new += command_module(job.command).input_files(key, path)
            folder = self.path / job.name
            if not folder.is_dir():
                continue
            record = read_record(folder)
            if not record or record.status == "failed":
                outputs += [("--out", path) for path in folder.iterdir()]
        check_tables(self.path, new, self._overwrite)
        # Copies of one job's file may be hard links to another's, which loses nothing.
        distinct = {identity(path or ""): (flag, path) for flag, path in outputs}
        if distinct:
            check_outputs(self._inputs + new, distinct.values())
        self._inputs += new
        self._checked |= paths

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Create and lock the folder. Shards share it with each other, and with nothing else."""
        busy = f"{self.path} is in use by another sweep"
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"cannot write in {self.path}: {error.strerror}") from None
            stack.enter_context(locked(self.path / ".lock", busy, shared=bool(self.shard)))
            if self.shard:
                stack.enter_context(locked(self.path / ".{}-{}.lock".format(*self.shard), busy))
            yield

    def enter(self, job: Job) -> None:
        self.jobs[job.name] = job
        self.numbers.setdefault(job.name, len(self.numbers) + 1)
        self._read(job)

    def _read(self, job: Job) -> None:
        if record := read_record(self.path / job.name):
            number = self.numbers[job.name]
            self.records[job.name] = msgspec.structs.replace(
                record, job=job.name, varied=job.varied, number=number
            )

    def is_ours(self, job: Job) -> bool:
        return not self.shard or self.numbers[job.name] % self.shard[1] == self.shard[0]

    def is_finished(self, job: Job) -> bool:
        """Whether a job has ended for good. A failed one has not: its cause may have passed."""
        return job.name in self.records and self.records[job.name].status != "failed"

    def write(self, record: Record) -> None:
        folder = self.path / record.job
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise RunError(f"cannot create {folder}: {error.strerror}") from None
        with write_whole(folder / RECORD) as file:
            file.write(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
        self.records[record.job] = record
        if (began := time.monotonic()) > self._tables_due:
            self.write_tables()
            now = time.monotonic()
            self._tables_due = now + max(TABLE_SECONDS, (now - began) / TABLE_SHARE)

    def write_tables(self) -> Tables:
        with locked(self.path / ".tables.lock"):
            for job in self.jobs.values():
                if not self.is_ours(job) and not self.is_finished(job):
                    self._read(job)
            ended = [self.records[name] for name in self.jobs if name in self.records]
            tables = Tables(ended, varied_keys(self.jobs.values()))
            if ended:
                write_tables(tables, self.path, self._overwrite)
        return tables

    def count_other_jobs(self) -> int:
        """How many jobs in the folder are not of this command line."""
        return sum(path.parent.name not in self.jobs for path in self.path.glob(f"*/{RECORD}"))


def varied_keys(jobs: Iterable[Job | Record]) -> list[str]:
    return list(dict.fromkeys(key for job in jobs for key in job.varied))
