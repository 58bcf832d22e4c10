"""A 3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the multiplications.

The output is cut into tiles of 4×4 pixels. Each tile's 6×6 inputs become 36 values for each
channel, each of the 36 is multiplied by a matrix of its own, and the products become the tile.
"""

from collections.abc import Callable

from mptrain.kernels.contract import TILE_ROWS, TILE_VECTORS
from mptrain.kernels.functions import at_least
from mptrain.kernels.tile import multiply_add, store_tile, tile_rows, zero_tile
from mptrain.kernels.vector import Vector, fma, load, splat, store
from mptrain.runtime.jit import Floats, Ints, given, inline, kernel, prefetch
from mptrain.runtime.target import LANES

PANEL = TILE_VECTORS * LANES
TALL = TILE_ROWS[TILE_VECTORS]
SHORT = TALL // 2
LINE = 16


@inline
def _spread(x: Floats, step: int, out: Floats, out_step: int) -> None:
    """Six vectors, `step` apart, times Bᵀ. `out` may be `x`."""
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


@inline
def _gathered(m: Floats, step: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Six vectors, `step` apart, times Aᵀ."""
    near_sum = load(m + step) + load(m + 2 * step)
    near_difference = load(m + step) - load(m + 2 * step)
    far_sum = load(m + 3 * step) + load(m + 4 * step)
    far_difference = load(m + 3 * step) - load(m + 4 * step)
    return (
        load(m) + near_sum + far_sum,
        fma(far_difference, 2.0, near_difference),
        fma(far_sum, 4.0, near_sum),
        fma(far_difference, 8.0, near_difference) + load(m + 5 * step),
    )


def _product(height: int) -> Callable[..., None]:
    @inline
    def run(
        a: Floats,
        a_rows: Ints,
        b: Floats,
        c: Floats,
        c_rows: Ints,
        rows: int,
        depth: int,
        ahead: Floats,
        ahead_step: int,
    ) -> None:
        tile = zero_tile(height, TILE_VECTORS)
        sources = tile_rows(tile, a, a_rows, rows)
        for k in range(depth):
            tile = multiply_add(tile, sources, k, b + k * PANEL)
            prefetch(ahead + k * ahead_step, 2)
            prefetch(ahead + k * ahead_step + ahead_step // 2, 2)
        store_tile(tile, tile_rows(tile, c, c_rows, rows), PANEL)

    return run


_tall_product = _product(TALL)
_short_product = _product(SHORT)


@kernel
def convolve(
    x: Floats,
    x_at: Ints,
    x_pitch: int,
    y: Floats,
    y_at: Ints,
    tiles: int,
    channels: int,
    filters: int,
    weights: Floats,
    bias: Floats,
    relu: int,
    inputs: Floats,
    input_rows: Ints,
    input_plane: int,
    products: Floats,
    product_rows: Ints,
    product_plane: int,
    square: Floats,
) -> None:
    """`x_at` has each tile's first input, and `y_at` its 16 outputs, with −1 for those outside.

    `weights` is 36 packed matrices. `inputs` and `products` are scratch, of 36 planes with a row
    for each tile, and `square` is scratch for 36 vectors. `channels` is whole vectors, and
    `filters` is whole panels.
    """
    for tile in range(tiles):
        for at in range(0, channels, LANES):
            corner = x + x_at[tile] + at
            for column in range(6):
                _spread(corner + column * channels, x_pitch, square + column * LANES, 6 * LANES)
            target = inputs + input_rows[tile] + at
            for row in range(6):
                _spread(
                    square + row * 6 * LANES, LANES, target + row * 6 * input_plane, input_plane
                )
    # Between them, the products with one panel fetch the next, which comes from far memory.
    ahead_step = min(2 * LINE, PANEL // ((tiles + TALL - 1) // TALL) + 1)
    panel = weights
    for plane in range(36):
        a = inputs + plane * input_plane
        for first in range(0, filters, PANEL):
            c = products + plane * product_plane + first
            following = panel + channels * PANEL
            for row in range(0, tiles, TALL):
                ahead = following + row // TALL * channels * ahead_step
                rows = tiles - row
                if rows > SHORT:
                    _tall_product(
                        a,
                        input_rows + row,
                        panel,
                        c,
                        product_rows + row,
                        rows,
                        channels,
                        ahead,
                        ahead_step,
                    )
                else:
                    _short_product(
                        a,
                        input_rows + row,
                        panel,
                        c,
                        product_rows + row,
                        rows,
                        channels,
                        ahead,
                        ahead_step,
                    )
            panel = following
    for tile in range(tiles):
        for at in range(0, filters, LANES):
            source = products + product_rows[tile] + at
            for column in range(6):
                values = _gathered(source + column * product_plane, 6 * product_plane)
                for row in range(4):
                    store(square + (row * 6 + column) * LANES, values[row])
            offset = load(bias + at) if given(bias) else splat(0.0)
            for row in range(4):
                values = _gathered(square + row * 6 * LANES, LANES)
                for column in range(4):
                    place = y_at[tile * 16 + row * 4 + column]
                    if place >= 0:
                        value = values[column] + offset
                        store(y + place + at, at_least(value, 0.0) if relu else value)
