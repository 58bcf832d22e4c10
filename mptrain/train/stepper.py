"""Takes a run's steps on its engine: their samples, their rates, and the optimiser in turn."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.feeder import Feeder
from mptrain.engines.engine import Engine, Plan, Recipe, Samples, Scores, State, Watch
from mptrain.engines.mpi import SharedInference
from mptrain.net.graph import Graph
from mptrain.net.optimizer import Optimizer
from mptrain.net.schedules import Schedule
from mptrain.runtime.ranks import Ranks
from mptrain.runtime.team import Team
from mptrain.train.defaults import plain_optimizer
from mptrain.train.engines import make_engine
from mptrain.train.progress import Progress, Tactics
from mptrain.train.settings import Settings
from mptrain.train.timeline import Timeline

NO_SCORES = Scores(np.empty(0, np.float32), np.empty(0, np.float32))

log = logging.getLogger("mptrain")


def recipe_of(settings: Settings, count: int) -> Recipe:
    """From resolved settings, for so many samples. No batch is planned larger than the data."""
    assert settings.optimizer and settings.batch_size and settings.accumulate
    optimizer = Optimizer(
        settings.optimizer,
        settings.momentum or 0.0,
        settings.weight_decay or 0.0,
        settings.clip,
        momentum_varies=settings.add_momentum is not None,
    )
    batch_size = min(settings.batch_size, count)
    accumulate = min(settings.accumulate, math.ceil(count / batch_size))
    return Recipe(optimizer, batch_size, accumulate, settings.seed, settings.skip_below)


class Stepper:
    def __init__(
        self, settings: Settings, graph: Graph, data: Dataset, team: Team, ranks: Ranks
    ) -> None:
        assert settings.schedule and settings.block_size
        self.settings, self.ranks = settings, ranks
        recipe = recipe_of(settings, len(data))
        step_size = recipe.batch_size * recipe.accumulate
        self.timeline = Timeline(data, step_size, settings.seed, not settings.no_shuffle)
        self.block_steps = int(self.timeline.steps_for(settings.block_size))
        self.schedule = Schedule(
            settings.schedule, settings.schedule_factor, settings.schedule_stages, settings.warmup
        )
        self.engines = [make_engine(settings, graph, recipe, team, ranks)]
        self.engine: Engine = self.engines[0]
        # RPROP needs the gradient of much data, so as the second optimiser it updates once a block.
        whole = self.block_steps if settings.hybrid == "rprop" else 1
        if settings.hybrid:
            second = replace(plain_optimizer(settings.hybrid), clip=settings.clip)
            recipe = replace(recipe, optimizer=second, accumulate=recipe.accumulate * whole)
            self.engines.append(make_engine(settings, graph, recipe, team, ranks))
        self.feeder = Feeder(data, team.shared, step_size * whole, step_size * self.block_steps)

    @property
    def scorer(self) -> Engine:
        """The engine, for inference whose result every rank must agree on."""
        return SharedInference(self.engine, self.ranks) if self.ranks.size > 1 else self.engine

    def set_state(self, state: State, tactics: Tactics) -> None:
        self.engine = self.engines[bool(tactics.hybrid_left)]
        self.engine.set_state(state)

    def updates_once(self, progress: Progress) -> bool:
        """Whether blocks are now one update each."""
        second = progress.tactics.hybrid_left > 0
        return self.block_steps == 1 or (second and self.settings.hybrid == "rprop")

    def total_steps(self, progress: Progress) -> float:
        """The step at which the run ends, by its length; infinite if it has none."""
        epochs, blocks = self.settings.epochs, self.settings.blocks
        total = self.timeline.steps_for(
            math.inf if epochs is None else epochs * len(self.timeline.data)
        )
        if blocks is not None:
            left = blocks + 1 - max(1, progress.block)
            total = min(total, progress.block_start + left * self.block_steps)
        return total

    def loads(self, steps: range) -> Iterator[tuple[range, Samples]]:
        """Those steps, as many at a time as the feeder holds."""
        most = self.feeder.capacity // self.timeline.step_size
        parts = [steps[start : start + most] for start in range(0, len(steps), most)]
        with closing(self.feeder.loads(map(self.timeline.ids, parts))) as loads:
            for part, load in zip(parts, loads, strict=True):
                yield part, Samples(*load)

    def train(self, progress: Progress, end: int, watch: Watch) -> None:
        """Go on to that step, unless `watch` says to stop or the loss ceases to be finite."""
        for steps, samples in self.loads(range(progress.step, end)):
            plan, began = self._plan(steps, progress), time.perf_counter()
            scores = self.engine.train(samples, plan, watch)
            progress.block_compute += time.perf_counter() - began
            progress.tally.add(scores)
            sizes = self.timeline.counts(steps)
            done = int(np.searchsorted(sizes.cumsum(), len(scores.losses), "right"))
            progress.step += done
            if done:
                progress.rate = float(plan.rates[min(done, len(plan.rates)) - 1])
            finite = math.isfinite(progress.tally.loss)
            if done < len(steps) or not finite or self.ranks.any(watch(NO_SCORES)):
                return

    def _plan(self, steps: range, progress: Progress) -> Plan:
        settings, tactics = self.settings, progress.tactics
        second = bool(tactics.hybrid_left)
        base = (settings.hybrid_lr if second else settings.lr) or 0.0
        scales = self.schedule.scales(
            np.arange(steps.start, steps.stop), self.total_steps(progress)
        )
        counts, rates = self.timeline.counts(steps), base * tactics.rate_scale * scales
        if second and settings.hybrid == "rprop":
            counts, rates = counts.sum(keepdims=True), rates[:1]
        momentum = None if second else tactics.momentum
        return Plan(counts, rates, self.timeline.position(steps.start), momentum)

    def log_profile(self) -> None:
        times = [row for engine in self.engines for row in getattr(engine, "profile", list)()]
        total = sum(seconds for _, seconds in times) or 1.0
        width = max((len(op) for op, _ in times), default=0)
        for op, seconds in sorted(times, key=lambda row: -row[1]):
            log.warning(f"{op:<{width}}  {seconds:8.3f} s  {seconds / total:6.1%}")

    def close(self) -> None:
        for engine in self.engines:
            engine.close()
