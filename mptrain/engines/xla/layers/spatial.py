"""Layers that move and merge pixels."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from mptrain.engines.xla.layers.base import EXACT, of_inputs, pad, taps
from mptrain.net.layers.base import Shape
from mptrain.net.layers.spatial import Crop, Pool, Resize


def _first_largest(best: Array, other: Array) -> Array:
    return jnp.where((other > best) | jnp.isnan(other), other, best)


def _pool(layer: Pool, x: Array, largest: bool) -> Array:
    """Pool across and then down, which finds the first largest in reading order.

    Unlike the gradient of `reduce_window`, that of slices needs no atomic sums, so it is quick and
    repeatable.
    """
    for axis in (3, 2):
        side = x.shape[axis]
        windows = layer.spans(axis - 2, side)
        size, stride, before, _ = layer.window(axis - 2, side)
        edges = before, windows[-1].start + size - side
        padded = pad(x, {axis: edges}, -np.inf if largest else 0.0)
        values = taps(padded, axis, size, stride)
        if largest:
            x = functools.reduce(_first_largest, values)
        else:
            shares = np.array([1 / len(window) for window in windows], np.float32)
            x = sum(values) * (shares if axis == 3 else shares[:, None])
    return x


def _blend(mode: str, old: int, new: int) -> np.ndarray:
    """The share of each input pixel in each output pixel along one side, as new × old."""
    scale = np.float32(old) / np.float32(new)
    places = np.arange(new, dtype=np.float32)
    sources = np.floor(places * scale) if mode == "nearest" else (places + 0.5) * scale - 0.5
    distances = sources.clip(0, old - 1)[:, None] - np.arange(old, dtype=np.float32)
    return np.maximum(1 - np.abs(distances), 0)


def _resize(layer: Resize, x: Array) -> Array:
    down = _blend(layer.mode, x.shape[2], layer.height)
    across = _blend(layer.mode, x.shape[3], layer.width or layer.height)
    return jnp.einsum("nchw,yh,xw->ncyx", x, down, across, precision=EXACT)


def _crop(layer: Crop, x: Array) -> Array:
    top, left = layer.corner(Shape(x.shape[2], x.shape[3], x.shape[1]))
    return x[:, :, top : top + layer.height, left : left + (layer.width or layer.height)]


IMPLEMENTATIONS = {
    "maxpool": of_inputs(functools.partial(_pool, largest=True)),
    "avgpool": of_inputs(functools.partial(_pool, largest=False)),
    "resize": of_inputs(_resize),
    "crop": of_inputs(_crop),
    "reshape": of_inputs(lambda layer, x: x.reshape(len(x), layer.shape[2], *layer.shape[:2])),
}
