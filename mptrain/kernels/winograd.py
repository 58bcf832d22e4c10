"""Convolutions by Winograd's F(4×4, 3×3) and F(2×2, 5×5), with 36 multiplications for a tile.

The output is cut into tiles of `side`×`side` pixels. Each tile's 6×6 inputs become 36 values for
each channel, each of the 36 is multiplied by a matrix of its own, and the products become the
tile. Transformed values lie in 36 planes, `plane` apart, with a row for each tile, `pitch` apart.

A transform takes a run of a tile's channels down the columns into the scratch `square`, and from
there along the rows. If its memory is `far`, it fetches the next run meanwhile: 36 planes are too
many streams for the CPU to foresee.
"""

import math
from typing import Any

from mptrain.kernels.contract import CHANNEL_RUN as RUN
from mptrain.kernels.tile import (
    mask_tile,
    rectify,
    store_tile,
)
from mptrain.kernels.vector import Vector, first_lanes, fma, load, splat, store, where
from mptrain.runtime.jit import Floats, Ints, given, inline, kernel, prefetch
from mptrain.runtime.target import LANES


@inline
def _fetch_six(start: Floats, step: int) -> None:
    prefetch(start, 2)
    prefetch(start + step, 2)
    prefetch(start + 2 * step, 2)
    prefetch(start + 3 * step, 2)
    prefetch(start + 4 * step, 2)
    prefetch(start + 5 * step, 2)


@inline
def _spread(x: Floats, step: int, out: Floats, out_step: int) -> None:
    """Multiply six vectors, `step` apart, by Bᵀ."""
    x0 = load(x)
    x1 = load(x + step)
    x2 = load(x + 2 * step)
    x3 = load(x + 3 * step)
    x4 = load(x + 4 * step)
    x5 = load(x + 5 * step)
    even = fma(x2, -4.0, x4)
    odd = fma(x1, -4.0, x3)
    store(out, fma(x0, 4.0, fma(x2, -5.0, x4)))
    store(out + out_step, even + odd)
    store(out + 2 * out_step, even - odd)
    store(out + 3 * out_step, fma(x3 - x1, 2.0, x4 - x2))
    store(out + 4 * out_step, fma(x3 - x1, -2.0, x4 - x2))
    store(out + 5 * out_step, fma(x1, 4.0, fma(x3, -5.0, x5)))


@kernel
def transform_inputs(
    x: Floats,
    x_at: Ints,
    x_pitch: int,
    tiles: int,
    channels: int,
    planes: Floats,
    plane: int,
    pitch: int,
    square: Floats,
    far: int,
) -> None:
    """Transform each tile's 6×6 inputs into the planes. `x_at` has each tile's first input."""
    for tile in range(tiles):
        next_tile = x_at[min(tile + 1, tiles - 1)] - x_at[tile]
        for first in range(0, channels, RUN):
            size = min(RUN, channels - first)
            for column in range(6):
                source = x + x_at[tile] + column * channels + first
                for at in range(0, size, LANES):
                    if far:
                        _fetch_six(source + next_tile + at, x_pitch)
                    _spread(source + at, x_pitch, square + column * RUN + at, 6 * RUN)
            for row in range(6):
                target = planes + row * 6 * plane + tile * pitch + first
                for at in range(0, size, LANES):
                    if far:
                        _fetch_six(target + RUN + at, plane)
                    _spread(square + row * 6 * RUN + at, RUN, target + at, plane)


@inline
def _gather(m: Floats, step: int, side: int, offset: Vector) -> Any:
    """Six vectors, `step` apart, times Aᵀ, plus `offset`: a column of which `side` rows count."""
    near = load(m + step) + offset
    near_sum = near + load(m + 2 * step)
    near_difference = near - load(m + 2 * step)
    far_sum = load(m + 3 * step) + load(m + 4 * step)
    far_difference = load(m + 3 * step) - load(m + 4 * step)
    first = load(m) + near_sum + far_sum
    second = fma(far_difference, 2.0, near_difference)
    last = load(m + 5 * step)
    if side == 2:
        return (first,), (second + last,), (last,), (last,)
    third = fma(far_sum, 4.0, near_sum)
    return (first,), (second,), (third,), (fma(far_difference, 8.0, near_difference) + last,)


@inline
def _pixels(y: Floats, y_at: Ints, side: int, outside: Floats) -> Any:
    """The addresses of a tile's row of pixels, filled up to four with `outside`."""
    first = y + y_at[0] if y_at[0] >= 0 else outside
    second = y + y_at[1] if y_at[1] >= 0 else outside
    third = y + y_at[2] if side == 4 and y_at[2] >= 0 else outside
    fourth = y + y_at[3] if side == 4 and y_at[3] >= 0 else outside
    return first, second, third, fourth


@inline
def _moved(pixels: Any, by: int) -> Any:
    return pixels[0] + by, pixels[1] + by, pixels[2] + by, pixels[3] + by


@inline
def _fetch_four(pixels: Any) -> None:
    prefetch(pixels[0], 2)
    prefetch(pixels[1], 2)
    prefetch(pixels[2], 2)
    prefetch(pixels[3], 2)


@inline
def _gather_columns(
    source: Floats, plane: int, side: int, size: int, out: Floats, far: int
) -> None:
    for column in range(6):
        line = source + column * plane
        target = out + column * RUN
        rows = target, target + 6 * RUN, target + 12 * RUN, target + 18 * RUN
        for at in range(0, size, LANES):
            if far:
                _fetch_six(line + RUN + at, 6 * plane)
            store_tile(_gather(line + at, 6 * plane, side, splat(-0.0)), _moved(rows, at), LANES)


@kernel
def transform_outputs(
    y: Floats,
    y_at: Ints,
    side: int,
    tiles: int,
    channels: int,
    planes: Floats,
    plane: int,
    pitch: int,
    square: Floats,
    far: int,
    bias: Floats,
    relu: int,
    relu_mask: Floats,
    mask_at: Ints,
) -> None:
    """Transform the planes into each tile's pixels, with the GEMM's epilogue.

    `y_at` has the pixels' offsets, with −1 for those outside.
    """
    pixels = side * side
    floor = splat(0.0 if relu else -math.inf)
    outside = square + 24 * RUN
    for tile in range(tiles):
        next_tile = y_at[min(tile + 1, tiles - 1) * pixels] - y_at[tile * pixels]
        for first in range(0, channels, RUN):
            size = min(RUN, channels - first)
            _gather_columns(planes + tile * pitch + first, plane, side, size, square, far)
            for row in range(side):
                pixel = tile * pixels + row * side
                targets = _pixels(y + first, y_at + pixel, side, outside)
                masks = _pixels(relu_mask + first, mask_at + pixel, side, outside)
                for at in range(0, size, LANES):
                    if far:
                        _fetch_four(_moved(targets, next_tile + at))
                    offset = load(bias + first + at) if given(bias) else splat(0.0)
                    values = rectify(_gather(square + row * 6 * RUN + at, RUN, side, offset), floor)
                    if given(relu_mask):
                        _fetch_four(_moved(masks, next_tile + at))
                        values = mask_tile(values, _moved(masks, at))
                    store_tile(values, _moved(targets, at), size - at)


@inline
def _scatter(d: Any, side: int, kept: Any, out: Floats, out_step: int) -> None:
    """Multiply the vectors at `side` addresses by A, which gives six, in the lanes `kept`."""
    first = where(kept, load(d[0]), 0.0)
    last = where(kept, load(d[1]), 0.0)
    near_even = first
    far_even = first
    near_odd = last
    far_odd = last
    if side == 4:
        third = where(kept, load(d[2]), 0.0)
        last = where(kept, load(d[3]), 0.0)
        near_even += third
        far_even = fma(third, 4.0, far_even)
        near_odd += last
        far_odd = fma(last, 4.0, far_odd)
    store(out, first)
    store(out + out_step, near_even + near_odd)
    store(out + 2 * out_step, near_even - near_odd)
    store(out + 3 * out_step, fma(far_odd, 2.0, far_even))
    store(out + 4 * out_step, fma(far_odd, -2.0, far_even))
    store(out + 5 * out_step, last)


@kernel
def transform_gradients(
    y: Floats,
    y_at: Ints,
    side: int,
    tiles: int,
    channels: int,
    planes: Floats,
    plane: int,
    pitch: int,
    square: Floats,
    far: int,
) -> None:
    """Apply the transpose of `transform_outputs`. Lanes past the last channel get zeros."""
    pixels = side * side
    outside = square + 24 * RUN
    for at in range(0, RUN, LANES):
        store(outside + at, 0.0)
    for tile in range(tiles):
        next_tile = y_at[min(tile + 1, tiles - 1) * pixels] - y_at[tile * pixels]
        for first in range(0, channels, RUN):
            size = min(RUN, channels - first)
            for row in range(side):
                sources = _pixels(y + first, y_at + tile * pixels + row * side, side, outside)
                line = square + row * 6 * RUN
                for at in range(0, size, LANES):
                    if far:
                        _fetch_four(_moved(sources, next_tile + at))
                    _scatter(_moved(sources, at), side, first_lanes(size - at), line + at, RUN)
            for column in range(6):
                line = square + column * RUN
                rows = line, line + 6 * RUN, line + 12 * RUN, line + 18 * RUN
                target = planes + column * plane + tile * pitch + first
                for at in range(0, size, LANES):
                    if far:
                        _fetch_six(target + RUN + at, 6 * plane)
                    _scatter(_moved(rows, at), side, first_lanes(LANES), target + at, 6 * plane)
