"""Boosted trees: a model for each fold, all grown in step, and stopped by their joint loss."""

import functools
import threading
from typing import NamedTuple

import numpy as np

from mptrain.kernels import tree_contract
from mptrain.kernels.tree_contract import NO_CELL, SIDE_BY_SIDE
from mptrain.net.layers.forest import NO_SPLIT, Forest
from mptrain.runtime.cache import load_kernel
from mptrain.runtime.target import LANES
from mptrain.tasks.table.members.binned import Binned
from mptrain.tasks.table.members.objective import typical_size
from mptrain.tasks.table.members.rows import Member, Rows, Selection, Wiring, Workers

KERNEL = "mptrain.kernels.boosting:boost"
# The folds' loss is measured after each stretch of so many rounds.
STRETCH = SIDE_BY_SIDE
# Boosting ends when the rates of so many rounds add up to this, and they gained under that share.
PATIENCE = 2.0
TOLERANCE = 5e-4
# The last rounds are left out if they gain less than this share, since each slows every prediction.
FORGONE = 2e-3
# Where the loss is nearly flat, Newton's step is far too long.
MAX_LOGIT_STEP = 4.0
LEAST_PREFERENCE = 0.1
MAX_SPREAD_ROWS = 4096


class Growth(NamedTuple):
    """How trees are grown."""

    folds: int
    rounds: int
    rate: float
    depth: int
    bins: int
    # Whether all nodes of a level share one split. By default they do in every other fold.
    symmetric: bool | None = None
    focus: float = 0.5  # How far they keep to the columns that have served so far, from 0 to 1.
    l2: float = 1.0
    least_rows: float = 8.0
    row_share: float = 0.8
    column_share: float = 0.8
    jitter: float = 0.6  # The share of a split's gain that chance may take off.


class _Booster:
    """All folds' scores for all rows, and their trees so far."""

    def __init__(self, rows: Rows, growth: Growth, seed: int) -> None:
        self.rows = rows
        self.growth = growth
        self.objective = rows.objective
        self.binned = Binned(rows, growth.folds, growth.bins, seed)
        self.folds = rows.numbers % growth.folds
        padding = (0, self.binned.padded - len(rows))
        self.targets = np.pad(rows.targets, ((0, 0), padding))
        self.weights = [
            np.pad(np.where(self.folds == fold, 0, rows.weights), padding)
            for fold in range(growth.folds)
        ]
        self.starts = np.array([self.objective.constant(self.targets, w) for w in self.weights])
        self.scores = self.starts[:, :, None].repeat(self.binned.padded, 2)
        shape = (growth.folds, growth.rounds, self.objective.units, 2**growth.depth)
        self.cells = np.zeros(shape, np.int32)
        self.leaves = np.zeros(shape, np.float32)
        self._held = [np.flatnonzero(self.folds == fold) for fold in range(growth.folds)]
        self._most_cells = max(int(groups.cells_at[-1]) for groups in self.binned.groups)
        draws = max(self.binned.padded, 2 * self._most_cells) + 2**tree_contract.OFFSET_BITS
        self._noise = np.random.default_rng(seed).random(draws + LANES, np.float32)
        self._earned = np.zeros((growth.folds, len(self.binned.groups[0].carries)), np.float32)
        self._kernel = load_kernel(KERNEL)
        self._local = threading.local()

    def held_out_scores(self) -> np.ndarray:
        """Each row's scores by the model that has not learnt it."""
        scores = np.empty_like(self.rows.targets)
        for own, held in zip(self.scores, self._held, strict=True):
            scores[:, held] = own[:, held]
        return scores

    def _room(self) -> dict[str, np.ndarray]:
        """The arrays that this thread works in."""
        if not hasattr(self._local, "room"):
            size = 2**self.growth.depth
            rows = self.binned.padded
            self._local.room = {
                "histograms": np.empty(size // 2 * self._most_cells, np.int64),
                "gains": np.zeros(self._most_cells, np.float32),
                "scratch": np.empty(3 * rows, np.float32),
                "values": np.empty(rows, np.int64),
                "order": np.empty(2 * rows, np.int32),
                "nodes": np.zeros(2 * size * tree_contract.NODE_WORDS, np.int64),
            }
        return self._local.room

    def _preferences(self, fold: int) -> np.ndarray:
        """A factor on each column's gains, which is low if its splits have earned little so far.

        Otherwise, among many columns of noise, one would nearly always win by chance.
        """
        earned = self._earned[fold]
        groups = self.binned.groups[fold]
        mean = np.float32(earned.sum() / groups.widths.sum())
        if not mean:
            return groups.preferences
        shares = np.minimum(earned / mean + LEAST_PREFERENCE, 1)
        return groups.preferences * shares**self.growth.focus

    def grow(self, first: int, rate: float, fold: int) -> None:
        """Grows a fold's trees for a stretch of rounds."""
        growth = self.growth
        groups = self.binned.groups[fold]
        is_bounded = self.objective.code not in (tree_contract.SQUARED, tree_contract.QUANTILE)
        self._kernel(
            bins=self.binned.bins,
            bins_at=self.binned.bins_at[fold],
            cells_at=groups.cells_at,
            widths=groups.widths,
            carries=groups.carries,
            groups=groups.count,
            targets=self.targets,
            weights=self.weights[fold],
            scores=self.scores[fold],
            units=self.objective.units,
            rows=self.binned.padded,
            loss=self.objective.code,
            level=self.objective.level,
            rate=rate,
            largest_step=MAX_LOGIT_STEP if is_bounded else np.inf,
            depth=growth.depth,
            symmetric=fold % 2 if growth.symmetric is None else growth.symmetric,
            l2=growth.l2,
            least_rows=growth.least_rows,
            row_share=growth.row_share,
            column_share=growth.column_share,
            jitter=growth.jitter,
            preferences=self._preferences(fold),
            earned=self._earned[fold],
            noise=self._noise,
            key=(fold << 32) + first * self.objective.units,
            rounds=STRETCH,
            cells=self.cells[fold, first],
            leaves=self.leaves[fold, first],
            **self._room(),
        )

    def rate_at(self, scores: np.ndarray) -> float:
        """The rate. A quantile's loss has no curvature, so the size of the errors stands in."""
        if self.objective.code != tree_contract.QUANTILE:
            return self.growth.rate
        level = self.objective.level
        losses = self.objective.losses(scores, self.rows.targets) / self.objective.units
        return self.growth.rate * 1.5 * typical_size(losses) / (level * (1 - level))

    def saving(self) -> float:
        """The loss by which the models that have learnt a row are worse than their mean there.

        They agree more on it than on a new row, so this errs low.
        """
        count = min(len(self.rows), MAX_SPREAD_ROWS)
        some = np.linspace(0, len(self.rows) - 1, count).astype(int)
        scores = self.scores[:, :, some]
        targets = self.targets[:, some]
        shares = (self.folds[some] != np.arange(len(scores))[:, None]) / (len(scores) - 1)
        each = (self.objective.losses(scores, targets) * shares).sum(0)
        joint = self.objective.losses((scores * shares[:, None]).sum(0), targets)
        return float(((each - joint) * self.rows.weights[some]).sum()) * len(self.rows) / count

    def tensors(self, rounds: int) -> dict[str, np.ndarray]:
        """Those of a forest with the first rounds' trees."""
        cells = self.cells[:, :rounds].swapaxes(1, 2)
        pairs = list(zip(self.binned.groups, cells, strict=True))
        features = np.array([groups.features[own] for groups, own in pairs])
        thresholds = np.array([groups.thresholds[own] for groups, own in pairs])
        is_unused = (cells == NO_CELL) | np.isinf(thresholds)
        features[is_unused] = 0
        thresholds[is_unused] = NO_SPLIT
        leaves = self.leaves[:, :rounds].swapaxes(1, 2).copy()
        leaves[:, :, 0] += self.starts[:, :, None]
        return {"features": features, "thresholds": thresholds, "leaves": leaves}


def fit_trees(rows: Rows, growth: Growth, wiring: Wiring, workers: Workers, seed: int) -> Member:
    """The trees up to the round at which the held-out rows' loss was all but lowest."""
    booster = _Booster(rows, growth, seed)
    selection = Selection(rows.weights, rows.parts)
    patience = max(2, round(PATIENCE / growth.rate / STRETCH))
    scores = booster.held_out_scores()
    for first in range(0, growth.rounds, STRETCH):
        grow = functools.partial(booster.grow, first, booster.rate_at(scores))
        workers.each(grow, range(growth.folds))
        scores = booster.held_out_scores()
        selection.offer(rows.objective.losses(scores, rows.targets))
        if workers.is_late() or selection.has_stalled(patience, TOLERANCE):
            break
    is_near_best = selection.losses <= selection.losses.min() * (1 + FORGONE)
    rounds = (int(is_near_best.argmax()) + 1) * STRETCH
    layers, tensors = booster.binned.input_layers(wiring)
    layers[wiring.name] = Forest(
        units=rows.objective.units,
        trees=rounds,
        depth=growth.depth,
        members=growth.folds,
        inputs=(next(reversed(layers), wiring.features), *wiring.fold),
    )
    tensors |= {f"{wiring.name}.{part}": own for part, own in booster.tensors(rounds).items()}
    saving = max(0.0, booster.saving()) / max(selection.losses.min(), 1e-30)
    return Member("trees", layers, tensors, selection.optimism, saving)
