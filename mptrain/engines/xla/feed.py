"""Gets samples to the devices."""

import functools
import mmap
import weakref
from collections.abc import Mapping

import jax
import numpy as np
from jax import Array

from mptrain.engines.xla.devices import Devices
from mptrain.engines.xla.layers.base import Arrays

# The share of a device's memory that one array of the data may take.
RESIDENT_SHARE = 0.25


def _refillable(array: np.ndarray) -> bool:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap) and array.flags.writeable


class Feed:
    """Supplies minibatches on the devices.

    An array that cannot change stays there for as long as it lives, if it fits. Of any other, such
    as a working set that is refilled, the rows in use are copied.
    """

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._room = RESIDENT_SHARE * (devices.first.memory_stats() or {}).get("bytes_limit", 2**32)
        self._resident: dict[int, tuple[weakref.ref[np.ndarray], Array]] = {}
        self._take = {
            axes: jax.jit(
                functools.partial(jax.numpy.take, axis=0, mode="clip"),
                out_shardings=devices.along(axes - 1),
            )
            for axes in (1, 2)
        }

    def fetch(self, arrays: Mapping[str, np.ndarray], rows: np.ndarray) -> Arrays:
        """The given rows of each array, with the last axis of `rows` spread over the devices."""
        self._resident = {
            key: kept for key, kept in self._resident.items() if kept[0]() is not None
        }
        return {name: self._rows(array, rows) for name, array in arrays.items()}

    def _rows(self, array: np.ndarray, rows: np.ndarray) -> Array:
        flat = array.reshape(len(array), -1)
        if _refillable(array) or array.nbytes > self._room:
            return jax.device_put(flat.take(rows, 0), self._devices.along(rows.ndim - 1))
        if id(array) not in self._resident:
            # On a CPU the device's array could alias this one, and keep it alive for ever.
            copy = jax.device_put(flat.copy(), self._devices.whole)
            self._resident[id(array)] = weakref.ref(array), copy
        return self._take[rows.ndim](self._resident[id(array)][1], rows.astype(np.int32))

    def clear(self) -> None:
        self._resident.clear()
