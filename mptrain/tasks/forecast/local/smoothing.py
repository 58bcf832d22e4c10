"""Exponential smoothing, averaged over many candidates for its parameters by how well each fits.

With `e` as a value less its level and its two seasonal terms, a step of the model is

    trend *= damping;  level += drift + trend
    level += alpha * e;  trend += beta * e;  season += gamma * e;  second += second_gamma * e

A forecast `h` steps ahead also adds `carry ** h` times the last `e`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mptrain.runtime.cache import load_kernel
from mptrain.runtime.target import LANES
from mptrain.tasks.forecast.local.rows import Matrix, counts, first_places, line, mean

KERNEL = "mptrain.tasks.forecast.kernels.smoothing:smooth"
# An error's weight halves in so many steps, down to that share.
HALF_LIFE = 100
MIN_WEIGHT = 0.1
# The weight of the errors further ahead, beside those of the next step.
DISTANT_WEIGHT = 0.35
# No candidate is the true model, so n values count as SHARPNESS × n ** GROWTH independent ones.
SHARPNESS = 1.45
GROWTH = 0.6
# The slope of a noisy history is halved if that has only so many values, or so many seasons.
DOUBTFUL_COUNT = 16
DOUBTFUL_CYCLES = 2
# Its multiples are spread evenly between whole numbers, at every phase of any season.
GOLDEN_RATIO = (5**0.5 + 1) / 2


class Candidates(NamedTuple):
    """The parameters of a multiple of 16 models. A single number stands for all of them."""

    alpha: Matrix
    beta: ArrayLike = 0.0
    damping: ArrayLike = 0.0
    gamma: ArrayLike = 0.0
    second_gamma: ArrayLike = 0.0
    # These two are shares of the history's slope.
    drift: ArrayLike = 0.0
    first_trend: ArrayLike = 0.0
    carry: ArrayLike = 0.0


class Runs(NamedTuple):
    """What each of K candidates made of each row."""

    absolute: NDArray[np.float32]  # Rows × K weighted sums of the errors one step ahead.
    squared: NDArray[np.float32]
    distant: NDArray[np.float32]  # Of the absolute errors up to a horizon ahead.
    forecasts: NDArray[np.float32]  # Rows × horizon × K.


class Smoother:
    """Histories whose fixed seasons have been taken out. A candidate's own terms follow changes."""

    def __init__(
        self, values: Matrix, seasons: tuple[int, ...], horizon: int, is_sparse: bool
    ) -> None:
        self.seasons = tuple(season if season < values.shape[1] else 1 for season in seasons)
        self._horizon = horizon
        self._is_sparse = is_sparse
        self._counts = counts(values)
        # Float32 is enough for the deviations from the mean.
        self._centres = mean(values)
        deviations = values - self._centres
        self._scales = np.maximum(np.sqrt(mean(np.square(deviations))), 1e-15)
        self._values = deviations / self._scales
        self._slopes = _trusted_slopes(self._values, self._counts, seasons[0])

    def forecasts(self, candidates: Candidates, by_squares: bool = False) -> tuple[Matrix, Matrix]:
        """The candidates' average forecasts, and a column of their average `absolute`."""
        runs = run_candidates(self._values, self._slopes, candidates, self.seasons, self._horizon)
        # Where many values are 0, absolute errors would favour the candidates that forecast least.
        if by_squares or self._is_sparse:
            losses = np.log(runs.squared + 1e-18) / 2
        else:
            losses = np.log(runs.absolute + 1e-9) + DISTANT_WEIGHT * np.log(runs.distant + 1e-9)
        shares = shares_by_fit(losses, self._counts)
        forecasts = np.einsum("rhk,rk->rh", runs.forecasts, shares)
        errors = (runs.absolute * shares).sum(1, keepdims=True)
        return self._centres + self._scales * forecasts, self._scales * errors


def _trusted_slopes(values: Matrix, numbers: NDArray, season: int) -> Matrix:
    """The slopes of standardised rows, shrunk where noise or a part of a season could make them."""
    slopes, explained = line(values)
    # A few values lie near their line by chance.
    noise = np.maximum(1 - explained, 0) + 2 / numbers**2
    shortness = (DOUBTFUL_COUNT / numbers) ** 3 + (DOUBTFUL_CYCLES * (season - 1) / numbers) ** 4
    return np.asarray(slopes / (1 + noise * shortness))


def shares_by_fit(losses: NDArray, numbers: NDArray) -> NDArray[np.float32]:
    """Rows × K shares that add up to 1, from the logarithms of K models' errors on some values."""
    evidence = (SHARPNESS * numbers**GROWTH).astype(np.float32)
    gaps = (losses - losses.min(1, keepdims=True)).astype(np.float32) * evidence
    shares = np.where(gaps < 20, np.exp(-np.minimum(gaps, 20)), 0)
    return np.asarray(shares / shares.sum(1, keepdims=True))


def error_weights(width: int) -> Matrix:
    return MIN_WEIGHT + (1 - MIN_WEIGHT) * 0.5 ** (np.arange(width)[::-1] / HALF_LIFE)


def run_candidates(
    values: Matrix, slopes: Matrix, candidates: Candidates, seasons: tuple[int, ...], horizon: int
) -> Runs:
    rows, width = values.shape
    count = len(candidates.alpha)
    assert count % LANES == 0
    parameters = np.array(np.broadcast_arrays(*candidates), np.float32)
    _, _, damping, *_, carry = parameters
    steps = np.arange(-width, horizon)
    seasons_size = sum(seasons) * LANES
    losses = np.empty((rows, 3, count), np.float32)
    forecasts = np.empty((rows, horizon, count), np.float32)
    load_kernel(KERNEL)(
        values=np.ascontiguousarray(values, np.float32),
        firsts=first_places(values).astype(np.int32),
        slopes=slopes.astype(np.float32),
        rows=rows,
        width=width,
        horizon=horizon,
        weights=error_weights(width).astype(np.float32),
        leads=(steps * GOLDEN_RATIO % 1 * horizon).astype(np.int32),
        phases=(steps % seasons[0] * LANES).astype(np.int32),
        second_phases=((seasons[0] + steps % seasons[1]) * LANES).astype(np.int32),
        parameters=parameters,
        trend_sums=_powers(damping, horizon).cumsum(0),
        carry_powers=_powers(carry, horizon),
        count=count,
        seasons=np.empty(seasons_size, np.float32),
        season_size=seasons_size,
        losses=losses,
        forecasts=forecasts,
    )
    return Runs(losses[:, 0], losses[:, 1], losses[:, 2], forecasts)


def _powers(bases: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """The powers from the first on, with 0 for those that would slow down as denormal numbers."""
    powers = np.tile(bases, (count, 1)).cumprod(0)
    return np.where(powers > 1e-9, powers, np.float32(0))
