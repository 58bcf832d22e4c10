"""The columns in which dependence is looked for, and measures of how alike two rows are."""

from typing import NamedTuple

import numpy as np

from mptrain.data.tables.columns import Kind
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import Texts


class Evidence(NamedTuple):
    """A column as it was read, before anything was fitted to it."""

    place: int  # In the file.
    name: str
    kind: Kind
    values: np.ndarray  # A number, a date's days or a text's code for each row; NaN if missing.
    is_input: bool = True  # False if it is left out.
    is_dropped: bool = False  # Whether the user has left it out.

    @property
    def is_ordered(self) -> bool:
        return self.kind in ("number", "date")

    def among(self, rows: np.ndarray | slice) -> "Evidence":
        return self._replace(values=self.values[rows])


def codes_of(texts: Texts) -> np.ndarray:
    return np.where(texts.filled, texts.codes, np.nan)


def unread_column(cells: Cells, index: int, rows: np.ndarray) -> Evidence:
    """Return a dropped column, as far as it can be read without a guess or a question."""
    kind: Kind = "number"
    if numbers := cells.plain(index):
        values = numbers.values
    elif (dates := cells.iso_dates(index)) is not None:
        kind, values = "date", dates[:, 0]
    else:
        kind, values = "category", codes_of(cells.texts(index))
    values = np.where(np.isfinite(values), values, np.nan)[rows]
    return Evidence(index, cells.raw_table.names[index], kind, values, False, is_dropped=True)


class Pairs(NamedTuple):
    """Pairs of rows."""

    one: np.ndarray
    other: np.ndarray


class Measure:
    """How much a column differs in some pairs of rows, as a share of what it does in any pair."""

    def __init__(self, values: np.ndarray, is_ordered: bool) -> None:
        _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
        self._codes = codes
        # Ranks, so that neither an outlier nor a skew decides.
        self.ranks = (np.cumsum(sizes) - sizes / 2)[codes] / len(codes)
        self._is_ordered = is_ordered
        self._chance_distance = 2 * float(self.ranks.var())
        self.chance_to_differ = 1 - float(np.square(sizes / len(codes)).sum())
        self.varies = len(sizes) > 1

    def inequality(self, pairs: Pairs) -> float:
        if not self.varies:
            return 1.0
        differ = self._codes[pairs.one] != self._codes[pairs.other]
        return float(differ.mean()) / self.chance_to_differ

    def distance(self, pairs: Pairs) -> float:
        if not (self._is_ordered and self.varies):
            return self.inequality(pairs)
        squares = np.square(self.ranks[pairs.one] - self.ranks[pairs.other])
        return float(squares.mean()) / self._chance_distance


def neighbours(values: np.ndarray) -> tuple[Pairs, Pairs]:
    """Return pairs of rows with one value, and pairs whose values follow each other."""
    # Shuffled, or else a file that is sorted by the target would give pairs with one target.
    order = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    order = order[np.argsort(values[order], kind="stable")]
    same = np.diff(values[order]) == 0
    return Pairs(order[:-1][same], order[1:][same]), Pairs(order[:-1][~same], order[1:][~same])


def groups_of(values: np.ndarray) -> np.ndarray:
    """Return a group's number for each row. A row without a value is a group of its own."""
    codes = np.unique(values, return_inverse=True)[1]
    return numbered(np.where(np.isnan(values), -1 - np.arange(len(values)), codes))


def numbered(keys: np.ndarray) -> np.ndarray:
    """Return a number from 0 for each different key, in the order of their first rows."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[places]
