"""A block's products in 8 bits. A unit has one scale, and a token one for each GROUP of inputs.

A panel of weights has a row of words for each four inputs. A matrix's table has a row with the
units' scales, and then for each group a row with the negated sums of their halves.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mptrain.kernels.contract import TILE_VECTORS
from mptrain.kernels.functions import at_least
from mptrain.kernels.tile import changes_tile, store_rows, zero_tile
from mptrain.kernels.transformer.contract import (
    BYTE_HEIGHT,
    BYTE_METHOD,
    BYTE_STEP,
    DEPTH,
    GROUP,
    PANEL,
    ROUNDING_LENGTH,
    ROW_FACTS,
    TOKEN_LENGTH,
)
from mptrain.kernels.transformer.epilogue import (
    LINE,
    Product,
    Word,
    emit_cell,
    emit_spread,
    fetch,
    finish,
    times_row,
)
from mptrain.kernels.transformer.integers import METHODS, PITCH, Method, store_low_bytes
from mptrain.kernels.transformer.rows import clear_row, round_up
from mptrain.kernels.vector import (
    BITS,
    MASK,
    fma,
    largest,
    load,
    magnitude,
    primitive,
    splat,
    total,
    where,
)
from mptrain.runtime.jit import Floats, inline, kernel
from mptrain.runtime.target import LANES

# Adding this leaves a number from −127 to 127, rounded and plus 128, in a float32's lowest byte.
BYTE_MAKER = 2.0**23 + 128
PER_LENGTH = np.float32(1 / (TOKEN_LENGTH - ROUNDING_LENGTH))
PER_LARGEST = np.float32(1 / 127)
MIN_SCALE = np.float32(1e-18)  # Smaller values have squares that float32 cannot sum.
_first_halves = primitive(MASK())(lambda builder: BITS([lane % 4 < 2 for lane in range(LANES)]))


@inline
def _scale(values: Floats, count: int) -> float:
    """The least step in which a group's values fit in a byte, and its halves in TOKEN_LENGTH."""
    even_squares = odd_squares = even_top = odd_top = splat(0.0)
    for at in range(0, count, 2 * LANES):
        even = load(values + at)
        odd = load(values + at + LANES)
        even_squares = fma(even, even, even_squares)
        odd_squares = fma(odd, odd, odd_squares)
        even_top = at_least(even_top, magnitude(even))
        odd_top = at_least(odd_top, magnitude(odd))
    squares = even_squares + odd_squares
    first = total(where(_first_halves(), squares, 0.0))
    second = total(where(_first_halves(), 0.0, squares))
    by_length = math.sqrt(max(first, second)) * PER_LENGTH
    by_largest = largest(at_least(even_top, odd_top)) * PER_LARGEST
    # The last term passes on a NaN, which comparisons lose.
    return max(by_length, by_largest, MIN_SCALE) + (first + second) * np.float32(0)


@kernel
def pack(packed: Floats, slot: int, facts: Floats, row: Floats, depth: int, table: Floats) -> None:
    """Pack up to DEPTH inputs of a row. It may clear `row` up to a multiple of four vectors."""
    end = round_up(depth, 4 * LANES)
    clear_row(row + depth, end - depth)
    for start in range(0, end, GROUP):
        facts[start // GROUP] = _scale(row + start, min(GROUP, end - start))
    for start in range(0, end, GROUP):
        factor = 1.0 / splat(facts[start // GROUP])
        for at in range(start, min(start + GROUP, end), 4 * LANES):
            store_low_bytes(
                packed + slot * PITCH + at // 4,
                fma(load(row + at), factor, BYTE_MAKER),
                fma(load(row + at + LANES), factor, BYTE_MAKER),
                fma(load(row + at + 2 * LANES), factor, BYTE_MAKER),
                fma(load(row + at + 3 * LANES), factor, BYTE_MAKER),
            )


@changes_tile
def _scaled(builder: Any, scales: Any) -> Any:
    return lambda i, j, old: builder.fmul(old, emit_spread(builder, scales, i * ROW_FACTS))


@changes_tile
def _scaled_onto(builder: Any, scales: Any, sums: Any) -> Any:
    def cell(row: int, column: int, old: Any) -> Any:
        scale = emit_spread(builder, scales, row * ROW_FACTS)
        return fma(builder, old, scale, emit_cell(builder, sums, Word(PANEL), row, column))

    return cell


def _multiplier(method: Method) -> Callable[[Product], None]:
    start, add, to_floats = method

    def multiply(op: Product) -> None:
        """Do a product whose rows were packed by `pack`."""
        matrix = op.matrix
        panel_words = round_up(matrix.depth, BYTE_STEP) // 4
        words = min(DEPTH // 4, panel_words - op.first_input // 4)
        table_pitch = round_up(matrix.units, PANEL)
        tiles = (op.rows + BYTE_HEIGHT - 1) // BYTE_HEIGHT
        ahead = round_up(words * PANEL // tiles + 1, LINE)
        for column in range(0, op.units, PANEL):
            unit = op.first_unit + column
            b = matrix.weights + unit * panel_words + op.first_input // 4 * PANEL
            unit_sums = matrix.table + (1 + op.first_input // GROUP) * table_pitch + unit
            coming = b + PANEL * panel_words
            for row in range(0, op.rows, BYTE_HEIGHT):
                fetch(coming, ahead)
                coming = coming + ahead
                a = op.packed + row * PITCH
                group = 0
                k = 0
                while True:
                    tile = start(
                        zero_tile(BYTE_HEIGHT, TILE_VECTORS), unit_sums + group * table_pitch
                    )
                    end = min(k + GROUP // 4, words)
                    while k < end:
                        tile = add(tile, a + k, b + k * PANEL)
                        k += 1
                    scales = op.facts + row * ROW_FACTS + group
                    if group:
                        tile = _scaled_onto(to_floats(tile), scales, op.spare)
                    else:
                        tile = _scaled(to_floats(tile), scales)
                    if k == words:
                        break
                    store_rows(tile, op.spare, PANEL)
                    group += 1
                finish(times_row(tile, matrix.table + unit), op, row, column)

    return multiply


multiply = _multiplier(METHODS[BYTE_METHOD])
multiply_plainly = _multiplier(METHODS["plain"])
_start, _add, _to_floats = METHODS[BYTE_METHOD]


@kernel
def one_group(a: Floats, b: Floats, unit_sums: Floats, out: Floats) -> None:
    """Write a tile of one group's whole sums, by which this CPU's instructions are checked."""
    tile = _start(zero_tile(BYTE_HEIGHT, TILE_VECTORS), unit_sums)
    for k in range(GROUP // 4):
        tile = _add(tile, a + k, b + k * PANEL)
    store_rows(_to_floats(tile), out, PANEL)
