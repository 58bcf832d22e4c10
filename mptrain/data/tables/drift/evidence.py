"""The rule that every check of a distribution shares."""

from typing import NamedTuple

import numpy as np

from mptrain.data.tables.drift.sampling import sampled_rows

MIN_ROWS = 20
MAX_SAMPLED_ROWS = 2048
# A region is crowded if it has so many times the rows that it had in training, and so many more.
CROWDING_FACTOR = 3
CROWDING_ROWS = 12
NEARLY_ALL = 0.9


class Drift(NamedTuple):
    share: float  # Of the rows that were judged, those that show it.
    now: str  # What the column is in the new rows, such as "is 0".
    then: str  # What it was in training.


class Sample(NamedTuple):
    """Some of a column's new values."""

    values: np.ndarray
    weight: float  # The rows that each of them stands for.

    @classmethod
    def of(cls, values: np.ndarray) -> "Sample":
        some = values
        if len(values) > MAX_SAMPLED_ROWS:
            some = values[sampled_rows(len(values), MAX_SAMPLED_ROWS)]
        if some.dtype != object:
            some = np.asarray(some, np.float64)
        return cls(some, len(values) / max(len(some), 1))

    def where(self, kept: np.ndarray) -> "Sample":
        return Sample(self.values[kept], self.weight)

    def crowds(self, inside: np.ndarray, least_share: float, trained_rows: int) -> bool:
        """Whether that share of the values is `inside` a region, in far more rows than training had
        there. However rows are sorted or filtered, a part of the training table never is."""
        count = int(np.count_nonzero(inside))
        if count < CROWDING_ROWS or count < least_share * len(inside):
            return False
        return count * self.weight >= CROWDING_FACTOR * trained_rows + CROWDING_ROWS
