"""Elementary functions of vectors, to float32 rounding. NaN goes in and comes out."""

import math

from mptrain.kernels.vector import (
    Vector,
    exponent_of,
    fma,
    magnitude,
    nearest,
    power_of_two,
    splat,
    where,
    with_sign,
)
from mptrain.runtime.jit import inline

LN2 = math.log(2)
# Few enough bits that its product with any exponent is exact.
LN2_HEAD = 0.693359375

EXP_SERIES = tuple(1 / math.factorial(n) for n in range(7, -1, -1))
ATANH_SERIES = tuple(1 / n for n in range(15, 0, -2))
TANH_SERIES = (62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0)
# Abramowitz and Stegun, 7.1.26: within 1.5e-7.
ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


@inline
def polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """The polynomial's value at x. The highest power's coefficient comes first."""
    value = splat(coefficients[0])
    for index in range(1, len(coefficients)):
        value = fma(value, x, coefficients[index])
    return value


@inline
def at_least(x: Vector, low: Vector) -> Vector:
    return where(x < low, low, x)


@inline
def at_most(x: Vector, high: Vector) -> Vector:
    return where(x > high, high, x)


@inline
def sign(x: Vector) -> Vector:
    return where(x == 0.0, 0.0, with_sign(1.0, x))


@inline
def exp(x: Vector) -> Vector:
    """e^x, which levels off at the ends of float32's normal range."""
    x = at_most(at_least(x, -87.0), 88.0)
    twos = nearest(x * (1 / LN2))
    rest = fma(twos, LN2_HEAD - LN2, fma(twos, -LN2_HEAD, x))
    return polynomial(rest, EXP_SERIES) * power_of_two(twos)


@inline
def log1p(x: Vector) -> Vector:
    """log(1 + x), for x from −½ to 1."""
    ratio = x / (x + 2.0)
    return 2.0 * ratio * polynomial(ratio * ratio, ATANH_SERIES)


@inline
def log(x: Vector) -> Vector:
    """The natural logarithm of a positive x."""
    twos = exponent_of(x * math.sqrt(2))
    return fma(twos, LN2, log1p(fma(x, power_of_two(-twos), -1.0)))


@inline
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(-x))


@inline
def softplus(x: Vector) -> Vector:
    return at_least(x, 0.0) + log1p(exp(-magnitude(x)))


@inline
def tanh(x: Vector) -> Vector:
    decay = exp(-2.0 * magnitude(x))
    far = with_sign((1.0 - decay) / (1.0 + decay), x)
    return where(magnitude(x) < 0.25, x * polynomial(x * x, TANH_SERIES), far)


@inline
def normal_distribution(x: Vector) -> Vector:
    """Φ(x)."""
    near = 1.0 / fma(magnitude(x), 0.3275911 * math.sqrt(0.5), 1.0)
    tail = 0.5 * polynomial(near, ERFC_SERIES) * exp(-0.5 * x * x)
    return where(x < 0.0, tail, 1.0 - tail)
