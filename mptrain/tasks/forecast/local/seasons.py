"""Classical decomposition, whose seasonal indices are shrunk by what noise could explain."""

import numpy as np

from mptrain.tasks.forecast.local.rows import (
    Matrix,
    first_places,
    mean,
    moving_mean,
)

STRICTNESS = 1.5
POOLING = 0.5
NEIGHBOURS = 0.06


def seasonal_part(values: Matrix, season: int, horizon: int) -> Matrix:
    """What a season adds to each column, and to `horizon` more. A row may have none."""
    width = values.shape[1]
    phases = np.arange(-width, horizon) % season
    rows = np.flatnonzero(width - first_places(values) >= 1.5 * season)
    part = np.zeros((len(values), width + horizon))
    if season == 1 or not len(rows):
        return part
    values = values[rows]
    cycles = _cycles(values - _trend(values, season), season)
    # Beside a gap, a moving average lacks some phases, and so holds a part of the season.
    gapped = np.isnan(values).sum(1) > first_places(values)
    if gapped.any():
        adjusted = values[gapped] - mean(cycles[gapped])[:, 0, phases[:width]]
        cycles[gapped] = _cycles(values[gapped] - _trend(adjusted, season), season)
    part[rows] = _shrunk_indices(cycles)[:, phases]
    return part


def _trend(values: Matrix, season: int) -> Matrix:
    """The centred moving average over a season, continued in a straight line at both ends."""
    width = values.shape[1]
    reach = season // 2
    averages = moving_mean(values, reach)
    if season % 2 == 0:
        inner = moving_mean(values, reach - 1)
        averages = ((season + 1) * averages + (season - 1) * inner) / (2 * season)
    steps = np.arange(width)
    nearest = np.clip(steps, first_places(values)[:, None] + reach, width - 1 - reach)
    drift = mean(values[:, season:] - values[:, :-season]) / season
    return np.asarray(np.take_along_axis(averages, nearest, 1) + drift * (steps - nearest))


def _cycles(values: Matrix, season: int) -> Matrix:
    """Rows × cycles × phases, where the step after a row's end has phase 0."""
    padded = np.pad(values, ((0, 0), (-values.shape[1] % season, 0)), constant_values=np.nan)
    return padded.reshape(len(values), -1, season)


def _shrunk_indices(cycles: Matrix) -> Matrix:
    """The mean of the cycles, with each harmonic scaled by the share of it that is no noise."""
    season = cycles.shape[2]
    indices = mean(cycles)
    counts = (~np.isnan(cycles)).sum(1)
    count = counts.sum(1, keepdims=True) / np.maximum((counts > 0).sum(1, keepdims=True), 1)
    harmonics = np.fft.rfft(indices[:, 0])
    spreads = np.square(abs(np.fft.rfft(np.nan_to_num(cycles - indices)))).sum(1)
    reach = max(1, round(NEIGHBOURS * season))
    noise = moving_mean(spreads[:, 1:], reach) / (count * np.maximum(count - 1, 1e-9))
    ratios = np.minimum(np.square(abs(harmonics[:, 1:])) / (noise + 1e-300), 1e9)
    ratios = np.where(count > 1, ratios, 0.0)
    pooled = np.minimum(ratios, 30.0).mean(1, keepdims=True)
    ratios = (1 - POOLING) * ratios + POOLING * pooled
    harmonics[:, 0] = 0
    harmonics[:, 1:] *= 1 - STRICTNESS / np.maximum(ratios, STRICTNESS)
    return np.fft.irfft(harmonics, season)
