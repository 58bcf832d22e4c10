"""Many series in memory: their values, their steps, and the columns that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mptrain.tasks.forecast.grid import Grid, Integers

Guess = Literal["last", "recent", "seasonal"]


@dataclass(frozen=True)
class Panel:
    """S series on one `grid`, in the order of their keys. Each is forecast from its own end.

    Series `i` has `values[offsets[i]:offsets[i + 1]]`, at the steps from `starts[i]` on. A gap is
    NaN, but a series' first and last values never are.
    """

    values: NDArray[np.float64]
    offsets: Integers
    starts: Integers
    horizon: int
    # The steps in each season. The first is that of seasonal naive and MASE; (1,) is none.
    seasons: tuple[int, ...]
    grid: Grid
    # S × C codes of the categories that are fixed for a series, each below its `category_sizes`.
    # One that is missing, or that training did not see, is -1.
    categories: NDArray[np.int32]
    category_sizes: tuple[int, ...]
    # S × F numbers that are fixed for a series, unscaled, with NaN for a missing one.
    fixed: NDArray[np.float32]
    # The K columns that are known ahead, unscaled, with a column of 0 and 1 for each category.
    # Series `i` has the rows from `known_offsets[i]`: one for each value, and `horizon` more.
    # NaN is for a missing one.
    known: NDArray[np.float32]
    # The S cells of each --series column, by its name.
    keys: dict[str, NDArray[Any]] = field(default_factory=dict)
    # The columns of `known` that are plans (see `plans.py`), each with the way to guess it.
    plans: dict[int, Guess] = field(default_factory=dict)
    # For each series, whether the future of its plans was given, and not guessed. None for no.
    has_plans: NDArray[np.bool_] | None = None

    @classmethod
    def of(cls, series: Sequence[ArrayLike], horizon: int, seasons: tuple[int, ...] = (1,)) -> Self:
        """Bare series, which all begin at step 0."""
        arrays = [np.asarray(each, np.float64) for each in series]
        count = len(arrays)
        offsets = offsets_of(np.array([len(each) for each in arrays]))
        return cls(
            values=np.concatenate(arrays),
            offsets=offsets,
            starts=np.zeros(count, np.int64),
            horizon=horizon,
            seasons=seasons,
            grid=Grid(),
            categories=np.zeros((count, 0), np.int32),
            category_sizes=(),
            fixed=np.zeros((count, 0), np.float32),
            known=np.zeros((offsets[-1] + count * horizon, 0), np.float32),
            keys={"series": np.arange(count)},
        )

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def season(self) -> int:
        return self.seasons[0]

    @property
    def lengths(self) -> Integers:
        return np.diff(self.offsets)

    @property
    def ends(self) -> Integers:
        """The step after each series' last value, which is the first that is forecast."""
        return self.starts + self.lengths

    @property
    def known_offsets(self) -> Integers:
        return self.offsets + self.horizon * np.arange(len(self) + 1)

    @property
    def never_negative(self) -> NDArray[np.bool_]:
        return np.asarray(np.fmin.reduceat(self.values, self.offsets[:-1]) >= 0)

    def series(self, index: int) -> NDArray[np.float64]:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def name(self, index: int) -> str:
        """What a message calls a series."""
        return series_name(self.keys, index)

    def select(self, indices: Integers) -> Self:
        """Some of the series."""
        lengths = self.lengths[indices]
        return replace(
            self,
            values=self.values[ranges(self.offsets[indices], lengths)],
            offsets=offsets_of(lengths),
            starts=self.starts[indices],
            categories=self.categories[indices],
            fixed=self.fixed[indices],
            known=self.known[ranges(self.known_offsets[indices], lengths + self.horizon)],
            keys={name: cells[indices] for name, cells in self.keys.items()},
            has_plans=None if self.has_plans is None else self.has_plans[indices],
        )


def series_name(keys: dict[str, NDArray[Any]], index: int) -> str:
    """A series as the subject of a sentence, such as `the series store=3, item=tea`."""
    cells = ", ".join(f"{name}={str(cells[index])[:60]}" for name, cells in keys.items())
    return f"the series {cells}".rstrip()


def offsets_of(lengths: Integers) -> Integers:
    """Where each of some runs begins if they lie end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """The numbers from each start on, as many as its length, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
