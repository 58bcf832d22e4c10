"""A loaded model and its workers, which answer one client's lines at a time."""

import dataclasses
import logging
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack

from mptrain.errors import InputError, RunError
from mptrain.online import progress
from mptrain.online.daemon.connection import Connection
from mptrain.online.diagnostics import Warnings
from mptrain.online.io.batch import BATCH_BYTES, CHUNK_BYTES, BatchBuffer
from mptrain.online.io.source import Stopped
from mptrain.online.job import Job, new_pool
from mptrain.online.layout import EventCode, YieldReason
from mptrain.online.options import Options
from mptrain.online.pipeline import Pipeline
from mptrain.runtime.pool import ProcessPool, WorkerPool

# Less text than this is answered in this process, before workers could wake up.
WORKERS_BYTES = 4 * CHUNK_BYTES
# A turn that has filled its output or used up its time makes way for other clients.
TURN_ENDERS = (YieldReason.OUTPUT_ROOM, YieldReason.TIME_SLICE)

log = logging.getLogger("mptrain")


class _Turn:
    """Some of a client's lines, as both the source and the listener of one run of the pipeline."""

    size: int | None = None
    position = 0

    def __init__(self, job: Job, client: Connection) -> None:
        self.text = client.next_lines()
        self.asks_to_save = False
        self._job = job
        self._client = client
        self._loaded = False

    @property
    def lines_done(self) -> int:
        return int(self._job.workspace.totals["line"]) - self._client.lines_done

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        if self._loaded:
            return False
        self._loaded = True
        buffer.room(len(self.text))[: len(self.text)] = self.text
        buffer.load_lines(len(self.text))
        return True

    def place(self, line: int) -> str:
        return self._client.place(line)

    def drain(self, buffer: BatchBuffer) -> None:
        job = self._job
        self._client.replies += buffer.take("predictions")
        if buffer.batch["events"]:
            for event in buffer.take_events():
                if event["code"] == EventCode.PROGRESS:
                    log.info(progress.table_row(event, bool(job.model.hyperparameters.oaa)))
                else:
                    job.warnings.report(event, buffer)
            job.warnings.report_merged(job.workspace.merged_names())
        if job.pipeline.pool.results[0] in TURN_ENDERS and self.lines_done:
            job.pipeline.stop.set()

    def save(self, tag: bytes) -> None:
        """The tag is never read, so a client cannot name a file."""
        self.asks_to_save = True
        raise Stopped


class Service:
    """`options.workers` processes share the large turns. That changes no prediction."""

    def __init__(self, options: Options) -> None:
        # The replies are the predictions of a job without data, taken before they reach its file.
        options = dataclasses.replace(options, no_stdin=True, predictions=os.devnull)
        self._options = options
        with ExitStack() as files:
            self._workers = files.enter_context(new_pool(options))
            self._job = Job(options, self._workers, threading.Event(), None, files)
            self._files = files.pop_all()
        self._place: Callable[[int], str] = str
        self._job.warnings = Warnings(lambda line: self._place(line))
        self._this_process = WorkerPool()
        if not self._job.model.shared:
            self._workers.close()
            self._workers = self._this_process

    @property
    def examples(self) -> int:
        return int(self._job.workspace.totals.examples)

    def answer(self, client: Connection) -> bool:
        """Give the client a turn, in which at least one line is dealt with. Returns whether the
        turn ended with a `save` line."""
        job = self._job
        turn = _Turn(job, client)
        self._place = client.place
        job.workspace.totals["line"] = client.lines_done
        job.pipeline.stop.clear()
        pool = self._live_workers() if len(turn.text) >= WORKERS_BYTES else self._this_process
        job.pipeline.pool = pool
        refusal = None
        try:
            job.pipeline.run(turn, turn)
        except Stopped:
            pass
        except (InputError, RunError, OSError) as error:
            if pool.shared and not isinstance(error, InputError):
                # Nobody knows how far the workers got, so the client cannot be kept in step.
                pool.close()
                self._renew_pipeline()
                client.dismiss(str(error))
                return False
            if pool.results[0] != YieldReason.REFUSAL:
                self._renew_pipeline()
            # The client knows which line it is: the one that this is the reply to.
            place = turn.place(client.lines_done + turn.lines_done + 1)
            refusal = str(error).removeprefix(f"{place}: ")
        else:
            client.consume(len(turn.text), turn.lines_done, cut_short=False)
            return False
        lines = turn.lines_done + 1 if refusal else turn.lines_done
        left = turn.text.split(b"\n", lines)[-1]
        client.consume(len(turn.text) - len(left), lines, cut_short=True)
        if refusal:
            client.refuse_line(refusal)
        return turn.asks_to_save

    def _live_workers(self) -> WorkerPool:
        """The workers, all replaced if one has died."""
        pool = self._workers
        if isinstance(pool, ProcessPool) and any(p.poll() is not None for p in pool.processes):
            log.warning("warning: a worker has died: starting new ones")
            pool.close()
            try:
                self._workers = ProcessPool(pool.workers)
            except OSError as error:
                log.error(f"cannot start workers, so none are used: {error.strerror}")
                self._workers = self._this_process
        return self._workers

    def _renew_pipeline(self) -> None:
        """Start afresh around the same model, after a failure left the workspace half changed."""
        job = self._job
        model = job.model
        old = job.workspace
        # Both are upper bounds on the features of a delayed update.
        model.longest_pending = min(int(old.settings.capacity), len(model.pending) // 2)
        job.pipeline = Pipeline(model, self._options, self._workers, BATCH_BYTES, ["predictions"])
        job.workspace = job.pipeline.workspace
        job.workspace.arrays["totals"][:] = old.arrays["totals"]

    def save(self) -> None:
        self._job.save()

    def spare_workers(self) -> None:
        self._workers.spare()

    def report(self) -> None:
        totals = self._job.workspace.totals
        self._job.warnings.report_counts(totals.event_counts)
        loss = float(totals.loss / totals.labeled) if totals.labeled else float("nan")
        summary = progress.summary(totals, self._job.model.hyperparameters, 1, loss, held=False)
        log.info("\n".join(summary))

    def close(self) -> None:
        self._workers.close()
        self._files.close()
