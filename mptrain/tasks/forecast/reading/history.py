"""The rows of some series, as a table gives them and as a model keeps them."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.panel import offsets_of, ranges, series_name

# Begins the names of a history's tensors in a model's file.
PREFIX = "history:"
NO_STEP = np.iinfo(np.int64).min // 2


@dataclass(frozen=True)
class History:
    """S series in the order of their keys, and N rows in the order of series and step.

    A column's *value* is a number or a place among its categories, and NaN if it is missing.
    """

    keys: dict[str, NDArray[Any]]  # The S texts of each --series column.
    anchors: Integers  # See `times.clock`.
    fixed: NDArray[np.float32]  # S × F values of the columns that are fixed for a series.
    series: Integers
    steps: Integers
    values: NDArray[np.float64]  # NaN where the target is empty, as it is in the future.
    known: NDArray[np.float32]  # N × K values of the columns that are known ahead.

    def __len__(self) -> int:
        return len(self.anchors)

    def name(self, index: int) -> str:
        return series_name(self.keys, index)

    @cached_property
    def bounds(self) -> tuple[Integers, Integers]:
        """Each series' first step with a value, and the step after its last; or else NO_STEP."""
        has_value = ~np.isnan(self.values)
        series = self.series[has_value]
        steps = self.steps[has_value]
        firsts = np.flatnonzero(np.diff(series, prepend=-1))
        lasts = np.flatnonzero(np.diff(series, append=-1))
        starts = np.full(len(self), NO_STEP)
        ends = np.full(len(self), NO_STEP)
        starts[series[firsts]] = steps[firsts]
        ends[series[lasts]] = steps[lasts] + 1
        return starts, ends

    def rows(self, which: NDArray[Any]) -> Self:
        """The same series with only some rows."""
        return replace(
            self,
            series=self.series[which],
            steps=self.steps[which],
            values=self.values[which],
            known=self.known[which],
        )

    def select(self, indices: Integers) -> Self:
        """Some of the series, with their rows."""
        offsets = np.searchsorted(self.series, np.arange(len(self) + 1))
        counts = np.diff(offsets)[indices]
        return replace(
            self.rows(ranges(offsets[indices], counts)),
            keys={name: cells[indices] for name, cells in self.keys.items()},
            anchors=self.anchors[indices],
            fixed=self.fixed[indices],
            series=np.repeat(np.arange(len(indices)), counts),
        )

    def over(self, series: Integers, steps: Integers, values: Any, known: Any) -> Self:
        """These rows laid over others of the same series, which show where a cell is missing."""
        both = replace(
            self,
            series=np.concatenate([series, self.series]),
            steps=np.concatenate([steps, self.steps]),
            values=np.concatenate([values, self.values]),
            known=np.concatenate([known, self.known]),
        )
        both = both.rows(np.lexsort((both.steps, both.series)))
        below = np.flatnonzero((np.diff(both.series) == 0) & (np.diff(both.steps) == 0))
        for cells in (both.values, both.known):
            above = cells[below + 1]
            cells[below + 1] = np.where(np.isnan(above), cells[below], above)
        return both.rows(np.delete(np.arange(len(both.steps)), below))

    def with_zeros(self) -> Self:
        """The history with 0 wherever a series has begun and has no value, up to the last one."""
        starts, ends = self.bounds
        lengths = np.where(starts > NO_STEP, ends.max() - starts, 0)
        steps = ranges(starts, lengths)
        known = np.full((len(steps), self.known.shape[1]), np.nan, np.float32)
        return self.over(np.repeat(np.arange(len(self)), lengths), steps, 0.0 * steps, known)

    def tensors(self) -> dict[str, NDArray[np.float32]]:
        """The history as a model's file has it: the bytes of each array, typed as float32."""
        is_first = np.ones(len(self.steps), bool)
        is_first[1:] = (np.diff(self.series) != 0) | (np.diff(self.steps) != 1)
        firsts = np.flatnonzero(is_first)
        lengths = np.diff(firsts, append=len(self.steps))
        keys = json.dumps({name: cells.tolist() for name, cells in self.keys.items()}).encode()
        arrays: dict[str, NDArray[Any]] = {
            "keys": np.frombuffer(keys + b" " * (-len(keys) % 4), np.uint8),
            "anchors": self.anchors,
            "fixed": self.fixed,
            "runs": np.stack([self.series[firsts], self.steps[firsts], lengths], 1),
            "values": self.values,
            "known": self.known,
        }
        for name in ("fixed", "values", "known"):  # A NaN may have any of many bit patterns.
            arrays[name] = np.where(np.isnan(arrays[name]), np.nan, arrays[name] + 0)
        return {
            PREFIX + name: np.ascontiguousarray(array).ravel().view(np.float32)
            for name, array in arrays.items()
            if array.size
        }

    @classmethod
    def of_tensors(cls, tensors: dict[str, NDArray[Any]], fixed: int, known: int) -> Self:
        """The inverse of `tensors`, given F and K. Raises ValueError if they do not agree."""

        def stored(name: str, dtype: type) -> NDArray[Any]:
            return tensors.get(PREFIX + name, np.zeros(0, np.float32)).view(dtype)

        anchors = stored("anchors", np.int64)
        values = stored("values", np.float64)
        series, firsts, lengths = stored("runs", np.int64).reshape(-1, 3).T
        keys = dict(json.loads(stored("keys", np.uint8).tobytes()))
        has_rows = (lengths > 0).all() and offsets_of(lengths)[-1] == len(values) > 0
        if not has_rows or not np.array_equal(np.unique(series), np.arange(len(anchors))):
            raise ValueError("its rows are not those of its series")
        return cls(
            {name: np.array(cells, object).reshape(len(anchors)) for name, cells in keys.items()},
            anchors,
            stored("fixed", np.float32).reshape(len(anchors), fixed),
            np.repeat(series, lengths),
            ranges(firsts, lengths),
            values,
            stored("known", np.float32).reshape(len(values), known),
        )
