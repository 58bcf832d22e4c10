"""Puts a backbone below a run's own layers."""

from collections.abc import Mapping

import numpy as np

from mptrain.data.preprocessing import Sides
from mptrain.errors import InputError
from mptrain.net.backbones.base import INPUT, PhotoBackbone
from mptrain.net.backbones.families import open_photo_backbone
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer, Shape
from mptrain.net.layers.data import data_layers
from mptrain.settings.groups import NetworkSettings

Layers = dict[str, Layer]


def backbone_of(network: NetworkSettings) -> PhotoBackbone:
    assert network.backbone
    return open_photo_backbone(network.backbone, bool(network.finetune))


def pretrained_tensors(graph: Graph, network: NetworkSettings) -> dict[str, np.ndarray]:
    """The backbone's values in a graph, which has none if it is only the head."""
    if not network.backbone or INPUT not in graph.layers:
        return {}
    return dict(backbone_of(network).tensors(graph))


def with_backbone(
    layers: Layers, network: NetworkSettings, shapes: Mapping[str, Sides], crop: int | None
) -> Layers:
    """The layers, after those stages of the backbone that they read. `crop` is --augment's."""
    if not network.backbone:
        return layers
    height, width, channels = shapes["x"]
    if min(height, width) == 1 or channels not in (1, 3):
        raise InputError("--backbone needs grey or RGB images")
    if any(layer.array == "x" for layer in data_layers(layers).values()):
        raise InputError("--backbone reads the images: leave their data layer out")
    backbone = backbone_of(network)
    if taken := layers.keys() & backbone.layers.keys():
        raise InputError(f"layer {min(taken)}: the backbone has a layer of that name")
    return backbone.below(layers, Shape(crop or height, crop or width, channels))
