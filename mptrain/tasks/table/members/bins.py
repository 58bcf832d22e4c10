"""Turns a table's features into the bytes that trees are grown on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.features.spec import RichFeatures
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.target import LANES

MAX_BINS = 256


class Binning(NamedTuple):
    """A column of bins. A split at its bin b asks if feature `features[b]` is above `edges[b]`."""

    features: np.ndarray
    edges: np.ndarray
    is_ordered: bool
    preference: float = 1.0  # A factor on the gains of its splits.

    @property
    def size(self) -> int:
        return len(self.edges)

    def bins_of(self, values: np.ndarray) -> np.ndarray:
        """The bins of its features' values, which are features × rows."""
        if self.is_ordered:
            return np.searchsorted(self.edges[:-1], values[0])
        return (values * np.arange(1, len(values) + 1, dtype=np.float32)[:, None]).sum(0)


def ordered(feature: int, values: np.ndarray, most: int) -> Binning:
    """Bins of about equal counts, in which no single value counts for more than one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > most:
        totals = np.cumsum(np.minimum(counts, len(values) / most))
        # Half-size steps at both ends give the tails more bins, as they often matter most.
        even = np.arange(1, most) / most
        shares = (even + (1 - np.cos(np.pi * even)) / 2) / 2
        below = np.unique(np.searchsorted(totals, shares * totals[-1]).clip(max=len(below) - 1))
    middles = (distinct[below] / 2 + distinct[below + 1] / 2).astype(np.float32)
    # Between two neighbouring floats, the middle may round up.
    edges = np.where(middles < distinct[below + 1], middles, distinct[below])
    edges = np.append(edges, np.float32(np.inf))
    return Binning(np.full(len(edges), feature), edges, True)


def categorical(features: Sequence[int]) -> Binning:
    """One column for features of which at most one is set. Bin 0 is for a row that sets none."""
    return Binning(np.array([features[0], *features]), np.full(len(features) + 1, 0.5), False)


def sources(features: RichFeatures) -> list[range]:
    """The features of each column that trees read. A number has one, and a category several."""
    found = []
    rank = features.layout.ranks.start
    dense = features.layout.dense.start
    for column in features.columns:
        stop = dense + column.dense_count
        for quantity in column.quantities:
            waves = 1 if quantity.part == "value" else 2
            # A part of a date is in order by its rank, and not by its sine or cosine.
            own = [rank] if waves == 2 and quantity.knots else range(dense, dense + waves)
            found += [range(place, place + 1) for place in own]
            rank += 1 if quantity.knots else 0
            dense += waves
        if dense < stop:
            found.append(range(dense, stop))
        dense = stop
    return found


class Groups:
    """Columns as `kernels/histograms.py` wants them, in groups of LANES."""

    def __init__(self, columns: Sequence[Binning]) -> None:
        self.count = ceil_div(len(columns), LANES)
        groups = [columns[start : start + LANES] for start in range(0, len(columns), LANES)]
        self.widths = np.array([len(group) for group in groups], np.int64)
        sizes = [LANES * max(column.size for column in group) for group in groups]
        self.cells_at = np.cumsum([0, *sizes], dtype=np.int64)
        self.carries = np.ones(self.count * LANES, np.float32)
        self.preferences = np.ones(self.count * LANES, np.float32)
        # What a split at each cell asks.
        self.features = np.zeros(self.cells_at[-1], np.float32)
        self.thresholds = np.zeros(self.cells_at[-1], np.float32)
        for place, column in enumerate(columns):
            cells = self.cells_at[place // LANES] + place % LANES + LANES * np.arange(column.size)
            self.features[cells] = column.features
            self.thresholds[cells] = column.edges
            self.carries[place] = column.is_ordered
            self.preferences[place] = column.preference


def fill(bins: np.ndarray, rows: slice, columns: Iterable[np.ndarray], first: int = 0) -> None:
    """Writes some rows' bins into groups × rows × LANES, from column number `first` on."""
    for place, values in enumerate(columns, first):
        bins[place // LANES, rows, place % LANES] = values
