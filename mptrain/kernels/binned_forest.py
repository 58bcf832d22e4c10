"""Runs a forest on many samples at once, and adds up the leaves in the order of `forest`.

Each value first becomes a byte: the number of thresholds below it. Then one comparison asks a
node's question of a whole block of samples, and the chosen leaves' numbers pass up to the root.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from mptrain.kernels.forest import member_of
from mptrain.kernels.tree_contract import BIN_OFFSET, COLUMN_EDGES, FOREST_BLOCK, SIDE_BY_SIDE
from mptrain.kernels.vector import INT, VectorType, primitive
from mptrain.runtime.jit import Bytes, Floats, Ints, inline, kernel

BYTE = ir.IntType(8)
BLOCK = VectorType("byte for each sample", ir.VectorType(BYTE, FOREST_BLOCK))
POINTER = types.CPointer(types.uint8)


@primitive(BLOCK(types.int64))
def _all(builder: Any, number: Any) -> Any:
    first = builder.insert_element(BLOCK.llvm(None), builder.trunc(number, BYTE), INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, FOREST_BLOCK)(0))


@primitive(BLOCK(POINTER))
def _load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, BLOCK.llvm.as_pointer()), align=1)


@primitive(types.void(POINTER, BLOCK))
def _store(builder: Any, pointer: Any, block: Any) -> None:
    builder.store(block, builder.bitcast(pointer, BLOCK.llvm.as_pointer()), align=1)


@primitive(BLOCK(BLOCK, BLOCK))
def _sum(builder: Any, one: Any, other: Any) -> Any:
    return builder.add(one, other)


@primitive(BLOCK(BLOCK, BLOCK, BLOCK, BLOCK))
def _where_above(builder: Any, bins: Any, rank: Any, right: Any, left: Any) -> Any:
    return builder.select(builder.icmp_signed(">", bins, rank), right, left)


@inline
def _choose(bins: Bytes, places: Ints, ranks: Bytes, node: int, left: Any, right: Any) -> Any:
    return _where_above(_load(bins + places[node]), _all(ranks[node]), right, left)


@inline
def _leaf_numbers(bins: Bytes, places: Ints, ranks: Bytes, depth: int, nodes: Bytes) -> Any:
    """The leaf of one tree that each sample reaches. The lowest two levels go together."""
    zero, one, two, three = _all(0), _all(1), _all(2), _all(3)
    first = zero
    if ranks[0]:  # The tree is symmetric, and its places 1 to `depth` have each level's question.
        for level in range(1, depth + 1):
            first = _sum(_sum(first, first), _choose(bins, places, ranks, level, zero, one))
        return first
    quarter = 1 << (depth - 2)
    for node in range(quarter, 2 * quarter):
        lower = _choose(bins, places, ranks, 2 * node, zero, one)
        higher = _choose(bins, places, ranks, 2 * node + 1, two, three)
        chosen = _choose(bins, places, ranks, node, lower, higher)
        _store(nodes + node * FOREST_BLOCK, _sum(first, chosen))
        first = _sum(first, _all(4))
    for node in range(quarter - 1, 0, -1):
        children = nodes + 2 * node * FOREST_BLOCK
        lower, higher = _load(children), _load(children + FOREST_BLOCK)
        _store(nodes + node * FOREST_BLOCK, _choose(bins, places, ranks, node, lower, higher))
    return _load(nodes + FOREST_BLOCK)


@inline
def _fill_bins(
    x: Floats, x_at: Ints, count: int, columns: Ints, edges: Floats, bins: Bytes, values: Floats
) -> None:
    """A binary search of each column's edges, which are filled up with infinities.

    Each step waits for the last, so all the samples take it in turn.
    """
    for column in range(columns[0]):
        own = bins + column * FOREST_BLOCK
        for sample in range(count):
            values[sample] = x[x_at[sample] + columns[2 * column + 1]]
        _store(own, _all(0))
        step = int(np.int64(columns[2 * column + 2]))
        while step:
            ahead = edges + (column * (COLUMN_EDGES + 1) + step - 1)
            for sample in range(count):
                own[sample] += step * np.int64(values[sample] > ahead[own[sample]])
            step >>= 1
        _store(own, _sum(_load(own), _all(BIN_OFFSET)))


@inline
def _add_leaves(sums: Floats, count: int, leaves: Floats, size: int, trees: int, at: Bytes) -> None:
    if trees < SIDE_BY_SIDE:
        for tree in range(trees):
            for sample in range(count):
                sums[sample] += leaves[tree * size + at[tree * FOREST_BLOCK + sample]]
        return
    for sample in range(count):
        total = sums[sample]
        for tree in range(SIDE_BY_SIDE):
            total += (leaves + tree * size)[at[tree * FOREST_BLOCK + sample]]
        sums[sample] = total


@kernel
def forward(
    x: Floats,
    x_at: Ints,
    y: Floats,
    y_at: Ints,
    folds: Floats,
    folds_at: Ints,
    fold_limit: int,
    columns: Ints,
    edges: Floats,
    places: Ints,
    ranks: Bytes,
    leaves: Floats,
    members: int,
    units: int,
    trees: int,
    depth: int,
    samples: int,
    sums: Floats,
    scratch: Bytes,
) -> None:
    """`BinnedForest` describes the five tables.

    `sums` has FOREST_BLOCK places. So has `scratch`, for each of SIDE_BY_SIDE trees, of
    2^depth nodes, and of the columns.
    """
    size = 1 << depth
    nodes = scratch + SIDE_BY_SIDE * FOREST_BLOCK
    bins = nodes + size * FOREST_BLOCK
    for first in range(0, samples, FOREST_BLOCK):
        count = min(FOREST_BLOCK, samples - first)
        block = range(first, first + count)
        _fill_bins(x, x_at + first, count, columns, edges, bins, sums)
        for sample in block:
            for unit in range(units):
                y[y_at[sample] + unit] = 0
        for member in range(members):
            for unit in range(units):
                for sample in range(count):
                    sums[sample] = 0
                for tree in range(0, trees, SIDE_BY_SIDE):
                    start = ((member * units + unit) * trees + tree) * size
                    together = min(SIDE_BY_SIDE, trees - tree)
                    for number in range(together):
                        at = start + number * size
                        reached = _leaf_numbers(bins, places + at, ranks + at, depth, nodes)
                        _store(scratch + number * FOREST_BLOCK, reached)
                    _add_leaves(sums, count, leaves + start, size, together, scratch)
                for sample in block:
                    own = member_of(folds, folds_at, fold_limit, members, sample)
                    if own < 0 or own == member:
                        y[y_at[sample] + unit] += sums[sample - first]
        for sample in block:
            if member_of(folds, folds_at, fold_limit, members, sample) < 0:
                for unit in range(units):
                    y[y_at[sample] + unit] /= np.float32(members)
