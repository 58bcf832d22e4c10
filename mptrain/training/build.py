"""Makes a run's graph from the layers as written, the flags and the data."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from mptrain.data.images import augment
from mptrain.errors import InputError
from mptrain.net.graph import Graph, decode_layers
from mptrain.net.layers.base import Amount
from mptrain.net.layers.data import data_layers
from mptrain.net.layers.losses import Loss, loss_layers
from mptrain.net.layers.tokens import with_bytes_as_ids
from mptrain.net.notation import parse_net
from mptrain.runtime.cpus import usable_memory
from mptrain.settings.groups import NetworkSettings
from mptrain.settings.schema import flag
from mptrain.training.backbone import network_on, with_backbone
from mptrain.training.head import Head, Layers, unused_name

# A setting, the field of a loss layer that it sets, and a kind that has the field.
LOSS_SETTINGS = (
    ("loss_border", "border", "squared_error"),
    ("label_smoothing", "smoothing", "cross_entropy"),
)
# The weight itself, its gradient, the optimiser's state and a copy for saving.
BYTES_PER_WEIGHT = 16


def written_layers(network: NetworkSettings) -> Layers:
    if network.layers == {}:
        raise InputError("the config's table of layers is empty")
    return decode_layers(network.layers or {}) if network.net is None else parse_net(network.net)


def build_graph(network: NetworkSettings, head: Head) -> Graph:
    """The whole graph. The head gives it an input and a loss, unless the layers have their own."""
    network = network_on(network, head.preprocessing)
    shapes = head.preprocessing.shapes
    crop = parse_augment(network.augment).get("crop")
    layers = with_backbone(written_layers(network), network, shapes, crop)
    loss = head.take_loss(layers, network)
    if not data_layers(layers):
        layers = {**head.input_layers(layers), **layers}
    for name, layer in data_layers(layers).items():
        shape = shapes.get(layer.array)
        if layer.shape not in (None, shape):
            raise InputError(f"layer {name}: the data's shape is {shape}, not {layer.shape}")
        layers[name] = replace(layer, shape=shape)
    first = next(iter(data_layers(layers)))
    if loss:
        head.add_loss(layers, first, loss, parse_augment(network.augment))
    _prepare_input(layers, first, network)
    _set_loss_fields(layers, network)
    head.finish(layers, network)
    graph = Graph(layers)
    if (fixed := with_bytes_as_ids(graph.layers, head.preprocessing.byte_arrays)) != graph.layers:
        graph = Graph(fixed)
    size = BYTES_PER_WEIGHT * sum(tensor.size for tensor in graph.tensors.values())
    if size > usable_memory():
        raise InputError(f"the network is too big for memory: it needs over {size:,} bytes")
    return graph


def _set_loss_fields(layers: Layers, network: NetworkSettings) -> None:
    for key, field, kind in LOSS_SETTINGS:
        if value := getattr(network, key):
            losses = _losses_with(layers, field)
            if not losses:
                raise InputError(f"{flag(key)} needs a network with a {kind} loss")
            layers |= {name: replace(loss, **{field: value}) for name, loss in losses.items()}
    if network.class_weight:
        _weigh_classes(layers, network.class_weight)


def _losses_with(layers: Layers, field: str) -> dict[str, Loss]:
    losses = loss_layers(layers)
    return {name: loss for name, loss in losses.items() if field in loss.__struct_fields__}


def _weigh_classes(layers: Layers, text: str) -> None:
    try:
        weights = msgspec.convert(list(map(float, text.split(","))), tuple[Amount, ...])
    except ValueError:
        raise InputError(
            f"--class-weight takes balanced, or a number of at least 0 for each class, not {text!r}"
        ) from None
    labels = {name for name, layer in data_layers(layers).items() if layer.array == "y"}
    weighted = {
        name: replace(loss, class_weights=weights)
        for name, loss in _losses_with(layers, "class_weights").items()
        if labels.intersection(loss.inputs)
    }
    if not weighted:
        raise InputError("--class-weight needs a classifier")
    layers |= weighted


def parse_augment(text: str | None) -> dict[str, Any]:
    """The fields of a data layer that text such as `crop:24,flip` sets."""
    fields: dict[str, Any] = {}
    for part in [] if text in (None, "", "none") else str(text).lower().split(","):
        if augment.WORDS.fullmatch(part.strip()):
            continue
        match = re.fullmatch(r"flip(?::alternate)?|(crop|shift):([1-9][0-9]{0,3})", part.strip())
        if not match:
            raise InputError(
                "--augment takes crop:SIZE, shift:PIXELS, flip, flip:alternate, zoom:SHARE, "
                f"colour:SHARE and turn, not {part!r}"
            )
        if match[1]:
            fields[match[1]] = int(match[2])
        else:
            fields |= {"flip": True, "alternate": match[0] != "flip"}
    return fields


def _prepare_input(layers: Layers, first: str, network: NetworkSettings) -> None:
    """Apply --augment to the input and to all images paired with it, and --normalize to it."""
    source = data_layers(layers)[first]
    window = parse_augment(network.augment)
    if window and source.source[:2] == (1, 1):
        raise InputError("--augment needs images")
    for name, layer in data_layers(layers).items():
        if window and layer.source[:2] != (1, 1):
            if layer.source[:2] != source.source[:2]:
                raise InputError(f"--augment needs {name} to be of the same size as {first}")
            layers[name] = replace(layer, **window)
    if network.normalize in (None, source.normalize):
        return
    # Errors stay in the data's own units, so a loss keeps a target that is not normalised.
    plain = unused_name("target", layers)
    for name, loss in loss_layers(layers).items():
        if loss.inputs[1:] == (first,):
            layers[plain] = replace(layers[first], normalize="none")
            layers[name] = replace(loss, inputs=(loss.prediction, plain))
    layers[first] = replace(layers[first], normalize=network.normalize)
