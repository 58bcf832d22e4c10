"""The rows that a member learns from, and what it hands to the blend."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from mptrain.data.arrays.access import spread, take
from mptrain.data.dataset import Dataset
from mptrain.net.layers.base import Layer
from mptrain.tasks.table.members.objective import Objective
from mptrain.training.run import Interrupted
from mptrain.training.warm_start.record import folds_of

Item = TypeVar("Item")
Result = TypeVar("Result")

# The values that are read at a time.
CHUNK_VALUES = 2**20
# Choices that were made on held-out rows are checked on so many parts of them.
PARTS = 5


class Member(NamedTuple):
    """A fitted member, as frozen layers. The last of them gives its scores."""

    family: str
    layers: dict[str, Layer]
    tensors: dict[str, np.ndarray]
    # The share by which its own choices flatter its loss on the held-out folds.
    optimism: float = 0.0
    # The share of that loss which the mean of its folds' models saves, at least.
    saving: float = 0.0

    @property
    def output(self) -> str:
        return next(reversed(self.layers))


class Wiring(NamedTuple):
    """The names of a member's layers begin with `name`, and they read those two of the graph."""

    name: str
    features: str
    fold: tuple[str, ...]  # Empty unless the model is bagged.


@dataclass
class Workers:
    """Runs the folds' work side by side, and says when it must end."""

    map: Callable[..., Iterable] = map
    interrupted: Callable[[], bool] = lambda: False
    deadline: float = math.inf  # By `time.perf_counter`.

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self.map(function, items))

    def is_late(self) -> bool:
        """Whether the time is up. It raises `Interrupted` after a signal."""
        if self.interrupted():
            raise Interrupted
        return time.perf_counter() >= self.deadline


class Rows:
    """Up to `most` evenly spaced rows of a table, with their targets and fold numbers."""

    def __init__(self, data: Dataset, objective: Objective, most: int, seed: int) -> None:
        table = data.preprocessing.table
        assert table and table.features
        self.features = table.features
        self.objective = objective
        self.ids = data.ids(spread(len(data), most))
        self.data = replace(data, subset=self.ids)
        self.splitter = data.any_splitter().among(self.ids)
        y = take(data.arrays["y"], self.ids)
        self.targets, self.weights = objective.encode(y, self.data.sample_weights)
        # As in `ensemble`, a row is in the fold that its number leaves as a remainder.
        numbers = folds_of(data)[self.ids] if table.bagged else self.splitter.dealt(seed)
        self.numbers = numbers.astype(np.int32)
        self.parts = (self.splitter.units() % PARTS).astype(np.uint8)

    def __len__(self) -> int:
        return len(self.ids)

    def chunks(
        self, features: Sequence[int], most: int | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Some features, as features × rows, of all rows or of `most`, a few at a time."""
        ids = self.ids if most is None else self.ids[spread(len(self), most)]
        step = max(256, CHUNK_VALUES // self.features.width)
        for start in range(0, len(ids), step):
            values = take(self.data.arrays["x"], ids[start : start + step])[:, 0, 0]
            yield slice(start, start + len(values)), values.T[features]

    def read(self, features: Sequence[int], most: int | None = None) -> np.ndarray:
        """Those chunks in one array."""
        values = np.empty((len(features), min(len(self), most or len(self))), np.float32)
        for own, chunk in self.chunks(features, most):
            values[:, own] = chunk
        return values


class Selection:
    """Chooses among a member's candidates by their loss on held-out rows.

    It also scores each part of the rows by the candidate that is best on the others, which shows
    how much the choice flatters that loss.
    """

    def __init__(self, weights: np.ndarray, parts: np.ndarray) -> None:
        self._weights = weights
        self._parts = parts
        self._sums: list[np.ndarray] = []

    def offer(self, losses: np.ndarray) -> None:
        sums = np.bincount(self._parts, self._weights * losses, PARTS)
        self._sums.append(np.nan_to_num(sums, nan=1e100, posinf=1e100))

    @property
    def losses(self) -> np.ndarray:
        return np.sum(self._sums, 1)

    @property
    def best(self) -> int:
        return int(self.losses.argmin())

    def has_stalled(self, patience: int, tolerance: float) -> bool:
        """Whether the last `patience` candidates have gained no more than that share."""
        losses = self.losses
        if len(losses) <= patience:
            return False
        return bool(losses[-patience:].min() >= losses[:-patience].min() * (1 - tolerance))

    @property
    def optimism(self) -> float:
        sums = np.array(self._sums)
        chosen = (self.losses[:, None] - sums).argmin(0)
        lowest = self.losses.min()
        return float(sums[chosen, range(PARTS)].sum() / lowest - 1) if lowest > 0 else 0.0
