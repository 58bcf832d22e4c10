"""Runs a forest's trees, in one of two ways that add up the same leaves in the same order.

For a few samples it walks down each tree. A step waits for the one before, so eight trees are
walked side by side. For many samples it is quicker to ask every node's question of a whole vector
of them, and to pass the chosen leaves up to the root.
"""

import numpy as np

from mptrain.kernels.tree_contract import FOREST_BLOCK, SIDE_BY_SIDE
from mptrain.kernels.vector import Vector, load, splat, store, where
from mptrain.runtime.jit import Floats, Ints, given, inline, kernel
from mptrain.runtime.target import LANES

# A tree's nodes double with each level, and a walk grows by one step.
MAX_ASKED_DEPTH = 7 if LANES == 16 else 6 if LANES == 8 else 5
MIN_ASKED_SAMPLES = 2 * LANES


@inline
def _feature(features: Floats, node: int, channels: int) -> int:
    """Unsigned, a feature below 0 is out of range too, and reads the last value."""
    return np.int64(min(np.uint64(np.int64(features[node])), np.uint64(channels - 1)))


@inline
def _child(
    x: Floats, channels: int, features: Floats, thresholds: Floats, tree: int, node: int
) -> int:
    value = x[_feature(features, tree + node, channels)]
    return 2 * node + np.int64(value > thresholds[tree + node])


@inline
def _walk(
    x: Floats,
    channels: int,
    features: Floats,
    thresholds: Floats,
    leaves: Floats,
    trees: int,
    depth: int,
) -> float:
    """The sum of one sample's leaves in some trees."""
    size = 1 << depth
    total = np.float32(0)
    for _ in range(trees // SIDE_BY_SIDE):
        a = b = c = d = e = f = g = h = 1
        for _ in range(depth):
            a = _child(x, channels, features, thresholds, 0, a)
            b = _child(x, channels, features, thresholds, size, b)
            c = _child(x, channels, features, thresholds, 2 * size, c)
            d = _child(x, channels, features, thresholds, 3 * size, d)
            e = _child(x, channels, features, thresholds, 4 * size, e)
            f = _child(x, channels, features, thresholds, 5 * size, f)
            g = _child(x, channels, features, thresholds, 6 * size, g)
            h = _child(x, channels, features, thresholds, 7 * size, h)
        total = total + leaves[a - size] + leaves[b] + leaves[size + c] + leaves[2 * size + d]
        total = total + leaves[3 * size + e] + leaves[4 * size + f]
        total = total + leaves[5 * size + g] + leaves[6 * size + h]
        features = features + SIDE_BY_SIDE * size
        thresholds = thresholds + SIDE_BY_SIDE * size
        leaves = leaves + SIDE_BY_SIDE * size
    for tree in range(trees % SIDE_BY_SIDE):
        node = 1
        for _ in range(depth):
            node = _child(x, channels, features, thresholds, tree * size, node)
        total += leaves[tree * size + node - size]
    return total


@inline
def _choose(values: Floats, threshold: Vector, left: Vector, right: Vector) -> Vector:
    return where(load(values) > threshold, right, left)


@inline
def _ask(
    columns: Floats,
    channels: int,
    features: Floats,
    thresholds: Floats,
    leaves: Floats,
    size: int,
    nodes: Floats,
    count: int,
) -> None:
    """Give each inner node the leaf that each sample would reach from it. `columns` and `nodes`
    have FOREST_BLOCK places for each channel and node. The lowest two levels go together."""
    for node in range(size // 4, size // 2):
        top = columns + FOREST_BLOCK * _feature(features, node, channels)
        left = columns + FOREST_BLOCK * _feature(features, 2 * node, channels)
        right = columns + FOREST_BLOCK * _feature(features, 2 * node + 1, channels)
        of_top = splat(thresholds[node])
        of_left = splat(thresholds[2 * node])
        of_right = splat(thresholds[2 * node + 1])
        own = leaves + (4 * node - size)
        a, b, c, d = splat(own[0]), splat(own[1]), splat(own[2]), splat(own[3])
        for at in range(0, count, LANES):
            lower = _choose(left + at, of_left, a, b)
            higher = _choose(right + at, of_right, c, d)
            store(nodes + node * FOREST_BLOCK + at, _choose(top + at, of_top, lower, higher))
    for node in range(size // 4 - 1, 0, -1):
        top = columns + FOREST_BLOCK * _feature(features, node, channels)
        of_top = splat(thresholds[node])
        children = nodes + 2 * node * FOREST_BLOCK
        for at in range(0, count, LANES):
            lower, higher = load(children + at), load(children + FOREST_BLOCK + at)
            store(nodes + node * FOREST_BLOCK + at, _choose(top + at, of_top, lower, higher))


@inline
def _member_of(folds: Floats, folds_at: Ints, fold_limit: int, members: int, sample: int) -> int:
    """The one member that predicts the sample, or −1 if all do."""
    if given(folds) and 0 <= folds[folds_at[sample]] < fold_limit:
        return int(folds[folds_at[sample]]) % members
    return -1


@kernel
def forward(
    x: Floats,
    x_at: Ints,
    y: Floats,
    y_at: Ints,
    folds: Floats,
    folds_at: Ints,
    fold_limit: int,
    features: Floats,
    thresholds: Floats,
    leaves: Floats,
    pitch: int,
    members: int,
    units: int,
    trees: int,
    depth: int,
    channels: int,
    samples: int,
    scratch: Floats,
) -> None:
    """Each tensor has `pitch` values for a member: units × trees × 2^depth, and padding.

    `scratch` has FOREST_BLOCK values for each channel, and for each of 2^(depth − 1) nodes.
    """
    size = 1 << depth
    nodes = scratch + channels * FOREST_BLOCK
    for first in range(0, samples, FOREST_BLOCK):
        count = min(FOREST_BLOCK, samples - first)
        block = range(first, first + count)
        is_asked = count >= MIN_ASKED_SAMPLES and 2 <= depth <= MAX_ASKED_DEPTH
        for sample in block:
            is_asked &= _member_of(folds, folds_at, fold_limit, members, sample) < 0
            for unit in range(units):
                y[y_at[sample] + unit] = 0
            for channel in range(channels if is_asked else 0):
                scratch[channel * FOREST_BLOCK + sample - first] = x[x_at[sample] + channel]
        for member in range(members):
            for unit in range(units):
                start = member * pitch + unit * trees * size
                if is_asked:
                    # No tree has a node 0, so that holds the sums.
                    for at in range(0, count, LANES):
                        store(nodes + at, splat(0.0))
                    for tree in range(start, start + trees * size, size):
                        parts = (features + tree, thresholds + tree, leaves + tree)
                        _ask(scratch, channels, *parts, size, nodes, count)
                        for at in range(0, count, LANES):
                            store(nodes + at, load(nodes + at) + load(nodes + FOREST_BLOCK + at))
                    for sample in block:
                        y[y_at[sample] + unit] += nodes[sample - first]
                    continue
                parts = (features + start, thresholds + start, leaves + start)
                for sample in block:
                    own = _member_of(folds, folds_at, fold_limit, members, sample)
                    if own < 0 or own == member:
                        total = _walk(x + x_at[sample], channels, *parts, trees, depth)
                        y[y_at[sample] + unit] += total
        for sample in block:
            if _member_of(folds, folds_at, fold_limit, members, sample) < 0:
                for unit in range(units):
                    y[y_at[sample] + unit] /= np.float32(members)
