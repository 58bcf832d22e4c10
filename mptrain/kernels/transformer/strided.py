"""A matrix product whose sizes and strides are known only while it runs, as a text's are."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from mptrain.kernels.tile import load_tile, multiply_add, store_tile, zero_tile
from mptrain.kernels.transformer.contract import STRIP
from mptrain.kernels.vector import POINTER
from mptrain.runtime.jit import Floats, inline, instruction, kernel
from mptrain.runtime.target import LANES

Word = cgutils.intp_t


class Operands(NamedTuple):
    """One strip of a product, as `product` hands it to its tiles. The names are `product`'s."""

    a: Floats
    a_row: int
    a_step: int
    b: Floats
    b_step: int
    c: Floats
    c_row: int
    columns: int
    depth: int
    accumulate: int


@instruction
def spaced_rows(context: Any, height: Any, first: Any, pitch: Any, count: Any) -> Any:
    """The addresses of `height` rows that are `pitch` apart; past `count`, the last one again."""
    if not isinstance(height, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, first, pitch, count = values
        last = builder.sub(count, Word(1))
        rows = []
        for row in map(Word, range(height.literal_value)):
            index = builder.select(builder.icmp_signed("<", row, last), row, last)
            rows.append(builder.gep(first, [builder.mul(index, pitch)]))
        return cgutils.pack_array(builder, rows)

    result = types.UniTuple(POINTER, height.literal_value)
    return result(height, first, types.int64, types.int64), generate


def _tiles(height: int, vectors: int) -> Callable[[int, int, Operands], None]:
    """A function that does the rows from `row` to `end` in tiles of one size."""

    @inline
    def run(row: int, end: int, op: Operands) -> None:
        while row < end:
            tile = zero_tile(height, vectors)
            if op.accumulate:
                old = spaced_rows(height, op.c + row * op.c_row, op.c_row, end - row)
                tile = load_tile(tile, old)
            sources = spaced_rows(height, op.a + row * op.a_row, op.a_row, end - row)
            for k in range(op.depth):
                tile = multiply_add(tile, sources, k * op.a_step, op.b + k * op.b_step)
            targets = spaced_rows(height, op.c + row * op.c_row, op.c_row, end - row)
            store_tile(tile, targets, op.columns)
            row += height

    return run


_narrow = _tiles(8, 1)
_tall = _tiles(6, 2)
_short = _tiles(4, 2)


@kernel
def product(
    a: Floats,
    a_row: int,
    a_step: int,
    b: Floats,
    b_step: int,
    c: Floats,
    c_row: int,
    rows: int,
    columns: int,
    depth: int,
    accumulate: int,
) -> None:
    """c[i · c_row + j] = Σ_k a[i · a_row + k · a_step] · b[k · b_step + j], in the order of k.

    If `accumulate`, each sum starts from c.
    """
    rest = rows % 6
    whole = rows if rest > 4 else rows - rest
    for at in range(0, columns, STRIP):
        width = min(STRIP, columns - at)
        strip = Operands(a, a_row, a_step, b + at, b_step, c + at, c_row, width, depth, accumulate)
        if width <= LANES:
            _narrow(0, rows, strip)
        else:
            _tall(0, whole, strip)
            _short(whole, rows, strip)
