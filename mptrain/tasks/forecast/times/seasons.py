"""Finds the season of series whose steps are mere numbers, from how their changes correlate."""

import numpy as np
from numpy.typing import NDArray

from mptrain.data.arrays.access import spread
from mptrain.tasks.forecast.panel import Panel

Values = NDArray[np.float64]

MAX_SERIES = 500
MAX_VALUES = 2048
MAX_SEASON = 400
# A sharp season's correlation is at least this, and so many deviations above that of noise.
MIN_CORRELATION = 0.08
MIN_DEVIATIONS = 4.0
# Its multiples correlate about as much, so a divisor with this share of the most is taken.
MIN_SHARE = 0.8
# Over a smooth season, the change has at most this share of the variance that it has midway.
MAX_DIP = 0.5
MIN_CYCLES = 4
MAX_NOISE_LAG = 3
DAYS_A_WEEK = 7
# A measured season that is a step or so from one of these is that one.
USUAL = (24, 48, 52, 96, 144, 168, 288, 365)


def find_seasons(panel: Panel) -> tuple[int, ...]:
    """The lag at which the series repeat, and then a week of those if that shows; or (1,)."""
    correlations, pairs = _correlations(panel)
    with np.errstate(divide="ignore"):
        least = np.maximum(MIN_CORRELATION, MIN_DEVIATIONS / np.sqrt(pairs))
    sharp, smooth = _sharp_season(correlations, least), _smooth_season(correlations, pairs)
    # Noise makes peaks on a smooth wave: at the first lags, and beside its crest.
    if sharp and smooth and (sharp <= MAX_NOISE_LAG or abs(sharp - smooth) == 1):
        sharp = None
    season = sharp or smooth or 1
    season = next((usual for usual in USUAL if abs(usual - season) <= max(1, usual // 48)), season)
    week = DAYS_A_WEEK * season
    if season >= 24 and week + season < len(correlations) and pairs[week + season]:
        neighbours = correlations[[week - season, week + season]].max()
        if correlations[week] > max(neighbours, least[week]):
            return season, week
    return (season,)


def _peaks(curve: Values) -> NDArray[np.intp]:
    is_peak = (curve[2:-1] > curve[1:-2]) & (curve[2:-1] >= curve[3:])
    return 2 + np.flatnonzero(is_peak[: MAX_SEASON - 1])


def _sharp_season(correlations: Values, least: Values) -> int | None:
    lags = _peaks(correlations)
    # Noise alone lowers the first lag, so that is no neighbour to judge by.
    neighbours = (correlations[np.where(lags > 2, lags - 1, 3)] + correlations[lags + 1]) / 2
    heights = correlations[lags] - np.maximum(neighbours, 0)
    best = lags[correlations[lags].argmax()] if len(lags) else 0
    is_clear = (correlations[lags] > least[lags]) & (heights > least[lags] / 2)
    is_strong = correlations[lags] >= MIN_SHARE * correlations[best]
    seasons = lags[is_clear & is_strong & (best % lags == 0)]
    return int(seasons[0]) if len(seasons) else None


def _smooth_season(correlations: Values, pairs: Values) -> int | None:
    """A wave that noise hides from step to step, but which makes values a season apart alike."""
    variances = np.append(0, np.cumsum(2 * np.cumsum(correlations) - correlations[0]))
    longest = 2 * np.count_nonzero(pairs) // MIN_CYCLES
    dips = _peaks(-variances[: longest + 2])
    dips = dips[variances[dips] < MAX_DIP * np.maximum.accumulate(variances)[dips]]
    if not len(dips):
        return None
    # A wrong length is further off with each cycle.
    lags = np.arange(dips[0], min(dips[0] * 4 // 3, longest) + 1)
    return int(lags[np.argmin(variances[lags] + variances[2 * lags])])


def _correlations(panel: Panel) -> tuple[Values, Values]:
    """For each lag: the series' mean correlation of changes, and the pairs that it rests on."""
    sums = np.zeros(MAX_VALUES)
    pairs = np.zeros(MAX_VALUES)
    count = 0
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
        count += 1
    return sums / max(count, 1), pairs
