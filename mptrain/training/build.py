"""Makes a run's graph from the layers as written, the flags and the data."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from mptrain.data.images import augment
from mptrain.data.preprocessing import Preprocessing
from mptrain.errors import InputError
from mptrain.net.graph import Graph, decode_layers
from mptrain.net.layers.base import Amount
from mptrain.net.layers.data import Data, data_layers
from mptrain.net.layers.join import Slice
from mptrain.net.layers.losses import Loss, loss_layers
from mptrain.net.model import Model
from mptrain.net.notation import parse_net
from mptrain.runs.progress import RANKINGS
from mptrain.runtime.cpus import usable_memory
from mptrain.settings.schema import Settings, flag
from mptrain.training.backbone import with_backbone
from mptrain.training.head import Layers, add_calibration, add_loss, take_loss, unused_name

# A setting, the field of a loss layer that it sets, and a kind that has the field.
LOSS_SETTINGS = (
    ("loss_border", "border", "squared_error"),
    ("label_smoothing", "smoothing", "cross_entropy"),
)


def written_layers(settings: Settings) -> Layers:
    if settings.layers == {}:
        raise InputError("the config's table of layers is empty")
    return decode_layers(settings.layers or {}) if settings.net is None else parse_net(settings.net)


def build_graph(settings: Settings, record: Preprocessing) -> Graph:
    """Layers without a data layer get `input`; without a loss, they get the task's."""
    layers = with_backbone(written_layers(settings), settings, record)
    loss = take_loss(layers, settings, record)
    if not data_layers(layers):
        layers = {**_input_layers(layers, record), **layers}
    for name, layer in data_layers(layers).items():
        shape = record.shapes.get(layer.array)
        if layer.shape not in (None, shape):
            raise InputError(f"layer {name}: the data's shape is {shape}, not {layer.shape}")
        layers[name] = replace(layer, shape=shape)
    first = next(iter(data_layers(layers)))
    if loss:
        add_loss(layers, first, loss, record, parse_augment(settings.augment))
    _prepare_input(layers, first, settings)
    for key, field, kind in LOSS_SETTINGS:
        if value := getattr(settings, key):
            losses = _losses_with(layers, field)
            if not losses:
                raise InputError(f"{flag(key)} needs a network with a {kind} loss")
            layers |= {name: replace(loss, **{field: value}) for name, loss in losses.items()}
    if settings.class_weight:
        _weigh_classes(layers, settings.class_weight)
    if (
        record.table
        and record.table.features
        and not (settings.class_weight or settings.label_smoothing)
    ):
        add_calibration(layers, record)
    graph = Graph(layers)
    if settings.metric in RANKINGS and not Model(graph, record, {}).target_is_labels:
        raise InputError(
            f"--metric {settings.metric} needs labels as the first loss layer's target"
        )
    # The weights, their gradients, the optimiser's state and copies for saving.
    if (size := 16 * sum(tensor.size for tensor in graph.tensors.values())) > usable_memory():
        raise InputError(f"the network is too big for memory: it needs over {size:,} bytes")
    return graph


def _input_layers(layers: Layers, record: Preprocessing) -> Layers:
    """Of rich features, each kind that the network reads is a layer of its own."""
    name = unused_name("input", layers)
    if not (record.table and record.table.features):
        return {name: Data()}
    first = next(iter(layers))
    if not layers[first].inputs:
        layers[first] = replace(layers[first], inputs=("numbers",))
    read = {source for layer in layers.values() for source in layer.inputs} - layers.keys()
    spans = record.table.features.layout.named()
    added: Layers = {name: Data()}
    for kind, span in spans.items():
        if kind in read and not span:
            present = ", ".join(other for other in spans if spans[other])
            raise InputError(f"the network reads {kind}, but this table's features are: {present}")
        if kind in read:
            added[kind] = Slice(start=span.start, stop=span.stop, inputs=(name,))
    return added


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


def _prepare_input(layers: Layers, first: str, settings: Settings) -> None:
    """Apply --augment to the input and to all images paired with it, and --normalize to it."""
    source = data_layers(layers)[first]
    window = parse_augment(settings.augment)
    if window and source.source[:2] == (1, 1):
        raise InputError("--augment needs images")
    for name, layer in data_layers(layers).items():
        if window and layer.source[:2] != (1, 1):
            if layer.source[:2] != source.source[:2]:
                raise InputError(f"--augment needs {name} to be of the same size as {first}")
            layers[name] = replace(layer, **window)
    if settings.normalize in (None, source.normalize):
        return
    # Errors stay in the data's own units, so a loss keeps a target that is not normalised.
    plain = unused_name("target", layers)
    for name, loss in loss_layers(layers).items():
        if loss.inputs[1:] == (first,):
            layers[plain] = replace(layers[first], normalize="none")
            layers[name] = replace(loss, inputs=(loss.prediction, plain))
    layers[first] = replace(layers[first], normalize=settings.normalize)


def layer_table(graph: Graph) -> str:
    """The layers, their inputs, shapes and parameters, for people."""
    rows = [("layer", "kind", "inputs", "output", "parameters")]
    total = 0
    for name, layer in graph.layers.items():
        own = [
            graph.tensors[t] for t in graph.tensor_names[name].values() if t.startswith(f"{name}.")
        ]
        count = sum(tensor.size for tensor in own if tensor.is_parameter)
        frozen = " (frozen)" if count and not any(tensor.lr_scale for tensor in own) else ""
        inputs = ", ".join(layer.inputs) or f"[{graph.data_layers[name].array}]"
        shape = "" if name in graph.loss_layers else str(graph.shapes[name])
        rows.append((name, layer.kind + frozen, inputs, shape, f"{count:,}" if count else ""))
        total += count
    rows.append(("total", "", "", "", f"{total:,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    form = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<<>>", widths, strict=True))
    return "\n".join(form.format(*row).rstrip() for row in rows)
