"""An ensemble's layers. The members lie along the last axis."""

import numpy as np
from onnx import TensorProto

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site, total
from mptrain.net.layers.ensemble import FOLD_LIMIT, MemberDense, MemberMixing
from mptrain.net.layers.weighted import weight_name


def _member_dense(add: Nodes, layer: MemberDense, site: Site) -> str:
    """Each member's dense layer, on members × 1 × units × N so that MatMul takes one at a time."""
    terms = [
        add(
            "MatMul",
            add("Unsqueeze", site.own[weight_name(index)], [1]),
            add("Transpose", x, perm=[3, 2, 1, 0]),
        )
        for index, x in enumerate(site.inputs)
    ]
    if layer.bias:
        terms.append(add("Reshape", site.own["bias"], [-1, 1, layer.units, 1]))
    return add("Transpose", total(add, terms), perm=[3, 2, 1, 0])


def mix(add: Nodes, layer: MemberMixing, site: Site) -> str:
    members = site.shapes[0].width
    matrices = np.ascontiguousarray(layer.mixing(members).swapaxes(1, 2))
    if len(site.inputs) == 1:
        return add("MatMul", site.inputs[0], matrices[-1])
    folds = add("Flatten", site.inputs[1])
    known = add("And", add("GreaterOrEqual", folds, 0.0), add("Less", folds, float(FOLD_LIMIT)))
    remainders = add("Mod", add("Cast", folds, to=TensorProto.INT64), members)
    chosen = add("Where", known, remainders, members)
    return add("MatMul", site.inputs[0], add("Gather", matrices, chosen))


IMPLEMENTATIONS = {"member_dense": _member_dense, "ensemble": mix, "in_fold": mix}
