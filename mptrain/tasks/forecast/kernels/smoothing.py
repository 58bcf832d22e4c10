"""Exponential smoothing with many candidates for its parameters, one in each lane."""

import math

from mptrain.kernels.vector import Vector, fma, load, magnitude, splat, store, where
from mptrain.runtime.jit import Floats, Ints, inline, kernel
from mptrain.runtime.target import LANES

# The first level is smoothed backwards from so many steps.
BACKCAST = 48
# A trend fades to this and not to 0, since denormal numbers are slow.
TINY = 1e-20
# The values are about 1. A candidate that passes this has diverged, and must not spread NaN.
HUGE = 1e15


@inline
def _first_level(series: Floats, steps: int, alpha: Vector, slope: Vector) -> Vector:
    """The level before the first step: a discounted mean of the first values, less their slope."""
    level = splat(0.0)
    mass = splat(0.0)
    for step in range(min(steps, BACKCAST) - 1, -1, -1):
        level *= 1.0 - alpha
        mass *= 1.0 - alpha
        if not math.isnan(series[step]):
            level += series[step] - slope * (step + 1)
            mass += 1.0
    return level / mass


@inline
def _bounded(value: Vector) -> Vector:
    return where(magnitude(value) < HUGE, value, HUGE)


@kernel
def smooth(
    values: Floats,
    firsts: Ints,
    slopes: Floats,
    rows: int,
    width: int,
    horizon: int,
    weights: Floats,
    leads: Ints,
    phases: Ints,
    second_phases: Ints,
    parameters: Floats,
    trend_sums: Floats,
    carry_powers: Floats,
    count: int,
    seasons: Floats,
    season_size: int,
    losses: Floats,
    forecasts: Floats,
) -> None:
    """Runs `count` candidates along each row of `values`, from its first number on.

    `values` is rows × width, with NaN for gaps. The `phases` of its columns and of `horizon` more
    are offsets into `seasons`, a scratch array of `season_size` floats. `parameters` is 7 × count,
    and `trend_sums` and `carry_powers` are horizon × count.

    It writes `forecasts`, rows × horizon × count, and `losses`, rows × 3 × count. Those are sums,
    with each column's `weights`, of the next step's absolute error, of its square, and of the
    absolute error of a forecast that looks a column's `leads` further.
    """
    for row in range(rows):
        series = values + row * width
        first = firsts[row]
        for block in range(0, count, LANES):
            alpha = load(parameters + block)
            beta = load(parameters + count + block)
            damping = load(parameters + 2 * count + block)
            gamma = load(parameters + 3 * count + block)
            second_gamma = load(parameters + 4 * count + block)
            drift = load(parameters + 5 * count + block) * slopes[row]
            trend = load(parameters + 6 * count + block) * slopes[row]
            carry = load(carry_powers + block)
            level = _first_level(series + first, width - first, alpha, drift + trend)
            for place in range(0, season_size, LANES):
                store(seasons + place, 0.0)
            error = absolute = squared = distant = splat(0.0)
            for step in range(first, width + horizon):
                # Past the end, the last state looks ever further ahead.
                lead = leads[step] if step < width else step - width
                target = min(step, width) + lead
                later = load(seasons + phases[target]) + load(seasons + second_phases[target])
                later += fma(drift, lead + 1, level)
                later = fma(trend, load(trend_sums + lead * count + block), later)
                later = fma(error, load(carry_powers + lead * count + block), later)
                if step >= width:
                    store(forecasts + (row * horizon + lead) * count + block, _bounded(later))
                    continue
                if target < width and not math.isnan(series[target]):
                    distant = fma(magnitude(series[target] - later), weights[target], distant)
                trend = fma(trend, damping, TINY)
                level += trend + drift
                carried = error * carry
                if math.isnan(series[step]):
                    error = carried
                    continue
                season = seasons + phases[step]
                second = seasons + second_phases[step]
                error = series[step] - load(season) - load(second) - level
                miss = magnitude(error - carried)
                absolute = fma(miss, weights[step], absolute)
                squared = fma(miss * miss, weights[step], squared)
                level = fma(alpha, error, level)
                trend = fma(beta, error, trend)
                store(season, fma(gamma, error, load(season)))
                store(second, fma(second_gamma, error, load(second)))
            own = losses + 3 * row * count + block
            store(own, _bounded(absolute))
            store(own + count, _bounded(squared))
            store(own + 2 * count, _bounded(distant))
