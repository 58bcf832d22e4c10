"""Ends a network that has no complete loss layer: the target's units, folds, and the loss."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.columns import Column
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer, Shape
from mptrain.net.layers.data import Data, data_layers
from mptrain.net.layers.ensemble import InFold, ensemble_layers
from mptrain.net.layers.join import Slice
from mptrain.net.layers.losses import (
    AbsoluteError,
    BinaryCrossEntropy,
    CrossEntropy,
    Loss,
    Poisson,
    Quantile,
    RegressionLoss,
    SquaredError,
    loss_layers,
)
from mptrain.net.layers.pixels import DiceCrossEntropy
from mptrain.net.layers.spatial import Reshape, Resize
from mptrain.net.layers.weighted import Conv, Dense
from mptrain.net.notation import number_or_text
from mptrain.settings.schema import Settings

Layers = dict[str, Layer]
# The network learns in deviations from the mean, and this frozen layer gives the user's units.
RESCALE = "rescale"
# This frozen layer multiplies the logits by the factor that validation finds.
CALIBRATE = "calibrate"
MAX_CALIBRATED_CLASSES = 256
LOSSES = {
    "squared": SquaredError,
    "absolute": AbsoluteError,
    "quantile": Quantile,
    "poisson": Poisson,
}
TASK_LOSSES = {
    "classify": CrossEntropy,
    "multilabel": BinaryCrossEntropy,
    "segment": DiceCrossEntropy,
}


def unused_name(name: str, layers: Layers) -> str:
    return unused_name(f"{name}_", layers) if name in layers else name


def parse_loss(text: str) -> Loss:
    kind, has_level, written = text.strip().lower().partition(":")
    kind = kind.replace("-", "_").removesuffix("_error")
    level = number_or_text(written)
    if kind == "quantile" and isinstance(level, float) and 0 < level < 1:
        return Quantile(level=level)
    if kind not in LOSSES or has_level:
        raise InputError(
            "--loss takes squared, absolute, poisson, or quantile:LEVEL with a level "
            f"between 0 and 1, not {text!r}"
        )
    return LOSSES[kind]()


def open_loss(layers: Layers) -> str | None:
    """The last layer, if it is the only loss and names no inputs: it takes the data's target."""
    losses = loss_layers(layers)
    last = list(layers)[-1:]
    is_open = len(layers) > 1 and list(losses) == last and not losses[last[0]].inputs
    return last[0] if is_open else None


def take_loss(layers: Layers, settings: Settings, record: Preprocessing) -> Loss | None:
    """The loss that is still to be joined to the network, if any."""
    losses = loss_layers(layers)
    if losses and settings.loss:
        raise InputError("--loss cannot go with a network that has a loss layer")
    if name := open_loss(layers):
        del layers[name]
        return losses[name]
    if losses:
        return None
    if settings.loss:
        return parse_loss(settings.loss)
    return TASK_LOSSES.get(record.task, SquaredError)()


def add_loss(
    layers: Layers, first: str, loss: Loss, record: Preprocessing, window: dict[str, Any]
) -> None:
    output = next(reversed(layers))
    source = data_layers(layers)[first]
    target = first
    wanted = replace(source, **window).output_shape([])
    if record.task != "autoencode":
        target = unused_name("target", layers)
        wanted = Shape(*record.shapes["y"])
    elif source.normalize != "none":
        target = unused_name("target", layers)
    # A loss of the output against itself is enough to work out its shape.
    trial = {
        first: replace(source, **window),
        unused_name("cost", layers): SquaredError(inputs=(output, output)),
    }
    given = Graph(layers | trial).shapes[output]
    if record.task == "classify" and given != wanted:
        raise InputError(
            f"the last layer, {output}, gives {given} values, but there are {wanted} classes: "
            f"end the network with dense:{wanted}"
        )
    if layers[output].kind == loss.link:
        raise InputError(f"layer {output}: leave it out, since a classifier's loss has a softmax")
    if given[:2] == source.source[:2] != (1, 1) and wanted.height > given.height:
        # A network that keeps the size is given its input enlarged, and sharpens it.
        rest = {name: layers.pop(name) for name in list(layers) if name != first}
        larger = unused_name("enlarged", layers | rest)
        layers[larger] = Resize(height=wanted.height, width=wanted.width)
        for name, layer in rest.items():
            inputs = tuple(larger if each == first else each for each in layer.inputs)
            layers[name] = replace(layer, inputs=inputs)
    if given != wanted and given == (1, 1, wanted.size):
        output = unused_name("image", layers)
        layers[output] = Reshape(shape=tuple(wanted))  # type: ignore[arg-type]
    in_units = record.table.targets if record.table and record.task == "regress" else ()
    if in_units and given == wanted and loss.reports_rmse:
        loss = _without_units(cast(RegressionLoss, loss), in_units)
        output = _add_rescale(layers, output, len(in_units))
    members = _add_members(layers, first, output, record)
    if target != first:
        array = source.array if record.task == "autoencode" else "y"
        shape = record.shapes[array]
        paired = shape[:2] == source.source[:2]
        plain = replace(source, normalize="none") if paired else Data()
        layers[target] = replace(plain, array=array, shape=shape)
    layers[unused_name("cost", layers)] = replace(loss, inputs=(output, target, *members))


def _without_units(loss: RegressionLoss, targets: Sequence[Column]) -> RegressionLoss:
    for column in targets:
        if not 1e-15 < column.deviation < 1e15:
            raise InputError(f"the target {column.name!r} is too large or small: change its unit")
    factors = tuple(loss.unit_factor(column.mean, column.deviation) for column in targets)
    if len(factors) > 1:
        return replace(loss, channel_weights=factors)
    return replace(loss, coefficient=loss.coefficient * factors[0])


def _add_rescale(layers: Layers, output: str, count: int) -> str:
    """Returns the new output. An ensemble's members are rescaled, since each has its own loss."""
    if layers[output].is_nonlinearity:
        raise InputError(f"layer {output}: leave it out, since the target is standardised")
    if RESCALE in layers:
        raise InputError(f"layer {RESCALE}: that name is kept for the target's scale")
    if output not in ensemble_layers(layers):
        layers[RESCALE] = Dense(units=count, lr_scale=0.0)
        return RESCALE
    ensemble = layers.pop(output)
    layers[RESCALE] = Conv(filters=count, size=1, lr_scale=0.0, inputs=ensemble.inputs[:1])
    layers[output] = replace(ensemble, inputs=(RESCALE, *ensemble.inputs[1:]))
    return output


def _add_members(layers: Layers, first: str, output: str, record: Preprocessing) -> tuple[str, ...]:
    """The loss's third input, if the network ends in an ensemble: the members that learn."""
    if output not in ensemble_layers(layers):
        return ()
    names = list(layers)
    members = layers[output].inputs[0] if layers[output].inputs else names[names.index(output) - 1]
    if not (record.table and record.table.bagged):
        return (members,)
    fold = unused_name("fold", layers)
    layers[fold] = Slice(start=record.table.width - 1, stop=record.table.width, inputs=(first,))
    layers[output] = replace(layers[output], inputs=(members, fold))
    learners = unused_name("learners", layers)
    layers[learners] = InFold(inputs=(members, fold))
    return (learners,)


def add_calibration(layers: Layers, record: Preprocessing) -> None:
    """After an ensemble that classifies. Training scores the members, which lie before it."""
    name, loss = next(iter(loss_layers(layers).items()))
    classes = len(record.labels.get("y", ()))
    has_members = loss.scored(training=True) > 0
    if has_members and loss.link == "softmax" and 0 < classes <= MAX_CALIBRATED_CLASSES:
        if CALIBRATE in layers:
            raise InputError(f"layer {CALIBRATE}: that name is kept for the probabilities' scale")
        layers[CALIBRATE] = Dense(units=classes, bias=False, lr_scale=0.0, inputs=loss.inputs[:1])
        layers[name] = replace(loss, inputs=(CALIBRATE, *loss.inputs[1:]))


def is_frozen(graph: Graph, name: str) -> bool:
    weight = graph.tensor_names.get(name, {}).get("weight")
    return weight is not None and not graph.tensors[weight].lr_scale


def is_calibrated(graph: Graph) -> bool:
    has_members = graph.main_loss.scored(training=True) > 0
    return has_members and graph.output == CALIBRATE and is_frozen(graph, CALIBRATE)


def rescaled_targets(graph: Graph, record: Preprocessing) -> tuple[Column, ...]:
    """The targets, if the network learns them standardised."""
    if not (record.table and is_frozen(graph, RESCALE)):
        return ()
    targets = record.table.targets
    is_square = graph.tensors[graph.tensor_names[RESCALE]["weight"]].size == len(targets) ** 2
    return targets if is_square and "bias" in graph.tensor_names[RESCALE] else ()


def head_tensors(graph: Graph, record: Preprocessing) -> dict[str, np.ndarray]:
    """The values of the frozen layers that this module adds."""
    values = {}
    if targets := rescaled_targets(graph, record):
        factors = [column.deviation for column in targets]
        offsets = [column.mean for column in targets]
        if graph.main_loss.link == "exp":
            factors = [1.0] * len(targets)
            offsets = [math.log(mean) for mean in offsets]
        values[f"{RESCALE}.weight"] = np.diag(factors)
        values[f"{RESCALE}.bias"] = np.array(offsets)
    if is_calibrated(graph):
        values[f"{CALIBRATE}.weight"] = np.eye(graph.shapes[CALIBRATE].channels)
    return {k: v.astype(np.float32).reshape(graph.tensors[k].shape) for k, v in values.items()}
