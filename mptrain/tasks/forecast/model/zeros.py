"""What the zeros of a history mean: a slow seller, days of closure, or a series that has ended."""

import numpy as np
from numpy.typing import NDArray

from mptrain.tasks.forecast.grid import DAY, WEEK, Integers
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.scores import Values

Flags = NDArray[np.bool_]

# A series counts as mostly zero by degrees, as the chance of an unforeseen zero rises so.
FEW_ZEROS, MANY_ZEROS = 0.3, 0.5
RECENT_STEPS = 100
# A phase is closed if so many of the latest seasons hold nothing but zeros, and so many of those.
SEASONS, LEAST_ZEROS = 6, 3
# Likewise a date, in the latest years.
YEARS, LEAST_YEARS = 4, 2
# Zeros that are less likely than this are no accident.
UNLIKELY = 0.002


def sparseness(histories: Panel) -> Values:
    """A column from 0 to 1. Zeros that come with the season, as on Sundays, do not count."""
    return np.interp(_chances(histories), [FEW_ZEROS, MANY_ZEROS], [0, 1])


def closed_steps(histories: Panel) -> Flags:
    """For each series and step ahead, whether its phase or its date has had only zeros."""
    season = histories.season
    steps = histories.ends[:, None] + np.arange(histories.horizon)
    is_closed = np.zeros(steps.shape, bool)
    if not (histories.values == 0).any():
        return is_closed
    if season > 1:
        back = season * np.arange(1, SEASONS + 1)[:, None, None]
        values = _values_at(histories, steps[:, :season] - back)
        phases = ((values == 0).sum(0) >= LEAST_ZEROS) & ~(abs(values) > 0).any(0)
        is_closed |= phases[:, np.arange(histories.horizon) % season]
    if 0 < histories.grid.seconds <= DAY:
        is_closed |= _closed_dates(histories, steps)
    return is_closed


def has_ended(histories: Panel) -> Flags:
    """A column: whether the history ends in an unlikely run of zeros, which fills a season.

    One that has paused so before, as summer goods do, needs a longer run, and the longest season.
    """
    firsts, lasts = histories.offsets[:-1], histories.offsets[1:] - 1
    is_zero = histories.values == 0
    is_other = abs(histories.values) > 0
    zeros = np.cumsum(is_zero)
    before = np.where(is_other, zeros, 0)
    before[firsts] = (zeros - is_zero)[firsts]
    runs = zeros - np.maximum.accumulate(before)
    pauses = np.where(is_other, np.roll(runs, 1), 0)
    pauses[firsts] = 0
    pause = np.maximum.reduceat(pauses, firsts)
    least = max(histories.season, LEAST_ZEROS)
    needed = np.where(pause < least, least, np.maximum(pause + 1, max(histories.seasons)))
    run = runs[lasts]
    chances = (np.add.reduceat(is_zero, firsts) - run + 1) / (histories.lengths - run + 2)
    return np.asarray((run >= needed) & (chances**run < UNLIKELY))[:, None]


def _values_at(histories: Panel, steps: Integers) -> Values:
    """The values at steps whose last two axes are series × any, with NaN outside a history."""
    places = steps - histories.starts[:, None]
    is_inside = (places >= 0) & (places < histories.lengths[:, None])
    values = histories.values.take(histories.offsets[:-1, None] + places, mode="clip")
    return np.where(is_inside, values, np.nan)


def _chances(histories: Panel) -> Values:
    """A column with the recent chance of a zero a season after a value that was none."""
    season = histories.season
    count = max(RECENT_STEPS, season)
    values = _values_at(histories, histories.ends[:, None] + np.arange(-count - season, 0))
    is_zero = values == 0
    is_other = abs(values) > 0
    overall = is_zero.sum(1) / np.maximum((is_zero | is_other).sum(1), 1)
    lapses = (is_other[:, :count] & is_zero[:, season:]).sum(1)
    repeats = (is_other[:, :count] & is_other[:, season:]).sum(1)
    return np.asarray(np.minimum((lapses + overall) / (lapses + repeats + 1), overall))[:, None]


def _closed_dates(histories: Panel, steps: Integers) -> Flags:
    """Such as 25 December. A year is evidence if the week before or after it had no zero then."""
    grid = histories.grid
    unit, week = ("M8[D]", 7) if grid.unit == "day" else ("M8[s]", WEEK)
    distinct, places = np.unique(steps, return_inverse=True)
    times = grid.ticks(distinct).astype(unit)
    months = times.astype("M8[M]")

    def values_at(ticks: Integers) -> Values:
        own, is_step = grid.steps(ticks)
        return np.where(is_step[places], _values_at(histories, own[places]), np.nan)

    evidence = np.zeros(steps.shape, np.int64)
    was_open = np.zeros(steps.shape, bool)
    for year in range(1, YEARS + 1):
        ticks = ((months - 12 * year).astype(unit) + (times - months)).astype(np.int64)
        before, then, after = (values_at(ticks + shift) for shift in (-week, 0, week))
        evidence += (then == 0) & ((abs(before) > 0) | (abs(after) > 0))
        was_open |= abs(then) > 0
    is_unlikely = _chances(histories) ** evidence < UNLIKELY
    return np.asarray((evidence >= LEAST_YEARS) & is_unlikely & ~was_open)
