"""Finds the date that a table runs along, as a series, a panel or a log does."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.dependence.evidence import Evidence

MIN_ROWS = 30
MIN_TIMES = 8
MAX_UNKNOWN_SHARE = 0.2
# Steps are even if this share is within a tenth or so of the usual one, as months are,
MIN_EVEN_SHARE = 0.6
STEP_TOLERANCE = 0.12
# and at most this share is zero. Times that fall at random never give both.
MAX_TIED_SHARE = 0.1
# Times are equally full if their numbers of rows vary by this share of what chance gives.
MAX_DISPERSION = 0.25
MIN_SORTED_SHARE = 0.98
MAX_KEYS = 4
# Each row's target goes with the last one's if they correlate so much, and by so many deviations.
MIN_CORRELATION = 0.15
MIN_DEVIATIONS = 4.0
# What a curve through the means of so many periods explains, an age could. It misses a few jumps.
PERIODS = 20
JUMPS = 4
# Less than this share of the target's variance is the curve's own misfit.
MIN_WANDERING = 0.001
# Uneven dates that span more days than this are those of births, or of foundings.
MAX_LOG_DAYS = 30 * 365
BIRTH_NAME = re.compile(r"(?i).*(birth|born|geburt|naissance|nacimiento).*|(.*[\W_])?(dob|bday)")
TIME_NAME = re.compile(
    r"(?i)(.*[\W_])?(date|datetime|timestamp)|year|quarter|month|week|day|time|period|ts|t"
)


class Series(NamedTuple):
    column: Evidence
    sign: str  # What shows it, to follow "as".


def find_series(columns: Sequence[Evidence], targets: Sequence[Evidence]) -> Series | None:
    """Return the first column that the table runs along. Even steps are the surest sign."""
    dates = [column for column in columns if _may_be_time(column)]
    dates.sort(key=lambda column: column.kind != "date")
    if not dates:
        return None
    keys = _panel_keys(columns)
    for date in dates:
        if _is_evenly_filled(date.values):
            return Series(date, "the table has rows at even steps of it")
        for key in keys:
            if key.place != date.place and _has_even_steps(date.values, key.values):
                return Series(date, f"each {key.name!r} has rows at even steps of it")
    for date in dates:
        is_stamp = date.kind == "date" or np.nanmin(date.values) > 1e7
        if is_stamp and _is_sorted(date.values):
            return Series(date, "the rows are in its order")
        days = np.nanmax(date.values) - np.nanmin(date.values)
        if is_stamp and targets and (date.kind != "date" or days <= MAX_LOG_DAYS):
            panels = [np.zeros(len(date.values)), *(key.values for key in keys)]
            if any(_wanders(date.values, panel, targets[0]) for panel in panels):
                return Series(date, "rows that are close in it have like targets")
    return None


def _may_be_time(column: Evidence) -> bool:
    is_counted = column.kind == "number" and TIME_NAME.fullmatch(column.name)
    if not (column.kind == "date" or is_counted) or BIRTH_NAME.fullmatch(column.name):
        return False
    known = column.values[~np.isnan(column.values)]
    if len(known) < max(MIN_ROWS, (1 - MAX_UNKNOWN_SHARE) * len(column.values)):
        return False
    times = np.unique(known)
    # Months from 1 to 12, or days to 31, come round again.
    cycle = {"month": 12, "day": 31, "week": 53, "time": 24}.get(column.name.lower(), 0)
    return len(times) >= MIN_TIMES and (column.kind == "date" or times[-1] > cycle)


def _panel_keys(columns: Sequence[Evidence]) -> list[Evidence]:
    """Return the columns that may name a panel's members, those with the most values first."""
    keys = []
    for column in columns:
        if column.kind in ("category", "number") and not (column.values[:1000] % 1 > 0).any():
            count = len(np.unique(column.values))
            if 2 <= count <= len(column.values) / 4:
                keys.append((column.kind, -count, column.place, column))
    keys.sort()
    names = [key[-1] for key in keys if key[0] == "category"]
    numbers = sorted((key[-1] for key in keys if key[0] == "number"), key=lambda key: key.place)
    return [*names[:MAX_KEYS], *numbers[:MAX_KEYS]]


def _is_evenly_filled(times: np.ndarray) -> bool:
    distinct, sizes = np.unique(times[~np.isnan(times)], return_counts=True)
    inner = sizes[1:-1]  # The first and the last time may be cut short.
    is_level = inner.var() <= MAX_DISPERSION * (inner.mean() - 1) + MAX_TIED_SHARE / 2
    return bool(is_level and _are_even(np.diff(distinct)))


def _has_even_steps(times: np.ndarray, members: np.ndarray) -> bool:
    order = np.lexsort((times, members))
    steps = np.diff(times[order])[np.diff(members[order]) == 0]
    steps = steps[~np.isnan(steps)]
    if len(steps) < len(times) / 2 or (steps == 0).mean() > MAX_TIED_SHARE:
        return False
    return _are_even(steps[steps > 0])


def _are_even(steps: np.ndarray) -> bool:
    usual = np.median(steps)
    return bool((abs(steps - usual) <= STEP_TOLERANCE * usual).mean() >= MIN_EVEN_SHARE)


def _is_sorted(times: np.ndarray) -> bool:
    steps = np.diff(times[~np.isnan(times)])
    rises = np.count_nonzero(steps > 0) / np.count_nonzero(steps)
    return bool(max(rises, 1 - rises) >= MIN_SORTED_SHARE)


def _wanders(times: np.ndarray, members: np.ndarray, target: Evidence) -> bool:
    """Whether a member's successive targets are alike, beyond any smooth effect of the date."""
    known = np.flatnonzero(~np.isnan(times) & ~np.isnan(members))
    # Rows of one time are shuffled, since the file may be sorted by the target.
    known = np.random.default_rng(0).permutation(known)
    order = known[np.lexsort((times[known], members[known]))]
    times = times[order]
    members = np.unique(members[order], return_inverse=True)[1]
    follows = (np.diff(members) == 0) & (np.diff(times) > 0)
    if follows.sum() < MIN_ROWS:
        return False
    least = max(MIN_CORRELATION, MIN_DEVIATIONS / math.sqrt(follows.sum()))
    periods = np.searchsorted(np.sort(times), times) * PERIODS // len(times)
    periods = np.unique(periods, return_inverse=True)[1]
    for values in _quantities(target.among(order)):
        values = values - _means(members, values)[members]
        rest = values - np.interp(times, _means(periods, times), _means(periods, values))
        products = np.bincount(periods[1:], rest[1:] * rest[:-1] * follows)
        covariance = np.sort(products)[:-JUMPS].sum() / follows.sum()
        if covariance > max(least * rest.var(), MIN_WANDERING * values.var()):
            return True
    return False


def _means(sets: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(sets, values) / np.bincount(sets)


def _quantities(target: Evidence) -> Iterator[np.ndarray]:
    """Yield the target without its outliers, or whether it is each of its commonest classes."""
    if target.is_ordered:
        yield target.values.clip(*np.quantile(target.values, (0.01, 0.99)))
        return
    for label in np.argsort(-np.bincount(target.values.astype(int)), kind="stable")[:2]:
        yield (target.values == label).astype(float)
