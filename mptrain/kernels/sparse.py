"""The matrix product for a left side that is mostly zeros, and the lists that it reads.

A list holds each row's `values` that are not zero and, in `steps`, where in the right side each
one leads. Row i is entries `starts[i]` to `starts[i + 1]`. Lists need room for one more vector.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mptrain.kernels.contract import SPARSE_VECTORS
from mptrain.kernels.tile import (
    add_scaled,
    load_tile,
    store_tile,
    tile_rows,
    transpose_rows,
    zero_tile,
)
from mptrain.kernels.vector import (
    compress,
    count_true,
    first_lanes,
    load,
    nonzero,
    splat,
    store,
    where,
)
from mptrain.runtime.jit import Floats, Ints, cast_pointer, inline, kernel
from mptrain.runtime.target import LANES


@inline
def _append(row: Floats, size: int, leads: Ints, values: Floats, steps: Ints, kept: int) -> int:
    source = cast_pointer(leads, np.float32)
    target = cast_pointer(steps, np.float32)
    for at in range(0, size, LANES):
        value = where(first_lanes(size - at), load(row + at), 0.0)
        chosen = nonzero(value)
        store(values + kept, compress(value, chosen))
        store(target + kept, compress(load(source + at), chosen))
        kept += count_true(chosen)
    return kept


@kernel
def list_rows(
    a: Floats,
    a_rows: Ints,
    rows: int,
    columns: int,
    leads: Ints,
    values: Floats,
    steps: Ints,
    starts: Ints,
) -> None:
    """List a matrix. `leads` has the step of each column."""
    kept = 0
    starts[0] = 0
    for row in range(rows):
        kept = _append(a + a_rows[row], columns, leads, values, steps, kept)
        starts[row + 1] = kept


@kernel
def list_columns(
    a: Floats,
    a_rows: Ints,
    rows: int,
    columns: int,
    leads: Ints,
    values: Floats,
    steps: Ints,
    starts: Ints,
    scratch: Floats,
) -> None:
    """List a matrix's transpose. `leads` has the step of each row; `scratch` holds LANES
    columns."""
    pitch = (rows + LANES - 1) // LANES * LANES
    square = zero_tile(LANES, 1)
    kept = 0
    starts[0] = 0
    for first in range(0, columns, LANES):
        for row in range(0, rows, LANES):
            sources = tile_rows(square, a + first, a_rows + row, rows - row)
            transpose_rows(sources, scratch + row, pitch)
        for lane in range(min(LANES, columns - first)):
            kept = _append(scratch + lane * pitch, rows, leads, values, steps, kept)
            starts[first + lane + 1] = kept


class Operands(NamedTuple):
    """One pass over a list. The names are `gemm`'s."""

    values: Floats
    steps: Ints
    starts: Ints
    rows: int
    b: Floats
    b_at: Ints
    c: Floats
    c_rows: Ints
    c_at: Ints


def _pass(height: int) -> Callable[[int, Operands], None]:
    """A function that does all rows, for up to `height` vectors."""

    @inline
    def run(count: int, op: Operands) -> None:
        tile = zero_tile(height, 1)
        sources = tile_rows(tile, op.b, op.b_at, count)
        for row in range(op.rows):
            if op.starts[row] < op.starts[row + 1]:
                targets = tile_rows(tile, op.c + op.c_rows[row], op.c_at, count)
                tile = load_tile(tile, targets)
                for entry in range(op.starts[row], op.starts[row + 1]):
                    step = np.int64(op.steps[entry])
                    tile = add_scaled(tile, sources, step, splat(op.values[entry]))
                store_tile(tile, targets, LANES)

    if height == 4:  # Fewer would only wait for the multiply-add.
        return run
    lower = _pass(height - 1)

    @inline
    def choose(count: int, operands: Operands) -> None:
        if count == height:
            run(height, operands)
        else:
            lower(count, operands)

    return choose


_any_pass = _pass(SPARSE_VECTORS)


@kernel
def gemm(
    values: Floats,
    steps: Ints,
    starts: Ints,
    rows: int,
    b: Floats,
    b_at: Ints,
    c: Floats,
    c_rows: Ints,
    c_at: Ints,
    vectors: int,
    height: int,
) -> None:
    """Add each of row i's values, times vector `step + b_at[j]`, to vector `c_rows[i] + c_at[j]` of
    c.

    A pass over the list does `height` of the `vectors`. Each sum goes on from c in the list's
    order, so a list can be cut anywhere without changing a bit.
    """
    for first in range(0, vectors, height):
        operands = Operands(values, steps, starts, rows, b, b_at + first, c, c_rows, c_at + first)
        _any_pass(min(height, vectors - first), operands)
