"""Kernels that move values between pixels.

A pixel's neighbours are listed once for all samples: entries `starts[p]` to `starts[p + 1]` give
the offset (`sources`) and a number (`weights`) for each pixel that output pixel p reads.
"""

from mptrain.kernels.vector import Vector, fma, load, load_picked, splat, store_first, where
from mptrain.runtime.jit import Floats, Ints, given, inline, kernel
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
    """Write each output pixel as a weighted sum of inputs; 0 where `relu_mask` is not positive."""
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


@inline
def _compare(window: tuple, entry: int, at: int, state: tuple) -> tuple[Vector, Vector]:
    """The largest value and its number, with one more entry of the window."""
    source, sources, weights = window
    best, winner = state
    value = load(source + sources[entry] + at)
    return where(best > value, best, value), where(value <= best, winner, weights[entry])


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
    """Write each window's largest value, and to `winners` the number of its first such entry.

    `winners` has no border. If `masked`, a window with nothing positive has no winner, and gets −1.
    """
    for sample in range(samples):
        source = x + sample * x_stride
        for pixel in range(pixels):
            first = starts[pixel]
            count = starts[pixel + 1] - first
            window = source, sources + first, weights + first
            target = y + sample * y_stride + y_at[pixel]
            noted = winners + sample * winners_stride + pixel * channels
            for at in range(0, channels, LANES):
                state = load(source + sources[first] + at), splat(weights[first])
                if count == 4:  # The usual window, without the loop's overhead.
                    state = _compare(window, 1, at, state)
                    state = _compare(window, 2, at, state)
                    state = _compare(window, 3, at, state)
                else:
                    for entry in range(1, count):
                        state = _compare(window, entry, at, state)
                best, winner = state
                store_first(target + at, best, channels - at)
                if given(winners):
                    winner = where(best > 0.0, winner, -1.0) if masked else winner
                    store_first(noted + at, winner, channels - at)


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
    """Sum into each pixel of `y` the gradients `x` of the windows it won. `winners` is like x."""
    for sample in range(samples):
        source = x + sample * x_stride
        noted = winners + sample * x_stride
        for pixel in range(pixels):
            first = starts[pixel]
            end = starts[pixel + 1]
            target = y + sample * y_stride + y_at[pixel]
            if end == first + 1:  # Windows that do not overlap.
                gradients = source + sources[first]
                numbers = noted + sources[first]
                own = splat(weights[first])
                for at in range(0, channels, LANES):
                    sums = where(load(numbers + at) == own, load(gradients + at), 0.0)
                    store_first(target + at, sums, channels - at)
                continue
            for at in range(0, channels, LANES):
                sums = splat(0.0)
                for entry in range(first, end):
                    won = load(noted + sources[entry] + at) == weights[entry]
                    sums = where(won, sums + load(source + sources[entry] + at), sums)
                store_first(target + at, sums, channels - at)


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
