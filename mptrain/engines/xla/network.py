"""One minibatch through a graph."""

from collections.abc import Iterable, Mapping

import jax.numpy as jnp
from jax import Array

from mptrain.engines.xla.devices import Devices
from mptrain.engines.xla.layers import LAYERS
from mptrain.engines.xla.layers.base import Arrays, LayerCall, Training
from mptrain.net import rng
from mptrain.net.graph import Graph


class ForwardPass:
    """The values of some layers, run in order, in training or from a crop.

    `given` has the values of any other layers that they read.
    """

    def __init__(
        self,
        graph: Graph,
        devices: Devices,
        tensors: Mapping[str, Array],
        arrays: Mapping[str, Array],
        mode: Training | rng.EvalCrop,
        layers: Iterable[str],
        given: Arrays | None = None,
    ) -> None:
        self.graph = graph
        self.values = dict(given or {})
        self.errors: Arrays = {}
        self.statistics: Arrays = {}  # Batch norm's new running values.
        for name in layers:
            layer = graph.layers[name]
            own = {part: tensors[full] for part, full in graph.tensor_names[name].items()}
            inputs = [self.values[source] for source in layer.inputs]
            call = LayerCall(name, inputs, own, arrays, mode, devices.dtype)
            self.values[name] = devices.hold(graph, name, LAYERS[layer.kind](layer, call))
            self.errors[name] = call.errors
            self.statistics |= {f"{name}.{part}": new for part, new in call.statistics.items()}

    def images(self, names: Iterable[str]) -> Arrays:
        """The named layers' values, with channels last."""
        return {name: self.values[name].transpose(0, 2, 3, 1) for name in names}

    def losses(self) -> Array:
        """The network's loss for each sample."""
        return sum(
            loss_layer.coefficient * self.values[name].ravel()
            for name, loss_layer in self.graph.loss_layers.items()
        )

    def scores(self) -> Array:
        """The network's losses and its main loss's errors, as 2×N."""
        return jnp.stack([self.losses(), self.errors[next(iter(self.graph.loss_layers))]])
