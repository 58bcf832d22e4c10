"""Formulas applied to each value: activations, their gradients, sums and parts of `lrn`.

A formula sees vectors `a`, `b` and `c` and numbers `p`, `q` and `r`. For the gradient of an
activation, `a` is the gradient of its output, `b` its input and `c` its output.
"""

import math
from collections.abc import Callable

from mptrain.kernels import functions, vector
from mptrain.kernels.functions import at_least, at_most, log, normal_distribution, sign
from mptrain.kernels.vector import Vector, fma, load, magnitude, splat, store_first, where
from mptrain.runtime.jit import Floats, Ints, inline, kernel
from mptrain.runtime.target import LANES


def _pointwise(formula: Callable[..., Vector]) -> Callable[..., None]:
    rule = inline(formula)

    @kernel
    def run(
        out: Floats,
        out_at: Ints,
        a: Floats,
        a_at: Ints,
        b: Floats,
        b_at: Ints,
        c: Floats,
        c_at: Ints,
        runs: int,
        length: int,
        p: float,
        q: float,
        r: float,
    ) -> None:
        """Apply the formula to operands of `runs` runs of `length` values. `out` may be an
        input."""
        numbers = splat(p), splat(q), splat(r)
        for n in range(runs):
            target = out + out_at[n]
            first = a + a_at[n]
            second = b + b_at[n]
            third = c + c_at[n]
            for at in range(0, length, LANES):
                value = rule(load(first + at), load(second + at), load(third + at), *numbers)
                store_first(target + at, value, length - at)

    return run


zero = _pointwise(lambda a, b, c, p, q, r: splat(0.0))
linear = _pointwise(lambda a, b, c, p, q, r: a)
linear_back = linear
relu = _pointwise(lambda a, b, c, p, q, r: at_least(a, 0.0))
relu_back = _pointwise(lambda a, b, c, p, q, r: where(c > 0.0, a, 0.0))
leaky_relu = _pointwise(lambda a, b, c, p, q, r: where(a > 0.0, a, a * p))
leaky_relu_back = _pointwise(lambda a, b, c, p, q, r: where(b > 0.0, a, a * p))
relu6 = _pointwise(lambda a, b, c, p, q, r: at_most(at_least(a, 0.0), 6.0))
relu6_back = _pointwise(lambda a, b, c, p, q, r: where(c > 0.0, where(c < 6.0, a, 0.0), 0.0))
sigmoid = _pointwise(lambda a, b, c, p, q, r: functions.sigmoid(a))
sigmoid_back = _pointwise(lambda a, b, c, p, q, r: a * c * (1.0 - c))
tanh = _pointwise(lambda a, b, c, p, q, r: functions.tanh(a))
tanh_back = _pointwise(lambda a, b, c, p, q, r: a * fma(-c, c, 1.0))
softplus = _pointwise(lambda a, b, c, p, q, r: functions.softplus(a))
softplus_back = _pointwise(lambda a, b, c, p, q, r: a * functions.sigmoid(b))
gelu = _pointwise(lambda a, b, c, p, q, r: a * normal_distribution(a))
gelu_back = _pointwise(
    lambda a, b, c, p, q, r: (
        a * fma(b * (2 * math.pi) ** -0.5, functions.exp(-0.5 * b * b), normal_distribution(b))
    )
)
silu = _pointwise(lambda a, b, c, p, q, r: a * functions.sigmoid(a))
silu_back = _pointwise(lambda a, b, c, p, q, r: a * fma(functions.sigmoid(b), 1.0 - c, c))
hardswish = _pointwise(lambda a, b, c, p, q, r: a * at_most(at_least(fma(a, p, 0.5), 0.0), 1.0))
hardswish_back = _pointwise(
    lambda a, b, c, p, q, r: where(b < -q, 0.0, where(b > q, a, a * fma(b, 2.0 * p, 0.5)))
)
exp = _pointwise(lambda a, b, c, p, q, r: functions.exp(a))
exp_back = _pointwise(lambda a, b, c, p, q, r: a * c)
abs = _pointwise(lambda a, b, c, p, q, r: magnitude(a))
abs_back = _pointwise(lambda a, b, c, p, q, r: a * sign(b))
square = _pointwise(lambda a, b, c, p, q, r: a * a)
square_back = _pointwise(lambda a, b, c, p, q, r: 2.0 * a * b)
sqrt = _pointwise(lambda a, b, c, p, q, r: vector.sqrt(a))
sqrt_back = _pointwise(lambda a, b, c, p, q, r: 0.5 * a / c)

scale = _pointwise(lambda a, b, c, p, q, r: a * p)
combine = _pointwise(lambda a, b, c, p, q, r: fma(b, q, a * p))
maximum = _pointwise(lambda a, b, c, p, q, r: where(a < b, b, where(a >= b, a, a + b)))
# The part of the gradient `a` that goes to `b`, which was compared with `c`.
maximum_back = _pointwise(lambda a, b, c, p, q, r: where(b == c, 0.5 * a, where(b > c, a, 0.0)))

product = _pointwise(lambda a, b, c, p, q, r: a * b)
# From the sum of squares `a`: (p + q·a)^−r.
lrn_factor = _pointwise(lambda a, b, c, p, q, r: functions.exp(-r * log(fma(a, q, p))))
# From the gradient, the output and the sum of squares: the gradient of that sum, doubled.
lrn_sum_back = _pointwise(lambda a, b, c, p, q, r: -2.0 * q * r * a * b / fma(c, q, p))
multiply_add = _pointwise(lambda a, b, c, p, q, r: fma(a, b, c))
