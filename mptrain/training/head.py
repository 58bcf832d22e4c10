"""Joins a network's written layers to its data: the input, the target and the loss."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.errors import InputError
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer, Shape
from mptrain.net.layers.data import Data, data_layers
from mptrain.net.layers.ensemble import ensemble_layers
from mptrain.net.layers.losses import (
    AbsoluteError,
    Loss,
    Poisson,
    Quantile,
    SquaredError,
    loss_layers,
)
from mptrain.net.layers.spatial import Reshape
from mptrain.net.notation import number_or_text
from mptrain.settings.groups import NetworkSettings

Layers = dict[str, Layer]
Tensors = dict[str, np.ndarray]
LOSSES = {
    "squared": SquaredError,
    "absolute": AbsoluteError,
    "quantile": Quantile,
    "poisson": Poisson,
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


class Head:
    """The layers that a network gets around those that were written. A task may subclass it.

    The methods that take `layers` change them in place. `first` names the input's data layer.
    """

    def __init__(self, preprocessing: Preprocessing, loss: Loss | None) -> None:
        """`loss` is for a network that has none. It is None if no weights are trained."""
        self.preprocessing = preprocessing
        self.loss = loss

    def input_layers(self, layers: Layers) -> Layers:
        """The layers that go before a network without a data layer."""
        return {unused_name("input", layers): Data()}

    def take_loss(self, layers: Layers, network: NetworkSettings) -> Loss | None:
        """The loss that is still to be joined to the network, if any."""
        losses = loss_layers(layers)
        if losses and network.loss:
            raise InputError("--loss cannot go with a network that has a loss layer")
        if name := open_loss(layers):
            del layers[name]
            return losses[name]
        if losses:
            return None
        return parse_loss(network.loss) if network.loss else self.loss

    def add_loss(self, layers: Layers, first: str, loss: Loss, window: dict[str, Any]) -> None:
        """`window` has the fields that --augment is going to set in the data layers."""
        output = next(reversed(layers))
        source = replace(data_layers(layers)[first], **window)
        given = Graph(layers | {first: source}).shapes[output]
        wanted = self.wanted_shape(source)
        if "y" in self.preprocessing.labels and given != wanted:
            raise InputError(
                f"the last layer, {output}, gives {given} values, but there are {wanted} classes: "
                f"end the network with dense:{wanted}"
            )
        if layers[output].kind == loss.link:
            raise InputError(
                f"layer {output}: leave it out, since a classifier's loss has a softmax"
            )
        loss = self.adapt_output(layers, first, loss, given, wanted)
        output = next(reversed(layers))
        learners = (self.add_learners(layers, first),) if output in ensemble_layers(layers) else ()
        target = self.add_target(layers, first)
        layers[unused_name("cost", layers)] = replace(loss, inputs=(output, target, *learners))

    def wanted_shape(self, source: Data) -> Shape:
        """The shape that the network must give."""
        return Shape(*self.preprocessing.shapes["y"])

    def adapt_output(
        self, layers: Layers, first: str, loss: Loss, given: Shape, wanted: Shape
    ) -> Loss:
        """Adds layers that bring the output to the target's form, and returns the loss for it."""
        if given != wanted and given == (1, 1, wanted.size):
            layers[unused_name("image", layers)] = Reshape(shape=(*wanted,))
        return loss

    def add_learners(self, layers: Layers, first: str) -> str:
        """The layer that training scores, where the last is an ensemble: its members."""
        *_, before, output = layers
        return layers[output].inputs[0] if layers[output].inputs else before

    def add_target(self, layers: Layers, first: str) -> str:
        """Adds the target's data layer, and returns its name."""
        source = data_layers(layers)[first]
        shape = self.preprocessing.shapes["y"]
        # A target of the input's size is cropped and flipped with it.
        is_paired = shape[:2] == source.source[:2]
        plain = replace(source, normalize="none") if is_paired else Data()
        name = unused_name("target", layers)
        layers[name] = replace(plain, array="y", shape=shape)
        return name

    def finish(self, layers: Layers, network: NetworkSettings) -> None:
        """Adds whatever goes into the network once its loss is complete."""

    def measured_tensors(self, graph: Graph, data: Dataset, inherited: Tensors | None) -> Tensors:
        """Starting values that the training data gives. `inherited` are those of a warm start."""
        return {}

    def tensors(self, graph: Graph) -> Tensors:
        """The values of the frozen layers that this head has added."""
        return {}
