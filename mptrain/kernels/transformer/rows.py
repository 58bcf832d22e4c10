"""Helpers for one token, which is a row of `channels` values."""

import math

import numpy as np

from mptrain.kernels.functions import at_least, polynomial
from mptrain.kernels.vector import (
    Vector,
    first_lanes,
    fma,
    load,
    magnitude,
    splat,
    store,
    store_first,
    total,
    where,
)
from mptrain.runtime.jit import Floats, given, inline, kernel
from mptrain.runtime.target import LANES

# Abramowitz and Stegun, 7.1.28: erfc(x) is this polynomial to the power of −16, within 3e-7.
ERFC_ROOT = (1.0, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 4.30638e-5)
# The same for Φ(−x), the highest power first.
TAIL_ROOT = tuple(2 ** (1 / 16 - n / 2) * term for n, term in enumerate(ERFC_ROOT))[::-1]


@inline
def round_up(count: int, unit: int) -> int:
    return (count + unit - 1) // unit * unit


@inline
def text_length(ids: Floats, ids_stride: int, sample: int, tokens: int) -> int:
    """The number of a sample's tokens before the first negative id. With no `ids`, all of them."""
    if not given(ids):
        return tokens
    length = 0
    while length < tokens and ids[sample * ids_stride + length] >= 0:
        length += 1
    return length


@inline
def copy_row(target: Floats, source: Floats, channels: int) -> None:
    for at in range(0, channels, LANES):
        store_first(target + at, load(source + at), channels - at)


@inline
def clear_row(target: Floats, channels: int) -> None:
    for at in range(0, channels, LANES):
        store_first(target + at, 0.0, channels - at)


@inline
def only_first(values: Vector, count: int) -> Vector:
    """The vector with zeros from lane `count` on."""
    return where(first_lanes(count), values, 0.0)


@inline
def dot(a: Floats, b: Floats, channels: int) -> float:
    sums = splat(0.0)
    for at in range(0, channels, LANES):
        sums += only_first(load(a + at) * load(b + at), channels - at)
    return total(sums)


@inline
def moments(x: Floats, channels: int, eps: float) -> tuple[float, float]:
    """The row's mean, and one over its standard deviation."""
    # Two sums at a time hide half of each addition's latency.
    whole = channels - channels % (2 * LANES)
    even = splat(0.0)
    odd = splat(0.0)
    for at in range(0, whole, 2 * LANES):
        even += load(x + at)
        odd += load(x + at + LANES)
    for at in range(whole, channels, LANES):
        even += only_first(load(x + at), channels - at)
    mean = total(even + odd) / np.float32(channels)
    even = splat(0.0)
    odd = splat(0.0)
    for at in range(0, whole, 2 * LANES):
        first = load(x + at) - mean
        second = load(x + at + LANES) - mean
        even += first * first
        odd += second * second
    for at in range(whole, channels, LANES):
        first = only_first(load(x + at) - mean, channels - at)
        even += first * first
    return mean, 1.0 / math.sqrt(total(even + odd) / channels + eps)


@kernel
def layer_norm(
    y: Floats, x: Floats, weight: Floats, bias: Floats, channels: int, eps: float
) -> None:
    """Normalise one row. `y` may be `x`."""
    mean, factor = moments(x, channels, eps)
    whole = channels - channels % LANES
    for at in range(0, whole, LANES):
        store(y + at, fma((load(x + at) - mean) * factor, load(weight + at), load(bias + at)))
    if whole < channels:
        last = fma((load(x + whole) - mean) * factor, load(weight + whole), load(bias + whole))
        store_first(y + whole, last, channels - whole)


@inline
def gelu(x: Vector) -> Vector:
    """x·Φ(x), within 1e-6 for half the work of `functions.normal_distribution`."""
    size = magnitude(x)
    power = polynomial(size, TAIL_ROOT)
    power *= power
    power *= power
    power *= power
    return at_least(x, 0.0) - size / (power * power)
