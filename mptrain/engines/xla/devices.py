"""Which devices an engine uses, and how arrays are spread over them."""

import contextlib
from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import (
    AxisType,
    Mesh,
    NamedSharding,
    PartitionSpec,
    Sharding,
    SingleDeviceSharding,
)

from mptrain.errors import InputError, RunError
from mptrain.net.graph import Graph
from mptrain.net.layers.tensors import TensorSpec
from mptrain.net.placement import layer_devices, named_devices
from mptrain.runtime.integers import round_up

AXIS = "devices"


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Turns a device's failure, most often a lack of memory, into one line."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        raise RunError(f"the device failed: {str(error).splitlines()[0]}") from None


def local_devices() -> list[jax.Device]:
    try:
        return jax.local_devices()
    except RuntimeError as error:
        raise InputError(f"JAX has no device: {str(error).splitlines()[0]}") from None


def check_devices(named: Mapping[str, int]) -> None:
    """Refuse the first layer whose device does not exist."""
    found = local_devices()
    numbers = "only device 0" if len(found) == 1 else f"devices 0 to {len(found) - 1}"
    for name, number in named.items():
        if number >= len(found):
            raise InputError(
                f"layer {name}: there is no device {number}; "
                f"JAX has {numbers} ({found[0].device_kind})"
            )


class Devices:
    """A run of `count` of JAX's devices, from number `start`.

    Each takes a share of every minibatch, except in dense layers of at least `split` units, where
    each keeps a share of the units instead.
    """

    def __init__(
        self, count: int = 1, split: int | None = None, bfloat16: bool = False, start: int = 0
    ) -> None:
        found = local_devices()[start:]
        if not 1 <= count <= len(found):
            raise InputError(f"--devices is {count}, and JAX has {len(found)}: {found[0].platform}")
        self.count = count
        self.split = split
        self.first = found[0]
        self.dtype = jnp.bfloat16 if bfloat16 else jnp.float32
        self._mesh = Mesh(np.array(found[:count]), (AXIS,), axis_types=(AxisType.Auto,))
        self.whole: Sharding = NamedSharding(self._mesh, PartitionSpec())
        if count == 1:
            # With no mesh in their types, its arrays can move to another device's programs.
            self.whole = SingleDeviceSharding(self.first)

    def __str__(self) -> str:
        return f"{self.count} × {self.first.device_kind}, {np.dtype(self.dtype)}"

    def along(self, axis: int) -> Sharding:
        if self.count == 1:
            return self.whole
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

    def place(self, tensor: TensorSpec) -> Sharding:
        """Where a tensor and its slots live."""
        return self.along(tensor.shard_axis or 0) if self._splits(tensor) else self.whole

    def hold(self, graph: Graph, name: str, output: Array) -> Array:
        """Keep a split layer's outputs with its weights, so that only activations travel."""
        if not any(self._splits(graph.tensors[t]) for t in graph.tensor_names[name].values()):
            return output
        return jax.lax.with_sharding_constraint(output, self.along(1))


class Placement:
    """The device of each layer of a graph. If `half`, activations and their gradients cross
    between devices in bfloat16."""

    def __init__(self, graph: Graph, bfloat16: bool = False, half: bool = False) -> None:
        check_devices(named_devices(graph.layers))
        self.layers = layer_devices(graph)
        self.devices = {
            number: Devices(bfloat16=bfloat16, start=number)
            for number in sorted(set(self.layers.values()))
        }
        self.wire_type = jnp.bfloat16 if half else jnp.float32
        self._graph = graph

    def of(self, name: str) -> Devices:
        """Where a layer is, or a tensor or slot of it. A shared tensor is named for its owner."""
        return self.devices[self.layers[name.partition(".")[0]]]

    def __str__(self) -> str:
        parts = []
        for number, devices in self.devices.items():
            tensors = (spec for k, spec in self._graph.tensors.items() if self.of(k) is devices)
            count = sum(tensor.size for tensor in tensors if tensor.is_parameter)
            parts.append(f"device {number} ({devices.first.device_kind}) with {count:,} parameters")
        return f"{', '.join(parts)}, {np.dtype(self.of(self._graph.output).dtype)}"
