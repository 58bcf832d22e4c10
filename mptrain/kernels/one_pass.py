"""Both backward products of a dense layer, in one pass over its weights.

The inputs are listed by column: row r of the weights has entries `starts[r]` to `starts[r + 1]`,
each with a sample's input in `values` and, in `steps`, the offset of that sample's gradients in a
strip. A strip is a few vectors of units. Each vector of gradients that is loaded serves two
multiply-adds, and inputs that are zero need not be listed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils

from mptrain.kernels.contract import RATE, STRIP, STRIP_VECTORS
from mptrain.kernels.functions import at_least
from mptrain.kernels.tile import (
    changes_tile,
    load_tile,
    scale_onto,
    store_tile,
    tile_rows,
    transpose_rows,
    zero_tile,
)
from mptrain.kernels.update import sum_parts
from mptrain.kernels.vector import (
    compress,
    count_true,
    first_lanes,
    fma,
    load,
    nonzero,
    splat,
    store,
    store_first,
    total,
    where,
)
from mptrain.runtime.jit import Doubles, Floats, Ints, cast_pointer, given, inline, kernel, prefetch
from mptrain.runtime.target import LANES

LINE = 16  # Values in a cache line.


@kernel
def list_inputs(
    x: Floats,
    x_at: Ints,
    samples: int,
    rows: int,
    skips_zeros: int,
    leads: Ints,
    values: Floats,
    steps: Ints,
    starts: Ints,
    scratch: Floats,
) -> None:
    """List `rows` inputs of each sample. `leads` has the step of each sample.

    `scratch` holds LANES inputs of every sample, and the lists need room for one more vector.
    """
    pitch = (samples + LANES - 1) // LANES * LANES
    square = zero_tile(LANES, 1)
    source = cast_pointer(leads, np.float32)
    target = cast_pointer(steps, np.float32)
    kept = 0
    starts[0] = 0
    for first in range(0, rows, LANES):
        for sample in range(0, samples, LANES):
            inputs = tile_rows(square, x + first, x_at + sample, samples - sample)
            transpose_rows(inputs, scratch + sample, pitch)
        for lane in range(min(LANES, rows - first)):
            for at in range(0, samples, LANES):
                value = load(scratch + lane * pitch + at)
                chosen = first_lanes(samples - at)
                if skips_zeros:
                    chosen = nonzero(where(chosen, value, 0.0))
                store(values + kept, compress(value, chosen))
                store(target + kept, compress(load(source + at), chosen))
                kept += count_true(chosen)
            starts[first + lane + 1] = kept


@changes_tile
def _multiply_both(builder: Any, weights: Any, gradients: Any, factor: Any, dot: Any) -> Any:
    """The tile, a column of vectors, plus `factor` times the vectors at `gradients`.

    The vector at `dot` gains their products with the tile of `weights`.
    """
    rows = cgutils.unpack_tuple(builder, weights)
    sums = [load(builder, dot)]

    def cell(row: int, column: int, old: Any) -> Any:
        gradient = load(builder, builder.gep(gradients, [cgutils.intp_t(row * LANES)]))
        sums.append(fma(builder, builder.extract_value(rows[row], 0), gradient, sums[-1]))
        if row == len(rows) - 1:
            store(builder, dot, sums[-1])
        return fma(builder, factor, gradient, old)

    return cell


class Operands(NamedTuple):
    """One strip's share of the work. The names are `multiply`'s."""

    weights: Floats
    weights_at: Ints
    pitch: int
    rows: int
    dy: Floats
    samples: int
    values: Floats
    steps: Ints
    starts: Ints
    dots: Floats
    out: Floats
    out_at: Ints
    descend: bool
    factor: float


@inline
def _fetch_strip(row: Floats, vectors_at: Ints) -> None:
    """Fetch a row's six vectors. Where two share a line, every other one will do."""
    prefetch(row + vectors_at[1], 2)
    prefetch(row + vectors_at[3], 2)
    prefetch(row + vectors_at[5], 2)
    if LANES == LINE:
        prefetch(row + vectors_at[0], 2)
        prefetch(row + vectors_at[2], 2)
        prefetch(row + vectors_at[4], 2)


def _strip(vectors: int) -> Callable[[Operands], None]:
    """A function that does all rows of a strip that is `vectors` wide."""

    @inline
    def run(op: Operands) -> None:
        empty = zero_tile(vectors, 1)
        next_dy = op.dy + op.samples * STRIP
        share = (op.samples * STRIP // LINE + op.rows - 1) // op.rows * LINE
        for row in range(op.rows):
            line = op.weights + row * op.pitch
            _fetch_strip(line, op.weights_at + vectors)
            for at in range(row * share, (row + 1) * share, LINE):
                prefetch(next_dy + at, 2)
            if op.descend and op.starts[row] == op.starts[row + 1]:
                continue
            weights = load_tile(empty, tile_rows(empty, line, op.weights_at, vectors))
            sums = empty
            for entry in range(np.int64(op.starts[row]), np.int64(op.starts[row + 1])):
                gradients = op.dy + op.steps[entry]
                factor = splat(op.values[entry])
                sums = _multiply_both(sums, weights, gradients, factor, op.dots + entry * LANES)
            targets = tile_rows(empty, op.out + row * op.pitch, op.out_at, vectors)
            if op.descend:
                sums = scale_onto(sums, targets, splat(op.factor))
            store_tile(sums, targets, LANES)

    return run


_wide = _strip(STRIP_VECTORS)
_middle = _strip(STRIP_VECTORS - 1)
_narrow = _strip(STRIP_VECTORS - 2)


@kernel
def multiply(
    weights: Floats,
    weights_at: Ints,
    pitch: int,
    rows: int,
    bounds: Ints,
    strips: int,
    dy: Floats,
    samples: int,
    values: Floats,
    steps: Ints,
    starts: Ints,
    dots: Floats,
    out: Floats,
    out_at: Ints,
    step: Doubles,
    lr_scale: float,
) -> None:
    """Write the gradient of some rows of weights, and add to `dots`, a vector for each entry.

    Strip n is vectors `bounds[n]` to `bounds[n + 1]`: the most, or up to two fewer. Its gradients
    are the n-th block of `dy`, with a row for each sample. Vector v of a row is at `weights_at[v]`,
    and its result at `out_at[v]`. With a `step`, `out` is the weights, and takes a step of SGD.
    The vectors that follow a strip in `weights_at` are fetched meanwhile.
    """
    for strip in range(strips):
        first = bounds[strip]
        operands = Operands(
            weights=weights,
            weights_at=weights_at + first,
            pitch=pitch,
            rows=rows,
            dy=dy + strip * samples * STRIP,
            samples=samples,
            values=values,
            steps=steps,
            starts=starts,
            dots=dots,
            out=out,
            out_at=out_at + first,
            descend=given(step),
            factor=-step[RATE] * lr_scale if given(step) else 0.0,
        )
        vectors = bounds[strip + 1] - first
        if vectors == STRIP_VECTORS:
            _wide(operands)
        elif vectors == STRIP_VECTORS - 1:
            _middle(operands)
        else:
            _narrow(operands)


@kernel
def total_dots(dots: Floats, steps: Ints, starts: Ints, rows: int, dx: Floats, dx_at: Ints) -> None:
    """Write each listed input's gradient, and clear `dots` for the next rows."""
    for row in range(rows):
        for entry in range(starts[row], starts[row + 1]):
            sample = int(np.uint32(steps[entry]) // np.uint32(STRIP))
            dx[dx_at[sample] + row] = total(load(dots + entry * LANES))
            store(dots + entry * LANES, 0.0)


@kernel
def sum_runs(
    parts: Floats,
    parts_stride: int,
    runs: int,
    pitch: int,
    bias: Floats,
    relu: int,
    y: Floats,
    y_at: Ints,
    samples: int,
    units: int,
) -> None:
    """End a forward pass that was split by rows: add up each sample's sums, `pitch` apart."""
    for sample in range(samples):
        for at in range(0, units, LANES):
            value = sum_parts(parts + sample * parts_stride + at, runs, pitch)
            if given(bias):
                value += load(bias + at)
            if relu:
                value = at_least(value, 0.0)
            store_first(y + y_at[sample] + at, value, units - at)
