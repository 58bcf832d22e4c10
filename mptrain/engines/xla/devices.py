"""Which devices an engine uses, and how arrays are spread over them."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from mptrain.errors import InputError, RunError
from mptrain.net.graph import Graph
from mptrain.net.layers.tensors import TensorSpec
from mptrain.runtime.integers import round_up

AXIS = "devices"


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Turns a device's failure, most often a lack of memory, into one line."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        raise RunError(f"the device failed: {str(error).splitlines()[0]}") from None


class Devices:
    """The first `count` of JAX's devices. Each takes a share of every minibatch, except in dense
    layers of at least `split` units, where each keeps a share of the units instead."""

    def __init__(self, count: int = 1, split: int | None = None, bfloat16: bool = False) -> None:
        try:
            found = jax.local_devices()
        except RuntimeError as error:
            raise InputError(f"JAX has no device: {str(error).splitlines()[0]}") from None
        if not 1 <= count <= len(found):
            raise InputError(f"--devices is {count}, and JAX has {len(found)}: {found[0].platform}")
        self.count = count
        self.split = split
        self.first = found[0]
        self.dtype = jnp.bfloat16 if bfloat16 else jnp.float32
        self._mesh = Mesh(np.array(found[:count]), (AXIS,), axis_types=(AxisType.Auto,))
        self.whole = NamedSharding(self._mesh, PartitionSpec())

    def __str__(self) -> str:
        return f"{self.count} × {self.first.device_kind}, {np.dtype(self.dtype)}"

    def along(self, axis: int) -> NamedSharding:
        whole_axes = [None] * axis
        return NamedSharding(self._mesh, PartitionSpec(*whole_axes, AXIS))

    def even(self, samples: int) -> int:
        """The next number of samples that the devices can share equally."""
        return round_up(samples, self.count)

    def _splits(self, tensor: TensorSpec) -> bool:
        if self.split is None or self.count == 1 or tensor.shard_axis is None:
            return False
        units = tensor.shape[tensor.shard_axis]
        return units >= self.split and units % self.count == 0

    def place(self, tensor: TensorSpec) -> NamedSharding:
        """Where a tensor and its slots live."""
        return self.along(tensor.shard_axis or 0) if self._splits(tensor) else self.whole

    def hold(self, graph: Graph, name: str, output: Array) -> Array:
        """Keep a split layer's outputs with its weights, so that only activations travel."""
        if not any(self._splits(graph.tensors[t]) for t in graph.tensor_names[name].values()):
            return output
        return jax.lax.with_sharding_constraint(output, self.along(1))
