"""What a model stores of a column's distribution in training."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from mptrain.data.tables.features.spec import LARGEST, Finite

# The share of the values below each quantile. The lower half is rounded down, the upper half up.
LEVELS = (0.0, 0.002, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.998, 1.0)
# So many values at either end are beyond every quantile, so that none shows an extreme.
HIDDEN_VALUES = 2
MAX_BINS = 64

Count = Annotated[int, Meta(ge=0, le=2**62)]


class Profile(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Counts of rows, and rounded quantiles."""

    rows: Annotated[int, Meta(ge=1, le=2**62)]
    matters: bool = False  # Whether the column says something about the target.
    missing: Count = 0
    unlisted: Count = 0  # Rows whose category is too rare for the model to name it.
    zeros: Count = 0
    # At `LEVELS`, of the numbers besides 0, which is the same in any unit. Empty if they are few.
    quantiles: tuple[Finite, ...] = ()
    magnitudes: tuple[Finite, ...] = ()  # Those of the absolute values, if any is negative.
    running: bool = False  # Whether the numbers rise with time, as a counter's do.
    # The column that the numbers follow most closely, and the profile of their ratios to it.
    partner: str | None = None
    ratios: "Profile | None" = None
    # The rows in each bin of `histograms`, of a sample. Empty in older models.
    counts: Annotated[tuple[Count, ...], Meta(max_length=MAX_BINS)] = ()
    common: Annotated[tuple[Count, ...], Meta(max_length=MAX_BINS)] = ()  # Categories with a bin.

    def __post_init__(self) -> None:
        if {len(self.quantiles), len(self.magnitudes)} - {0, len(LEVELS)}:
            raise ValueError(f"a profile has {len(LEVELS)} quantiles")
        if self.missing + self.zeros > self.rows:
            raise ValueError("a profile's counts exceed its rows")

    @property
    def nonzero(self) -> int:
        return self.rows - self.missing - self.zeros

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of all but the most extreme numbers, with 0 if the column had that."""
        ends = [self.quantiles[0], self.quantiles[-1]]
        if self.zeros:
            ends.append(0.0)
        return min(ends), max(ends)


def rows_beyond(level: float, count: int) -> int:
    """The most of `count` values that lie in the tail beyond the quantile at `level`."""
    return max(HIDDEN_VALUES, int(min(level, 1 - level) * count))


def ratios_of(values: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """The absolute ratio in each row, or NaN where there is none."""
    with np.errstate(all="ignore"):
        ratios = abs(values / partners)
    return np.where(ratios <= LARGEST, ratios, np.nan)
