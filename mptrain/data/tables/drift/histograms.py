"""Deals a column's values into bins that its profile fixes, so that two tables can be compared."""

from typing import NamedTuple

import numpy as np

from mptrain.data.tables.columns import Column
from mptrain.data.tables.drift.profile import LEVELS, Profile

# Every kind of column has this bin first.
EMPTY = 0
# Of numbers. The bins after it lie between these quantiles, and the median ends the lower ones.
ZERO = 1
LOWER = slice(LEVELS.index(0.01), LEVELS.index(0.5))
UPPER = slice(LEVELS.index(0.5), LEVELS.index(0.99) + 1)
# Of categories. The commonest ones follow, each with its own bin.
UNSEEN = 1
RARER = 2
MAX_COMMON = 24
# Of texts: the characters from which each bin begins.
LENGTHS = (1, 16, 32, 64, 128, 256, 1024)


class Event(NamedTuple):
    """Something that can be said of a cell, and the bins in which it holds."""

    words: str
    bins: np.ndarray


def commonest(places: np.ndarray) -> tuple[int, ...]:
    sizes = np.bincount(places[places >= 0].astype(np.int64))
    ranked = np.argsort(-sizes, kind="stable")[: min(MAX_COMMON, np.count_nonzero(sizes))]
    return tuple(sorted(ranked.tolist()))


def bin_count(column: Column, profile: Profile) -> int:
    if column.kind == "number":
        return ZERO + 2 + len(profile.quantiles[LOWER]) + len(profile.quantiles[UPPER])
    if column.kind == "category":
        return RARER + 1 + len(profile.common)
    return 1 + len(LENGTHS) if column.kind == "text" else 2


def histogram(column: Column, profile: Profile, values: np.ndarray) -> np.ndarray:
    """The rows in each bin. Of a date, it tells only whether the cell is filled."""
    if column.kind == "text":
        bins = np.searchsorted(LENGTHS, list(map(len, values)), "right")
    else:
        bins = np.where(np.isnan(values), EMPTY, _filled_bins(column, profile, values))
    return np.bincount(bins, minlength=bin_count(column, profile))


def _filled_bins(column: Column, profile: Profile, values: np.ndarray) -> np.ndarray | int:
    if column.kind == "number":
        # A value at a quantile counts towards the middle, so one that most rows have is a bin.
        lower = np.searchsorted(sorted(profile.quantiles[LOWER]), values, "right")
        upper = np.searchsorted(sorted(profile.quantiles[UPPER]), values, "left")
        return np.where(values == 0, ZERO, ZERO + 1 + lower + upper)
    if column.kind == "category":
        own = RARER + 1 + np.searchsorted(profile.common, values)
        return np.where(values < 0, UNSEEN, np.where(np.isin(values, profile.common), own, RARER))
    return EMPTY + 1


def events(column: Column, profile: Profile) -> list[Event]:
    """The ways to say how a histogram has changed."""
    bins = np.arange(bin_count(column, profile))
    found = [Event("empty", bins == EMPTY)]
    if column.kind == "text":
        for place, length in enumerate(LENGTHS[1:], 2):
            found.append(Event(f"{length} characters or more", bins >= place))
    if column.kind == "category":
        found += [Event("an unseen category", bins == UNSEEN), Event("a rare one", bins == RARER)]
        for place, category in enumerate(profile.common, RARER + 1):
            if not column.hashed and category < len(column.categories):
                found.append(Event(repr(column.categories[category]), bins == place))
    if column.kind == "number":
        found += [Event("0", bins == ZERO), *_ranges(profile, bins)]
    return found


def _ranges(profile: Profile, bins: np.ndarray) -> list[Event]:
    is_zero = bins == ZERO
    lower = sorted(profile.quantiles[LOWER])
    found = []
    for place, bound in enumerate(lower, ZERO + 1):
        below = (bins > ZERO) & (bins <= place)
        found.append(Event(f"under {bound:.10g}", below | is_zero if bound > 0 else below))
    for place, bound in enumerate(sorted(profile.quantiles[UPPER]), ZERO + 1 + len(lower)):
        above = bins > place
        found.append(Event(f"over {bound:.10g}", above | is_zero if bound < 0 else above))
    return found


def drawn(column: Column, profile: Profile, count: int, random: np.random.Generator) -> np.ndarray:
    """Values of a number or a category that are distributed about as they were in training."""
    counts = np.array(profile.counts, float)
    bins = random.choice(len(counts), count, p=counts / counts.sum())
    if column.kind == "category":
        rarer = random.integers(max(1, len(column.categories)), size=count)
        own = np.array([np.nan, -1, -1, *profile.common])[bins]
        return np.where(bins == RARER, rarer, own)
    filled = np.full(count, column.mean)
    if profile.quantiles:
        filled = np.interp(random.random(count), LEVELS, profile.quantiles)
    elif profile.nonzero:
        filled *= (profile.rows - profile.missing) / profile.nonzero
    return np.where(bins == EMPTY, np.nan, np.where(bins == ZERO, 0, filled))
