"""Formulas that are applied to each real token: layer norm, GELU, sums, and their gradients.

An operand has its samples `stride` apart, and their tokens `pitch` apart.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from mptrain.kernels.functions import exp, normal_distribution
from mptrain.kernels.transformer import rows
from mptrain.kernels.transformer.rows import dot, layer_norm, moments, only_first, text_length
from mptrain.kernels.vector import Vector, fma, load, splat, store_first, total
from mptrain.runtime.jit import Floats, inline, kernel
from mptrain.runtime.target import LANES


class Token(NamedTuple):
    """A formula's operands. In a gradient, `a` is that of the output and `b` is the input."""

    out: Floats
    a: Floats
    b: Floats
    weight: Floats
    bias: Floats
    channels: int
    eps: float


def _each_token(formula: Callable[[Token], None]) -> Callable[..., None]:
    rule = inline(formula)

    @kernel
    def run(
        out: Floats,
        out_stride: int,
        out_pitch: int,
        a: Floats,
        a_stride: int,
        a_pitch: int,
        b: Floats,
        b_stride: int,
        b_pitch: int,
        weight: Floats,
        bias: Floats,
        channels: int,
        eps: float,
        ids: Floats,
        ids_stride: int,
        tokens: int,
        samples: int,
    ) -> None:
        """Apply the formula to each real token. `out` may be `a`."""
        for sample in range(samples):
            for token in range(text_length(ids, ids_stride, sample, tokens)):
                target = out + sample * out_stride + token * out_pitch
                first = a + sample * a_stride + token * a_pitch
                second = b + sample * b_stride + token * b_pitch
                rule(Token(target, first, second, weight, bias, channels, eps))

    return run


def _each_value(formula: Callable[[Token, int], Vector]) -> Callable[..., None]:
    rule = inline(formula)

    def each(op: Token) -> None:
        for at in range(0, op.channels, LANES):
            store_first(op.out + at, rule(op, at), op.channels - at)

    return _each_token(each)


zero = _each_value(lambda op, at: splat(0.0))
copy = _each_value(lambda op, at: load(op.a + at))
add = _each_value(lambda op, at: load(op.a + at) + load(op.b + at))
times = _each_value(lambda op, at: load(op.a + at) * load(op.b + at))
scale = _each_value(lambda op, at: load(op.a + at) * load(op.weight + at))
gelu = _each_value(lambda op, at: rows.gelu(load(op.a + at)))


@_each_value
def gelu_back(op: Token, at: int) -> Vector:
    x = load(op.b + at)
    slope = fma(x * (2 * math.pi) ** -0.5, exp(-0.5 * x * x), normal_distribution(x))
    return load(op.a + at) * slope


@_each_token
def normalize(op: Token) -> None:
    layer_norm(op.out, op.a, op.weight, op.bias, op.channels, op.eps)


@_each_token
def normalize_back(op: Token) -> None:
    mean, factor = moments(op.b, op.channels, op.eps)
    slopes = splat(0.0)
    products = splat(0.0)
    for at in range(0, op.channels, LANES):
        slope = load(op.a + at) * load(op.weight + at)
        slopes += only_first(slope, op.channels - at)
        products += only_first(slope * (load(op.b + at) - mean), op.channels - at)
    mean_slope = total(slopes) / op.channels
    along = total(products) * factor * factor / op.channels
    for at in range(0, op.channels, LANES):
        slope = load(op.a + at) * load(op.weight + at) - mean_slope
        rest = slope - (load(op.b + at) - mean) * along
        store_first(op.out + at, rest * factor, op.channels - at)


@_each_token
def times_normalized(op: Token) -> None:
    """A token's part of the gradient of a layer norm's weight."""
    mean, factor = moments(op.b, op.channels, op.eps)
    for at in range(0, op.channels, LANES):
        normalized = (load(op.b + at) - mean) * factor
        store_first(op.out + at, load(op.a + at) * normalized, op.channels - at)


@_each_token
def unit_length(op: Token) -> None:
    length = max(math.sqrt(dot(op.a, op.a, op.channels)), op.eps)
    for at in range(0, op.channels, LANES):
        store_first(op.out + at, load(op.a + at) / length, op.channels - at)


@_each_token
def unit_length_back(op: Token) -> None:
    square = dot(op.b, op.b, op.channels)
    length = max(math.sqrt(square), op.eps)
    along = dot(op.a, op.b, op.channels) / square if length > op.eps else 0.0
    for at in range(0, op.channels, LANES):
        rest = load(op.a + at) - load(op.b + at) * along
        store_first(op.out + at, rest / length, op.channels - at)
