"""Many small matrix products of one shape, as Winograd's planes need."""

from collections.abc import Callable
from typing import NamedTuple

from mptrain.kernels.contract import TILE_ROWS, TILE_VECTORS
from mptrain.kernels.tile import load_tile, multiply_add, store_tile, tile_rows, zero_tile
from mptrain.runtime.jit import Floats, Ints, inline, kernel, prefetch
from mptrain.runtime.target import LANES

SHORT = 4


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
        ahead: Floats,
        ahead_at: Ints,
        ahead_step: int,
    ) -> None:
        """Compute `count` products of one panel's width, which start at `a_at`, `b_at` and `c_at`.

        Each fetches the next one's part of `ahead` meanwhile, `ahead_step` values for each step
        of a tile.
        """
        for n in range(count):
            operands = Operands(
                a=a + a_at[n],
                a_rows=a_rows,
                a_step=a_step,
                b=b + b_at[n],
                b_step=b_step,
                ahead=ahead + ahead_at[min(n + 1, count - 1)],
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


# By the vectors in a panel.
multiply_1 = _products(1)
multiply_2 = _products(2)
if TILE_VECTORS == 4:
    multiply_4 = _products(4)
