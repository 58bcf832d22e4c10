"""Joins the networks and the other members into one graph."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from mptrain.net.blend import BLEND
from mptrain.net.graph import Graph
from mptrain.net.layers.ensemble import ensemble_layers
from mptrain.net.layers.weighted import Dense, weight_name
from mptrain.net.model import Model
from mptrain.tasks.table.members.objective import Objective
from mptrain.tasks.table.members.rows import Member, Wiring


def folds_of(networks: Graph) -> int:
    last = list(ensemble_layers(networks.layers))[-1]
    return networks.input_shapes(last)[0].width


def wiring_of(networks: Graph, name: str) -> Wiring:
    """A member's place beside the networks. Its name is changed if one of their layers has it."""
    while any(layer == name or layer.startswith(f"{name}_") for layer in networks.layers):
        name += "-"
    features = next(key for key, layer in networks.data_layers.items() if layer.array == "x")
    last = list(ensemble_layers(networks.layers).values())[-1]
    return Wiring(name, features, last.inputs[1:])


def assembled(
    networks: Model, members: Sequence[Member], weights: np.ndarray, objective: Objective
) -> Model:
    """The blend as a model. The first weight is the networks'; what has none is left out."""
    if not weights[1:].any():
        return networks
    graph = networks.graph
    ((loss_name, loss),) = graph.loss_layers.items()
    layers = {name: layer for name, layer in graph.layers.items() if name != loss_name}
    tensors = dict(networks.tensors)
    outputs = len(objective.offsets)
    matrices = {graph.output: weights[0] * np.eye(outputs)} if weights[0] else {}
    for member, weight in zip(members, weights[1:], strict=True):
        if weight:
            layers |= member.layers
            tensors |= member.tensors
            matrices[member.output] = weight * objective.matrix
    layers[BLEND] = Dense(units=outputs, lr_scale=0.0, inputs=tuple(matrices))
    for index, matrix in enumerate(matrices.values()):
        tensors[f"{BLEND}.{weight_name(index)}"] = matrix.astype(np.float32)
    tensors[f"{BLEND}.bias"] = ((1 - weights[0]) * objective.offsets).astype(np.float32)
    learners = loss.inputs[2:] if weights[0] else ()
    layers[loss_name] = msgspec.structs.replace(loss, inputs=(BLEND, loss.target, *learners))
    needed = {loss_name}
    for name in reversed(layers):
        if name in needed:
            needed.update(layers[name].inputs)
    whole = Graph({name: layer for name, layer in layers.items() if name in needed})
    return replace(networks, graph=whole, tensors={name: tensors[name] for name in whole.tensors})
