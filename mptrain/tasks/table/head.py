"""What a table's network gets around its written layers: features by kind, units, and folds."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.columns import Column
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.layers.activations import is_exp
from mptrain.net.layers.base import Layer, Shape
from mptrain.net.layers.ensemble import InFold, ensemble_layers
from mptrain.net.layers.join import Slice
from mptrain.net.layers.losses import Loss, RegressionLoss, loss_layers
from mptrain.net.layers.weighted import Conv, Dense
from mptrain.settings.groups import NetworkSettings
from mptrain.tasks.table.gates import screened_tensors
from mptrain.training.head import Head, Layers, Tensors, unused_name

# The network learns in deviations from the mean, and this frozen layer gives the user's units.
RESCALE = "rescale"
# This frozen layer multiplies the logits by the factor that validation finds.
CALIBRATE = "calibrate"
MAX_CALIBRATED_CLASSES = 256


class TableHead(Head):
    def __init__(self, preprocessing: Preprocessing, loss: Loss | None) -> None:
        super().__init__(preprocessing, loss)
        assert preprocessing.table
        self.table = preprocessing.table

    def input_layers(self, layers: Layers) -> Layers:
        """The data layer, and for each kind of rich feature that the network reads, a slice."""
        added = super().input_layers(layers)
        if not self.table.features:
            return added
        (source,) = added
        first = next(iter(layers))
        spans = self.table.features.layout.named()
        if not layers[first].inputs:
            kinds = tuple(kind for kind in ("numbers", "vectors") if spans[kind])
            layers[first] = replace(layers[first], inputs=kinds or ("numbers",))
        read = {name for layer in layers.values() for name in layer.inputs} - layers.keys()
        for kind, span in spans.items():
            if kind in read and not span:
                present = ", ".join(other for other in spans if spans[other])
                raise InputError(
                    f"the network reads {kind}, but this table's features are: {present}"
                )
            if kind in read:
                added[kind] = Slice(start=span.start, stop=span.stop, inputs=(source,))
        return added

    def adapt_output(
        self, layers: Layers, first: str, loss: Loss, given: Shape, wanted: Shape
    ) -> Loss:
        """A regression learns its targets standardised, and gets a layer that gives their units."""
        is_regression = self.preprocessing.target_kind == "numbers" and loss.reports_rmse
        if not (is_regression and given == wanted):
            return loss
        loss = _without_units(cast(RegressionLoss, loss), self.table.targets)
        _add_rescale(layers, len(self.table.targets))
        if _is_exponential(layers):
            return _relative(loss, self.table.targets)
        return loss

    def add_learners(self, layers: Layers, first: str) -> str:
        """In a bagged model, a row trains only the members that do not hold out its fold."""
        members = super().add_learners(layers, first)
        if not self.table.bagged:
            return members
        output = next(reversed(layers))
        width = self.table.width
        fold = unused_name("fold", layers)
        layers[fold] = Slice(start=width - 1, stop=width, inputs=(first,))
        layers[output] = replace(layers[output], inputs=(members, fold))
        learners = unused_name("learners", layers)
        layers[learners] = InFold(inputs=(members, fold))
        return learners

    def finish(self, layers: Layers, network: NetworkSettings) -> None:
        """An ensemble that classifies gets `calibrate`. Training scores the members before it."""
        if not self.table.features or network.class_weight or network.label_smoothing:
            return
        name, loss = next(iter(loss_layers(layers).items()))
        classes = len(self.preprocessing.labels.get("y", ()))
        has_members = loss.scored(training=True) > 0
        if not (has_members and loss.link == "softmax" and 0 < classes <= MAX_CALIBRATED_CLASSES):
            return
        if CALIBRATE in layers:
            raise InputError(f"layer {CALIBRATE}: that name is kept for the probabilities' scale")
        layers[CALIBRATE] = Dense(units=classes, bias=False, lr_scale=0.0, inputs=loss.inputs[:1])
        layers[name] = replace(loss, inputs=(CALIBRATE, *loss.inputs[1:]))

    def measured_tensors(self, graph: Graph, data: Dataset, inherited: Tensors | None) -> Tensors:
        features = self.table.features
        return screened_tensors(graph, features, data, inherited) if features else {}

    def tensors(self, graph: Graph) -> Tensors:
        values = {}
        if targets := rescaled_targets(graph, self.preprocessing):
            factors = [column.deviation for column in targets]
            offsets = [column.mean for column in targets]
            if graph.main_loss.link == "exp":
                factors = [1.0] * len(targets)
                offsets = [math.log(mean) for mean in offsets]
            elif _is_exponential(graph.layers):
                factors, offsets = offsets, [0.0] * len(targets)
            values[f"{RESCALE}.weight"] = np.diag(factors)
            values[f"{RESCALE}.bias"] = np.array(offsets)
        if is_calibrated(graph):
            values[f"{CALIBRATE}.weight"] = np.eye(graph.shapes[CALIBRATE].channels)
        return {k: v.astype(np.float32).reshape(graph.tensors[k].shape) for k, v in values.items()}


def _without_units(loss: RegressionLoss, targets: Sequence[Column]) -> RegressionLoss:
    for column in targets:
        if not 1e-15 < column.deviation < 1e15:
            raise InputError(f"the target {column.name!r} is too large or small: change its unit")
    factors = tuple(loss.unit_factor(column.mean, column.deviation) for column in targets)
    if len(factors) > 1:
        return replace(loss, channel_weights=factors)
    return replace(loss, coefficient=loss.coefficient * factors[0])


def _is_exponential(layers: Mapping[str, Layer]) -> bool:
    """Whether the members end in `exp`, and so give multiples of the target's mean."""
    names = list(layers)
    return is_exp(layers[names[names.index(RESCALE) - 1]])


def _relative(loss: RegressionLoss, targets: Sequence[Column]) -> Loss:
    """The loss for members that end in `exp`."""
    for column in targets:
        if column.mean <= 0:
            raise InputError(
                f"members that end in exp cannot learn {column.name!r}: it is negative"
            )
    return loss.made_relative(targets[0].mean) if len(targets) == 1 else loss


def _add_rescale(layers: Layers, count: int) -> None:
    """Appends `rescale`, or puts it before an ensemble, whose members each have their own loss."""
    output = next(reversed(layers))
    if layers[output].is_nonlinearity:
        raise InputError(f"layer {output}: leave it out, since the target is standardised")
    if RESCALE in layers:
        raise InputError(f"layer {RESCALE}: that name is kept for the target's scale")
    if output not in ensemble_layers(layers):
        layers[RESCALE] = Dense(units=count, lr_scale=0.0)
        return
    ensemble = layers.pop(output)
    layers[RESCALE] = Conv(filters=count, size=1, lr_scale=0.0, inputs=ensemble.inputs[:1])
    layers[output] = replace(ensemble, inputs=(RESCALE, *ensemble.inputs[1:]))


def _is_frozen(graph: Graph, name: str) -> bool:
    weight = graph.tensor_names.get(name, {}).get("weight")
    return weight is not None and not graph.tensors[weight].lr_scale


def is_calibrated(graph: Graph) -> bool:
    has_members = graph.main_loss.scored(training=True) > 0
    return has_members and graph.output == CALIBRATE and _is_frozen(graph, CALIBRATE)


def rescaled_targets(graph: Graph, preprocessing: Preprocessing) -> tuple[Column, ...]:
    """The targets, if the network learns them standardised."""
    if not (preprocessing.table and _is_frozen(graph, RESCALE)):
        return ()
    targets = preprocessing.table.targets
    is_square = graph.tensors[graph.tensor_names[RESCALE]["weight"]].size == len(targets) ** 2
    return targets if is_square and "bias" in graph.tensor_names[RESCALE] else ()
