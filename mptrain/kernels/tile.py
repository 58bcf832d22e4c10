"""A tile: rows of vectors that stay in registers, as a tuple of tuples.

Its size must be known when compiling, so these are written in LLVM and unroll completely.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from mptrain.kernels import vector
from mptrain.kernels.vector import FLOATS, POINTER, VECTOR, primitive
from mptrain.runtime.jit import instruction
from mptrain.runtime.target import LANES

Word = cgutils.intp_t


def _unpack(builder: Any, tile: Any) -> list[list[Any]]:
    return [cgutils.unpack_tuple(builder, row) for row in cgutils.unpack_tuple(builder, tile)]


def _rebuild(builder: Any, tile: Any, cell: Callable[[int, int, Any], Any]) -> Any:
    """A tile of `cell(row, column, old value)`."""
    rows = [
        cgutils.pack_array(builder, [cell(row, column, old) for column, old in enumerate(values)])
        for row, values in enumerate(_unpack(builder, tile))
    ]
    return cgutils.pack_array(builder, rows)


def _at(builder: Any, rows: Any, row: int, column: int) -> Any:
    return builder.gep(builder.extract_value(rows, row), [Word(column * LANES)])


def changes_tile(emit: Callable[..., Callable[[int, int, Any], Any]]) -> Callable[..., Any]:
    """Make `function(tile, *operands)` from `emit(builder, *operands)`, the rule for each cell."""

    def typer(context: Any, tile: Any, *operands: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            rule = emit(builder, *cgutils.unpack_tuple(builder, values[1]))
            return _rebuild(builder, values[0], rule)

        return tile(tile, types.StarArgTuple.from_types(operands)), generate

    return instruction(typer)


@instruction
def zero_tile(context: Any, height: Any, vectors: Any) -> Any:
    if not isinstance(height, types.IntegerLiteral):
        return None
    tile = types.UniTuple(types.UniTuple(VECTOR, vectors.literal_value), height.literal_value)
    return tile(height, vectors), lambda c, builder, s, v: c.get_value_type(tile)(None)


@instruction
def tile_rows(context: Any, tile: Any, base: Any, table: Any, count: Any) -> Any:
    """`base + table[row]` for each row of the tile; past `count` rows, the last one again."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, base, table, count = values
        rows = []
        last = builder.sub(count, Word(1))
        for row in map(Word, range(len(tile))):
            entry = builder.select(builder.icmp_signed("<", row, last), row, last)
            rows.append(builder.gep(base, [builder.load(builder.gep(table, [entry]))]))
        return cgutils.pack_array(builder, rows)

    return types.UniTuple(POINTER, len(tile))(tile, base, table, types.int64), generate


@instruction
def multiply_add(context: Any, tile: Any, rows: Any, step: Any, b: Any) -> Any:
    """The microkernel: cell (i, j) gains `rows[i][step]` times vector j at `b`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old, rows, step, b = values
        across = [
            vector.load(builder, builder.gep(b, [Word(j * LANES)])) for j in range(len(tile[0]))
        ]
        down: dict[int, Any] = {}

        def cell(row: int, column: int, value: Any) -> Any:
            if row not in down:
                scalar = builder.load(builder.gep(builder.extract_value(rows, row), [step]))
                down[row] = vector.emit_splat(builder, scalar)
            return vector.fma(builder, down[row], across[column], value)

        return _rebuild(builder, old, cell)

    return tile(tile, rows, types.int64, b), generate


@changes_tile
def repeat_row(builder: Any, pointer: Any) -> Any:
    """A tile in which every row is the vectors at `pointer`."""
    return lambda i, j, old: vector.load(builder, builder.gep(pointer, [Word(j * LANES)]))


@changes_tile
def load_tile(builder: Any, rows: Any) -> Any:
    return lambda i, j, old: vector.load(builder, _at(builder, rows, i, j))


@changes_tile
def scale_onto(builder: Any, rows: Any, factor: Any) -> Any:
    """The values at `rows`, plus the tile times a vector."""
    return lambda i, j, old: vector.fma(
        builder, factor, old, vector.load(builder, _at(builder, rows, i, j))
    )


@changes_tile
def add_scaled(builder: Any, rows: Any, step: Any, factor: Any) -> Any:
    """The tile, plus a vector times what is `step` values past `rows`."""
    return lambda i, j, old: vector.fma(
        builder, factor, vector.load(builder, builder.gep(_at(builder, rows, i, j), [step])), old
    )


@changes_tile
def rectify(builder: Any, floor: Any) -> Any:
    """The tile with each cell raised to the vector `floor`. NaN stays."""
    return lambda i, j, old: builder.select(builder.fcmp_ordered("<", old, floor), floor, old)


@changes_tile
def mask_tile(builder: Any, rows: Any) -> Any:
    """The tile with zeros wherever the value at `rows` is not positive."""

    def cell(row: int, column: int, old: Any) -> Any:
        relu_mask = vector.load(builder, _at(builder, rows, row, column))
        return builder.select(builder.fcmp_ordered(">", relu_mask, FLOATS(0.0)), old, FLOATS(0.0))

    return cell


@instruction
def store_tile(context: Any, tile: Any, rows: Any, columns: Any) -> Any:
    """Write `columns` values of each row; only the last vector may be cut short."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        last = len(tile[0]) - 1
        lanes = builder.sub(values[2], Word(last * LANES))
        ends = []
        for row, cells in enumerate(_unpack(builder, values[0])):
            for column, cell in enumerate(cells[:-1]):
                vector.store(builder, _at(builder, values[1], row, column), cell)
            ends.append((_at(builder, values[1], row, last), cells[-1]))
        vector.emit_partial_stores(builder, ends, lanes)

    return types.void(tile, rows, types.int64), generate


@instruction
def store_rows(context: Any, tile: Any, target: Any, pitch: Any) -> Any:
    """Write the whole tile, in rows that are `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for row, cells in enumerate(_unpack(builder, values[0])):
            start = builder.gep(values[1], [builder.mul(values[2], Word(row))])
            for column, cell in enumerate(cells):
                vector.store(builder, builder.gep(start, [Word(column * LANES)]), cell)

    return types.void(tile, target, types.int64), generate


def _transpose(builder: Any, sources: list[Any], target: Any, pitch: Any) -> None:
    rows = [vector.load(builder, source) for source in sources]
    # Swapping the off-diagonal blocks at every power of two transposes the square.
    block = LANES
    while block := block // 2:
        low = [lane - block + LANES if lane & block else lane for lane in range(LANES)]
        high = [lane + LANES if lane & block else lane + block for lane in range(LANES)]
        for row in (row for row in range(LANES) if not row & block):
            pair = rows[row], rows[row + block]
            rows[row], rows[row + block] = (vector.shuffle(builder, *pair, m) for m in (low, high))
    for row, value in enumerate(rows):
        vector.store(builder, builder.gep(target, [builder.mul(pitch, Word(row))]), value)


@primitive(types.void(POINTER, types.int64, POINTER, types.int64))
def transpose_square(builder: Any, source: Any, pitch: Any, target: Any, target_pitch: Any) -> None:
    """Write LANES rows of LANES values as columns."""
    rows = [builder.gep(source, [builder.mul(pitch, Word(row))]) for row in range(LANES)]
    _transpose(builder, rows, target, target_pitch)


@primitive(types.void(types.UniTuple(POINTER, LANES), POINTER, types.int64))
def transpose_rows(builder: Any, rows: Any, target: Any, pitch: Any) -> None:
    """Write LANES rows that lie anywhere as columns."""
    _transpose(builder, cgutils.unpack_tuple(builder, rows), target, pitch)
