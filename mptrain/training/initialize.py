"""The tensors that a run starts from: drawn, measured on the data, or taken from another model."""

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.model import Model
from mptrain.settings.groups import NetworkSettings
from mptrain.training.backbone import network_on, pretrained_tensors
from mptrain.training.head import Head
from mptrain.training.whitening import is_whitening, whitening_tensors

Tensors = dict[str, np.ndarray]


def starting_tensors(
    graph: Graph, head: Head, network: NetworkSettings, seed: int, data: Dataset
) -> Tensors:
    """The drawn weights, the data's statistics, and over them what --init-from gives."""
    tensors = graph.initial_tensors(seed)
    preprocessing = data.preprocessing
    fixed = head.tensors(graph)
    taken = pretrained_tensors(graph, network_on(network, preprocessing))
    if network.init_from:
        # It loads the reader of tables, which most runs never need.
        from mptrain.training.warm_start.inherit import inherited_tensors

        run = Model(graph, preprocessing, tensors)
        taken |= inherited_tensors(network.init_from, run, fixed, taken)
    taken |= head.measured_tensors(graph, data, taken if network.init_from else None)
    for name, layer in graph.data_layers.items():
        if graph.tensor_names[name] and f"{name}.mean" not in taken:
            if layer.array in preprocessing.labels:
                raise InputError(f"layer {name}: class labels cannot be normalised")
            measured = data.statistics(layer.array, layer.normalize == "standard")
            for tensor, values in zip(graph.tensor_names[name].values(), measured, strict=False):
                tensors[tensor][...] = values
    tensors |= taken
    for name, own in graph.tensor_names.items():
        if is_whitening(graph, name) and own["weight"] not in taken:
            tensors |= whitening_tensors(graph, name, tensors, data)
    return tensors | fixed
