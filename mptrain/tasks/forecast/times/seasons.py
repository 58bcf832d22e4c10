"""Finds the season of series whose steps are mere numbers."""

import numpy as np
from numpy.typing import NDArray

from mptrain.data.arrays.access import spread
from mptrain.tasks.forecast.panel import Panel

MAX_SERIES = 500
MAX_VALUES = 2048
MAX_SEASON = 400
# A season's correlation is at least this, and so many deviations above that of noise.
MIN_CORRELATION = 0.1
MIN_DEVIATIONS = 3.5
# Its multiples correlate about as much, so the first lag with this share of the most is taken.
MIN_SHARE = 0.6
DAYS_A_WEEK = 7


def find_seasons(panel: Panel) -> tuple[int, ...]:
    """The lag at which the series' changes repeat, and then a week of those if that shows."""
    correlations, pairs = _correlations(panel)
    with np.errstate(divide="ignore"):
        least = np.maximum(MIN_CORRELATION, MIN_DEVIATIONS / np.sqrt(pairs))
    is_peak = correlations > np.maximum(np.roll(correlations, 1), np.roll(correlations, -1))
    lags = np.flatnonzero(is_peak & (correlations > least))
    lags = lags[(lags > 1) & (lags <= MAX_SEASON)]
    if not len(lags):
        return (1,)
    season = int(lags[np.argmax(correlations[lags] >= MIN_SHARE * correlations[lags].max())])
    week = DAYS_A_WEEK * season
    if season >= 24 and week + season < len(correlations) and pairs[week + season]:
        neighbours = correlations[[week - season, week + season]].max()
        if correlations[week] > max(neighbours, least[week]):
            return season, week
    return (season,)


def _correlations(panel: Panel) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each lag: the series' mean correlation of changes, and the pairs that it rests on."""
    sums = np.zeros(MAX_VALUES)
    pairs = np.zeros(MAX_VALUES)
    counts = np.zeros(MAX_VALUES)
    for index in spread(len(panel), MAX_SERIES):
        changes = np.diff(panel.series(index)[-MAX_VALUES:])
        if np.isnan(changes).all():
            continue
        changes = np.nan_to_num(changes - np.nanmean(changes))
        if not changes.any():
            continue
        size = len(changes)
        power = abs(np.fft.rfft(changes / abs(changes).max(), 2 * size)) ** 2
        products = np.fft.irfft(power)[: (size + 1) // 2 + 1]
        lags = np.arange(len(products))
        sums[lags] += products / products[0]
        pairs[lags] += size - lags
        counts[lags] += 1
    return sums / np.maximum(counts, max(counts[0], 1)), pairs
