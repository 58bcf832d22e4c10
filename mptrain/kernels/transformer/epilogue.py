"""What a block's products have in common: their operands, and what becomes of a tile of sums."""

from typing import Any, NamedTuple

from numba.core import cgutils

from mptrain.kernels.tile import changes_tile, store_rows
from mptrain.kernels.transformer.contract import PANEL
from mptrain.kernels.transformer.rows import gelu
from mptrain.kernels.vector import emit_splat, fma, load, store
from mptrain.runtime.jit import Floats, given, inline, prefetch
from mptrain.runtime.target import LANES

Word = cgutils.intp_t
LINE = 16  # Float32 values in a cache line.


def emit_cell(builder: Any, start: Any, pitch: Any, row: int, column: int) -> Any:
    """Load a vector of a tile whose rows are `pitch` apart in memory."""
    offset = builder.add(builder.mul(pitch, Word(row)), Word(column * LANES))
    return load(builder, builder.gep(start, [offset]))


def emit_spread(builder: Any, start: Any, offset: int) -> Any:
    """Load one value into every lane."""
    return emit_splat(builder, builder.load(builder.gep(start, [Word(offset)])))


@changes_tile
def times_row(builder: Any, factors: Any) -> Any:
    """The tile with each column multiplied by its factor."""
    return lambda i, j, old: builder.fmul(old, emit_cell(builder, factors, Word(0), 0, j))


@changes_tile
def _plus(builder: Any, start: Any, pitch: Any) -> Any:
    return lambda i, j, old: builder.fadd(old, emit_cell(builder, start, pitch, i, j))


@changes_tile
def _scaled_plus(builder: Any, factors: Any, start: Any, pitch: Any) -> Any:
    def cell(row: int, column: int, old: Any) -> Any:
        factor = emit_cell(builder, factors, Word(0), 0, column)
        return fma(builder, old, factor, emit_cell(builder, start, pitch, row, column))

    return cell


class Matrix(NamedTuple):
    """A linear map from `depth` inputs to `units`. Its arithmetic decides the layouts."""

    weights: Floats
    table: Floats  # What is worked out from the weights beforehand.
    bias: Floats
    units: int
    depth: int


class Output(NamedTuple):
    """Where sums go. Whole tiles are written, so it has room for them."""

    start: Floats
    pitch: int
    biased: bool
    accumulate: bool  # Whether they are added to what is there, times `gain` if that is given.
    gain: Floats
    activate: bool  # Whether GELU follows.


class Product(NamedTuple):
    """Packed rows times a part of a matrix: up to DEPTH inputs, and whole panels of units."""

    packed: Floats
    facts: Floats  # ROW_FACTS for each row.
    rows: int
    matrix: Matrix
    first_input: int
    first_unit: int
    units: int
    out: Output
    spare: Floats  # Room for one tile.


@inline
def fetch(start: Floats, count: int) -> None:
    """Ask for weights that are needed soon, and that come from far memory."""
    for at in range(0, count, LINE):
        prefetch(start + at, 2)


@inline
def finish(tile: Any, op: Product, row: int, column: int) -> None:
    """Add the bias and the residual to a tile, apply GELU, and store it."""
    out = op.out
    unit = op.first_unit + column
    target = out.start + row * out.pitch + column
    if out.biased:
        tile = _plus(tile, op.matrix.bias + unit, 0)
    if given(out.gain):
        tile = _scaled_plus(tile, out.gain + unit, target, out.pitch)
    elif out.accumulate:
        tile = _plus(tile, target, out.pitch)
    store_rows(tile, target, out.pitch)
    if out.activate:
        for line in range(len(tile)):
            for at in range(0, PANEL, 2 * LANES):
                place = target + line * out.pitch + at
                first = gelu(load(place))
                second = gelu(load(place + LANES))
                store(place, first)
                store(place + LANES, second)
