"""What a dense layer needs besides the product when it sees one sample at a time."""

import numpy as np

from mptrain.kernels.contract import RATE, TILE_VECTORS
from mptrain.kernels.tile import multiply_add, scale_onto, store_tile, zero_tile
from mptrain.kernels.vector import (
    compress,
    count_true,
    first_lanes,
    fma,
    load,
    nonzero,
    splat,
    store,
    total,
    where,
)
from mptrain.runtime.jit import Doubles, Floats, Ints, Longs, cast_pointer, given, kernel
from mptrain.runtime.target import LANES


@kernel
def list_nonzero(
    x: Floats, size: int, a_all: Ints, b_all: Ints, a_kept: Ints, b_kept: Ints, count: Longs
) -> None:
    """Keep those entries of two tables whose value in `x` is not zero, and count them.

    The kept tables need room for one more vector.
    """
    a_from = cast_pointer(a_all, np.float32)
    b_from = cast_pointer(b_all, np.float32)
    a_to = cast_pointer(a_kept, np.float32)
    b_to = cast_pointer(b_kept, np.float32)
    kept = 0
    for at in range(0, size, LANES):
        chosen = nonzero(where(first_lanes(size - at), load(x + at), 0.0))
        store(a_to + kept, compress(load(a_from + at), chosen))
        store(b_to + kept, compress(load(b_from + at), chosen))
        kept += count_true(chosen)
    count[0] = kept


@kernel
def dot_rows(
    matrix: Floats,
    pitch: int,
    vector: Floats,
    columns: int,
    out: Floats,
    size: int,
    chosen: Ints,
    count: Longs,
) -> None:
    """out[i] = matrix[i] · vector, for `size` rows, or only for the `chosen` with zeros between."""
    if given(chosen):
        for row in range(size):
            out[row] = 0.0
    whole = (columns - 1) // LANES * LANES
    tail = where(first_lanes(columns - whole), load(vector + whole), 0.0)
    for n in range(count[0] if given(chosen) else size):
        row = chosen[n] if given(chosen) else n
        weights = matrix + row * pitch
        sums = splat(0.0)
        for at in range(0, whole, LANES):
            sums = fma(load(weights + at), load(vector + at), sums)
        out[row] = total(fma(load(weights + whole), tail, sums))


@kernel
def descend_rows(
    matrix: Floats,
    rows: Ints,
    x: Floats,
    x_at: Ints,
    count: Longs,
    dy: Floats,
    columns: int,
    step: Doubles,
    lr_scale: float,
) -> None:
    """Take a step of SGD in the listed rows of one panel: row n's gradient is x[x_at[n]] · dy.

    It goes backwards, so it starts on the rows that the forward pass left in the cache, and ends on
    those that the next one starts with.
    """
    factor = splat(-step[RATE] * lr_scale)
    if columns == TILE_VECTORS * LANES:
        for n in range(count[0] - 1, -1, -1):
            tile = multiply_add(zero_tile(1, TILE_VECTORS), (x,), x_at[n], dy)
            row = (matrix + rows[n],)
            store_tile(scale_onto(tile, row, factor), row, TILE_VECTORS * LANES)
        return
    for at in range(0, columns, LANES):
        slopes = where(first_lanes(columns - at), load(dy + at), 0.0)
        for n in range(count[0] - 1, -1, -1):
            row = matrix + rows[n] + at
            store(row, fma(factor, splat(x[x_at[n]]) * slopes, load(row)))
