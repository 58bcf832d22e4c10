"""The queue of jobs, and a thread for each performer that takes them from it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mptrain.errors import InputError
from mptrain.settings.groups import ENGINE_ONLY
from mptrain.sweep.jobs.job import Job, JobFactory, Outcome, plain
from mptrain.sweep.performers.local import JobRequest, Performer
from mptrain.sweep.results.ledger import Ledger
from mptrain.sweep.results.record import Record

if TYPE_CHECKING:
    from mptrain.sweep.jobs.study import Study

# A signal that ends a performer may be on its way to the manager too.
SIGNAL_SECONDS = 0.3

log = logging.getLogger("mptrain")


@dataclass
class SweepOptions:
    timeout: float | None = None
    fail_fast: bool = False
    mix_engines: bool = False
    # Called one at a time, from the performers' threads.
    on_start: Callable[[Job, Performer], None] = lambda job, performer: None
    on_end: Callable[[Record], None] = lambda record: None


class Manager:
    def __init__(self, factory: JobFactory, ledger: Ledger, options: SweepOptions) -> None:
        self.factory = factory
        self.ledger = ledger
        self.options = options
        self.study: Study | None = None  # Set it before any performer is added.
        self.stopping = False  # A plain flag, so that a signal handler may set it.
        self.failed = 0
        self._changed = threading.Condition()
        self._waiting: dict[str, deque[Job]] = {k: deque() for k in ("cpu", "xla", "either")}
        self._running = 0
        self._closed = False
        self._kinds: set[str] = set()
        self._threads: list[threading.Thread] = []
        self._sources: dict[str | None, int] = {}
        self._error: BaseException | None = None

    def enter(self, jobs: Iterable[Job]) -> list[Job]:
        """Put jobs in the ledger, and return those that this sweep has yet to run."""
        with self._changed:
            fresh = [job for job in jobs if job.name not in self.ledger.jobs]
            self.ledger.check_outputs(fresh)
            for job in fresh:
                self.ledger.enter(job)
            return [j for j in fresh if self.ledger.is_ours(j) and not self.ledger.is_finished(j)]

    def submit(self, jobs: Sequence[Job]) -> None:
        with self._changed:
            for job in jobs:
                if job.problem:
                    self._record(job, Outcome("failed", reason=job.problem), {})
                else:
                    self._sources.setdefault(job.source, len(self._sources))
            # Jobs on the same data go together, so that it is loaded once and then let go.
            valid = (job for job in jobs if not job.problem)
            for job in sorted(valid, key=lambda job: self._sources[job.source]):
                self._waiting["either" if self._mixes(job) else job.engine].append(job)
            self._changed.notify_all()

    def _mixes(self, job: Job) -> bool:
        usual = self.factory.module.defaults()
        portable = all(job.values.get(key) == usual.get(key) for key in ENGINE_ONLY["xla"])
        return (
            self.options.mix_engines
            and portable
            and job.engine == "xla"
            and "engine" not in job.varied
        )

    def clear(self) -> None:
        with self._changed:
            for queue in self._waiting.values():
                while queue:
                    del self.ledger.jobs[queue.pop().name]

    def add_performers(self, performers: Iterable[Performer]) -> None:
        with self._changed:
            for performer in performers:
                self._kinds.add("xla" if performer.gpus else "cpu")
                thread = threading.Thread(target=self._serve, args=(performer,), daemon=True)
                self._threads.append(thread)
                thread.start()

    def stop(self) -> None:
        self.stopping = True

    def join(self, on_poll: Callable[[], None] = lambda: None) -> None:
        """Wait until all jobs have ended, or saved after a stop, calling `on_poll` meanwhile.
        Whatever ends the wait, no performer is left."""
        try:
            while not self._wait_until_idle():
                on_poll()
        except BaseException:
            self.stop()
            raise
        finally:
            with self._changed:
                self._closed = True
                self._changed.notify_all()
            for thread in self._threads:
                thread.join()
        if self._error:
            raise self._error

    def _wait_until_idle(self) -> bool:
        def idle() -> bool:
            more = any(self._waiting.values()) or (self.study and not self.study.exhausted)
            return not self._running and (self.stopping or not more)

        with self._changed:
            return self._changed.wait_for(idle, 0.2)

    def _serve(self, performer: Performer) -> None:
        try:
            while job := self._take(performer):
                try:
                    self._run(job, performer)
                except BaseException as error:
                    self._abort(error)
                with self._changed:
                    self._running -= 1
                    self._changed.notify_all()
        except BaseException as error:
            self._abort(error)
        finally:
            performer.close()

    def _abort(self, error: BaseException) -> None:
        self._error = self._error or error
        self.stopping = True

    def _take(self, performer: Performer) -> Job | None:
        own, other = ("xla", "cpu") if performer.gpus else ("cpu", "xla")
        with self._changed:
            while not (self.stopping or self._closed):
                helps = other not in self._kinds
                kinds = [own, "either"]
                if helps:
                    kinds.append(other)
                for kind in kinds:
                    if self._waiting[kind]:
                        self._running += 1
                        job = self._waiting[kind].popleft()
                        if kind == "either" and own == "cpu" and not helps:
                            return replace(job, values=job.values | {"engine": "cpu"})
                        return job
                if self.study and not self.study.exhausted and not any(self._waiting.values()):
                    self._propose(self.study)
                else:
                    self._changed.wait()
        return None

    def _propose(self, study: "Study") -> None:
        if job := study.propose():
            if self.enter([job]):
                self.submit([job])
            else:
                study.tell(self.ledger.records[job.name])
        self._changed.notify_all()

    def _run(self, job: Job, performer: Performer) -> None:
        curve: dict[int, float] = {}

        def should_prune(block: int, value: float) -> bool:
            with self._changed:
                curve[block] = value
                return bool(self.study and self.study.should_prune(job.name, block, value))

        with self._changed:
            self.options.on_start(job, performer)
        folder = str(self.ledger.path / job.name)
        request = JobRequest(job, folder, self.options.timeout, prunable=bool(self.study))
        outcome = performer.perform(request, lambda: self.stopping, should_prune)
        for line in outcome.warnings:
            log.warning(line)
        if outcome.lost:
            time.sleep(SIGNAL_SECONDS)
        if outcome.status == "stopped" or (outcome.lost and self.stopping):
            return
        with self._changed:
            if outcome.bad_data and list(self._sources) == [self.factory.base.source]:
                raise InputError(outcome.reason)
            self._record(job, outcome, curve)

    def _record(self, job: Job, outcome: Outcome, curve: dict[int, float]) -> None:
        record = Record(
            job=job.name,
            number=self.ledger.numbers[job.name],
            command=job.command,  # type: ignore[arg-type]
            status=outcome.status,  # type: ignore[arg-type]
            reason=outcome.reason,
            varied=job.varied,
            settings=job.settings,
            arguments=[plain(word) for word in self.factory.module.to_arguments(job.values)],
            result=outcome.result,
            curve=curve,
            performer=outcome.performer,
            engine=job.engine if outcome.performer else "",
            seconds=round(outcome.seconds, 3),
        )
        self.ledger.write(record)
        if record.status == "failed":
            self.failed += 1
            self.stopping |= self.options.fail_fast
        if self.study:
            self.study.tell(record)
        self.options.on_end(record)
