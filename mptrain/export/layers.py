"""A network's layers as nodes."""

from collections.abc import Mapping

import numpy as np

from mptrain.export.nodes import Nodes
from mptrain.export.operators import OPERATORS
from mptrain.export.operators.base import Site
from mptrain.net.graph import Graph


def add_layers(
    add: Nodes,
    graph: Graph,
    tensors: Mapping[str, np.ndarray],
    last: str,
    arrays: Mapping[str, str],
    prefix: str = "",
) -> str:
    """Adds the layers up to `last`, and returns the name of its values.

    `arrays` names the values of each array. `prefix` keeps a second network's names apart.
    """
    values: dict[str, str] = {}
    for name in graph.needed_for([last]):
        layer = graph.layers[name]
        add.scope = prefix + name
        own = {
            part: add.constant(tensors[tensor], prefix + tensor)
            for part, tensor in graph.tensor_names[name].items()
        }
        inputs = [values[source] for source in layer.inputs]
        if name in graph.data_layers:
            inputs = [arrays[graph.data_layers[name].array]]
        site = Site(inputs, graph.input_shapes(name), graph.shapes[name], own)
        values[name] = OPERATORS[layer.kind](add, layer, site)
    return values[last]
