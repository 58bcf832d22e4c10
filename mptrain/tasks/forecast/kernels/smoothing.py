"""Exponential smoothing with many sets of parameters at once, one in each lane."""

from mptrain.kernels.vector import fma, load, magnitude, splat, store
from mptrain.runtime.jit import Floats, Ints, kernel
from mptrain.runtime.target import LANES

# The first level is smoothed backwards from so many values.
BACKCAST = 48
# Added to the drift, so that a fading trend never becomes a slow, denormal number.
TINY = 1e-20


@kernel
def smooth(
    values: Floats,
    weights: Floats,
    firsts: Ints,
    slopes: Floats,
    rows: int,
    width: int,
    horizon: int,
    phases: Ints,
    second_phases: Ints,
    aheads: Ints,
    candidates: Floats,
    count: int,
    trend_sums: Floats,
    carry_powers: Floats,
    seasons: Floats,
    season_size: int,
    losses: Floats,
    forecasts: Floats,
) -> None:
    for row in range(rows):
        series = values + row * (width + horizon)
        weight = weights + row * (width + horizon)
        first = firsts[row]
        for block in range(0, count, LANES):
            own = candidates + block
            alpha = load(own)
            beta = load(own + count)
            damping = load(own + 2 * count)
            gamma = load(own + 3 * count)
            second_gamma = load(own + 4 * count)
            carry = load(own + 5 * count)
            drift = fma(load(own + 6 * count), slopes[row], TINY)
            trend = load(own + 7 * count) * slopes[row]
            for place in range(0, season_size * LANES, LANES):
                store(seasons + place, 0.0)
            stop = min(first + BACKCAST, width)
            level = splat(0.0)
            mass = splat(0.0)
            for step in range(stop - 1, first - 1, -1):
                level = level * (1.0 - alpha)
                mass = mass * (1.0 - alpha)
                if weight[step] > 0:
                    level += series[step] - (drift + trend) * (step - first + 1)
                    mass += 1.0
            level = level / mass
            error = splat(0.0)
            near = splat(0.0)
            far = splat(0.0)
            near_abs = splat(0.0)
            far_abs = splat(0.0)
            for step in range(first, width):
                ahead = aheads[step]
                target = step + ahead
                later = level + drift * (ahead + 1)
                later += load(seasons + phases[target]) + load(seasons + second_phases[target])
                later = fma(trend, load(trend_sums + ahead * count + block), later)
                later = fma(error, load(carry_powers + ahead * count + block), later)
                miss = (series[target] - later) * weight[target]
                far = fma(miss, miss, far)
                far_abs += magnitude(miss)
                trend = trend * damping
                level += trend + drift
                carried = error * carry
                error = carried
                if weight[step] > 0:
                    season = seasons + phases[step]
                    second = seasons + second_phases[step]
                    error = series[step] - load(season) - load(second) - level
                    miss = (error - carried) * weight[step]
                    near = fma(miss, miss, near)
                    near_abs += magnitude(miss)
                    level = fma(alpha, error, level)
                    trend = fma(beta, error, trend)
                    store(season, fma(gamma, error, load(season)))
                    store(second, fma(second_gamma, error, load(second)))
            store(losses + 4 * row * count + block, near)
            store(losses + (4 * row + 1) * count + block, far)
            store(losses + (4 * row + 2) * count + block, near_abs)
            store(losses + (4 * row + 3) * count + block, far_abs)
            for ahead in range(horizon):
                target = width + ahead
                later = level + drift * (ahead + 1)
                later += load(seasons + phases[target]) + load(seasons + second_phases[target])
                later = fma(trend, load(trend_sums + ahead * count + block), later)
                later = fma(error, load(carry_powers + ahead * count + block), later)
                store(forecasts + (row * horizon + ahead) * count + block, later)
