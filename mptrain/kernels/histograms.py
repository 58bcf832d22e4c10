"""Histograms of gradients, and the best split that they show.

A table's columns are binned into bytes, and stored in *groups* of LANES columns, row by row. A
histogram has a *cell* for each group, bin and lane, in that order, so one vector scans the splits
of a whole group. A cell is two whole numbers in 64 bits: the sum of gradients above, and that of
hessians below. One addition updates both, and sums are exact.

A column's `carry` is 1 if its bins are in order, so that a split parts those up to a bin from
the later ones. It is 0 for categories, where a split parts one bin from all others. Bin 0 then
holds the rows that have none of the categories.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from mptrain.kernels.tree_contract import NO_CELL
from mptrain.kernels.vector import (
    FLOATS,
    INT,
    VECTOR,
    first_true,
    fma,
    largest,
    load,
    primitive,
    shuffle,
    splat,
    store,
    where,
)
from mptrain.runtime.jit import Bytes, Floats, Ints, Longs, inline, kernel
from mptrain.runtime.target import LANES


def _halves(first: int) -> Any:
    @primitive(VECTOR(types.CPointer(types.int64)))
    def load_halves(builder: Any, cells: Any) -> Any:
        words = ir.VectorType(INT, 2 * LANES)
        both = builder.load(builder.bitcast(cells, words.as_pointer()), align=8)
        own = shuffle(builder, both, both, list(range(first, 2 * LANES, 2)))
        return builder.sitofp(own, FLOATS)

    return load_halves


_load_hessians = _halves(0)
_load_gradients = _halves(1)


@inline
def gradient_of(cell: int) -> int:
    return cell >> 32


@inline
def hessian_of(cell: int) -> int:
    return cell & 0xFFFFFFFF


@inline
def _add_four(cells: Longs, bins: Bytes, lane: int, value: int) -> None:
    cells[bins[lane] * LANES + lane] += value
    cells[bins[lane + 1] * LANES + lane + 1] += value
    cells[bins[lane + 2] * LANES + lane + 2] += value
    cells[bins[lane + 3] * LANES + lane + 3] += value


@kernel
def build(
    histogram: Longs,
    bins: Bytes,
    bins_at: Longs,
    cells_at: Longs,
    widths: Longs,
    groups: int,
    values: Longs,
    rows: Ints,
    count: int,
) -> None:
    """Sum the `values` of some rows, a group at a time, so that its cells stay in the cache."""
    for group in range(groups):
        cells = histogram + cells_at[group]
        for cell in range(cells_at[group + 1] - cells_at[group]):
            cells[cell] = 0
        own = bins + bins_at[group]
        width = widths[group]
        for place in range(count):
            row = rows[place]
            value = values[row]
            _add_four(cells, own + row * LANES, 0, value)
            if LANES > 4 and width > 4:
                _add_four(cells, own + row * LANES, 4, value)
            if LANES > 8 and width > 8:
                _add_four(cells, own + row * LANES, 8, value)
            if LANES > 12 and width > 12:
                _add_four(cells, own + row * LANES, 12, value)


@kernel
def add_gains(
    gains: Floats,
    histogram: Longs,
    cells_at: Longs,
    carries: Floats,
    groups: int,
    total: int,
    l2: float,
    least: float,
) -> None:
    """Add what a split at each cell gains. It gains 0 if a side's hessians are under `least`."""
    gradient = splat(gradient_of(total))
    hessian = splat(hessian_of(total))
    unsplit = gradient * gradient / (hessian + l2)
    for group in range(groups):
        carry = load(carries + group * LANES)
        left_gradient = splat(0.0)
        left_hessian = splat(0.0)
        for cell in range(cells_at[group], cells_at[group + 1], LANES):
            left_gradient = fma(left_gradient, carry, _load_gradients(histogram + cell))
            left_hessian = fma(left_hessian, carry, _load_hessians(histogram + cell))
            right_gradient = gradient - left_gradient
            right_hessian = hessian - left_hessian
            left = left_hessian + l2
            right = right_hessian + l2
            both = fma(left_gradient * left_gradient, right, right_gradient * right_gradient * left)
            smaller = where(left_hessian < right_hessian, left_hessian, right_hessian)
            gain = where(smaller >= least, both / (left * right) - unsplit, 0.0)
            store(gains + cell, load(gains + cell) + gain)


@kernel
def best_cell(
    gains: Floats,
    cells_at: Longs,
    carries: Floats,
    groups: int,
    preferences: Floats,
    earned: Floats,
    noise: Floats,
    column_share: float,
    jitter: float,
) -> int:
    """The cell of the highest gain, if any gains, among a random share of the columns.

    Each gain first loses a random part, of up to `jitter`, and is multiplied by its column's
    preference. `noise` has a draw from 0 to 1 for each cell, and then for each column. The gain of
    the best is added to what its column has `earned`, and all gains are left at zero.
    """
    best = NO_CELL
    column = 0
    record = np.float32(0)
    for group in range(groups):
        start = cells_at[group]
        store(gains + start, load(gains + start) * load(carries + group * LANES))
        highest = splat(0.0)
        places = splat(0.0)
        place = splat(0.0)
        for cell in range(start, cells_at[group + 1], LANES):
            gain = load(gains + cell) * fma(load(noise + cell), -jitter, 1.0)
            store(gains + cell, splat(0.0))
            places = where(gain > highest, place, places)
            highest = where(gain > highest, gain, highest)
            place += LANES
        draws = load(noise + cells_at[groups] + group * LANES)
        highest *= load(preferences + group * LANES)
        # A column that is not drawn still serves if no other gains.
        highest = where(draws < column_share, highest, highest * 1e-6)
        if largest(highest) > record:
            record = largest(highest)
            lane = first_true(highest == record)
            column = group * LANES + lane
            store(gains + start, places)
            best = start + np.int64(gains[start + lane]) + lane
            store(gains + start, splat(0.0))
    earned[column] += record / preferences[column]
    return best
