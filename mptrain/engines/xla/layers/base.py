"""What a layer's function is given, and helpers that several of them use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mptrain.net.rng import EvalCrop

Arrays = dict[str, Array]
# By default GPUs round the factors of a float32 product to 10 bits.
EXACT = lax.Precision.HIGHEST


class Training(NamedTuple):
    """A minibatch in training.

    All have one shape, so that one program runs them all. A short one is filled up with copies of
    its last sample, which are not `real`.
    """

    seed: int
    positions: Array
    real: Array


@dataclass
class LayerCall:
    """One layer in one minibatch. Its function returns the values, and may fill the last two."""

    name: str
    inputs: list[Array]
    tensors: Arrays  # By the part of the name that follows the layer's.
    arrays: Mapping[str, Array]  # The minibatch of the data set.
    mode: Training | EvalCrop
    dtype: Any  # Of products with weights.
    statistics: Arrays = field(default_factory=dict)  # New values of its tensors, by part.
    errors: Array | None = None  # A loss layer's, for each sample.


Implementation = Callable[[Any, LayerCall], Array]


def of_inputs(function: Callable[..., Array]) -> Implementation:
    """An implementation from a function that needs only the layer and then its inputs."""
    return lambda layer, call: function(layer, *call.inputs)


def pad(x: Array, edges: Mapping[int, tuple[int, int]], value: float = 0.0) -> Array:
    """Pad before and after along the given axes; a negative width cuts."""
    widths = [(*edges.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
    return lax.pad(x, jnp.asarray(value, x.dtype), widths)


def taps(x: Array, axis: int, size: int, stride: int) -> list[Array]:
    """The values that pass under each place of a window as it moves along an axis."""
    room = x.shape[axis] - size + 1
    return [lax.slice_in_dim(x, place, place + room, stride, axis) for place in range(size)]
