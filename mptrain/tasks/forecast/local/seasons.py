"""Classical decomposition, whose seasonal indices are shrunk by what noise could explain."""

import numpy as np

from mptrain.tasks.forecast.local.rows import Matrix, first_places, mean, moving_mean, window_means

# A shorter history cannot tell a season from noise.
MIN_CYCLES = 1.25
# Seasons change, so a cycle counts as 1 / (this + the number of later ones).
RECENCY = 2.0
# A value counts as at most so many mean deviations from its index.
MAX_DEVIATIONS = 3.5
# A harmonic is dropped if its power is under so many times that of the noise.
MIN_RATIO = 2.0
# One such ratio is unsure. It makes this share of its estimate, and the mean of all the rest.
OWN_SHARE = 0.2
# In that mean a ratio counts as at most this, so that one strong wave does not vouch for all.
MAX_POOLED_RATIO = 30.0
# The noise of a harmonic is averaged with that of this share of the harmonics on each side.
NOISE_REACH = 0.12


def seasonal_part(values: Matrix, seasons: tuple[int, ...], horizon: int) -> Matrix:
    """What the seasons add to each column, and to `horizon` more. It is 0 for a row with none."""
    width = values.shape[1]
    spans = width - first_places(values)
    part = np.zeros((len(values), width + horizon))
    for season in seasons:
        rows = np.flatnonzero(spans > MIN_CYCLES * season)
        if season > 1 and len(rows):
            indices = _indices(values[rows] - part[rows, :width], season)
            part[rows] += indices[:, np.arange(-width, horizon) % season]
    return part


def _indices(values: Matrix, season: int) -> Matrix:
    """Rows × season indices, which begin with that of the step after the last column."""
    cycles = _cycles(values - _trend(values, season), season)
    # Beside a gap, a moving average lacks some phases, and so holds a part of the season.
    gapped = np.isnan(values).sum(1) > first_places(values)
    if gapped.any():
        rough = _average(cycles[gapped], _shares(cycles[gapped]))
        adjusted = values[gapped] - rough[:, 0, np.arange(-values.shape[1], 0) % season]
        cycles[gapped] = _cycles(values[gapped] - _trend(adjusted, season), season)
    return _shrunk_average(cycles)


def _trend(values: Matrix, season: int) -> Matrix:
    """The centred moving average over a season, continued in a straight line at both ends."""
    width = values.shape[1]
    reach = season // 2
    means = window_means(values, season)
    # No window of an even length is centred, so two count half each.
    averages = (means[:, reach:][:, :width] + means[:, (season - 1) // 2 :][:, :width]) / 2
    steps = np.arange(width)
    nearest = np.clip(steps, first_places(values)[:, None] + reach, width - 1 - reach)
    drift = mean(values[:, season:] - values[:, :-season]) / season
    return np.asarray(np.take_along_axis(averages, nearest, 1) + drift * (steps - nearest))


def _cycles(values: Matrix, season: int) -> Matrix:
    """Rows × cycles × phases, padded at the start."""
    padded = np.pad(values, ((0, 0), (-values.shape[1] % season, 0)), constant_values=np.nan)
    return padded.reshape(len(values), -1, season)


def _shares(cycles: Matrix) -> Matrix:
    """The share that each value has in its phase's index."""
    ages = np.arange(cycles.shape[1])[::-1, None]
    return _normalized(np.where(np.isnan(cycles), 0.0, 1 / (RECENCY + ages)))


def _normalized(weights: Matrix) -> Matrix:
    return np.asarray(weights / np.maximum(weights.sum(1, keepdims=True), 1e-300))


def _average(cycles: Matrix, shares: Matrix) -> Matrix:
    return np.asarray(np.nansum(shares * cycles, 1, keepdims=True))


def _shrunk_average(cycles: Matrix) -> Matrix:
    """The mean of the cycles, with each harmonic scaled by the share of it that is no noise."""
    rows, _, season = cycles.shape
    shares = _shares(cycles)
    indices = _average(cycles, shares)
    distances = abs(cycles - indices)
    limits = MAX_DEVIATIONS * mean(distances.reshape(rows, -1))[..., None] + 1e-24
    # A far value has drawn the mean towards itself, so the limits lie around a sturdier centre.
    centres = _average(cycles, _normalized(shares / np.fmax(distances / limits, 1) ** 2))
    cycles = np.clip(cycles, centres - limits, centres + limits)
    indices = _average(cycles, shares)
    harmonics = np.fft.rfft(indices[:, 0])
    # The number of equal cycles that would be worth as much as those there are.
    squares = np.square(shares).sum(1)
    worth = 1 / np.maximum(mean(np.where(squares > 0, squares, np.nan)), 1e-9)
    deviations = np.sqrt(shares) * np.nan_to_num(cycles - indices)
    spreads = np.square(abs(np.fft.rfft(deviations)[..., 1:])).sum(1)
    spreads = moving_mean(spreads, max(1, round(NOISE_REACH * season / 2)))
    ratios = np.square(abs(harmonics[:, 1:])) * (worth - 1) / (spreads + 1e-24)
    ratios = OWN_SHARE * ratios + (1 - OWN_SHARE) * mean(np.minimum(ratios, MAX_POOLED_RATIO))
    harmonics[:, 0] = 0
    harmonics[:, 1:] *= 1 - MIN_RATIO / np.maximum(ratios, MIN_RATIO)
    return np.fft.irfft(harmonics, season)
