"""Notices last steps that are not over: a month that has just begun, or zeros for those to come.

Taken at their word, they would pull every forecast down and spoil the backtests.
"""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptrain.tasks.forecast.grid import DAY, YEAR
from mptrain.tasks.forecast.reading.history import NO_STEP, History
from mptrain.tasks.forecast.reading.layout import Layout
from mptrain.tasks.forecast.reading.rows import time_of
from mptrain.tasks.forecast.times.clock import Clock

Values = NDArray[np.float64]

# A step is expected to repeat the last season, with the growth of so many steps before it.
RECENT_STEPS = 3
# A partial step has less than this share of that, and falls short in this share of the series.
MAX_SHARE = 0.75
MIN_SHORT_SERIES = 0.75
# By its logarithm, it is so many times as far off as any of the earlier steps was.
MARGIN = 1.5
# Those are the steps of so many years, within these limits.
EARLIER_YEARS = 3
MIN_EARLIER, MAX_EARLIER = 12, 400
MAX_CELLS = 2**23
# Zeros stand for steps to come if so many series drop to them at once, for so many steps.
MIN_DROPPING_SERIES = 4
MIN_ZERO_STEPS = 2

log = logging.getLogger("mptrain")


class Shortfall(NamedTuple):
    step: int
    share: float  # Of the expected amount.
    lacking: Values  # What each series would add to its value in the rest of the step.

    def describe(self, history: History, layout: Layout) -> str:
        time = time_of(history, layout.clock, int(history.bounds[1].argmax()), self.step)
        return f"{time} has only {self.share:.0%} of the expected {layout.target.name!r}"

    def completed(self, history: History) -> History:
        rest = np.where(history.steps == self.step, self.lacking[history.series], 0)
        return replace(history, values=history.values + rest)

    def left_out(self, history: History) -> History:
        values = np.where(history.steps == self.step, np.nan, history.values)
        earlier = replace(history, values=values)
        return earlier.select(np.flatnonzero(earlier.bounds[0] > NO_STEP))


def find_shortfall(history: History, layout: Layout) -> Shortfall | None:
    """The latest step, if the series fall short there together as they have not done before."""
    seconds = layout.clock.grid.seconds
    if layout.last_step_is_whole or seconds < DAY:
        return None
    starts, ends = history.bounds
    length = int(ends.max() - starts.min())
    season = layout.seasons[0]
    if length <= season + RECENT_STEPS + MIN_EARLIER:
        season = 1
    earlier = int(np.clip(EARLIER_YEARS * YEAR / seconds, 2 * MIN_EARLIER, MAX_EARLIER))
    width = min(length, earlier + season + RECENT_STEPS + 1, MAX_CELLS // len(history))
    if width <= season + RECENT_STEPS + MIN_EARLIER:
        return None
    values = _latest_values(history, width)
    *before, share = _shares(values, season)
    usual = np.array(before)[~np.isnan(before)]
    if len(usual) < MIN_EARLIER or usual.min() <= 0:
        return None
    limit = min(MAX_SHARE, float(np.exp(-MARGIN * abs(np.log(usual)).max())))
    if not 0 <= share < limit:
        return None
    # It may be the last season that was unusual.
    if width > 2 * season + RECENT_STEPS and _shares(values, 2 * season)[-1] >= MAX_SHARE:
        return None
    expected = _expected(values, season)
    is_judged = (expected > 0) & ~np.isnan(values[:, -1])
    if not is_judged.any() or (values[:, -1] < expected)[is_judged].mean() < MIN_SHORT_SERIES:
        return None
    return Shortfall(int(ends.max()) - 1, float(share), (1 - share) * expected)


def with_whole_steps(history: History, layout: Layout) -> History:
    """The history with an estimate of the whole last step, if that is partial."""
    if not (shortfall := find_shortfall(history, layout)):
        return history
    warn_of(shortfall, history, layout)
    return shortfall.completed(history)


def warn_of(shortfall: Shortfall, history: History, layout: Layout) -> None:
    log.warning(
        f"{shortfall.describe(history, layout)}: took it for partly filled, and estimated the "
        "rest (delete its rows to forecast it, or train with --last-step whole)"
    )


def without_placeholders(history: History, clock: Clock) -> History:
    """The history without the zeros that a spreadsheet's sums give for the steps to come."""
    has_sold = abs(history.values) > 0
    if clock.grid.seconds < DAY or not has_sold.any():
        return history
    last = history.steps[has_sold].max()
    is_later = (history.steps > last) & (history.values == 0)
    if len(np.unique(history.steps[is_later])) < MIN_ZERO_STEPS:
        return history
    dropping = np.intersect1d(
        history.series[has_sold & (history.steps == last)], history.series[is_later]
    )
    earlier = np.unique(history.steps[(history.steps <= last) & ~np.isnan(history.values)])
    was_closed = len(np.unique(history.steps[has_sold])) < len(earlier)
    if was_closed or len(dropping) < MIN_DROPPING_SERIES or len(earlier) < RECENT_STEPS:
        return history
    log.warning(
        f"every series is 0 after {time_of(history, clock, dropping[0], last)}: took those steps "
        "for the future (train with --last-step whole if the zeros are real)"
    )
    return replace(history, values=np.where(is_later, np.nan, history.values))


def _latest_values(history: History, width: int) -> Values:
    """S × width values, up to the latest of all."""
    places = history.steps - (history.bounds[1].max() - width)
    is_inside = (places >= 0) & (places < width)
    values = np.full((len(history), width), np.nan)
    values[history.series[is_inside], places[is_inside]] = history.values[is_inside]
    return values


def _shares(values: Values, lag: int) -> Values:
    """Each step's amount as a share of that expected from the step `lag` before; or NaN.

    All series count alike, so that one large customer's loss is not taken for the calendar's.
    """
    sizes = np.nansum(abs(values), 1) / np.maximum(np.count_nonzero(~np.isnan(values), 1), 1)
    scaled = values / np.where(sizes > 0, sizes, 1)[:, None]
    now, then = scaled[:, lag:], scaled[:, :-lag]
    has_both = ~np.isnan(now + then)
    growths = _ratios(now.sum(0, where=has_both), then.sum(0, where=has_both))
    windows = np.lib.stride_tricks.sliding_window_view(growths[:-1], RECENT_STEPS)
    return _ratios(growths[RECENT_STEPS:], np.median(windows, 1))


def _expected(values: Values, season: int) -> Values:
    """Each series' last value by its earlier ones. A short series goes on at its recent mean."""
    recent = values[:, -1 - RECENT_STEPS : -1]
    mean = _ratios(np.nansum(recent, 1), np.count_nonzero(~np.isnan(recent), 1))
    before = values[:, -1 - RECENT_STEPS - season : -1 - season].mean(1)
    seasonal = mean * _ratios(values[:, -1 - season], before)
    expected = np.where(np.isnan(seasonal) | (season == 1), mean, seasonal)
    return np.asarray(np.fmax(expected, 0))


def _ratios(amounts: Values, wholes: Values) -> Values:
    return np.asarray(amounts / np.where(wholes > 0, wholes, np.nan))
