"""Walks a forest's trees.

Each step down a tree waits for the one before, so eight trees are walked side by side. They take
all samples in turn, and so stay in the cache.
"""

import numpy as np

from mptrain.kernels.tree_contract import SIDE_BY_SIDE
from mptrain.runtime.jit import Floats, Ints, given, inline, kernel


@inline
def _child(x: Floats, last: int, features: Floats, thresholds: Floats, tree: int, node: int) -> int:
    """The next node. Unsigned, a feature below 0 is out of range too, and reads the last value."""
    feature = min(np.uint64(np.int64(features[tree + node])), np.uint64(last))
    return 2 * node + np.int64(x[feature] > thresholds[tree + node])


@inline
def _one_tree(
    x: Floats, last: int, features: Floats, thresholds: Floats, leaves: Floats, size: int
) -> float:
    node = 1
    while node < size:
        node = _child(x, last, features, thresholds, 0, node)
    return leaves[node - size]


@inline
def _eight_trees(
    x: Floats, last: int, features: Floats, thresholds: Floats, leaves: Floats, size: int
) -> float:
    a = b = c = d = e = f = g = h = 1
    level = 1
    while level < size:
        a = _child(x, last, features, thresholds, 0, a)
        b = _child(x, last, features, thresholds, size, b)
        c = _child(x, last, features, thresholds, 2 * size, c)
        d = _child(x, last, features, thresholds, 3 * size, d)
        e = _child(x, last, features, thresholds, 4 * size, e)
        f = _child(x, last, features, thresholds, 5 * size, f)
        g = _child(x, last, features, thresholds, 6 * size, g)
        h = _child(x, last, features, thresholds, 7 * size, h)
        level *= 2
    first = (leaves[a - size] + leaves[b]) + (leaves[size + c] + leaves[2 * size + d])
    second = leaves[3 * size + e] + leaves[4 * size + f]
    return first + (second + (leaves[5 * size + g] + leaves[6 * size + h]))


@inline
def _member_of(folds: Floats, folds_at: Ints, fold_limit: int, members: int, sample: int) -> int:
    """The one member that predicts the sample, or −1 if all do."""
    if given(folds) and 0 <= folds[folds_at[sample]] < fold_limit:
        return np.int32(folds[folds_at[sample]]) % np.int32(members)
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
    size = 1 << depth
    for sample in range(samples):
        for unit in range(units):
            y[y_at[sample] + unit] = 0
    for member in range(members):
        for unit in range(units):
            tree = 0
            while tree < trees:
                at = member * pitch + (unit * trees + tree) * size
                is_whole = tree + SIDE_BY_SIDE <= trees
                for sample in range(samples):
                    own = _member_of(folds, folds_at, fold_limit, members, sample)
                    if own >= 0 and own != member:
                        continue
                    row = x + x_at[sample]
                    walk = (row, channels - 1, features + at, thresholds + at, leaves + at, size)
                    y[y_at[sample] + unit] += _eight_trees(*walk) if is_whole else _one_tree(*walk)
                tree += SIDE_BY_SIDE if is_whole else 1
    for sample in range(samples):
        if _member_of(folds, folds_at, fold_limit, members, sample) < 0:
            for unit in range(units):
                y[y_at[sample] + unit] /= np.float32(members)
