"""One run of `mptrain online`: passes over the data, then the summary and the model."""

import dataclasses
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from mptrain.errors import InputError, RunError
from mptrain.online import cluster, progress, review
from mptrain.online.costs.context import warn_if_uncrossed
from mptrain.online.costs.ending import check_ending
from mptrain.online.costs.marks import marks_of
from mptrain.online.diagnostics import Warnings
from mptrain.online.early_stopping import EarlyStopping
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.io.cache import frame
from mptrain.online.io.data import Data
from mptrain.online.io.outputs import ReaderGone, open_sink
from mptrain.online.io.paths import prepare_outputs
from mptrain.online.io.reservation import check_not_reserved
from mptrain.online.io.source import Source, Stopped, Text
from mptrain.online.judging import Judge
from mptrain.online.layout import EventCode
from mptrain.online.model.storage import open_model, read_model, stored_schema
from mptrain.online.names import Named, Namer
from mptrain.online.options import Options
from mptrain.online.pipeline import Pipeline
from mptrain.online.saving import may_save_unlearned, save_as_asked
from mptrain.online.split import SplitPipeline, check_same_data
from mptrain.online.vetting import expects_labels, refused_events
from mptrain.online.workers import worker_count
from mptrain.runtime.pool import ProcessPool, WorkerPool
from mptrain.runtime.progress import ProgressBar
from mptrain.runtime.ranks import Ranks
from mptrain.runtime.segment import NoSharedMemory
from mptrain.runtime.worker_process import WorkerProcess

log = logging.getLogger("mptrain")


def _table_data(options: Options, stop: threading.Event, files: ExitStack) -> Data | None:
    """Return the run's data, if --target or the model of -i says that it is a table."""
    start = options.initial_regressor
    stored = stored_schema(start)
    if not stored and "target" not in options.table:
        return None
    if start and not stored:
        read_model(start)  # It tells what is wrong with a file that is no model.
        raise InputError(f"--target is for a table, but {start} has learned from lines of text")
    from mptrain.online.tables.data import TableData  # Slow.

    return TableData(options, stored, stop, files)


class Job:
    """Sets a run up, and takes what the pipeline gives. Files close with `files`.

    Only with `takes_tables` may the data be a table.
    """

    def __init__(
        self,
        options: Options,
        pool: WorkerPool,
        stop: threading.Event,
        ranks: Ranks | None,
        files: ExitStack,
        takes_tables: bool = False,
    ) -> None:
        self.ranks = ranks
        self.is_leader = not ranks or ranks.rank == 0
        # Under --split-table every rank has the same totals and results, and one reports them.
        self.averaged = None if options.split_table else ranks
        self.reports = self.is_leader or not options.split_table
        self.verbose = self.is_leader and not options.quiet
        if ranks:
            cluster.check_options(options)
        data = _table_data(options, stop, files) if takes_tables else None
        data = data or Data(options, (ranks.rank, ranks.size) if ranks else (0, 1), stop, files)
        self.data = data
        self.options = options = data.options
        prepare_outputs(options, data, self.is_leader)
        wanted = {"predictions": options.answers, "raw": options.raw_predictions}
        paths = {name: path for name, path in wanted.items() if path and self.reports}
        outputs = list(paths)
        if data.caches:
            outputs.append("cache")
        if data.schema and not options.hogwild:
            pool = WorkerPool()  # Threads hash a table, and other processes would have no work.
        self.pipeline = self._assemble(pool, outputs)
        self.pipeline.stop = stop
        self.model = self.pipeline.model
        self.workspace = self.pipeline.workspace
        marks = marks_of(data.path) if self.model.hyperparameters.is_bandit else ()
        # The end of the log is not learned if it is held out.
        self.judge = Judge(self.model, marks[:1] if options.holdout_after else marks)
        self._opening = b""  # The text of the first chunk.
        self.sinks = {
            name: files.enter_context(open_sink(path, data.live)) for name, path in paths.items()
        }
        self.audit = files.enter_context(open_sink("-")).write if options.audit else None
        self.namer = Namer(self.workspace) if options.audit or options.invert_hash else None
        self.place = data.place
        self.warnings = Warnings(data.place, expects_labels(options), hold=not data.live)
        if expects_labels(options):
            self.workspace.settings.refused = refused_events(
                self.model, options, True, EventCode.CLASS_AS_TAG
            )
        self._show_progress: Callable[[], None] = lambda: None

    def _assemble(self, pool: WorkerPool, outputs: list[str]) -> Pipeline:
        options = dataclasses.replace(self.options, quiet=not self.verbose)
        try:
            # No name holds the model, so that a failure frees its memory for the next attempt.
            size = self.data.expected_bytes
            kind = SplitPipeline if options.split_table else Pipeline
            schema = self.data.schema
            return kind(
                open_model(options, pool.shared, self.ranks, schema), options, pool, size, outputs
            )
        except NoSharedMemory as error:
            if not pool.shared:
                raise
            shortage = str(error)
        pipeline = self._assemble(WorkerPool(), outputs)
        log.warning(f"warning: using one worker: {shortage}")
        return pipeline

    def drain(self, buffer: BatchBuffer) -> None:
        if not self._opening and buffer.batch.chunks and not buffer.batch.from_cache:
            self._opening = buffer.text[: buffer.chunks["end"][0]]
        for event in buffer.take_events():
            if event["code"] == EventCode.PROGRESS:
                log.info(progress.table_row(event, self.model.hyperparameters))
            else:
                self.warnings.report(event, buffer)
        if self.reports:
            self.warnings.report_merged(self.workspace.merged_names())
        for name, sink in self.sinks.items():
            sink.write(buffer.take(name))
        if self.data.cache and buffer.batch.cache:
            self.data.cache.write(*frame(buffer.take("cache")))
        self._show_progress()
        if self.workspace.settings.warn:
            review.check_early(self.workspace.totals, self.warnings, self.options)

    def save(self) -> None:
        if self.workspace.totals.learned:
            self.model.history = self.judge.history(self.workspace.totals)
        with self.model.collected():
            if self.is_leader:
                save_as_asked(self.model, self.options, self.namer.names if self.namer else {})

    def save_line(self) -> None:
        """Obey a `save` line. Whatever its tag, only the files that the flags name are written."""
        totals = self.workspace.totals
        if self.options.testonly or not totals.learned:
            return
        if self.options.model_files:
            self._check_lines()
            self.save()
        elif self.is_leader:
            log.warning(f"warning: {self.place(int(totals.line))}: save needs -f")

    def _check_lines(self) -> None:
        if self.workspace.settings.warn:
            review.check_lines(self.workspace.totals, self.warnings, self.options)

    def _review_first_pass(self, source: Source) -> None:
        totals = self.workspace.totals
        hyperparameters = self.model.hyperparameters
        self._check_lines()
        if hyperparameters.is_multiline:
            check_ending(self.workspace, source, self.place, self.options.lenient)
            if totals.learned:
                warn_if_uncrossed(self._opening, hyperparameters, self.data.name)
        elif not (self.options.testonly or hyperparameters.cost_flag):
            review.check_labels(totals, hyperparameters, self.options, self.data)
        self.warnings.release()
        self.data.review(totals)
        self.model.schema = self.data.schema
        if self.is_leader:
            review.warn_if_featureless(totals, hyperparameters, self.data.name)

    def _learn_pass(self, number: int) -> None:
        settings = self.workspace.settings
        first = number == 1
        self.workspace.totals.line = 0
        settings.first_pass = first
        settings.warn = first and self.reports
        if not first:
            self.workspace.totals.score_counts[:] = 0
            self.model.state.lines += 1  # Vowpal Wabbit counts the end of a pass as a line.
        with (
            self.data.open_pass(self.model.hyperparameters, first) as source,
            ProgressBar("B", f"pass {number}") as bar,
        ):
            if not self.data.cache:
                for buffer in self.pipeline.buffers:
                    buffer.arrays["cache"] = None
            if self.namer and isinstance(source, Text):
                remember = first and bool(self.options.invert_hash)
                source = Named(source, self.namer, remember, self.audit)
            if source.size and self.verbose and not self.options.audit:
                bar.show(0, source.size)
                self._show_progress = lambda: bar.show(source.position, source.size)
            self.pipeline.run(source, self)
            if settings.warn:
                self._review_first_pass(source)
        settings.rate *= self.model.hyperparameters.decay_learning_rate
        if self.options.predict_only_model:
            self.model.fold()

    def _attempt_pass(self, number: int) -> str:
        """Run a pass. Returns `length` after a whole one, or else what cut it short."""
        stopped = "length"
        try:
            self._learn_pass(number)
        except Stopped:
            stopped = "signal"
        except ReaderGone:
            if self.options.split_table:  # The other ranks are in the middle of a sum.
                raise RunError("the reader of the predictions has gone") from None
            stopped = "pipe"
        if stopped != "length":
            self._check_lines()
            self.warnings.release()
        if self.averaged:
            cluster.average(self.model, self.averaged)
            if self.averaged.any(stopped == "signal"):
                stopped = "signal"
        return stopped

    def run(self) -> dict[str, Any]:
        options = self.options
        if self.verbose:
            log.info("\n".join(progress.HEADING))
        holdout = EarlyStopping()
        first_loss = math.nan
        for passes in range(1, options.passes + 1):
            stopped = self._attempt_pass(passes)
            totals = self.workspace.totals
            if self.averaged:
                totals = cluster.summed_totals(totals, self.averaged)
            if passes == 1:
                first_loss = progress.mean_loss(totals)
            held_out_loss = holdout.end_pass(totals) if stopped == "length" else None
            self.judge.end_pass(totals, held_out_loss)
            if stopped != "length":
                break
            if held_out_loss is not None:
                if holdout.misses == 0 and passes < options.passes and totals.learned:
                    self.save()
                if holdout.misses == options.early_terminate:
                    stopped = "patience"
                    break
        if not totals.learned:
            self._end_unlearned(totals, stopped)
        elif stopped != "patience":
            self.save()
        return self._summarize(totals, passes, stopped, holdout.best, first_loss)

    def _end_unlearned(self, totals: Any, stopped: str) -> None:
        """End a run that has learned nothing. Only a conversion may then replace a model."""
        options = self.options
        if options.model_files and may_save_unlearned(options, totals.examples):
            self.save()
            return
        cause = "no line had a label and an importance above 0"
        if self.model.hyperparameters.cost_flag:
            cause = "no event had a cost"
        if options.testonly:
            cause = "-t only predicts, and there is no -i"
        elif not totals.examples:
            cause = f"{self.data.name} has no examples"
        if options.model_files and stopped == "length":
            with self.ranks.together() if self.ranks else ExitStack():
                raise InputError(f"nothing was learned, so no model is saved: {cause}")
        if self.is_leader and (options.model_files or expects_labels(options)):
            log.warning(f"warning: nothing was learned, so no model is saved: {cause}")

    def _summarize(
        self, totals: Any, passes: int, stopped: str, best: float, first_loss: float
    ) -> dict[str, Any]:
        held_out = bool(self.workspace.settings.holdout_period) and stopped in (
            "length",
            "patience",
        )
        loss = progress.mean_loss(totals)
        mark = ""
        if held_out:
            loss = best if best < math.inf else math.nan
            mark = progress.HELD_OUT
        elif (
            passes > 1 and self.model.hyperparameters.is_multiline and not self.options.holdout_off
        ):
            # Later passes score events that have been learned.
            loss = first_loss
            mark = progress.FIRST_PASS
        self.warnings.report_counts(self.workspace.totals.event_counts)
        measures = self.judge.results()
        if self.verbose and stopped != "pipe":
            lines = progress.summary(totals, self.model.hyperparameters, passes, loss, mark)
            if self.options.active:
                lines.append(f"total queries = {totals.queries:.0f}")
            lines += progress.measures(measures, passes, self.workspace.settings.holdout_period > 0)
            log.info("\n".join(lines))
        return {
            "loss": loss if math.isfinite(loss) else None,
            **measures,
            "examples": int(totals.examples),
            "features": int(totals.features),
            "passes": passes,
            "stopped": stopped,
        }


def new_pool(options: Options, started: Sequence[WorkerProcess] = ()) -> WorkerPool:
    """Return the workers that the options ask for. One worker is the calling thread."""
    workers = worker_count(vars(options))
    return ProcessPool(workers, started=started) if workers > 1 else WorkerPool()


def run_online(
    options: Options,
    pool: WorkerPool | None = None,
    stop: threading.Event | None = None,
    ranks: Ranks | None = None,
) -> dict[str, Any]:
    """Run to the end, or until `stop` is set; either way what was learned is saved.

    A given pool stays usable afterwards, unless a worker died. Progress and warnings go to the
    logger "mptrain". The result is what `--print-json` prints.
    """
    started = time.perf_counter()
    if options.mpi and not ranks:
        raise InputError("--mpi works only from the command line, under mpiexec")
    with ExitStack() as files:
        pool = pool or files.enter_context(new_pool(options))
        with ranks.together() if ranks else ExitStack():
            for path in options.model_files.values():
                check_not_reserved(path)
            job = Job(options, pool, stop or threading.Event(), ranks, files, takes_tables=True)
        if ranks and options.split_table:
            check_same_data(job.data.path, ranks)
        result = job.run()
    return result | {"seconds": time.perf_counter() - started}
