"""The matrix product in bfloat16. Both sides are rounded as they are packed; sums are float32."""

from collections.abc import Callable

import numpy as np

from mptrain.kernels.contract import (
    HALF_DEPTH,
    HALF_PANEL,
    HALF_PITCH,
    HALF_ROWS,
    RATE,
    TILE_ROWS,
    TILE_VECTORS,
)
from mptrain.kernels.functions import at_least
from mptrain.kernels.halves import (
    configure_amx,
    multiply_add_pairs,
    multiply_amx,
    pair_lanes,
    pair_neighbours,
)
from mptrain.kernels.tile import store_rows, transpose_square, zero_tile
from mptrain.kernels.vector import (
    Vector,
    first_lanes,
    fma,
    is_run,
    load,
    load_picked,
    splat,
    store,
    store_first,
    where,
)
from mptrain.runtime.jit import Doubles, Floats, Ints, given, inline, kernel, prefetch
from mptrain.runtime.target import AMX, LANES

# AMX takes this many rows at a time, whether they are wanted or not.
AMX_ROWS = 32
STEPS_AHEAD = 16


@inline
def _fetch(base: Floats, table: Ints, count: int, run: bool) -> Vector:
    """`base[table[lane]]` in the first `count` lanes, and zeros in the rest."""
    if count <= 0:
        return splat(0.0)
    if run:
        return where(first_lanes(count), load(base + table[0]), 0.0)
    return load_picked(base, table, count)


@inline
def _pack_rows(a: Floats, a_rows: Ints, rows: int, steps: Ints, depth: int, out: Floats) -> None:
    """Round and pack `a`, where its steps mostly follow each other in memory."""
    for k in range(0, depth, 2 * LANES):
        rest = depth - k - LANES
        first_run = is_run(steps + k, depth - k)
        second_run = rest > 0 and is_run(steps + k + LANES, rest)
        for row in range(rows):
            source = a + a_rows[row]
            first = _fetch(source, steps + k, depth - k, first_run)
            second = _fetch(source, steps + k + LANES, rest, second_run)
            store(out + row * HALF_PITCH + k // 2, pair_neighbours(first, second))


@inline
def _pack_columns(
    a: Floats, a_rows: Ints, rows: int, steps: Ints, depth: int, out: Floats, square: Floats
) -> None:
    """Pack as `_pack_rows` does, where the rows of `a` follow each other in memory."""
    for k in range(0, depth, 2 * LANES):
        for row in range(0, rows, LANES):
            count = rows - row
            run = is_run(a_rows + row, count)
            for pair in range(LANES):
                at = k + 2 * pair
                first = splat(0.0)
                second = splat(0.0)
                if at < depth:
                    first = _fetch(a + steps[at], a_rows + row, count, run)
                if at + 1 < depth:
                    second = _fetch(a + steps[at + 1], a_rows + row, count, run)
                store(square + pair * LANES, pair_lanes(first, second))
            transpose_square(square, LANES, out + row * HALF_PITCH + k // 2, HALF_PITCH)


@inline
def _pack_panel(b: Floats, steps: Ints, depth: int, pairs: int, columns: int, out: Floats) -> None:
    for pair in range(pairs):
        k = 2 * pair
        for at in range(0, columns, LANES):
            first = load(b + steps[k] + at) if k < depth else splat(0.0)
            second = load(b + steps[k + 1] + at) if k + 1 < depth else splat(0.0)
            store(out + pair * HALF_PANEL + at, pair_lanes(first, second))
            if k + STEPS_AHEAD + 1 < depth:
                prefetch(b + steps[k + STEPS_AHEAD] + at, 3)
                prefetch(b + steps[k + STEPS_AHEAD + 1] + at, 3)


def _with_vectors(vectors: int) -> Callable[..., None]:
    height = TILE_ROWS[vectors]

    @inline
    def run(a: Floats, b: Floats, sums: Floats, rows: int, pairs: int, columns: int) -> None:
        for row in range(0, rows, height):
            tile = zero_tile(height, vectors)
            for pair in range(pairs):
                left = a + row * HALF_PITCH + pair
                tile = multiply_add_pairs(tile, left, np.int64(HALF_PITCH), b + pair * HALF_PANEL)
            store_rows(tile, sums + row * HALF_PANEL, HALF_PANEL)

    return run


_wide = _with_vectors(TILE_VECTORS)
_narrow = _with_vectors(TILE_VECTORS // 2)


@inline
def _by_vectors(a: Floats, b: Floats, sums: Floats, rows: int, pairs: int, columns: int) -> None:
    if columns > HALF_PANEL // 2:
        _wide(a, b, sums, rows, pairs, columns)
    else:
        _narrow(a, b, sums, rows, pairs, columns)


@inline
def _by_amx(a: Floats, b: Floats, sums: Floats, rows: int, pairs: int, columns: int) -> None:
    for at in range(0, columns, 32):
        multiply_amx(a, HALF_PITCH, b + at, sums + at, HALF_PANEL, pairs)


def _gemm(
    configure: Callable[[], None], multiply: Callable[..., None], height: int
) -> Callable[..., None]:
    """The kernel for one kind of instructions, which `multiply` up to `height` rows at a time."""

    @kernel
    def run(
        a: Floats,
        a_rows: Ints,
        a_steps: Ints,
        b: Floats,
        b_steps: Ints,
        c: Floats,
        c_rows: Ints,
        rows: int,
        depth: int,
        columns: int,
        accumulate: int,
        bias: Floats,
        relu: int,
        relu_mask: Floats,
        mask_rows: Ints,
        step: Doubles,
        lr_scale: float,
        by_columns: int,
        scratch: Floats,
    ) -> None:
        """Do as `product.gemm`, but only rows and columns can be cut without changing a bit.

        No entry of `a_rows` or `a_steps` is negative. `by_columns` chooses how `a` is packed.
        """
        configure()
        factor = -step[RATE] * lr_scale if given(step) else 1.0
        sums = scratch
        left = sums + HALF_ROWS * HALF_PANEL
        right = left + HALF_ROWS * HALF_PITCH
        for first in range(0, depth, HALF_DEPTH):
            size = min(HALF_DEPTH, depth - first)
            pairs = (size + 2 * LANES - 1) // (2 * LANES) * LANES
            adds = accumulate != 0 or first > 0 or given(step)
            last = first + size == depth
            rectifies = last and relu != 0
            masks = last and given(relu_mask)
            _pack_panel(b, b_steps + first, size, pairs, columns, right)
            for top in range(0, rows, height):
                count = min(height, rows - top)
                if by_columns:
                    _pack_columns(a, a_rows + top, count, a_steps + first, size, left, sums)
                else:
                    _pack_rows(a, a_rows + top, count, a_steps + first, size, left)
                multiply(left, right, sums, count, pairs, columns)
                for row in range(count):
                    target = c + c_rows[top + row]
                    coming = c + c_rows[min(top + row + height, rows - 1)]
                    for at in range(0, columns, LANES):
                        prefetch(coming + at, 2)
                        start = splat(0.0)
                        if adds:
                            start = load(target + at)
                        elif given(bias):
                            start = load(bias + at)
                        value = fma(load(sums + row * HALF_PANEL + at), factor, start)
                        if rectifies:
                            value = at_least(value, 0.0)
                        if masks:
                            kept = load(relu_mask + mask_rows[top + row] + at) > 0.0
                            value = where(kept, value, 0.0)
                        store_first(target + at, value, columns - at)

    return run


gemm = _gemm(inline(lambda: None), _by_vectors, HALF_ROWS)
if AMX:
    amx_gemm = _gemm(configure_amx, _by_amx, AMX_ROWS)
