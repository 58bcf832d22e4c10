"""Puts a backbone below a run's own layers."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import Preprocessing, Sides
from mptrain.errors import InputError
from mptrain.net.backbones.base import INPUT, PhotoBackbone
from mptrain.net.backbones.families import open_photo_backbone
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer, Shape
from mptrain.net.layers.data import data_layers
from mptrain.net.model import Origin
from mptrain.settings.groups import NetworkSettings

Layers = dict[str, Layer]


def backbone_of(network: NetworkSettings) -> PhotoBackbone:
    assert network.backbone
    return open_photo_backbone(network.backbone, bool(network.finetune))


def network_on(network: NetworkSettings, preprocessing: Preprocessing) -> NetworkSettings:
    """The settings as they concern the graph. A table's backbone is part of its preprocessing."""
    return replace(network, backbone=None) if preprocessing.table else network


def origin_of(network: NetworkSettings, preprocessing: Preprocessing) -> Origin | None:
    """The name and licence of the backbone, if there is one."""
    if table := preprocessing.table:
        return Origin(table.encoder.name, table.encoder.licence) if table.encoder else None
    return backbone_of(network).origin if network.backbone else None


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
