"""Layers that rescale values and keep the shape."""

import jax.numpy as jnp
from jax import Array, lax

from mptrain.engines.xla.layers.base import LayerCall, Training, of_inputs, pad, taps
from mptrain.net import rng
from mptrain.net.layers.base import Shape
from mptrain.net.layers.normalize import BatchNorm, Dropout, Lrn


def _lrn(layer: Lrn, x: Array) -> Array:
    means = x * x
    for axis in (1,) if layer.mode == "across" else (2, 3):
        padded = pad(means, {axis: (layer.size // 2, (layer.size - 1) // 2)})
        means = sum(taps(padded, axis, layer.size, 1)) / layer.size
    return x * (layer.k + layer.alpha * means) ** -layer.beta


def _dropout(layer: Dropout, call: LayerCall) -> Array:
    (x,) = call.inputs
    if isinstance(call.mode, rng.EvalCrop):
        return x
    key = rng.stream_key(call.mode.seed, call.name)
    kept = rng.kept(key, call.mode.positions, Shape(x.shape[2], x.shape[3], x.shape[1]), layer.p)
    return jnp.where(kept.transpose(0, 3, 1, 2), x / (1 - layer.p), 0)


def _batchnorm(layer: BatchNorm, call: LayerCall) -> Array:
    (x,) = call.inputs
    mean = call.tensors["running_mean"]
    variance = call.tensors["running_var"]
    if isinstance(call.mode, Training) and layer.lr_scale:
        real = call.mode.real[:, None, None, None]
        axes = (0, 2, 3)
        count = (real.sum() * x.shape[2] * x.shape[3]).astype(jnp.float32)
        divisor = jnp.maximum(count, 2)
        centre = jnp.where(real, x, 0).sum(axes) / divisor
        squares = jnp.where(real, jnp.square(x - centre[:, None, None]), 0).sum(axes)
        for part, new in (("running_mean", centre), ("running_var", squares / (divisor - 1))):
            moved = call.tensors[part] + layer.average_rate * (new - call.tensors[part])
            call.statistics[part] = jnp.where(count > 1, moved, call.tensors[part])
        mean = jnp.where(count > 1, centre, mean)
        variance = jnp.where(count > 1, squares / divisor, variance)
    scale = call.tensors["weight"] * lax.rsqrt(variance + layer.eps)
    return (x - mean[:, None, None]) * scale[:, None, None] + call.tensors["bias"][:, None, None]


IMPLEMENTATIONS = {"lrn": of_inputs(_lrn), "dropout": _dropout, "batchnorm": _batchnorm}
