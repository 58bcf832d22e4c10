"""A loaded model and its workers, which answer lines a turn at a time."""

import dataclasses
import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from mptrain.errors import InputError, RunError
from mptrain.online import progress
from mptrain.online.daemon.connection import Connection
from mptrain.online.daemon.turn import Turn
from mptrain.online.diagnostics import UNKNOWN_LOSS, Warnings
from mptrain.online.io.batch import BATCH_BYTES, CHUNK_BYTES
from mptrain.online.io.source import Stopped
from mptrain.online.job import Job, new_pool
from mptrain.online.layout import EventCode, YieldReason
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.options import Options
from mptrain.online.pipeline import Pipeline
from mptrain.online.vetting import LOST_LABEL, refused_events
from mptrain.runtime.pool import ProcessPool, WorkerPool

# Less text than this is answered in this process, before workers could wake up.
WORKERS_BYTES = 4 * CHUNK_BYTES

log = logging.getLogger("mptrain")


class Service:
    """Answers lines. `options.workers` processes share large turns, with the same predictions."""

    def __init__(self, options: Options) -> None:
        # The replies are the predictions of a job without data, taken before they reach its file.
        options = dataclasses.replace(options, no_stdin=True, predictions=os.devnull)
        self._options = options
        with ExitStack() as files:
            self._workers = files.enter_context(new_pool(options))
            self._job = Job(options, self._workers, threading.Event(), None, files)
            if not options.testonly and not self._job.model.knows_loss:
                raise InputError(f"{options.initial_regressor}: {UNKNOWN_LOSS}")
            self._files = files.pop_all()
        self._place: Callable[[int], str] = str
        self._job.warnings = Warnings(lambda line: self._place(line), expects_labels=False)
        self._set_refusals()
        self._this_process = WorkerPool()
        if not self._job.model.shared:
            self._workers.close()
            self._workers = self._this_process

    def _set_refusals(self) -> None:
        options = self._options
        events = [EventCode.NO_BAR]
        if not options.testonly:
            events += LOST_LABEL
        if not options.testonly and not options.active:
            events.append(EventCode.CLASS_AS_TAG)
        refused = refused_events(self._job.model, options, not options.testonly, *events)
        self._job.workspace.settings.refused = refused

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self._job.model.hyperparameters

    @property
    def examples(self) -> int:
        return int(self._job.workspace.totals.examples)

    def answer(self, clients: Sequence[Connection]) -> bool:
        """Run a `Turn` of at least one line. Returns whether it ended with a `save` line."""
        turn = Turn(self._job, clients)
        self._place = turn.place
        pool = self._live_workers() if len(turn.text) >= WORKERS_BYTES else self._this_process
        self._job.pipeline.pool = pool
        try:
            self._job.pipeline.run(turn, turn)
        except Stopped:
            turn.hand_out(is_complete=False, refusal=None)
        except (InputError, RunError, OSError) as error:
            if pool.shared and not isinstance(error, InputError):
                # Nobody knows how far the workers got, so no client can be kept in step.
                pool.close()
                for client in clients:
                    client.dismiss(str(error))
            else:
                # The client knows which line it is: the one that this is the reply to.
                cause = str(error).removeprefix(f"{turn.place(turn.lines_done + 1 + turn.ahead)}: ")
                turn.hand_out(is_complete=False, refusal=cause)
            if not pool.ready or pool.results[0] != YieldReason.REFUSAL:
                self._renew_pipeline()
        else:
            turn.hand_out(is_complete=True, refusal=None)
        return turn.asks_to_save

    def _live_workers(self) -> WorkerPool:
        """Return the workers, all replaced if one has died."""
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
        self._set_refusals()

    def save(self) -> None:
        """Write the model, unless there is none yet: nothing was loaded, and nothing learned."""
        if self._job.workspace.totals.learned or self._options.initial_regressor:
            self._job.save()
        elif self._options.model_files:
            log.warning("warning: nothing was learned, so no model is saved")

    def spare_workers(self) -> None:
        self._workers.spare()

    def report(self) -> None:
        totals = self._job.workspace.totals
        self._job.warnings.report_counts(totals.event_counts)
        loss = progress.mean_loss(totals)
        summary = progress.summary(totals, self._job.model.hyperparameters, 1, loss)
        log.info("\n".join(summary))

    def close(self) -> None:
        self._workers.close()
        self._files.close()
