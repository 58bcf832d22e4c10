"""Walks down a forest's trees, for a few samples. `binned_forest` is quicker for many.

A step waits for the one before, so eight trees are walked side by side.
"""

import numpy as np

from mptrain.kernels.tree_contract import SIDE_BY_SIDE
from mptrain.runtime.jit import Floats, Ints, given, inline, kernel


@inline
def _feature(features: Floats, node: int, channels: int) -> int:
    """Unsigned, a feature below 0 is out of range too, and reads the last value."""
    return int(np.int64(min(np.uint64(np.int64(features[node])), np.uint64(channels - 1))))


@inline
def _child(
    x: Floats, channels: int, features: Floats, thresholds: Floats, tree: int, node: int
) -> int:
    value = x[_feature(features, tree + node, channels)]
    return 2 * node + int(np.int64(value > thresholds[tree + node]))


@inline
def _walk(
    x: Floats,
    channels: int,
    features: Floats,
    thresholds: Floats,
    leaves: Floats,
    trees: int,
    depth: int,
) -> np.float32:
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
def member_of(folds: Floats, folds_at: Ints, fold_limit: int, members: int, sample: int) -> int:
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
) -> None:
    """Each tensor has `pitch` values for a member: units × trees × 2^depth, and padding."""
    for sample in range(samples):
        for unit in range(units):
            y[y_at[sample] + unit] = 0
    for member in range(members):
        for unit in range(units):
            start = member * pitch + (unit * trees << depth)
            parts = (features + start, thresholds + start, leaves + start)
            for sample in range(samples):
                own = member_of(folds, folds_at, fold_limit, members, sample)
                if own < 0 or own == member:
                    y[y_at[sample] + unit] += _walk(
                        x + x_at[sample], channels, *parts, trees, depth
                    )
    for sample in range(samples):
        if member_of(folds, folds_at, fold_limit, members, sample) < 0:
            for unit in range(units):
                y[y_at[sample] + unit] /= np.float32(members)
