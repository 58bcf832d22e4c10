"""Fits the members that join a table's networks, and weighs them all on held-out rows."""

import functools
import math
import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from mptrain.data.arrays.access import spread, take
from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Samples
from mptrain.inference.metrics import Metrics
from mptrain.inference.scoring import output_prefetcher
from mptrain.net.model import Model
from mptrain.runtime.blas import one_blas_thread
from mptrain.runtime.cpus import parse_cpus
from mptrain.tasks.table.members import kernel
from mptrain.tasks.table.members.assembly import assembled, folds_of, wiring_of
from mptrain.tasks.table.members.objective import Objective
from mptrain.tasks.table.members.outcome import NETWORKS, Blend, Family
from mptrain.tasks.table.members.plan import Size, recipes
from mptrain.tasks.table.members.rows import PARTS, Member, Rows, Workers
from mptrain.tasks.table.members.weights import HeldOut, blend_weights
from mptrain.tasks.table.options import TableOptions
from mptrain.training.run import Run

# With fewer rows, the weights could only be guessed, and the networks stay alone.
MIN_ROWS = 20
MIN_HELD_OUT_ROWS = 10
MAX_HELD_OUT_ROWS = 2**15
MAX_HELD_OUT_SCORES = 2**20
# The errors of one period go together, so its rows count as no more than so many.
DATED_WORTH = 100
# Each family's share of the blend, before any row is seen.
PRIOR_SHARES = {NETWORKS: 0.45, "trees": 0.4, "linear": 0.15, "kernel": 0.6}
# Smaller tables are done before threads would help.
MIN_THREADED_ROWS = 256


class Blender:
    """Adds members to the networks that have learnt `train`."""

    def __init__(self, run: Run, networks: Model, train: Dataset, deadline: float) -> None:
        """`deadline` is by `time.perf_counter`. No member is begun after it."""
        self._run = run
        self._networks = networks
        self._train = train
        self._deadline = deadline
        self._objective = Objective.of(networks)
        table = networks.preprocessing.table
        assert table and table.features
        stopping = run.settings.stopping
        epochs, blocks = (math.inf if n is None else n for n in (stopping.epochs, stopping.blocks))
        samples = min(epochs * len(train), blocks * (stopping.block_size or len(train)))
        folds = max(2, folds_of(networks.graph))
        is_dated = train.any_splitter().times is not None
        size = Size(table.features, len(train), self._objective.units, folds, samples, is_dated)
        options = run.settings.group(TableOptions)
        families = options.families
        if is_dated and table.bagged and train.stored > kernel.MAX_ROWS:
            # The backtest has fewer rows, but must not weigh a member that the whole run lacks.
            families = [family for family in families if family != "kernel"]
        counts: Counter[str] = Counter()
        self._recipes = {}
        for recipe in recipes(options.effort or "default", families, size):
            counts[recipe.family] += 1
            self._recipes[f"{recipe.family}{counts[recipe.family]}"] = recipe

    @contextmanager
    def _workers(self) -> Iterator[Workers]:
        """A thread for each worker."""
        workers = Workers(map, self._run.hooks.interrupted, self._deadline)
        with ExitStack() as stack:
            stack.enter_context(one_blas_thread())
            if self._run.pool.workers > 1 and len(self._train) >= MIN_THREADED_ROWS:
                cpus = self._run.settings.machine.cpus
                pin = (lambda: os.sched_setaffinity(0, parse_cpus(cpus))) if cpus else None
                pool = ThreadPoolExecutor(self._run.pool.workers, initializer=pin)
                workers.map = stack.enter_context(pool).map
            yield workers

    def _fitted(self, name: str, workers: Workers) -> Member:
        recipe = self._recipes[name]
        settings = self._run.settings
        rows = Rows(self._train, self._objective, recipe.most_rows, settings.data.split_seed)
        seed = settings.optimizer.seed + list(self._recipes).index(name)
        return recipe.fit(rows, wiring_of(self._networks.graph, name), workers, seed)

    def weighed_on(self, val: Dataset) -> Blend | None:
        """The blend that is best on those rows, or None if the networks get no company."""
        if len(self._train) < MIN_ROWS or len(val) < MIN_HELD_OUT_ROWS or not self._recipes:
            return None
        with self._workers() as workers:
            members = {
                name: self._fitted(name, workers) for name in self._recipes if not workers.is_late()
            }
            return self._weighed(members, val) if members else None

    def weighed_as(self, blend: Blend) -> Model:
        """A blend with another's weights. Only the members that have one are fitted."""
        names = [name for name in self._recipes if blend.weights.get(name)]
        with self._workers() as workers:
            members = [self._fitted(name, workers) for name in names]
        weights = np.array([blend.weights[name] for name in (NETWORKS, *names)])
        return assembled(self._networks, members, weights, self._objective)

    def _weighed(self, named: dict[str, Member], val: Dataset) -> Blend:
        objective = self._objective
        members = list(named.values())
        most = min(MAX_HELD_OUT_ROWS, MAX_HELD_OUT_SCORES // objective.units)
        val = replace(val, subset=val.ids(spread(len(val), most)))
        y = take(val.arrays["y"], val.ids(np.arange(len(val))))
        targets, row_weights = objective.encode(y, val.sample_weights)
        held = HeldOut(self._scores(members, val), targets, row_weights, val.units() % PARTS)
        kinds = np.array([NETWORKS, *(member.family for member in members)])
        prior = np.array([PRIOR_SHARES[kind] / np.sum(kinds == kind) for kind in kinds])
        is_dated = val.any_splitter().times is not None
        worth = min(len(val), DATED_WORTH) if is_dated else len(val)
        weights, optimism = blend_weights(objective, held, prior / prior.sum(), worth)
        shares = weights / weights.sum()
        loss = max(held.loss(objective, held.blended(weights)), 1e-30)
        families = {}
        for kind in PRIOR_SHARES.keys() & kinds.tolist():
            own = np.where(kinds == kind, shares, 0)
            options = [held.blended(own / own.sum())] if own.any() else held.scores[kinds == kind]
            scores = min(options, key=functools.partial(held.loss, objective))
            error = self._error(scores, y, val.sample_weights)
            relative = held.loss(objective, scores) / loss
            families[kind] = Family(float(own.sum()), Metrics(error, relative))
        return Blend(
            assembled(self._networks, members, weights, objective),
            dict(zip((NETWORKS, *named), weights.tolist(), strict=True)),
            {kind: families[kind] for kind in PRIOR_SHARES if kind in families},
            optimism + float(shares[1:] @ [member.optimism for member in members]),
            float(shares[1:] ** 2 @ [member.saving for member in members]),
        )

    def _scores(self, members: list[Member], val: Dataset) -> np.ndarray:
        """Members × units × rows, with the networks first, as the stored model will give them."""
        model = assembled(self._networks, members, np.ones(len(members) + 1), self._objective)
        names = [self._networks.graph.output, *(member.output for member in members)]
        parts = []
        with closing(self._run.inference_engine(model)) as engine:
            for load in output_prefetcher(model, val, self._run.pool).in_order():
                outputs = engine.infer(Samples(*load), names, scored=False).outputs
                first, *others = (outputs[name][:, 0, 0] for name in names)
                parts.append(np.array([self._objective.scores_of(first), *(n.T for n in others)]))
        return np.concatenate(parts, 2)

    def _error(self, scores: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        """The RMSE, or the share of rows whose class is not the likeliest."""
        outputs = self._objective.outputs_of(scores)
        if self._objective.classifies:
            return float(np.average(outputs.argmax(1) != y, weights=weights))
        squares = np.square(self._networks.predictions(outputs) - y[:, 0, 0]).mean(1)
        return math.sqrt(np.average(squares, weights=weights))
