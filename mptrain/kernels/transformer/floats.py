"""A block's products in float32.

Where they are PAIRED (see `paired.py`), a₀a₁ and b₀b₁ are summed beforehand, once for each row and
once for each unit. The sums round well only if a and b are of like size, so each row is scaled to
the weights' root mean square.

A matrix's table has that number, and then for each DEPTH inputs a row with −Σb₀b₁ of each unit.
"""

import math
from typing import Any

from mptrain.kernels.contract import TILE_VECTORS
from mptrain.kernels.tile import changes_tile, zero_tile
from mptrain.kernels.transformer.contract import (
    DEPTH,
    FLOAT_HEIGHT,
    PAIRED,
    PANEL,
    ROW_FACTS,
    TABLE_HEADER,
)
from mptrain.kernels.transformer.epilogue import (
    LINE,
    Product,
    Word,
    emit_cell,
    emit_spread,
    finish,
)
from mptrain.kernels.transformer.paired import add_fours, store_fours
from mptrain.kernels.transformer.rows import clear_row, copy_row, round_up
from mptrain.kernels.vector import (
    BITS,
    MASK,
    fma,
    load,
    primitive,
    splat,
    total,
    where,
)
from mptrain.runtime.jit import Floats, inline, kernel, prefetch
from mptrain.runtime.target import LANES

# The values of a packed row.
PITCH = DEPTH
# From a row of a tile to the next.
ROW_STEP = 4 if PAIRED else PITCH
# Of each four inputs, the first two are a pair.
_pair_starts = primitive(MASK())(lambda builder: BITS([lane % 4 == 0 for lane in range(LANES)]))


@changes_tile
def _add_input(builder: Any, a: Any, b: Any) -> Any:
    return lambda i, j, old: fma(
        builder, emit_spread(builder, a, i * ROW_STEP), emit_cell(builder, b, Word(0), 0, j), old
    )


@changes_tile
def _corrections(builder: Any, facts: Any, of_units: Any) -> Any:
    """A tile of −Σa₀a₁ − Σb₀b₁."""
    return lambda i, j, old: builder.fadd(
        emit_spread(builder, facts, i * ROW_FACTS + 1), emit_cell(builder, of_units, Word(0), 0, j)
    )


@changes_tile
def _unscaled(builder: Any, facts: Any) -> Any:
    return lambda i, j, old: builder.fmul(old, emit_spread(builder, facts, i * ROW_FACTS))


def _pack_plainly(
    packed: Floats, slot: int, facts: Floats, row: Floats, depth: int, table: Floats
) -> None:
    copy_row(packed + slot * PITCH, row, depth)


def _pack_paired(
    packed: Floats, slot: int, facts: Floats, row: Floats, depth: int, table: Floats
) -> None:
    target = packed + (slot - slot % FLOAT_HEIGHT) * PITCH + slot % FLOAT_HEIGHT * ROW_STEP
    end = round_up(depth, 2 * LANES)
    clear_row(row + depth, end - depth)
    even_squares = odd_squares = even_pairs = odd_pairs = splat(0.0)
    for at in range(0, end, 2 * LANES):
        even = load(row + at)
        odd = load(row + at + LANES)
        even_squares = fma(even, even, even_squares)
        odd_squares = fma(odd, odd, odd_squares)
        even_pairs = fma(even, load(row + at + 1), even_pairs)
        odd_pairs = fma(odd, load(row + at + LANES + 1), odd_pairs)
    pairs = float(total(where(_pair_starts(), even_pairs + odd_pairs, 0.0)))
    if depth % 4 > 1:
        last = depth - depth % 4  # Inputs past the last four are multiplied plainly.
        pairs -= row[last] * row[last + 1]
    scale = table[0] / math.sqrt(total(even_squares + odd_squares) / depth + 1e-30)
    facts[0] = 1 / scale
    facts[1] = -pairs * scale * scale
    for at in range(0, end, LANES):
        store_fours(target + at * FLOAT_HEIGHT, load(row + at) * scale)


@inline
def _paired_tile(op: Product, row: int, unit: int, b: Floats, depth: int, tiles: int) -> Any:
    matrix = op.matrix
    a = op.packed + row * PITCH
    facts = op.facts + row * ROW_FACTS
    table = matrix.table + TABLE_HEADER + op.first_input // DEPTH * round_up(matrix.units, PANEL)
    tile = _corrections(zero_tile(FLOAT_HEIGHT, TILE_VECTORS), facts, table + unit)
    fours = depth // 4
    if fours > 0:
        # The tiles of a panel fetch the next panel between them.
        step = min(LINE, (4 * PANEL + tiles - 1) // tiles)
        coming = b + PANEL * matrix.depth + row // FLOAT_HEIGHT * fours * step
        tile = add_fours(tile, a, b, fours, coming, 4 * step)
    for k in range(4 * fours, depth):
        tile = _add_input(tile, a + 4 * fours * FLOAT_HEIGHT + k % 4, b + k * PANEL)
    return _unscaled(tile, facts)


@inline
def _plain_tile(op: Product, row: int, unit: int, b: Floats, depth: int, tiles: int) -> Any:
    step = min(LINE, (PANEL + tiles - 1) // tiles)
    coming = b + PANEL * op.matrix.depth + row // FLOAT_HEIGHT * depth * step
    tile = zero_tile(FLOAT_HEIGHT, TILE_VECTORS)
    for k in range(depth):
        tile = _add_input(tile, op.packed + row * PITCH + k, b + k * PANEL)
        prefetch(coming + k * step, 2)
    return tile


# Packs up to DEPTH inputs of a row. It may clear `row` up to a multiple of four vectors.
pack = kernel(_pack_paired if PAIRED else _pack_plainly)
_tile = _paired_tile if PAIRED else _plain_tile


def multiply(op: Product) -> None:
    """Do a product whose rows were packed by `pack`."""
    matrix = op.matrix
    depth = min(DEPTH, matrix.depth - op.first_input)
    tiles = (op.rows + FLOAT_HEIGHT - 1) // FLOAT_HEIGHT
    for column in range(0, op.units, PANEL):
        unit = op.first_unit + column
        b = matrix.weights + unit * matrix.depth + op.first_input * PANEL
        for row in range(0, op.rows, FLOAT_HEIGHT):
            finish(_tile(op, row, unit, b, depth, tiles), op, row, column)
