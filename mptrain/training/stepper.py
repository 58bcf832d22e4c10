"""Takes a run's steps on its engine: their samples, their rates, and the optimiser in turn."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.prefetcher import Prefetcher
from mptrain.engines.engine import (
    AveragingEngine,
    Engine,
    ProgressCallback,
    Samples,
    Scores,
    State,
    TrainConfig,
    UpdatePlan,
)
from mptrain.engines.mpi import SharedInference
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.optimizer import ADAM_BETA2, Optimizer
from mptrain.net.schedules import Schedule
from mptrain.runs.progress import Progress, StrategyState
from mptrain.settings.groups import OptimizerSettings
from mptrain.training.averaging import WeightAverage
from mptrain.training.defaults import plain_optimizer
from mptrain.training.progressive import SMALL_SHARE, shrunk_graph
from mptrain.training.run import Run
from mptrain.training.sampler import BatchSampler

NO_SCORES = Scores(np.empty(0, np.float32), np.empty(0, np.float32))

log = logging.getLogger("mptrain")


def train_config_of(settings: OptimizerSettings, count: int, momentum_varies: bool) -> TrainConfig:
    """What an engine needs to train on so many samples. No batch is larger than the data."""
    assert settings.optimizer and settings.batch_size and settings.accumulate
    optimizer = Optimizer(
        settings.optimizer,
        settings.momentum or 0.0,
        settings.weight_decay or 0.0,
        settings.clip,
        momentum_varies=momentum_varies,
        beta2=settings.beta2 or ADAM_BETA2,
    )
    batch_size = min(settings.batch_size, count)
    accumulate = min(settings.accumulate, math.ceil(count / batch_size))
    return TrainConfig(optimizer, batch_size, accumulate, settings.seed, settings.skip_below)


class Stepper:
    """The engines that train, and the samples and rates of each step."""

    def __init__(self, run: Run, graph: Graph, data: Dataset) -> None:
        self.optimizer = run.settings.optimizer
        self.stopping = run.settings.stopping
        self.strategies = run.settings.strategies
        self.ranks = run.ranks
        optimizer = self.optimizer
        assert optimizer.schedule and self.stopping.block_size
        config = train_config_of(optimizer, len(data), self.strategies.add_momentum is not None)
        step_size = config.batch_size * config.accumulate
        shuffle = not optimizer.no_shuffle
        alternate = any(layer.alternate for layer in graph.data_layers.values())
        if alternate and not shuffle:
            raise InputError("--no-shuffle cannot go with alternating flips: give --augment flip")
        self.sampler = BatchSampler(data, step_size, optimizer.seed, shuffle, alternate)
        self.block_steps = int(self.sampler.steps_for(self.stopping.block_size))
        self.schedule = Schedule(
            optimizer.schedule,
            optimizer.schedule_factor,
            optimizer.schedule_stages,
            optimizer.warmup or 0.0,
        )
        self.average = WeightAverage(optimizer.average) if optimizer.average else None
        config = replace(config, samples=self.total_steps(Progress()) * step_size)
        self.engines = [run.training_engine(graph, config)]
        self.engine: Engine = self.engines[0]
        hybrid = self.strategies.hybrid
        # RPROP needs the gradient of much data, so as the second optimiser it updates once a block.
        whole = self.block_steps if hybrid == "rprop" else 1
        if hybrid:
            second = replace(plain_optimizer(hybrid), clip=optimizer.clip)
            config = replace(config, optimizer=second, accumulate=config.accumulate * whole)
            self.engines.append(run.training_engine(graph, config))
        self._small: Engine | None = None
        if first_size := run.settings.network.first_size:
            if hybrid:
                raise InputError("--first-size and --hybrid cannot go together")
            if min(self.stopping.lengths, default=math.inf) == math.inf:
                raise InputError("--first-size needs a run with an end: give --epochs")
            self._small = run.training_engine(shrunk_graph(graph, first_size), config)
            self.engines.append(self._small)
        self.prefetcher = Prefetcher(
            data, run.pool.shared, step_size * whole, step_size * self.block_steps
        )

    def scorer(self, engine: Engine) -> Engine:
        """That engine, for inference whose result every rank must agree on."""
        return SharedInference(engine, self.ranks) if self.ranks.size > 1 else engine

    def set_state(self, state: State, strategy: StrategyState) -> None:
        self.engine = self.engines[1 if strategy.hybrid_left else 0]
        self.engine.set_state(state)

    def updates_once(self, progress: Progress) -> bool:
        """Whether blocks are now one update each."""
        second = progress.strategy.hybrid_left > 0
        return self.block_steps == 1 or (second and self.strategies.hybrid == "rprop")

    def block_end(self, progress: Progress) -> int:
        """The step at which the present block ends.

        With --first-block, a block is half as long as the run before it, until that is more than
        the block size. A run whose length is in blocks has them all alike.
        """
        steps = self.block_steps
        if self.stopping.first_block and self.stopping.blocks is None:
            first = int(self.sampler.steps_for(self.stopping.first_block))
            steps = min(steps, first * max(1, progress.block_start // first // 2))
        return int(min(progress.block_start + steps, self.total_steps(progress)))

    def total_steps(self, progress: Progress) -> float:
        """The step at which the run ends, by its length; infinite if it has none."""
        epochs = self.stopping.epochs
        blocks = self.stopping.blocks
        total = self.sampler.steps_for(
            math.inf if epochs is None else epochs * len(self.sampler.data)
        )
        if blocks is not None:
            left = blocks + 1 - max(1, progress.block)
            total = min(total, progress.block_start + left * self.block_steps)
        return total

    def loads(self, steps: range) -> Iterator[tuple[range, Samples]]:
        """Those steps, as many at a time as the prefetcher holds."""
        most = self.prefetcher.capacity // self.sampler.step_size
        parts = [steps[start : start + most] for start in range(0, len(steps), most)]
        with closing(self.prefetcher.loads(map(self.sampler.ids, parts))) as loads:
            for part, load in zip(parts, loads, strict=True):
                yield part, Samples(*load)

    def train(self, progress: Progress, end: int, on_progress: ProgressCallback) -> None:
        """Go on towards that step: until the average or larger images are due, `on_progress` says
        to stop, or the loss ceases to be finite."""
        growth = int(SMALL_SHARE * self.total_steps(progress)) if self._small else 0
        if self._small and progress.step < growth:
            self._small.set_state(self.engine.get_state())
            self._train(self._small, progress, min(end, growth), on_progress)
            self.engine.set_state(self._small.get_state())
        else:
            self._train(self.engine, progress, end, on_progress)

    def _train(
        self, engine: Engine, progress: Progress, end: int, on_progress: ProgressCallback
    ) -> None:
        average = self.average
        if not average:
            self._take_steps(engine, progress, end, on_progress)
        elif isinstance(engine, AveragingEngine) and not self.updates_once(progress):
            snapshot = average.next_snapshot(progress.step)
            engine.set_average(average.tensors or {})
            self._take_steps(engine, progress, end, on_progress, snapshot)
            if progress.step >= snapshot:
                average.tensors = engine.get_average()
        else:
            snapshot = average.next_snapshot(progress.step)
            self._take_steps(engine, progress, min(end, snapshot), on_progress)
            if progress.step == snapshot:
                average.add(engine.get_state(slots=False).tensors, snapshot)

    def _take_steps(
        self,
        engine: Engine,
        progress: Progress,
        end: int,
        on_progress: ProgressCallback,
        first_snapshot: int | None = None,
    ) -> None:
        """Go on towards that step. With `first_snapshot`, the engine keeps the average."""
        for steps, samples in self.loads(range(progress.step, end)):
            plan = self._plan(steps, progress)
            if self.average and first_snapshot:
                is_empty = self.average.tensors is None and steps.start < first_snapshot
                plan = plan._replace(averaging=self.average.rates(steps, is_empty))
            began = time.perf_counter()
            scores = engine.train(samples, plan, on_progress)
            progress.block_compute += time.perf_counter() - began
            progress.running.add(scores)
            sizes = self.sampler.counts(steps)
            done = int(np.searchsorted(sizes.cumsum(), len(scores.losses), "right"))
            progress.step += done
            if done:
                progress.rate = float(plan.rates[min(done, len(plan.rates)) - 1])
            finite = math.isfinite(progress.running.loss)
            if done < len(steps) or not finite or self.ranks.any(on_progress(NO_SCORES)):
                return

    def _plan(self, steps: range, progress: Progress) -> UpdatePlan:
        strategy = progress.strategy
        second = bool(strategy.hybrid_left)
        base = (self.strategies.hybrid_lr if second else self.optimizer.lr) or 0.0
        scales = self.schedule.scales(
            np.arange(steps.start, steps.stop), self.total_steps(progress)
        )
        counts = self.sampler.counts(steps)
        rates = base * strategy.rate_scale * scales
        if second and self.strategies.hybrid == "rprop":
            counts = counts.sum(keepdims=True)
            rates = rates[:1]
        momentum = None if second else strategy.momentum
        return UpdatePlan(counts, rates, self.sampler.position(steps.start), momentum)

    def log_profile(self) -> None:
        times = [row for engine in self.engines for row in getattr(engine, "profile", list)()]
        total = sum(seconds for _, seconds in times) or 1.0
        width = max((len(op) for op, _ in times), default=0)
        for op, seconds in sorted(times, key=lambda row: -row[1]):
            log.warning(f"{op:<{width}}  {seconds:8.3f} s  {seconds / total:6.1%}")

    def close(self) -> None:
        for engine in self.engines:
            engine.close()
