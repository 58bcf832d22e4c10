"""Each row's results, kept on the disk and then summed into a bounded number of cells.

An interval needs only what each independent unit adds to a score. Units that are put together at
random are still independent, so a long table's are dealt into `BUCKETS`.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.load import load_parts
from mptrain.data.splits import TIME_UNITS
from mptrain.data.tables.chunking import ChunkSize
from mptrain.data.tables.dependence.keys import NO_KEY, mixed, with_targets
from mptrain.engines.engine import Scores
from mptrain.inference.requests import Request
from mptrain.inference.scored import Scored
from mptrain.net.model import Model
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.spill import Spill

# A table of no more than this is scored in memory, sample by sample.
IN_MEMORY = ChunkSize(2**18, 2**23, 2**10)
BUCKETS = 2**16
MAX_SAMPLED_VALUES = 2**18
# Equal rows are one unit, unless that would join more than this share of rows that are no copies.
MAX_COINCIDENT_SHARE = 0.05


def scored_parts(model: Model, request: Request) -> Dataset | Iterator[Dataset]:
    """Return the data with its targets: all of it, or else a long table's chunks."""
    parts = load_parts(request.source, model.preprocessing, request.read_options, IN_MEMORY)
    first = [next(parts)]
    if first[0].is_whole:
        return first[0]
    return itertools.chain(iter(lambda: first.pop() if first else None, None), parts)


class Rows(NamedTuple):
    """The results of some rows."""

    weights: np.ndarray
    errors: np.ndarray
    losses: np.ndarray
    targets: np.ndarray
    marks: np.ndarray  # Whatever else the caller needs of each.


class Tally:
    def __init__(self) -> None:
        self.count = 0
        self._spill: Spill[tuple[np.ndarray, Rows]] = Spill()
        # What gives the rows' units: their times, or else keys that those of a unit share.
        self._keys_of: Callable[[Dataset], np.ndarray | None] | None = None
        self._is_timed = False
        self._used = np.zeros(BUCKETS, bool)

    def add(self, data: Dataset, rows: Rows) -> None:
        if self._keys_of is None:
            self._keys_of = _unit_keys(data)
            self._is_timed = data.any_splitter().times is not None
        own = _row_keys(self.count, len(data))
        keys = self._keys_of(data)
        if self._is_timed:
            keys = np.full(len(data), -np.inf) if keys is None else keys
        else:
            keys = own if keys is None else np.where(keys == NO_KEY, own, keys)
            self._used[keys % BUCKETS] = True
        self._spill.add((keys, rows))
        self.count += len(data)

    def sample(self, of: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """Return some values of rows that are drawn from the whole table."""
        return self._sample(lambda keys, rows: of(rows))

    def _sample(self, of: Callable[[np.ndarray, Rows], np.ndarray]) -> np.ndarray:
        parts = []
        start = 0
        for keys, rows in self._spill:
            values = of(keys, rows)
            step = ceil_div(self.count * values[0].size, MAX_SAMPLED_VALUES)
            parts.append(values[_row_keys(start, len(keys)) % step == 0])
            start += len(keys)
        return np.concatenate(parts)

    def each(self) -> Iterator[tuple[np.ndarray, np.ndarray, Rows]]:
        """Yield the rows in pieces, with each one's bucket and a random key of its own."""
        times = np.sort(self._sample(lambda keys, _: keys)) if self._is_timed else None
        # Rows that are all of one unit count as independent: nothing shows how units differ.
        is_one = self._used.sum() < 2 if times is None else times[0] == times[-1]
        start = 0
        for keys, rows in self._spill:
            own = _row_keys(start, len(keys))
            start += len(keys)
            if is_one or times is None:
                yield ((own if is_one else keys) % BUCKETS).astype(np.intp), own, rows
            else:
                yield np.searchsorted(times[:-1], keys) * TIME_UNITS // len(times), own, rows

    def scored(self, is_rmse: bool, trivial: Callable[[np.ndarray], Scores] | None) -> Scored:
        """Return a sample for each cell, which weighs as much as its rows and has their means.

        A cell is a bucket's rows with an error, or those without. Few buckets have more cells.
        `trivial` gives the trivial model's scores on some targets.
        """
        used = np.zeros(BUCKETS, bool)
        for buckets, _, _ in self.each():
            used[buckets] = True
        units = np.cumsum(used) - 1
        spread = BUCKETS // int(used.sum())
        sums = np.zeros((5, 2 * BUCKETS))
        squared_weights = 0.0
        for buckets, own, rows in self.each():
            cells = 2 * (units[buckets] * spread + (own % spread).astype(np.intp))
            cells += (rows.errors > 0) & (not is_rmse)
            each = (1.0, rows.errors, rows.losses, *(trivial(rows.targets) if trivial else ()))
            for total, values in zip(sums, each, strict=False):
                total += np.bincount(cells, rows.weights * values, len(total))
            squared_weights += float(np.square(rows.weights).sum())
        cells = np.flatnonzero(sums[0])
        weights = sums[0, cells]
        errors, losses, *of_trivial = sums[1:, cells] / weights
        return Scored(
            rows=cells,
            units=cells // (2 * spread),
            errors=errors,
            losses=losses,
            is_rmse=is_rmse,
            weights=weights / weights.mean(),
            trivial=Scores(*of_trivial) if trivial else None,
            worth=float(weights.sum()) ** 2 / squared_weights,
        )


def _row_keys(start: int, count: int) -> np.ndarray:
    return mixed(np.arange(start + 1, start + count + 1, dtype=np.uint64))


def _unit_keys(first: Dataset) -> Callable[[Dataset], np.ndarray | None]:
    """Return what gives the keys of a chunk's units, as the first chunk shows them."""
    splitter = first.any_splitter()
    if splitter.times is not None:
        return lambda data: data.any_splitter().times
    if splitter.kind == "groups":
        return lambda data: data.any_splitter().groups
    units = len(first) if splitter.copies is None else int(splitter.copies.max()) + 1
    for keys_of in (_input_keys, _whole_keys):
        if len(np.unique(keys_of(first))) >= (1 - MAX_COINCIDENT_SHARE) * units:
            return keys_of
    return lambda data: None


def _input_keys(data: Dataset) -> np.ndarray:
    keys = data.any_splitter().keys
    assert keys is not None
    return keys


def _whole_keys(data: Dataset) -> np.ndarray:
    keys = _input_keys(data)
    return with_targets(keys, np.asarray(data.arrays["y"])) if "y" in data.arrays else keys


def weights_of(data: Dataset) -> np.ndarray:
    """Return a chunk's weights as they are written, so that all chunks have one scale."""
    return np.ones(len(data)) if data.weights is None else data.weights
