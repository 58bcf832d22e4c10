"""Runs exponential smoothing with many candidates for its parameters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mptrain.runtime.cache import load_kernel
from mptrain.runtime.target import LANES
from mptrain.tasks.forecast.local.rows import Matrix, first_places, mean, slope

KERNEL = "mptrain.tasks.forecast.kernels.smoothing:smooth"
GOLDEN = (5**0.5 - 1) / 2


class Candidates(NamedTuple):
    """The parameters of a multiple of 16 models, in the order in which the kernel reads them."""

    alpha: Matrix
    beta: Matrix
    damping: Matrix
    gamma: Matrix
    second_gamma: Matrix
    carry: Matrix
    drift: Matrix
    first_trend: Matrix


class Fits(NamedTuple):
    losses: NDArray[np.float32]
    forecasts: NDArray[np.float32]
    centres: Matrix
    scales: Matrix

    def forecast(self, shares: Matrix) -> Matrix:
        shares = shares.astype(np.float32)
        return self.centres + self.scales * np.einsum("rhk,rk->rh", self.forecasts, shares)


def smooth(
    values: Matrix, weights: Matrix, candidates: Candidates, seasons: tuple[int, int], horizon: int
) -> Fits:
    rows, width = values.shape
    count = len(candidates.alpha)
    centres = mean(values)
    scales = np.maximum(mean(abs(values - centres)), 1e-12)
    scaled = (values - centres) / scales
    padded = np.zeros((2, rows, width + horizon), np.float32)
    np.copyto(padded[0, :, :width], scaled, where=~np.isnan(values))
    np.copyto(padded[1, :, :width], weights, where=~np.isnan(values))
    steps = np.arange(-width, horizon)
    aheads = np.arange(1, horizon + 1)[:, None]
    losses = np.empty((rows, 4, count), np.float32)
    forecasts = np.empty((rows, horizon, count), np.float32)
    load_kernel(KERNEL)(
        values=padded[0],
        weights=padded[1],
        firsts=first_places(values).astype(np.int32),
        slopes=slope(scaled).astype(np.float32),
        rows=rows,
        width=width,
        horizon=horizon,
        phases=(steps % seasons[0] * LANES).astype(np.int32),
        second_phases=((seasons[0] + steps % seasons[1]) * LANES).astype(np.int32),
        aheads=(steps * GOLDEN % 1 * horizon).astype(np.int32),
        candidates=np.array(candidates, np.float32),
        count=count,
        trend_sums=(candidates.damping**aheads).cumsum(0).astype(np.float32),
        carry_powers=(candidates.carry**aheads).astype(np.float32),
        seasons=np.empty(sum(seasons) * LANES, np.float32),
        season_size=sum(seasons),
        losses=losses,
        forecasts=forecasts,
    )
    return Fits(losses, forecasts, centres, scales)
