"""Decision trees, as ONNX's own operator for them."""

import numpy as np
from onnx import numpy_helper

from mptrain.export.nodes import ML_DOMAIN, Nodes
from mptrain.export.operators import ensemble
from mptrain.export.operators.base import Site
from mptrain.net.layers.ensemble import Ensemble
from mptrain.net.layers.forest import NO_SPLIT, Forest


def _forest(add: Nodes, layer: Forest, site: Site) -> str:
    size = 2**layer.depth
    # The operator holds the trees in its attributes.
    features, thresholds, leaves = (
        numpy_helper.to_array(add.constants.pop(site.own[part])).reshape(-1, size)
        for part in ("features", "thresholds", "leaves")
    )
    channels = site.shapes[0].channels
    features = np.where((features > -1) & (features < channels), features, channels - 1)
    is_leaf, values = _pruned(thresholds, leaves)
    is_reached = np.ones_like(is_leaf)
    is_reached[:, 0] = False
    is_reached[:, 2:] = ~is_leaf[:, 1:size].repeat(2, 1)
    for node in range(2, 2 * size):
        is_reached[:, node] &= is_reached[:, node // 2]
    trees, nodes = np.nonzero(is_reached)
    ends = is_leaf[trees, nodes]
    # The operator counts nodes from 0.
    sums = add(
        "TreeEnsembleRegressor",
        add("Flatten", site.inputs[0]),
        domain=ML_DOMAIN,
        n_targets=layer.members * layer.units,
        nodes_treeids=trees.tolist(),
        nodes_nodeids=(nodes - 1).tolist(),
        nodes_modes=np.where(ends, b"LEAF", b"BRANCH_LEQ").tolist(),
        nodes_featureids=features[trees, nodes % size].astype(int).tolist(),
        nodes_values=thresholds[trees, nodes % size].tolist(),
        nodes_truenodeids=np.where(ends, 0, 2 * nodes - 1).tolist(),
        nodes_falsenodeids=np.where(ends, 0, 2 * nodes).tolist(),
        target_treeids=trees[ends].tolist(),
        target_nodeids=(nodes[ends] - 1).tolist(),
        target_ids=(trees[ends] // layer.trees).tolist(),
        target_weights=values[trees[ends], nodes[ends]].tolist(),
    )
    by_member = add("Reshape", sums, [-1, layer.members, 1, layer.units])
    members = add("Transpose", by_member, perm=[0, 3, 2, 1])
    shapes = [site.shape._replace(width=layer.members)]
    return ensemble.mix(add, Ensemble(), Site([members, *site.inputs[1:]], shapes, site.shape, {}))


def _pruned(thresholds: np.ndarray, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each tree and node: whether all its samples end in its leftmost leaf, and that leaf."""
    is_leaf = np.hstack([thresholds >= np.float32(NO_SPLIT), np.ones(leaves.shape, bool)])
    values = np.hstack([leaves, leaves])
    for node in range(leaves.shape[1] - 1, 0, -1):
        is_leaf[:, node] &= is_leaf[:, 2 * node]
        values[:, node] = values[:, 2 * node]
    return is_leaf, values


IMPLEMENTATIONS = {"forest": _forest}
