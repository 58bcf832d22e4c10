"""Gradient boosting: grows trees level by level, from the histograms of `histograms`.

Nodes are numbered as in a forest, from 1 at the root. Only the smaller child's histogram is
built; the other's is what that leaves of its parent's.
"""

import numpy as np

from mptrain.kernels.functions import at_least, exp, log, sigmoid
from mptrain.kernels.histograms import add_gains, best_cell, build, gradient_of, hessian_of
from mptrain.kernels.tree_contract import (
    LOGISTIC,
    NO_CELL,
    NODE_WORDS,
    OFFSET_BITS,
    POISSON,
    QUANTILE,
    SOFTMAX,
    SQUARED,
)
from mptrain.kernels.vector import load, magnitude, splat, store, total, where
from mptrain.runtime.jit import Bytes, Floats, Ints, Longs, inline, kernel
from mptrain.runtime.target import LANES

# What all rows' hessians, and the sizes of their gradients, are scaled to add up to.
RANGE = 2.0**30
# The fields of a node: its rows in `order`, their sum, and the slot of their histogram. A row goes
# right if its bin, which starts at COLUMN in `bins`, is among WIDTH bins from LOW.
START, STOP, SUM, SLOT, COLUMN, LOW, WIDTH = range(7)


@inline
def _offset(key: int) -> int:
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(mixed >> np.uint64(64 - OFFSET_BITS)))


@inline
def _normalisers(scores: Floats, out: Floats, units: int, rows: int) -> None:
    """The logarithm of each row's sum of exponentials."""
    for row in range(0, rows, LANES):
        peak = load(scores + row)
        for unit in range(1, units):
            peak = at_least(load(scores + unit * rows + row), peak)
        sums = splat(0.0)
        for unit in range(units):
            sums += exp(load(scores + unit * rows + row) - peak)
        store(out + row, peak + log(sums))


@inline
def _derivatives(
    loss: int,
    level: float,
    scores: Floats,
    targets: Floats,
    weights: Floats,
    draws: Floats,
    row_share: float,
    scratch: Floats,
    rows: int,
) -> tuple[float, float]:
    """Write the drawn rows' gradients and hessians, and return the factors to whole numbers."""
    sizes = splat(0.0)
    hessians = splat(0.0)
    for row in range(0, rows, LANES):
        score = load(scores + row)
        target = load(targets + row)
        hessian = splat(1.0)
        if loss == SQUARED:
            gradient = score - target
        elif loss == QUANTILE:
            gradient = where(score == target, 0.0, where(score > target, 1.0 - level, -level))
        elif loss == POISSON:
            hessian = exp(score)
            gradient = hessian - target
        else:
            chance = (
                sigmoid(score) if loss == LOGISTIC else exp(score - load(scratch + 2 * rows + row))
            )
            hessian = at_least(chance * (1.0 - chance), 1e-7)
            gradient = chance - target
        weight = where(load(draws + row) < row_share, load(weights + row), 0.0)
        store(scratch + row, gradient * weight)
        store(scratch + rows + row, hessian * weight)
        sizes += magnitude(gradient * weight)
        hessians += hessian * weight
    return RANGE / max(total(sizes), 1e-15), RANGE / max(total(hessians), 1e-15)


@inline
def _goes_right(bins: Bytes, node: Longs, row: int) -> int:
    """1 or 0. Unsigned, a bin below LOW is past the width too."""
    above = np.uint64(bins[node[COLUMN] + row * LANES] - node[LOW])
    return int(np.int64(above < np.uint64(node[WIDTH])))


@inline
def _set_split(
    node: Longs, cell: int, histogram: Longs, bins_at: Longs, cells_at: Longs, carries: Floats
) -> int:
    """Give the node the split at a cell, and return the sum of the rows that go right."""
    group = 0
    while cells_at[group + 1] <= cell:
        group += 1
    lane = cell % LANES
    node[COLUMN] = bins_at[group] + lane
    node[LOW] = (cell - cells_at[group]) // LANES
    if not carries[group * LANES + lane]:
        node[WIDTH] = 1
        return histogram[cell]
    node[LOW] += 1
    node[WIDTH] = 256
    right = 0
    for later in range(cell + LANES, cells_at[group + 1], LANES):
        right += histogram[later]
    return right


@kernel
def partition(bins: Bytes, node: Longs, order: Ints, spare: Ints) -> int:
    """Put the node's left rows before its right ones, in their order; return where those begin."""
    column = bins + node[COLUMN]
    low = node[LOW]
    width = np.uint64(node[WIDTH])
    middle = node[START]
    rights = 0
    for place in range(node[START], node[STOP]):
        row = order[place]
        side = int(np.int64(np.uint64(column[row * LANES] - low) < width))
        order[middle] = row
        spare[rights] = row
        middle += 1 - side
        rights += side
    for place in range(rights):
        order[middle + place] = spare[place]
    return middle


@kernel
def add_tree(
    bins: Bytes, nodes: Longs, leaves: Floats, depth: int, scores: Floats, rows: int
) -> None:
    """Add each row's leaf to its score. Four rows are walked side by side."""
    size = 1 << depth
    for row in range(0, rows, 4):
        a = b = c = d = 1
        for _ in range(depth):
            a = 2 * a + _goes_right(bins, nodes + a * NODE_WORDS, row)
            b = 2 * b + _goes_right(bins, nodes + b * NODE_WORDS, row + 1)
            c = 2 * c + _goes_right(bins, nodes + c * NODE_WORDS, row + 2)
            d = 2 * d + _goes_right(bins, nodes + d * NODE_WORDS, row + 3)
        scores[row] += leaves[a - size]
        scores[row + 1] += leaves[b - size]
        scores[row + 2] += leaves[c - size]
        scores[row + 3] += leaves[d - size]


@kernel
def boost(
    bins: Bytes,
    bins_at: Longs,
    cells_at: Longs,
    widths: Longs,
    carries: Floats,
    groups: int,
    targets: Floats,
    weights: Floats,
    scores: Floats,
    units: int,
    rows: int,
    loss: int,
    level: float,
    rate: float,
    largest_step: float,
    depth: int,
    symmetric: int,
    l2: float,
    least_rows: float,
    row_share: float,
    column_share: float,
    jitter: float,
    preferences: Floats,
    earned: Floats,
    noise: Floats,
    key: int,
    rounds: int,
    cells: Ints,
    leaves: Floats,
    histograms: Longs,
    gains: Floats,
    scratch: Floats,
    values: Longs,
    order: Ints,
    nodes: Longs,
) -> None:
    """Grow a tree for each unit in each round, and add it to the `scores` of all rows.

    `targets` and `scores` are units × rows, and `rows` is a multiple of LANES. A row of weight 0
    is only scored. The results `cells` and `leaves` are rounds × units × 2^depth. In a `symmetric`
    tree, the nodes of a level share one split. The last six arrays are room to work in: 2^(depth−1)
    histograms, a zero for each cell, 3, 1 and 2 values for each row, and 2^(depth+1) nodes.
    """
    size = 1 << depth
    pitch = cells_at[groups]
    for tree in range(rounds * units):
        unit = tree % units
        if loss == SOFTMAX and not unit:
            _normalisers(scores, scratch + 2 * rows, units, rows)
        own = scores + unit * rows
        seed = (key + tree) * size
        draws = noise + _offset(seed)
        to_gradient, to_hessian = _derivatives(
            loss, level, own, targets + unit * rows, weights, draws, row_share, scratch, rows
        )
        count = 0
        whole = 0
        for row in range(rows):
            value = int(scratch[row] * np.float32(to_gradient)) << 32
            value += int(scratch[rows + row] * np.float32(to_hessian))
            values[row] = value
            whole += value
            order[count] = row
            count += value != 0
        root = nodes + NODE_WORDS
        root[START], root[STOP], root[SUM], root[SLOT] = 0, count, whole, 0
        build(histograms, bins, bins_at, cells_at, widths, groups, values, order, count)
        ridge = l2 * to_hessian
        least = least_rows * RANGE / max(count, 1)
        cell = NO_CELL
        for number in range(1, size):
            node = nodes + number * NODE_WORDS
            if not (symmetric and number & (number - 1)):
                for other in range(number, 2 * number if symmetric else number + 1):
                    sums = nodes[other * NODE_WORDS + SUM]
                    if hessian_of(sums) >= 2 * least:
                        counted = histograms + nodes[other * NODE_WORDS + SLOT] * pitch
                        add_gains(gains, counted, cells_at, carries, groups, sums, ridge, least)
                cell = NO_CELL
                if symmetric or hessian_of(node[SUM]) >= 2 * least:
                    draws = noise + _offset(seed + number)
                    cell = best_cell(
                        gains,
                        cells_at,
                        carries,
                        groups,
                        preferences,
                        earned,
                        draws,
                        column_share,
                        jitter,
                    )
            histogram = histograms + node[SLOT] * pitch
            parted = 0
            if cell != NO_CELL and hessian_of(node[SUM]) >= 2 * least:
                parted = _set_split(node, cell, histogram, bins_at, cells_at, carries)
            splits = min(hessian_of(parted), hessian_of(node[SUM] - parted)) >= least / 2
            if not splits:
                parted, node[COLUMN], node[WIDTH] = 0, 0, 0
            cells[tree * size + number] = cell if splits else NO_CELL
            left = nodes + 2 * number * NODE_WORDS
            right = left + NODE_WORDS
            left[START], left[STOP], left[SLOT] = node[START], node[STOP], node[SLOT]
            right[START], right[STOP], right[SLOT] = node[STOP], node[STOP], node[SLOT]
            left[SUM], right[SUM] = node[SUM] - parted, parted
            if not splits or 2 * number >= size:
                continue
            left[STOP] = right[START] = partition(bins, node, order, order + rows)
            small = left if left[STOP] - left[START] < right[STOP] - right[START] else right
            small[SLOT] = number
            built = histograms + number * pitch
            count = small[STOP] - small[START]
            build(
                built, bins, bins_at, cells_at, widths, groups, values, order + small[START], count
            )
            for place in range(pitch):
                histogram[place] -= built[place]
        for leaf in range(size):
            sums = nodes[(size + leaf) * NODE_WORDS + SUM]
            step = gradient_of(sums) / to_gradient / (hessian_of(sums) / to_hessian + l2)
            leaves[tree * size + leaf] = -rate * min(max(step, -largest_step), largest_step)
        add_tree(bins, nodes, leaves + tree * size, depth, own, rows)
