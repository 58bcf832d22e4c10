"""Convolutions by Winograd's F(4×4, 3×3) and F(2×2, 5×5), with 36 multiplications for a tile.

The output is cut into tiles of `side`×`side` pixels. Each tile's 6×6 inputs become 36 values for
each channel, each of the 36 is multiplied by a matrix of its own, and the products become the
tile. Transformed values lie in 36 planes, `plane` apart, with a row for each tile, `pitch` apart.
`square` is scratch for 36 vectors.
"""

from collections.abc import Callable
from typing import NamedTuple

from mptrain.kernels.contract import TILE_ROWS, TILE_VECTORS
from mptrain.kernels.functions import at_least
from mptrain.kernels.tile import load_tile, multiply_add, store_tile, tile_rows, zero_tile
from mptrain.kernels.vector import Vector, first_lanes, fma, load, splat, store, store_first, where
from mptrain.runtime.jit import Floats, Ints, given, inline, kernel, prefetch
from mptrain.runtime.target import LANES

SHORT = 4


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
) -> None:
    """Transform each tile's 6×6 inputs into the planes. `x_at` has each tile's first input."""
    for tile in range(tiles):
        for at in range(0, channels, LANES):
            corner = x + x_at[tile] + at
            for column in range(6):
                _spread(corner + column * channels, x_pitch, square + column * LANES, 6 * LANES)
            target = planes + tile * pitch + at
            for row in range(6):
                _spread(square + row * 6 * LANES, LANES, target + row * 6 * plane, plane)


@inline
def _gather(m: Floats, step: int, side: int, out: Floats, out_step: int) -> None:
    """Multiply six vectors, `step` apart, by Aᵀ, which gives `side` of them."""
    near_sum = load(m + step) + load(m + 2 * step)
    near_difference = load(m + step) - load(m + 2 * step)
    far_sum = load(m + 3 * step) + load(m + 4 * step)
    far_difference = load(m + 3 * step) - load(m + 4 * step)
    first = load(m) + near_sum + far_sum
    second = fma(far_difference, 2.0, near_difference)
    last = load(m + 5 * step)
    store(out, first)
    if side == 2:
        store(out + out_step, second + last)
    else:
        store(out + out_step, second)
        store(out + 2 * out_step, fma(far_sum, 4.0, near_sum))
        store(out + 3 * out_step, fma(far_difference, 8.0, near_difference) + last)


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
    bias: Floats,
    relu: int,
    relu_mask: Floats,
    mask_at: Ints,
) -> None:
    """Transform the planes into each tile's pixels, with the GEMM's epilogue.

    `y_at` has the pixels' offsets, with −1 for those outside.
    """
    pixels = side * side
    for tile in range(tiles):
        places = y_at + tile * pixels
        for at in range(0, channels, LANES):
            source = planes + tile * pitch + at
            for column in range(6):
                _gather(
                    source + column * plane, 6 * plane, side, square + column * LANES, 6 * LANES
                )
            for row in range(side):
                _gather(square + row * 6 * LANES, LANES, side, square + row * side * LANES, LANES)
            offset = load(bias + at) if given(bias) else splat(0.0)
            for pixel in range(pixels):
                if places[pixel] >= 0:
                    value = load(square + pixel * LANES) + offset
                    if relu:
                        value = at_least(value, 0.0)
                    if given(relu_mask):
                        kept = load(relu_mask + mask_at[tile * pixels + pixel] + at) > 0.0
                        value = where(kept, value, 0.0)
                    store_first(y + places[pixel] + at, value, channels - at)


@inline
def _scatter(d: Floats, step: int, side: int, out: Floats, out_step: int) -> None:
    """Multiply `side` vectors, `step` apart, by A, which gives six."""
    first = load(d)
    last = load(d + step)
    near_even = first
    far_even = first
    near_odd = last
    far_odd = last
    if side == 4:
        third = load(d + 2 * step)
        last = load(d + 3 * step)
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
) -> None:
    """Apply the transpose of `transform_outputs`. Lanes past the last channel get zeros."""
    pixels = side * side
    zero: Vector = splat(0.0)
    for tile in range(tiles):
        places = y_at + tile * pixels
        for at in range(0, channels, LANES):
            real = first_lanes(channels - at)
            for row in range(side):
                for column in range(side):
                    place = places[row * side + column]
                    value = where(real, load(y + place + at), zero) if place >= 0 else zero
                    store(square + (row * 6 + column) * LANES, value)
            for column in range(side):
                line = square + column * LANES
                _scatter(line, 6 * LANES, side, line, 6 * LANES)
            target = planes + tile * pitch + at
            for row in range(6):
                _scatter(square + row * 6 * LANES, LANES, side, target + row * 6 * plane, plane)


class Operands(NamedTuple):
    """One of a kernel's products, and the memory that is fetched while it runs."""

    a: Floats
    a_rows: Ints
    a_step: int
    b: Floats
    b_step: int
    c: Floats
    c_rows: Ints
    depth: int
    accumulate: int
    ahead: Floats
    ahead_step: int


def _tile(height: int, vectors: int) -> Callable[[int, int, Operands], None]:
    @inline
    def run(row: int, rows: int, op: Operands) -> None:
        tile = zero_tile(height, vectors)
        if op.accumulate:
            tile = load_tile(tile, tile_rows(tile, op.c, op.c_rows + row, rows))
        sources = tile_rows(tile, op.a, op.a_rows + row, rows)
        coming = op.ahead + row // height * op.depth * op.ahead_step
        for k in range(op.depth):
            tile = multiply_add(tile, sources, k * op.a_step, op.b + k * op.b_step)
            prefetch(coming + k * op.ahead_step, 2)
        store_tile(tile, tile_rows(tile, op.c, op.c_rows + row, rows), vectors * LANES)

    return run


def _products(vectors: int) -> Callable[..., None]:
    height = TILE_ROWS[vectors]
    tall = _tile(height, vectors)
    short = _tile(SHORT, vectors)

    @kernel
    def run(
        a: Floats,
        a_at: Ints,
        a_rows: Ints,
        a_step: int,
        b: Floats,
        b_at: Ints,
        b_step: int,
        c: Floats,
        c_at: Ints,
        c_rows: Ints,
        count: int,
        rows: int,
        depth: int,
        accumulate: int,
        ahead_step: int,
    ) -> None:
        """Compute `count` products of one panel's width, which start at `a_at`, `b_at` and `c_at`.

        Each fetches the next one's b meanwhile, `ahead_step` values for each step of a tile.
        """
        for n in range(count):
            operands = Operands(
                a=a + a_at[n],
                a_rows=a_rows,
                a_step=a_step,
                b=b + b_at[n],
                b_step=b_step,
                ahead=b + b_at[min(n + 1, count - 1)],
                ahead_step=ahead_step,
                c=c + c_at[n],
                c_rows=c_rows,
                depth=depth,
                accumulate=accumulate,
            )
            row = 0
            while row < rows:
                rest = rows - row
                if rest <= SHORT or height < rest <= 2 * SHORT:
                    short(row, rest, operands)
                    row += SHORT
                else:
                    tall(row, rest, operands)
                    row += height

    return run


multiply = _products(TILE_VECTORS)
multiply_narrow = _products(2)
