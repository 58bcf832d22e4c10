"""One run of `mptrain online`: passes over the data, then the summary and the model."""

import dataclasses
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from mptrain.errors import InputError
from mptrain.online import cluster, progress
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.io.cache import frame
from mptrain.online.io.data import Data
from mptrain.online.io.outputs import ReaderGone, check_paths, open_sink
from mptrain.online.io.source import Stopped, Text
from mptrain.online.layout import EventCode
from mptrain.online.model.readable import write_readable
from mptrain.online.model.storage import open_model, save_model
from mptrain.online.names import Named, Namer
from mptrain.online.notes import Warnings
from mptrain.online.options import Options, refuse_together
from mptrain.online.pipeline import Pipeline
from mptrain.runtime.cpus import usable_cores
from mptrain.runtime.pool import ProcessPool, WorkerPool
from mptrain.runtime.ranks import Ranks
from mptrain.runtime.segment import NoSharedMemory

# Less text than this is learned before workers could start.
SMALL_BYTES = 4 << 20

log = logging.getLogger("mptrain")


class Job:
    """Sets a run up, and takes what the pipeline gives. Files close with `files`."""

    def __init__(
        self,
        options: Options,
        pool: WorkerPool,
        stop: threading.Event,
        ranks: Ranks | None,
        files: ExitStack,
    ) -> None:
        self.options, self.ranks = options, ranks
        self.leads = not ranks or ranks.rank == 0
        texts = {"predictions": options.answers, "raw": options.raw_predictions}
        if ranks:
            clashes = {"-p": options.predictions, "-r": options.raw_predictions}
            more = {
                f"--{name}": getattr(options, name) for name in ("audit", "invert_hash", "active")
            }
            refuse_together("--mpi", clashes | more)
        self.data = data = Data(options, (ranks.rank, ranks.size) if ranks else (0, 1), stop, files)
        models = [options.final_regressor, options.readable_model, options.invert_hash] * self.leads
        check_paths([data.path], [*texts.values(), data.cache_path, *models])
        check_paths([options.initial_regressor], [*texts.values(), data.cache_path])
        outputs = [name for name, path in texts.items() if path] + ["cache"] * data.caches
        self.pipeline = self._assemble(pool, outputs)
        self.pipeline.stop = stop
        self.model, self.space = self.pipeline.model, self.pipeline.space
        self.sinks = {
            name: files.enter_context(open_sink(path, data.live))
            for name, path in texts.items()
            if path
        }
        self.audit = files.enter_context(open_sink("-")).write if options.audit else None
        self.namer = Namer(self.space) if options.audit or options.invert_hash else None
        self.place, self.warnings = data.place, Warnings(data.place)
        self.advance: Callable[[], object] = lambda: None

    def _assemble(self, pool: WorkerPool, outputs: list[str]) -> Pipeline:
        options = self.options if self.leads else dataclasses.replace(self.options, quiet=True)
        try:
            model = open_model(options, pool.shared)
            return Pipeline(model, options, pool, self.data.expected_bytes, outputs)
        except NoSharedMemory as error:
            if not pool.shared:
                raise
            shortage, model = str(error), None
        pipeline = self._assemble(WorkerPool(), outputs)
        log.warning(f"warning: using one worker: {shortage}")
        return pipeline

    def drain(self, tray: BatchBuffer) -> None:
        for event in tray.take_events():
            if event["note"] == EventCode.PROGRESS:
                log.info(progress.table_row(event, bool(self.model.hyperparameters.oaa)))
            else:
                self.warnings.tell(event, tray)
        self.warnings.tell_merged(self.space.merged_names())
        for name, sink in self.sinks.items():
            sink.write(tray.take(name))
        if self.data.cache and tray.batch.cache:
            self.data.cache.write(*frame(tray.take("cache")))
        self.advance()

    def save(self, tag: bytes = b"") -> None:
        """Write the model where the flags say, or to NAME for the tag `save_NAME`."""
        options, named = self.options, os.fsdecode(tag[5:]) if tag.startswith(b"save_") else ""
        if not self.leads:
            return
        if tag and not named and not options.final_regressor:
            log.warning(f"warning: {self.place(int(self.space.totals.line))}: save needs -f")
        if "\0" in named:
            raise InputError(
                f"{self.place(int(self.space.totals.line))}: {named!r} is no file name"
            )
        check_paths([self.data.path], [named])
        if path := named or options.final_regressor:
            save_model(self.model, path, options.predict_only_model)
        if options.readable_model and not named:
            write_readable(self.model, options.readable_model, options.predict_only_model)
        if options.invert_hash and self.namer and not named:
            names = self.namer.names
            write_readable(self.model, options.invert_hash, options.predict_only_model, names)

    def _learn_pass(self, number: int) -> None:
        settings, first = self.space.settings, number == 1
        self.space.totals.line, settings.first_pass, settings.warn = 0, first, first
        with self.data.open_pass(self.model.hyperparameters, first) as source:
            for tray in self.pipeline.trays:
                if not self.data.cache:
                    tray.arrays["cache"] = None
            if self.namer and isinstance(source, Text):
                source = Named(
                    source, self.namer, first and bool(self.options.invert_hash), self.audit
                )
            quiet = self.options.quiet or self.options.audit or not self.leads
            with progress.progress_bar(source, f"pass {number}", quiet) as self.advance:
                self.pipeline.run(source, self)
        settings.rate *= self.model.hyperparameters.decay_learning_rate
        if self.options.predict_only_model:
            self.model.fold()

    def run(self) -> dict[str, Any]:
        options, ranks, totals = self.options, self.ranks, self.space.totals
        speaks = self.leads and not options.quiet
        if speaks:
            log.info("\n".join(progress.HEADING))
        best, misses, held, stopped = math.inf, 0, (0.0, 0.0), "length"
        for passes in range(1, options.passes + 1):
            try:
                self._learn_pass(passes)
            except Stopped:
                stopped = "signal"
            except ReaderGone:
                stopped = "pipe"
            if ranks:
                cluster.average(self.model, ranks)
                totals = cluster.summed_totals(self.space.totals, ranks)
                stopped = "signal" if ranks.any(stopped == "signal") else stopped
            if stopped != "length":
                break
            before, held = held, (float(totals.holdout_loss), float(totals.holdout))
            if held[1] > before[1]:
                loss = (held[0] - before[0]) / (held[1] - before[1])
                best, misses = (loss, 0) if loss < best else (best, misses + 1)
                if misses == 0 and passes < options.passes:
                    self.save()
                if misses == options.early_terminate:
                    stopped = "patience"
                    break
        if stopped != "patience":
            self.save()

        loss = float(totals.loss / totals.labeled) if totals.labeled else math.nan
        if options.holds_out and stopped in ("length", "patience"):
            loss = best if best < math.inf else math.nan
        self.warnings.tell_counts(self.space.totals.notes)
        if self.leads and self.space.settings.training and not totals.learned:
            log.warning(
                "warning: nothing was learned: no line had a label and an importance above 0"
            )
        if speaks and stopped != "pipe":
            held_out = options.holds_out and stopped != "signal"
            lines = progress.summary(totals, self.model.hyperparameters, passes, loss, held_out)
            log.info("\n".join(lines + [f"total queries = {totals.queries:.0f}"] * options.active))
        counts = {"examples": int(totals.examples), "features": int(totals.features)}
        return {
            "loss": loss if math.isfinite(loss) else None,
            **counts,
            "passes": passes,
            "stopped": stopped,
        }


def new_pool(options: Options) -> WorkerPool:
    """The workers that the options ask for. One worker is the calling thread."""
    path = options.data
    small = path and os.path.isfile(path) and os.path.getsize(path) * options.passes < SMALL_BYTES
    workers = options.workers or (1 if small or options.audit else usable_cores())
    return ProcessPool(workers) if workers > 1 else WorkerPool()


def run_online(
    options: Options,
    pool: WorkerPool | None = None,
    stop: threading.Event | None = None,
    ranks: Ranks | None = None,
) -> dict[str, Any]:
    """Run to the end, or until `stop` is set; either way the model is saved.

    A given pool stays usable afterwards, unless a worker died. Progress and warnings go to the
    logger "mptrain". The result is what `--print-json` prints.
    """
    started = time.perf_counter()
    if options.mpi and not ranks:
        raise InputError("--mpi works only from the command line, under mpiexec")
    with ExitStack() as files:
        pool = pool or files.enter_context(new_pool(options))
        with ranks.together() if ranks else ExitStack():
            job = Job(options, pool, stop or threading.Event(), ranks, files)
        result = job.run()
    return result | {"seconds": time.perf_counter() - started}
