"""Embeddings of ids and of numbers."""

import numpy as np
from onnx import TensorProto

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site
from mptrain.net.layers.embedding import Embedding, Piecewise


def _embedding(add: Nodes, layer: Embedding, site: Site) -> str:
    ids = site.inputs[0]
    known = add("And", add("GreaterOrEqual", ids, 0.0), add("Less", ids, float(layer.count)))
    rows = add("Cast", add("Flatten", add("Where", known, ids, 0.0)), to=TensorProto.INT64)
    weights = add("Cast", known, to=TensorProto.FLOAT)
    vectors = add("Mul", add("Gather", site.own["weight"], rows), weights)
    if layer.mode == "bag":
        found = add("Max", add("ReduceSum", weights, [1]), 1.0)
        vectors = add("Div", add("ReduceSum", vectors, [1]), add("Sqrt", found))
    by_unit = add("Transpose", vectors, perm=[0, 1, 3, 2])
    return add("Reshape", by_unit, [0, site.shape.channels, 1, layer.members])


def _piecewise(add: Nodes, layer: Piecewise, site: Site) -> str:
    places = add("Mul", add("Sub", site.inputs[0], float(layer.low)), layer.bins_per_unit)
    fills = add("Clip", add("Sub", places, np.arange(layer.bins, dtype=np.float32)), 0.0, 1.0)
    by_input = add("Transpose", add("Sub", fills, layer.mean_fill), perm=[2, 1, 0, 3])
    vectors = add("Transpose", add("MatMul", by_input, site.own["weight"]), perm=[2, 1, 3, 0])
    return add("Reshape", vectors, [0, site.shape.channels, 1, layer.members])


IMPLEMENTATIONS = {"embedding": _embedding, "piecewise": _piecewise}
