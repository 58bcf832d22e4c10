"""Each kind of layer as a function of N×C×H×W arrays. JAX derives the gradients."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mptrain.net.layers.base import Shape
from mptrain.net.layers.normalize import Lrn
from mptrain.net.layers.spatial import Crop, Pool, Resize
from mptrain.net.layers.weighted import Conv, Deconv, Dense, Local, Weighted, weight_name

# By default GPUs round the factors of a float32 product to 10 bits.
EXACT = lax.Precision.HIGHEST


def _pad(x: Array, edges: Mapping[int, tuple[int, int]], value: float = 0.0) -> Array:
    """Pad before and after along the given axes; a negative width cuts."""
    widths = [(*edges.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
    return lax.pad(x, jnp.asarray(value, x.dtype), widths)


def _taps(x: Array, axis: int, size: int, stride: int) -> list[Array]:
    """For each place in a window that moves along an axis, the values that pass under it."""
    room = x.shape[axis] - size + 1
    return [lax.slice_in_dim(x, place, place + room, stride, axis) for place in range(size)]


def _dense(layer: Dense, x: Array, weight: Array) -> Array:
    product = jnp.einsum("ni,ui->nu", x.reshape(len(x), -1), weight, precision=EXACT)
    return product[:, :, None, None]


def _conv(layer: Conv, x: Array, weight: Array) -> Array:
    strides, edges = (layer.stride,) * 2, [(layer.padding,) * 2] * 2
    return lax.conv_general_dilated(
        x, weight, strides, edges, feature_group_count=layer.groups, precision=EXACT
    )


def _deconv(layer: Deconv, x: Array, weight: Array) -> Array:
    edges = [(layer.size - 1 - layer.padding, layer.stride - 1 + layer.padding)] * 2
    return lax.conv_general_dilated(
        x,
        lax.rev(weight, (2, 3)),
        (1, 1),
        edges,
        lhs_dilation=(layer.stride,) * 2,
        dimension_numbers=("NCHW", "IOHW", "NCHW"),
        precision=EXACT,
    )


def _local(layer: Local, x: Array, weight: Array) -> Array:
    x = _pad(x, dict.fromkeys((2, 3), (layer.padding, layer.padding)))
    for axis in (2, 3):
        x = jnp.stack(_taps(x, axis, layer.size, layer.stride), -1)
    return jnp.einsum("nchwij,hwfcij->nfhw", x, weight, precision=EXACT)


_PRODUCTS: dict[str, Callable[..., Array]] = {
    "dense": _dense,
    "conv": _conv,
    "deconv": _deconv,
    "local": _local,
}


def apply_weights(
    layer: Weighted, inputs: Sequence[Array], own: Mapping[str, Array], dtype: Any
) -> Array:
    """Only the products are in `dtype`: weights, sums and all other layers stay float32."""
    total = own["bias"][:, None, None] if layer.bias else 0.0
    for index, x in enumerate(inputs):
        factors = x.astype(dtype), own[weight_name(index)].astype(dtype)
        total += _PRODUCTS[layer.kind](layer, *factors).astype(jnp.float32)
    return total


def _first_largest(best: Array, other: Array) -> Array:
    return jnp.where((other > best) | jnp.isnan(other), other, best)


def _pool(layer: Pool, x: Array) -> Array:
    """Across and then down, which finds the first largest in reading order. Unlike the gradient
    of `reduce_window`, that of slices needs no atomic sums, so it is quick and repeatable."""
    largest = layer.kind == "maxpool"
    for axis in (3, 2):
        side = x.shape[axis]
        windows, size = layer.windows(side), layer.size or side
        edges = layer.pad, windows[-1].start + size - side
        padded = _pad(x, {axis: edges}, -np.inf if largest else 0.0)
        taps = _taps(padded, axis, size, layer.stride or size)
        if largest:
            x = functools.reduce(_first_largest, taps)
        else:
            shares = np.array([1 / len(window) for window in windows], np.float32)
            x = sum(taps) * (shares if axis == 3 else shares[:, None])
    return x


def _lrn(layer: Lrn, x: Array) -> Array:
    means = x * x
    for axis in (1,) if layer.mode == "across" else (2, 3):
        padded = _pad(means, {axis: (layer.size // 2, (layer.size - 1) // 2)})
        means = sum(_taps(padded, axis, layer.size, 1)) / layer.size
    return x * (layer.k + layer.alpha * means) ** -layer.beta


def _blend(mode: str, old: int, new: int) -> np.ndarray:
    """New × old: the share of each input pixel in each output pixel along one side."""
    scale, places = np.float32(old) / np.float32(new), np.arange(new, dtype=np.float32)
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


def _each(function: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda layer, x: function(x)


# The layers that store and draw nothing, as functions of the layer and then its inputs.
STATELESS: dict[str, Callable[..., Array]] = {
    "maxpool": _pool,
    "avgpool": _pool,
    "lrn": _lrn,
    "resize": _resize,
    "crop": _crop,
    "reshape": lambda layer, x: x.reshape(len(x), layer.shape[2], *layer.shape[:2]),
    "softmax": lambda layer, x: jax.nn.softmax(x, 1),
    "concat": lambda layer, *inputs: jnp.concatenate(inputs, 1),
    "add": lambda layer, *inputs: sum(map(jnp.multiply, layer.factors, inputs)),
    "max": lambda layer, *inputs: functools.reduce(jnp.maximum, inputs),
    "relu": _each(jax.nn.relu),
    "leaky_relu": lambda layer, x: jnp.where(x > 0, x, layer.slope * x),
    "relu6": _each(jax.nn.relu6),
    "sigmoid": _each(jax.nn.sigmoid),
    "tanh": _each(jnp.tanh),
    "softplus": _each(jax.nn.softplus),
    "gelu": _each(functools.partial(jax.nn.gelu, approximate=False)),
    "abs": _each(lambda x: x * jnp.sign(x)),  # The gradient of `jnp.abs` at 0 is 1.
    "square": _each(jnp.square),
    "sqrt": _each(jnp.sqrt),
    "linear": _each(lambda x: x),
}
