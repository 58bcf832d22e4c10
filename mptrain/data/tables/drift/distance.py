"""How far a column has moved, from its histograms in training and in new rows."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.drift.histograms import Event
from mptrain.data.tables.drift.relevance import normal_deviations

# So many rows of both tables' common distribution are added to each, which steadies a small one.
PRIOR_ROWS = 2
# The least share of a bin. Without it, a few rows in a bin that was empty would count for much.
MIN_SHARE = 0.001


class Change(NamedTuple):
    """The share of the rows of which something holds, in training and now."""

    words: str
    then: float
    now: float


def stability_index(then: np.ndarray, now: np.ndarray) -> float:
    """The population stability index, less what two samples of those sizes would have by chance."""
    pooled = (then + now) / (then.sum() + now.sum())
    old, new = (
        np.maximum((own + PRIOR_ROWS * pooled) / (own.sum() + PRIOR_ROWS), MIN_SHARE)
        for own in (then, now)
    )
    by_chance = (np.count_nonzero(pooled) - 1) * (1 / then.sum() + 1 / now.sum())
    return max(0.0, float((new - old) @ np.log(new / old) - by_chance))


def is_beyond_chance(then: np.ndarray, now: np.ndarray, level: float) -> bool:
    """The G-test: two samples of one distribution pass it with a probability of about `level`."""
    counts = np.array([then, now], float)
    freedom = np.count_nonzero(counts.sum(0)) - 1
    if freedom < 1:
        return False
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    filled = counts > 0
    statistic = max(0.0, 2 * counts[filled] @ np.log(counts[filled] / expected[filled]))
    deviations = normal_deviations(statistic / freedom, freedom)
    return bool(deviations > -NormalDist().inv_cdf(level))


def largest_change(events: Sequence[Event], then: np.ndarray, now: np.ndarray) -> Change:
    """Of two that are about as large, the one that has grown says more."""
    changes = [
        Change(words, float(then[bins].sum() / then.sum()), float(now[bins].sum() / now.sum()))
        for words, bins in events
    ]
    return max(changes, key=lambda own: max(own.now - own.then, 0.5 * (own.then - own.now)))
