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
def _compare(state: tuple, entry: Floats, number: Vector) -> tuple[Vector, Vector]:
    """The largest value and its number, with one more entry of the window."""
    best, winner = state
    value = load(entry)
    return where(best > value, best, value), where(value <= best, winner, number)


@inline
def _keep(state: tuple, target: Floats, noted: Floats, lanes: int, masked: int) -> None:
    best, winner = state
    store_first(target, best, lanes)
    store_first(noted, where(best > 0.0, winner, -1.0) if masked else winner, lanes)


@inline
def _best_of_four(entries: tuple, numbers: tuple, at: int) -> tuple[Vector, Vector]:
    state = load(entries[0] + at), numbers[0]
    state = _compare(state, entries[1] + at, numbers[1])
    state = _compare(state, entries[2] + at, numbers[2])
    return _compare(state, entries[3] + at, numbers[3])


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
            offsets = sources + first
            own = weights + first
            target = y + sample * y_stride + y_at[pixel]
            noted = winners + sample * winners_stride + pixel * channels
            if count == 4:  # The usual window, whose tables are read once for all channels.
                entries = (
                    source + offsets[0],
                    source + offsets[1],
                    source + offsets[2],
                    source + offsets[3],
                )
                numbers = splat(own[0]), splat(own[1]), splat(own[2]), splat(own[3])
                if given(winners):
                    for at in range(0, channels, LANES):
                        state = _best_of_four(entries, numbers, at)
                        _keep(state, target + at, noted + at, channels - at, masked)
                else:
                    for at in range(0, channels, LANES):
                        best, _ = _best_of_four(entries, numbers, at)
                        store_first(target + at, best, channels - at)
                continue
            for at in range(0, channels, LANES):
                state = load(source + offsets[0] + at), splat(own[0])
                for entry in range(1, count):
                    state = _compare(state, source + offsets[entry] + at, splat(own[entry]))
                if given(winners):
                    _keep(state, target + at, noted + at, channels - at, masked)
                else:
                    store_first(target + at, state[0], channels - at)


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
