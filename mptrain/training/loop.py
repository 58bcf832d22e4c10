"""The block loop."""

import math
import time
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from mptrain.data.prefetcher import Prefetcher
from mptrain.engines.engine import Engine, Samples, Scores, State
from mptrain.errors import RunError
from mptrain.inference.metrics import Classified, Metrics, RunningMetrics, ranking
from mptrain.inference.scoring import class_results, each_score, mean_scores, measure
from mptrain.runs.block_log import describe_error
from mptrain.runs.folder import Checkpoint
from mptrain.runs.progress import RANKINGS, Block, Progress
from mptrain.settings.schema import seconds_of
from mptrain.training.candidate import Candidate
from mptrain.training.recorder import Recorder
from mptrain.training.run import Run
from mptrain.training.selection import BlockSelection
from mptrain.training.stepper import Stepper
from mptrain.training.strategies import StrategyContext, apply_strategies

# Weights that were only drawn are scored on no more than so many samples in block 0.
MAX_START_SAMPLES = 4096
MAX_BACKBONE_START_SAMPLES = 128


class Diverged(RunError):
    """Training has made a NaN or an infinity. `kept` says which model the user still has."""

    def __init__(self, cause: str, kept: str = "") -> None:
        super().__init__(cause, kept)
        self.cause = cause
        self.kept = kept

    def __str__(self) -> str:
        if not self.kept:
            return self.cause
        return f"{self.cause}. {self.kept}; try a lower --lr, or --clip"


class Loop:
    """Trains, validates and saves, block by block.

    Every MPI rank runs it, in step: what depends on a signal or a clock is put to them all.
    """

    def __init__(
        self,
        run: Run,
        stepper: Stepper,
        candidate: Candidate,
        val: Prefetcher | None,
        recorder: Recorder,
    ) -> None:
        self.stepper = stepper
        self.candidate = candidate
        self.val = val
        self.recorder = recorder
        self.hooks = run.hooks
        self.ranks = run.ranks
        self.model = recorder.model
        self.stopping = run.settings.stopping
        self.network = run.settings.network
        self.out = run.settings.output.out
        self.max_seconds = (
            seconds_of(self.stopping.max_time) if self.stopping.max_time else math.inf
        )
        self.metric = self.stopping.metric or "error"
        reports_rmse = self.model.graph.main_loss.reports_rmse
        self.selection: BlockSelection | None = None
        if val:
            positive = self.model.positive
            self.selection = BlockSelection(val.dataset, self.metric, reports_rmse, positive)
        # The probabilities of the last validation, if the metric ranks them.
        self.classified: Classified | None = None
        self.progress = Progress()
        self.before: State | None = None
        self.origin = 0.0

    def restore(self, point: Checkpoint) -> None:
        self.progress = point.progress
        self.before = point.before
        if self.stepper.average:
            self.stepper.average.tensors = point.average
        self.origin = time.perf_counter() - self.progress.seconds
        self.stepper.set_state(point.state, self.progress.strategy)

    def run(self) -> str:
        """Train until a rule or the caller says to stop, and return the reason."""
        reason = self.reason_to_stop()
        try:
            while not reason:
                reason = self.run_block()
        finally:
            self.recorder.catch_up()
        return reason

    def run_block(self) -> str | None:
        """Runs one block, and returns any reason to stop. Its copy of the weights ends with it."""
        train = self.train_block() if self.progress.block else self.measure_start()
        self.recorder.catch_up()
        state = self.finite_state(train)
        tensors = self.candidate.update(state.tensors, self.progress.step)
        val = self.validate() if train else None
        if train is None or (self.val and val is None):
            self.save(state)
            return "signal"
        self.check_finite(val)
        block = self.close_block(train, val)
        self.recorder.look(block, State(tensors), self.candidate.engine)
        state = self.steer(block, state)
        reason = self.reason_to_stop()
        due = block.block % (self.stopping.save_every or 1) == 0
        block.saved = bool(reason) or due or self.recorder.keeps_old_run
        self.recorder.report(block)
        if block.saved:
            self.save(state)
        request = self.hooks.on_block(block)
        if request and not reason:
            reason = request
            self.save(state)
        return reason

    def reason_to_stop(self) -> str | None:
        """Why the run ends now, if it does. Block 0 counts for no limit, and a begun block ends."""
        stopping = self.stopping
        progress = self.progress
        last = progress.last
        best = progress.best
        if last is None or best is None or progress.running.count:
            return None
        if (
            last.block
            and stopping.stop_error is not None
            and last.metrics.error <= stopping.stop_error
        ):
            return "error"
        if progress.step >= self.stepper.total_steps(progress):
            return "length"
        if stopping.patience and last.block - best.block >= stopping.patience:
            return "patience"
        late = self.ranks.any(progress.seconds >= self.max_seconds)
        return "time" if last.block and late else None

    def measure_start(self) -> Metrics | None:
        """The scores of block 0: those of the starting weights, on the first samples."""
        stepper = self.stepper
        steps = self.stepper.block_steps
        if not self.network.init_from:
            most = MAX_BACKBONE_START_SAMPLES if self.network.backbone else MAX_START_SAMPLES
            steps = min(steps, math.ceil(most / stepper.sampler.step_size))
        loads = (samples for _, samples in stepper.loads(range(steps)))
        began = time.perf_counter()
        metrics = self.measure(stepper.engine, loads)
        self.progress.block_compute = time.perf_counter() - began
        return metrics

    def train_block(self) -> Metrics | None:
        """Trains the rest of the block, as time allows. Gives its scores, or None on a signal."""
        progress = self.progress
        stepper = self.stepper
        end = stepper.block_end(progress)
        while progress.step < end and not self.ranks.any(self.hooks.interrupted()):
            stepper.train(progress, end, self.on_progress)
            if not math.isfinite(progress.running.loss):
                self.diverge("the loss is")
            if progress.running.count and self.ranks.any(self.clock() >= self.max_seconds):
                end = progress.step
        if progress.step < end:
            return None
        if not self.val and stepper.updates_once(progress):
            # All its scores came before the update, and say nothing of the weights that are kept.
            steps = range(progress.block_start, progress.step)
            return self.measure(stepper.engine, (samples for _, samples in stepper.loads(steps)))
        return progress.running.metrics(self.model.graph.main_loss.reports_rmse)

    def on_progress(self, scores: Scores) -> bool:
        progress = self.progress
        sampler = self.stepper.sampler
        if self.hooks.on_progress:
            total = self.stepper.total_steps(progress)
            count = len(scores.errors)
            error = progress.running.error + float(scores.errors.sum())
            so_far = RunningMetrics(progress.running.count + count, 0.0, error)
            reports_rmse = self.model.graph.main_loss.reports_rmse
            shown = None
            if so_far.count:
                shown = describe_error(so_far.metrics(reports_rmse).error, reports_rmse)
            self.hooks.on_progress(
                sampler.position(progress.step) + count,
                sampler.position(int(total)) if total < math.inf else None,
                shown,
            )
        begun = progress.running.count + len(scores.losses) > 0
        return (begun and self.clock() >= self.max_seconds) or self.hooks.interrupted()

    def validate(self) -> Metrics | None:
        """The candidate's scores, or None without validation data or if it was interrupted."""
        if not self.val:
            return None
        loads = (Samples(*load) for load in self.val.in_order())
        scorer = self.stepper.scorer(self.candidate.engine)
        scores = each_score(scorer, loads, lambda _: self.hooks.interrupted())
        if scores is None:
            return None
        progress = self.progress
        assert self.selection
        if self.metric in RANKINGS and np.isfinite(scores.losses).all():
            self.classified = class_results(scorer, self.model, self.val)
        progress.choices = self.selection.updated(
            progress.choices, progress.block, scores, self.classified
        )
        return mean_scores(scores, self.model, self.val.dataset.sample_weights)

    def measure(self, engine: Engine, loads: Iterator[Samples]) -> Metrics | None:
        """The mean scores on those samples, or None if it was interrupted."""
        scorer = self.stepper.scorer(engine)
        return measure(scorer, self.model, loads, lambda _: self.hooks.interrupted())

    def check_finite(self, metrics: Metrics | None) -> None:
        if metrics and not math.isfinite(sum(metrics)):
            self.diverge("the loss is")

    def finite_state(self, metrics: Metrics | None) -> State:
        """The engine's state. Scores come before updates, so the weights need a look as well."""
        self.check_finite(metrics)
        state = self.stepper.engine.get_state()
        if not all(np.isfinite(values).all() for values in state.tensors.values()):
            self.diverge("the weights are")
        return state

    def diverge(self, subject: str) -> NoReturn:
        block = self.progress.block
        what = f"{subject} NaN or infinite"
        with self.ranks.together():
            if not block:
                raise RunError(f"{what} before any training: check the data's scale")
            cause = f"training diverged: {what} in block {block}"
            out = self.out
            if self.recorder.keeps_old_run:
                raise Diverged(cause, f"The earlier run in {out} is kept as it was")
            self.recorder.save_best()
            if self.progress.best and not self.progress.best.block:
                raise Diverged(cause, f"Only the starting weights are kept in {out}")
            raise Diverged(cause, f"The last good model is kept in {out}")

    def close_block(self, train: Metrics, val: Metrics | None) -> Block:
        progress = self.progress
        sampler = self.stepper.sampler
        metric = self.metric
        samples = sampler.position(progress.step)
        metrics = val or train
        last = progress.last
        seconds = self.clock() - progress.block_began
        block = Block(
            block=progress.block,
            samples=samples,
            epoch=samples / len(sampler.data),
            train_error=train.error,
            train_loss=train.loss,
            val_error=val.error if val else None,
            val_loss=val.loss if val else None,
            best_error=min(metrics.error, last.best_error if last else math.inf),
            best_loss=min(metrics.loss, last.best_loss if last else math.inf),
            lr=progress.rate,
            compute_seconds=round(progress.block_compute, 6),
            seconds=round(seconds, 6),
            samples_per_second=round(progress.running.count / seconds, 1),
        )
        if results := self.classified:
            block.val_auc, block.val_average_precision = ranking(results, self.model.positive)
        block.best = progress.best is None or block.rank(metric) < progress.best.rank(metric)
        progress.last = block
        progress.best = block if block.best else progress.best
        progress.train_seconds += seconds if progress.block else 0.0
        progress.block += 1
        progress.block_start = progress.step
        progress.running = RunningMetrics()
        progress.block_compute = 0.0
        progress.block_began = progress.seconds
        return block

    def steer(self, block: Block, state: State) -> State:
        """Apply the strategies, and return the state that the next block starts from."""
        value = block.rank(self.metric)[0]
        context = StrategyContext(
            self.stepper.strategies,
            self.stepper.optimizer,
            self.model.graph,
            self.progress.strategy,
            value,
            state,
            self.before,
        )
        block.action = apply_strategies(context)
        self.progress.strategy = context.strategy
        if context.state is not state:
            self.stepper.set_state(context.state, context.strategy)
        if self.stepper.average and context.state.tensors is not state.tensors:
            self.stepper.average.tensors = None
        self.before = context.state if self.stepper.strategies.greedy else None
        return context.state

    def save(self, state: State) -> None:
        self.clock()
        average = self.stepper.average.tensors if self.stepper.average else None
        self.recorder.save(Checkpoint(self.progress, state, self.before, average))

    def clock(self) -> float:
        """The run's seconds, with those before it was resumed."""
        self.progress.seconds = time.perf_counter() - self.origin
        return self.progress.seconds
