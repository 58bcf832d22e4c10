"""Puts a backbone below a run's own layers."""

import numpy as np

from mptrain.data.preprocessing import Preprocessing
from mptrain.errors import InputError
from mptrain.net.backbones.base import INPUT, Backbone
from mptrain.net.backbones.families import open_backbone
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer
from mptrain.net.layers.data import data_layers
from mptrain.net.layers.losses import SquaredError
from mptrain.settings.schema import Settings

Layers = dict[str, Layer]


def backbone_of(settings: Settings) -> Backbone:
    assert settings.backbone
    return open_backbone(settings.backbone, bool(settings.finetune))


def pretrained_tensors(graph: Graph, settings: Settings) -> dict[str, np.ndarray]:
    """Nothing for a graph that has only the head."""
    if not settings.backbone or INPUT not in graph.layers:
        return {}
    return backbone_of(settings).tensors(graph)


def with_backbone(layers: Layers, settings: Settings, record: Preprocessing) -> Layers:
    """Of the backbone, only the stages that those layers read."""
    if not settings.backbone:
        return layers
    if record.task == "anomaly":
        # A graph must have a loss layer, though this one is never run.
        output = next(reversed(layers))
        layers = layers | {"cost": SquaredError(inputs=(output, output))}
    height, width, channels = record.shapes["x"]
    if min(height, width) == 1 or channels not in (1, 3):
        raise InputError("--backbone needs grey or RGB images")
    if any(layer.array == "x" for layer in data_layers(layers).values()):
        raise InputError("--backbone reads the images: leave their data layer out")
    body = backbone_of(settings).layers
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
