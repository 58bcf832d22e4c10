"""Layers that multiply by weights."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from mptrain.engines.xla.layers.base import EXACT, LayerCall, pad, taps
from mptrain.net.layers.weighted import Conv, Deconv, Dense, Local, Weighted, weight_name


def _dense(layer: Dense, x: Array, weight: Array) -> Array:
    product = jnp.einsum("ni,ui->nu", x.reshape(len(x), -1), weight, precision=EXACT)
    return product[:, :, None, None]


def _conv(layer: Conv, x: Array, weight: Array) -> Array:
    edges = [(axis.pad, axis.pad) for axis in layer.axes]
    return lax.conv_general_dilated(
        x, weight, layer.strides, edges, feature_group_count=layer.groups, precision=EXACT
    )


def _deconv(layer: Deconv, x: Array, weight: Array) -> Array:
    edges = [(axis.size - 1 - axis.pad, axis.stride - 1 + axis.pad) for axis in layer.axes]
    return lax.conv_general_dilated(
        x,
        lax.rev(weight, (2, 3)),
        (1, 1),
        edges,
        lhs_dilation=layer.strides,
        dimension_numbers=("NCHW", "IOHW", "NCHW"),
        precision=EXACT,
    )


def _local(layer: Local, x: Array, weight: Array) -> Array:
    for axis, window in enumerate(layer.axes, start=2):
        x = pad(x, {axis: (window.pad, window.pad)})
        x = jnp.stack(taps(x, axis, window.size, window.stride), -1)
    return jnp.einsum("nchwij,hwfcij->nfhw", x, weight, precision=EXACT)


def _apply_weights(product: Callable[..., Array], layer: Weighted, call: LayerCall) -> Array:
    """The bias plus each input's product. Only the products are in `call.dtype`, not their sum."""
    total = call.tensors["bias"][:, None, None] if layer.bias else 0.0
    for index, x in enumerate(call.inputs):
        weight = call.tensors[weight_name(index)]
        total += product(layer, x.astype(call.dtype), weight.astype(call.dtype)).astype(jnp.float32)
    return total


# The kinds that use XLA's convolution, which is slow inside a loop on a CPU.
CONVOLUTIONS = ("conv", "deconv")
IMPLEMENTATIONS = {
    "dense": functools.partial(_apply_weights, _dense),
    "conv": functools.partial(_apply_weights, _conv),
    "deconv": functools.partial(_apply_weights, _deconv),
    "local": functools.partial(_apply_weights, _local),
}
