"""Finds the rows of one table that were also in another, unless chance explains them."""

import math

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.tables.dependence.keys import with_targets

# Matches are no coincidence if they exceed chance by so many deviations, and by this share of it.
MIN_DEVIATIONS = 3.0
MIN_EXCESS = 0.05


class RowCopies:
    """A table's search for copies (see `leaks.Search`)."""

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def numbers(self) -> np.ndarray:
        """Return a number of its own for each row, since the reader has dealt with the copies."""
        return np.arange(self._data.stored)

    def has(self, other: Dataset) -> np.ndarray:
        """Return whether each row of the other table is one of these, with the same target."""
        splitter = self._data.any_splitter()
        if splitter.keys is None or other.any_splitter().keys is None:
            return np.zeros(other.stored, bool)  # An array stands in for one of the tables.
        known = _whole_keys(self._data)
        if splitter.copies is not None:
            known = known[np.unique(splitter.copies, return_index=True)[1]]
        return repeated(known, _whole_keys(other))


def repeated(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return a mask of the new keys that are known, which is empty if chance gives as many.

    A new row of the same source is known as often as a known row has a twin among the others,
    however the columns depend on each other. So `known` must hold each set of copies only once.
    """
    if np.array_equal(known, new):
        return np.ones(len(new), bool)
    distinct, sizes = np.unique(known, return_counts=True)
    found = distinct[np.searchsorted(distinct, new).clip(max=len(distinct) - 1)] == new
    chance = sizes[sizes > 1].sum() / len(known)
    expected = chance * len(new)
    # The chance is itself measured, and on rows that come in pairs.
    variance = expected * (1 - chance) * (1 + 2 * len(new) / len(known))
    if found.sum() > (1 + MIN_EXCESS) * expected + MIN_DEVIATIONS * math.sqrt(variance):
        return found
    return np.zeros(len(new), bool)


def _whole_keys(data: Dataset) -> np.ndarray:
    keys = data.any_splitter().keys
    assert keys is not None
    return with_targets(keys, np.asarray(data.arrays["y"])) if "y" in data.arrays else keys
