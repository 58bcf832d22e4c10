"""One minibatch through a graph."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mptrain.engines.xla.devices import Devices
from mptrain.engines.xla.layers import STATELESS, apply_weights
from mptrain.engines.xla.losses import LOSSES
from mptrain.net import rng
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.layers.losses import Loss
from mptrain.net.layers.normalize import BatchNorm, Dropout
from mptrain.net.layers.weighted import Weighted

Arrays = dict[str, Array]


class Training(NamedTuple):
    """Every minibatch has one shape, so that one program runs them all. A short one is filled up
    with copies of its last sample, which are not `real`."""

    seed: int
    positions: Array
    real: Array


class ForwardPass:
    """The named layers and all below them, in training or from a view."""

    def __init__(
        self,
        graph: Graph,
        devices: Devices,
        tensors: Mapping[str, Array],
        arrays: Mapping[str, Array],
        mode: Training | rng.EvalCrop,
        names: Iterable[str],
    ) -> None:
        self.graph, self.mode = graph, mode
        self.values: Arrays = {}
        self.errors: Arrays = {}
        self.statistics: Arrays = {}  # Batch norm's new running values.
        for name in graph.needed_for(names):
            layer = graph.layers[name]
            own = {part: tensors[full] for part, full in graph.tensor_names[name].items()}
            inputs = [self.values[source] for source in layer.inputs]
            if isinstance(layer, Data):
                value = self._enter(layer, own, arrays[layer.array])
            elif isinstance(layer, Weighted):
                value = devices.hold(graph, name, apply_weights(layer, inputs, own, devices.dtype))
            elif isinstance(layer, BatchNorm):
                value = self._normalize(name, layer, own, inputs[0])
            elif isinstance(layer, Dropout):
                value = self._drop(name, layer, inputs[0])
            elif isinstance(layer, Loss):
                losses, self.errors[name] = LOSSES[layer.kind](layer, *inputs)
                value = losses[:, None, None, None]
            else:
                value = STATELESS[layer.kind](layer, *inputs)
            self.values[name] = value

    def scores(self) -> Array:
        """2×N: the network's losses, and its main loss's errors."""
        loss_layers = self.graph.loss_layers
        losses = sum(
            loss_layer.coefficient * self.values[name].ravel()
            for name, loss_layer in loss_layers.items()
        )
        return jnp.stack([losses, self.errors[next(iter(loss_layers))]])

    def _enter(self, layer: Data, own: Arrays, values: Array) -> Array:
        if values.dtype == jnp.int32:
            values = jax.nn.one_hot(values, layer.source.channels)
        elif values.dtype == jnp.uint8:
            values = values.astype(jnp.float32) / 255
        x = values.reshape(-1, *layer.source).transpose(0, 3, 1, 2)
        x = (x - own.get("mean", 0.0)) / own.get("deviation", 1.0)
        if not (layer.crop or layer.shift or layer.flip):
            return x
        height, width, channels = layer.output_shape([])

        def window(image: Array, top: Array, left: Array, mirrored: Array) -> Array:
            corner = 0, top + layer.shift, left + layer.shift
            image = lax.dynamic_slice(image, corner, (channels, height, width))
            return jnp.where(mirrored, image[:, :, ::-1], image)

        x = jnp.pad(x, [(0, 0)] * 2 + [(layer.shift, layer.shift)] * 2)
        if isinstance(self.mode, rng.EvalCrop):
            return jax.vmap(window, (0, None, None, None))(x, *self.mode.place(layer))
        key = rng.stream_key(self.mode.seed, rng.AUGMENT)
        return jax.vmap(window)(x, *rng.augmentation(key, self.mode.positions, layer))

    def _drop(self, name: str, layer: Dropout, x: Array) -> Array:
        if isinstance(self.mode, rng.EvalCrop):
            return x
        key = rng.stream_key(self.mode.seed, name)
        kept = rng.kept(key, self.mode.positions, self.graph.shapes[name], layer.p)
        return jnp.where(kept.transpose(0, 3, 1, 2), x / (1 - layer.p), 0)

    def _normalize(self, name: str, layer: BatchNorm, own: Arrays, x: Array) -> Array:
        mean, variance = own["running_mean"], own["running_var"]
        if isinstance(self.mode, Training) and layer.lr_scale:
            real, axes = self.mode.real[:, None, None, None], (0, 2, 3)
            count = (real.sum() * x.shape[2] * x.shape[3]).astype(jnp.float32)
            divisor = jnp.maximum(count, 2)
            centre = jnp.where(real, x, 0).sum(axes) / divisor
            squares = jnp.where(real, jnp.square(x - centre[:, None, None]), 0).sum(axes)
            for part, new in (("running_mean", centre), ("running_var", squares / (divisor - 1))):
                moved = own[part] + layer.average_rate * (new - own[part])
                self.statistics[f"{name}.{part}"] = jnp.where(count > 1, moved, own[part])
            mean = jnp.where(count > 1, centre, mean)
            variance = jnp.where(count > 1, squares / divisor, variance)
        scale = own["weight"] * lax.rsqrt(variance + layer.eps)
        return (x - mean[:, None, None]) * scale[:, None, None] + own["bias"][:, None, None]
