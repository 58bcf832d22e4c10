"""Activations, joins and softmax."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from mptrain.engines.xla.layers.base import (
    Implementation,
    of_inputs,
)


def _each(function: Callable[[Array], Array]) -> Implementation:
    return lambda layer, call: function(*call.inputs)


IMPLEMENTATIONS = {
    "softmax": of_inputs(lambda layer, x: jax.nn.softmax(x, 1)),
    "concat": of_inputs(lambda layer, *inputs: jnp.concatenate(inputs, 1)),
    "add": of_inputs(lambda layer, *inputs: sum(map(jnp.multiply, layer.factors, inputs))),
    "max": of_inputs(lambda layer, *inputs: functools.reduce(jnp.maximum, inputs)),
    "relu": _each(jax.nn.relu),
    "leaky_relu": of_inputs(lambda layer, x: jnp.where(x > 0, x, layer.slope * x)),
    "relu6": _each(jax.nn.relu6),
    "sigmoid": _each(jax.nn.sigmoid),
    "tanh": _each(jnp.tanh),
    "softplus": _each(jax.nn.softplus),
    "gelu": _each(functools.partial(jax.nn.gelu, approximate=False)),
    "silu": _each(jax.nn.silu),
    "hardswish": of_inputs(lambda layer, x: x * jnp.clip(layer.slope * x + 0.5, 0, 1)),
    "slice": of_inputs(lambda layer, x: x[:, layer.start : layer.stop]),
    "exp": _each(jnp.exp),
    "abs": _each(lambda x: x * jnp.sign(x)),  # The gradient of `jnp.abs` at 0 is 1.
    "square": _each(jnp.square),
    "sqrt": _each(jnp.sqrt),
    "linear": _each(lambda x: x),
}
