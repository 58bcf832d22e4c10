"""Kernels that move values between pixels.

A pixel's neighbours are listed once for all samples: entries `starts[p]` to `starts[p + 1]` give
the offset (`sources`) and a number (`weights`) for each pixel that output pixel p reads.
"""

from mptrain.kernels.vector import fma, load, load_picked, splat, store_first, where
from mptrain.runtime.jit import Floats, Ints, given, kernel
from mptrain.runtime.target import LANES


@kernel
def mix(
    x: Floats,
    x_stride: int,
    y: Floats,
    y_stride: int,
    y_at: Ints,
    starts: Ints,
    sources: Ints,
    weights: Floats,
    samples: int,
    pixels: int,
    channels: int,
    relu_mask: Floats,
    mask_stride: int,
    mask_at: Ints,
) -> None:
    """Each output pixel is a weighted sum of input pixels; 0 where `relu_mask` is not positive."""
    for sample in range(samples):
        for at in range(0, channels, LANES):
            source = x + sample * x_stride + at
            target = y + sample * y_stride + at
            relu_masks = relu_mask + sample * mask_stride + at
            for pixel in range(pixels):
                sums = splat(0.0)
                for entry in range(starts[pixel], starts[pixel + 1]):
                    sums = fma(load(source + sources[entry]), weights[entry], sums)
                if given(relu_mask):
                    sums = where(load(relu_masks + mask_at[pixel]) > 0.0, sums, 0.0)
                store_first(target + y_at[pixel], sums, channels - at)


@kernel
def max_pool(
    x: Floats,
    x_stride: int,
    y: Floats,
    y_stride: int,
    y_at: Ints,
    starts: Ints,
    sources: Ints,
    weights: Floats,
    samples: int,
    pixels: int,
    channels: int,
    winners: Floats,
    winners_stride: int,
    masked: int,
) -> None:
    """`winners`, with no border, gets the number of each window's first largest entry.

    If `masked`, a window with nothing positive has no winner, and gets −1.
    """
    for sample in range(samples):
        for at in range(0, channels, LANES):
            source = x + sample * x_stride + at
            target = y + sample * y_stride + at
            noted = winners + sample * winners_stride + at
            for pixel in range(pixels):
                first = starts[pixel]
                best = load(source + sources[first])
                winner = splat(weights[first])
                for entry in range(first + 1, starts[pixel + 1]):
                    value = load(source + sources[entry])
                    winner = where(value <= best, winner, weights[entry])
                    best = where(best > value, best, value)
                store_first(target + y_at[pixel], best, channels - at)
                if given(winners):
                    winner = where(best > 0.0, winner, -1.0) if masked else winner
                    store_first(noted + pixel * channels, winner, channels - at)


@kernel
def max_pool_back(
    x: Floats,
    x_stride: int,
    y: Floats,
    y_stride: int,
    y_at: Ints,
    starts: Ints,
    sources: Ints,
    weights: Floats,
    samples: int,
    pixels: int,
    channels: int,
    winners: Floats,
) -> None:
    """Each pixel of `y` sums the gradients `x` of the windows it won. `winners` is shaped as x."""
    for sample in range(samples):
        for at in range(0, channels, LANES):
            source = x + sample * x_stride + at
            target = y + sample * y_stride + at
            noted = winners + sample * x_stride + at
            for pixel in range(pixels):
                sums = splat(0.0)
                for entry in range(starts[pixel], starts[pixel + 1]):
                    won = load(noted + sources[entry]) == weights[entry]
                    sums = where(won, sums + load(source + sources[entry]), sums)
                store_first(target + y_at[pixel], sums, channels - at)


@kernel
def pick(
    x: Floats,
    x_stride: int,
    picks: Ints,
    y: Floats,
    y_stride: int,
    y_at: Ints,
    samples: int,
    runs: int,
    length: int,
) -> None:
    """Fill `runs` runs of `length` values with `x[picks[n]]`, or zero where that is negative."""
    for sample in range(samples):
        source = x + sample * x_stride
        for run in range(runs):
            target = y + sample * y_stride + y_at[run]
            table = picks + run * length
            for at in range(0, length, LANES):
                store_first(target + at, load_picked(source, table + at, length - at), length - at)
