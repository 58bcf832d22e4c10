"""Puts a backbone below a run's own layers."""

from collections.abc import Mapping

import numpy as np

from mptrain.data.preprocessing import Sides
from mptrain.errors import InputError
from mptrain.net.backbones.base import INPUT, Backbone
from mptrain.net.backbones.families import open_backbone
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer
from mptrain.net.layers.data import data_layers
from mptrain.settings.groups import NetworkSettings

Layers = dict[str, Layer]


def backbone_of(network: NetworkSettings) -> Backbone:
    assert network.backbone
    return open_backbone(network.backbone, bool(network.finetune))


def pretrained_tensors(graph: Graph, network: NetworkSettings) -> dict[str, np.ndarray]:
    """The backbone's values in a graph, which has none if it is only the head."""
    if not network.backbone or INPUT not in graph.layers:
        return {}
    return backbone_of(network).tensors(graph)


def with_backbone(layers: Layers, network: NetworkSettings, shapes: Mapping[str, Sides]) -> Layers:
    """The layers, after those stages of the backbone that they read."""
    if not network.backbone:
        return layers
    height, width, channels = shapes["x"]
    if min(height, width) == 1 or channels not in (1, 3):
        raise InputError("--backbone needs grey or RGB images")
    if any(layer.array == "x" for layer in data_layers(layers).values()):
        raise InputError("--backbone reads the images: leave their data layer out")
    body = backbone_of(network).layers
    if taken := layers.keys() & body.keys():
        raise InputError(f"layer {min(taken)}: the backbone has a layer of that name")
    needed = {source for layer in layers.values() for source in layer.inputs}
    first = next(iter(layers.values()))
    if not first.inputs:
        needed.add(next(reversed(body)))
    for name in reversed(body):
        if name in needed:
            needed.update(body[name].inputs)
    return {name: layer for name, layer in body.items() if name in needed} | layers
