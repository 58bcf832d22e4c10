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
    """The named layers and all below them, in training or from a crop."""

    def __init__(
        self,
        graph: Graph,
        devices: Devices,
        tensors: Mapping[str, Array],
        arrays: Mapping[str, Array],
        mode: Training | rng.EvalCrop,
        names: Iterable[str],
    ) -> None:
        self.graph = graph
        self.values: Arrays = {}
        self.errors: Arrays = {}
        self.statistics: Arrays = {}  # Batch norm's new running values.
        for name in graph.needed_for(names):
            layer = graph.layers[name]
            own = {part: tensors[full] for part, full in graph.tensor_names[name].items()}
            inputs = [self.values[source] for source in layer.inputs]
            call = LayerCall(name, inputs, own, arrays, mode, devices.dtype)
            self.values[name] = devices.hold(graph, name, LAYERS[layer.kind](layer, call))
            self.errors[name] = call.errors
            self.statistics |= {f"{name}.{part}": new for part, new in call.statistics.items()}

    def scores(self) -> Array:
        """2×N: the network's losses, and its main loss's errors."""
        loss_layers = self.graph.loss_layers
        losses = sum(
            loss_layer.coefficient * self.values[name].ravel()
            for name, loss_layer in loss_layers.items()
        )
        return jnp.stack([losses, self.errors[next(iter(loss_layers))]])
