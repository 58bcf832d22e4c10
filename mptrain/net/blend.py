"""Finds the networks in a table's model that blends them with trees or a linear model."""

from dataclasses import replace

import msgspec

from mptrain.net.graph import Graph
from mptrain.net.model import Model

# The frozen dense layer that weighs the members. If the networks are among them, they are its
# first input, and the loss still has its third.
BLEND = "blend"


def is_blend(model: Model) -> bool:
    graph = model.graph
    table = model.preprocessing.table
    if not (table and table.features and graph.has_loss and graph.output == BLEND):
        return False
    specs = [graph.tensors[name] for name in graph.tensor_names[BLEND].values()]
    return bool(specs) and not any(spec.lr_scale for spec in specs)


def networks_of(model: Model) -> Model | None:
    """The model as its block loop left it. None for a blend that has left the networks out."""
    if not is_blend(model):
        return model
    graph = model.graph
    name, loss = next(iter(graph.loss_layers.items()))
    if len(loss.inputs) < 3:
        return None
    inputs = (graph.layers[BLEND].inputs[0], *loss.inputs[1:])
    layers = {own: graph.layers[own] for own in graph.needed_for(inputs)}
    networks = Graph(layers | {name: msgspec.structs.replace(loss, inputs=inputs)})
    tensors = {key: model.tensors[key] for key in networks.tensors}
    return replace(model, graph=networks, tensors=tensors, intervals=None, verdict=None)
