"""Decides whether a step without a value is unknown, or is a 0 whose row was never written."""

import logging

import numpy as np

from mptrain.errors import InputError
from mptrain.tasks.forecast.reading import rows
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.layout import Layout

# Counts that are never 0 lack the rows that were, if such a share is 1 in the series with gaps.
MIN_SHARE_OF_ONES = 0.1
MIN_SHARE_OF_GAPS = 0.02
# So do any amounts, if among so many series the size and the share of gaps correlate so by rank.
MIN_SERIES = 10
MAX_CORRELATION = -0.6
# With more gaps than this, the user must say what they are.
MAX_SHARE_OF_GAPS = 0.5

log = logging.getLogger("mptrain")


def _share_of_gaps(history: History) -> float:
    starts, ends = history.bounds
    return float(1 - np.count_nonzero(~np.isnan(history.values)) / (ends - starts).sum(dtype=float))


def lacks_zeros(history: History) -> bool:
    """Whether the rows were written only if their values were not 0, as in many sales tables."""
    has_value = ~np.isnan(history.values)
    values, series = history.values[has_value], history.series[has_value]
    if not values.all() or _share_of_gaps(history) < MIN_SHARE_OF_GAPS:
        return False
    starts, ends = history.bounds
    counts = np.bincount(series)
    gaps = ends - starts - counts
    ones = np.average(np.bincount(series, values == 1) / counts, weights=gaps)
    if not (values % 1).any() and ones >= MIN_SHARE_OF_ONES:
        return True
    # A meter fails whatever its size, but only small sellers have days without a sale.
    sizes, shares = np.bincount(series, abs(values)) / counts, gaps / (ends - starts)
    if np.count_nonzero(gaps) < MIN_SERIES or not (np.ptp(sizes) and np.ptp(shares)):
        return False
    ranks = [np.searchsorted(np.sort(own), own) for own in (sizes, shares)]
    return bool(np.min(np.corrcoef(ranks)) <= MAX_CORRELATION)


def with_gaps_settled(history: History, layout: Layout, is_told: bool) -> History:
    clock = layout.clock
    rows.check_span(history, clock, layout.gaps_are_zeros)
    share = _share_of_gaps(history)
    if layout.gaps_are_zeros:
        if not is_told:
            log.info(
                f"{layout.target.name!r} is never 0, and {share:.0%} of the steps have none, "
                "mostly where it is small: took those for 0 (--gaps unknown overrides it)"
            )
        return history.with_zeros()
    if is_told:
        return history
    rows.check_one_step(history, layout)
    starts, ends = history.bounds
    if share > MAX_SHARE_OF_GAPS and len(history.steps) < (ends - starts).sum() / 2:
        index = int(np.argmax(ends - starts - np.bincount(history.series)))
        first, last = (
            rows.time_of(history, clock, index, own[index]) for own in (starts, ends - 1)
        )
        raise InputError(
            f"{history.name(index)} has an irregular step: it has "
            f"{np.count_nonzero(history.series == index):,} rows from {first} to {last}, in steps "
            f"of {clock.step}: give --gaps zero if no row means 0, or else --gaps unknown"
        )
    if share:
        log.info(f"{share:.1%} of the steps have no value: took those as unknown (or --gaps zero)")
    return history
