"""Forecasts of seasonal naive, Theta, exponential smoothing and a model for sparse series."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mptrain.runtime.cache import load_kernel
from mptrain.tasks.forecast.cuts import Cuts, seasonal_naive
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.local.rows import Matrix, mean, moving_mean
from mptrain.tasks.forecast.local.seasons import seasonal_part
from mptrain.tasks.forecast.local.smoothing import KERNEL, Candidates, Fits, smooth
from mptrain.tasks.forecast.panel import Panel

NAMES = ("theta", "ets", "sparse")
CHUNK_VALUES = 2**15
MAX_HISTORY = 1024
MAX_CYCLES = 6


def local_forecasts(panel: Panel, cuts: Cuts, threads: int = 1) -> dict[str, Matrix]:
    """Each model's N × horizon forecasts, by its name. They depend on a cut's history alone."""
    load_kernel(KERNEL)
    forecasts = {name: np.empty((len(cuts.series), panel.horizon)) for name in NAMES}
    starts = panel.offsets[cuts.series]

    def forecast(chunk: tuple[int, Integers]) -> None:
        width, rows = chunk
        places = (starts + cuts.lengths)[rows, None] + np.arange(-width, 0)
        values = np.where(places >= starts[rows, None], panel.values[np.maximum(places, 0)], np.nan)
        empty = np.isnan(values).all(1)
        values[empty, 0] = naive[rows[empty], 0]
        for name, own in _forecasts(values, panel.seasons, panel.horizon).items():
            forecasts[name][rows] = own

    naive = seasonal_naive(panel, cuts)
    with ThreadPoolExecutor(threads) as executor:
        list(executor.map(forecast, _chunks(panel, cuts)))
    return {"naive": naive, **forecasts}


def _chunks(panel: Panel, cuts: Cuts) -> list[tuple[int, Integers]]:
    """Groups of cuts, each with the width to which their histories are padded or shortened."""
    lengths = np.minimum(cuts.lengths, max(MAX_HISTORY, MAX_CYCLES * max(panel.seasons[:2])))
    units = 2 ** np.maximum(np.frexp(lengths)[1] - 2, 4)
    widths = -(-lengths // units) * units
    chunks = []
    for width in np.unique(widths).tolist():
        rows = np.flatnonzero(widths == width)
        size = max(1, CHUNK_VALUES // (width + 8 * panel.horizon))
        chunks += [(width, rows[start : start + size]) for start in range(0, len(rows), size)]
    return chunks


def _levels(alphas: Matrix, drift: float) -> Candidates:
    zeros = np.zeros(len(alphas))
    return Candidates(alphas, zeros, zeros, zeros, zeros, zeros, zeros + drift, zeros)


@functools.cache
def _prior(seasons: tuple[int, int], count: int = 256) -> Candidates:
    u = (np.arange(1, count + 1) * np.sqrt([2, 3, 5, 7, 11, 13, 17])[:, None]) % 1
    alpha = 0.005 + 0.99 * u[0] ** 1.5
    beta = alpha * 0.5 * np.maximum(2 * u[1] - 1, 0) ** 2
    gamma = (1 - alpha) * u[3] ** 3 * (seasons[0] > 1)
    second = (1 - alpha - gamma) * u[4] ** 3 * (seasons[1] > 1)
    carry = np.sqrt(np.maximum(2 * u[5] - 1, 0))
    return Candidates(alpha, beta, 0.8 + 0.18 * u[2], gamma, second, carry, u[6], 0 * alpha)


def _shares(losses: Matrix, evidence: Matrix) -> Matrix:
    losses = np.log(np.nan_to_num(losses, nan=1e30) + 1e-20)
    shares = np.exp(evidence * (losses.min(1, keepdims=True) - losses))
    return np.asarray(shares / shares.sum(1, keepdims=True))


def _seasonal(values: Matrix, seasons: tuple[int, int], horizon: int) -> Matrix:
    part = seasonal_part(values, seasons[0], horizon)
    return part + seasonal_part(values - part[:, :-horizon], seasons[1], horizon)


def _forecasts(values: Matrix, all_seasons: tuple[int, ...], horizon: int) -> dict[str, Matrix]:
    width = values.shape[1]
    first, second = (season if season < width else 1 for season in (*all_seasons, 1)[:2])
    seasons = (first, second)
    sizes = np.maximum(np.fmax.reduce(abs(values), 1, keepdims=True), 1e-300)
    values = values / sizes
    lowest = np.fmin.reduce(values, 1, keepdims=True)
    is_positive = lowest > 1e-9
    added = _seasonal(
        np.where(is_positive, np.log(np.maximum(values, 1e-9)), values), seasons, horizon
    )
    factors = np.exp(np.where(is_positive, added, 0.0))
    added = np.where(is_positive, 0.0, added)
    adjusted = (values - added[:, :width]) / factors[:, :width]
    counts = (~np.isnan(values)).sum(1, keepdims=True)
    changes = abs(np.diff(adjusted, prepend=np.nan))
    typical = mean(changes) + 1e-12
    weights = typical / (moving_mean(changes, 12) + 0.3 * typical)

    def finished(fits: Fits, shares: Matrix) -> Matrix:
        own = fits.forecast(shares) * factors[:, width:] + added[:, width:]
        return np.asarray(np.where(lowest >= 0, np.maximum(own, 0), own) * sizes)

    theta = smooth(adjusted, weights, _levels(np.linspace(0.1, 1, 16), 0.5), (1, 1), horizon)
    ets = smooth(adjusted, weights, _prior(seasons), seasons, horizon)
    flat = np.ones_like(weights)
    sparse = smooth(adjusted, flat, _levels(np.geomspace(0.01, 0.3, 16), 0), (1, 1), horizon)
    return {
        "theta": finished(theta, _shares(theta.losses[:, 0], counts / 2)),
        "ets": finished(ets, _shares(ets.losses[:, 2] * np.sqrt(ets.losses[:, 3]), counts / 3)),
        "sparse": finished(sparse, _shares(sparse.losses[:, 0], counts / 2)),
    }
