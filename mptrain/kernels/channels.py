"""Kernels that work across the channels of each pixel. Tables give every pixel's offset."""

import math

from mptrain.kernels.functions import at_least, exp
from mptrain.kernels.vector import first_lanes, fma, largest, load, splat, store_first, total, where
from mptrain.runtime.jit import Floats, Ints, inline, kernel
from mptrain.runtime.target import LANES


@inline
def softmax_terms(logits: Floats, size: int) -> tuple[float, float]:
    """The largest logit, and Σ e^(logit − largest)."""
    peaks = splat(-math.inf)
    for at in range(0, size, LANES):
        peaks = at_least(where(first_lanes(size - at), load(logits + at), peaks), peaks)
    peak = largest(peaks)
    sums = splat(0.0)
    for at in range(0, size, LANES):
        sums += where(first_lanes(size - at), exp(load(logits + at) - peak), 0.0)
    return peak, total(sums)


@kernel
def softmax(x: Floats, x_at: Ints, y: Floats, y_at: Ints, pixels: int, channels: int) -> None:
    for pixel in range(pixels):
        source = x + x_at[pixel]
        target = y + y_at[pixel]
        peak, divisor = softmax_terms(source, channels)
        for at in range(0, channels, LANES):
            store_first(target + at, exp(load(source + at) - peak) / divisor, channels - at)


@kernel
def softmax_back(
    y: Floats,
    y_at: Ints,
    dy: Floats,
    dy_at: Ints,
    dx: Floats,
    dx_at: Ints,
    pixels: int,
    channels: int,
) -> None:
    for pixel in range(pixels):
        output = y + y_at[pixel]
        gradient = dy + dy_at[pixel]
        target = dx + dx_at[pixel]
        sums = splat(0.0)
        for at in range(0, channels, LANES):
            more = fma(load(output + at), load(gradient + at), sums)
            sums = where(first_lanes(channels - at), more, sums)
        mean = total(sums)
        for at in range(0, channels, LANES):
            value = load(output + at) * (load(gradient + at) - mean)
            store_first(target + at, value, channels - at)


@kernel
def window_sum(
    x: Floats, x_at: Ints, y: Floats, y_at: Ints, pixels: int, channels: int, size: int
) -> None:
    """Sum `size` channels of `x`, from c on, into channel c of `y`. So x has `size − 1` more."""
    for pixel in range(pixels):
        source = x + x_at[pixel]
        target = y + y_at[pixel]
        for at in range(0, channels, LANES):
            sums = splat(0.0)
            for shift in range(size):
                sums += load(source + at + shift)
            store_first(target + at, sums, channels - at)
