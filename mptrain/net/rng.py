"""The random numbers of training, defined by counters so that any engine can repeat them.

A draw depends on the seed, a stream's name, the sample's position in the run and an index. All
arithmetic is uint32; these functions take NumPy or JAX arrays of that type.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np

from mptrain.net.layers.data import Data

GOLDEN = np.uint32(0x9E3779B9)
# The stream shared by all data layers; no layer can have this name.
AUGMENT = "(augment)"


def stream_key(seed: int, name: str) -> np.uint32:
    return np.uint32(zlib.crc32(f"{seed} {name}".encode()))


def scramble(value: Any) -> Any:
    """Wellons's lowbias32 hash."""
    value = (value ^ value >> np.uint32(16)) * np.uint32(0x7FEB352D)
    value = (value ^ value >> np.uint32(15)) * np.uint32(0x846CA68B)
    return value ^ value >> np.uint32(16)


def draw(key: Any, positions: Any, indexes: Any) -> Any:
    """32 random bits; `positions` and `indexes` broadcast together."""
    return scramble(scramble(key + positions * GOLDEN) + indexes * GOLDEN)


def drop_threshold(p: float) -> np.uint32:
    return np.uint32(int(p * 2**32))


def kept(key: Any, positions: Any, shape: tuple[int, int, int], p: float) -> Any:
    """Dropout's mask, N×H×W×C. A value's index is its place in H, W, C order."""
    indexes = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
    return draw(key, positions[:, None, None, None], indexes) >= drop_threshold(p)


def window_choices(layer: Data) -> tuple[int, int]:
    """The number of the window's places, down and across; the first is at −shift."""
    window = layer.output_shape([])
    down, across = (layer.source[axis] - window[axis] + 2 * layer.shift + 1 for axis in (0, 1))
    return down, across


def augmentation(key: Any, positions: Any, layer: Data) -> tuple[Any, Any, Any]:
    """Each sample's top, left and whether it is mirrored, with the key of the AUGMENT stream."""
    top, left = (
        (draw(key, positions, np.full(1, axis, np.uint32)) % np.uint32(choices)).astype(np.int32)
        for axis, choices in enumerate(window_choices(layer))
    )
    coins = positions if layer.alternate else draw(key, positions, np.full(1, 2, np.uint32))
    mirrored = (coins % np.uint32(2) == 1) & layer.flip
    return top - layer.shift, left - layer.shift, mirrored


class EvalCrop(NamedTuple):
    """The window outside training: along a side, 0 is the start, 1 the middle and 2 the end."""

    down: int = 1
    across: int = 1
    mirrored: bool = False

    def place(self, layer: Data) -> tuple[int, int, bool]:
        """The window's top and left, and whether it is mirrored."""
        down, across = window_choices(layer)
        top = self.down * (down - 1) // 2
        left = self.across * (across - 1) // 2
        return top - layer.shift, left - layer.shift, self.mirrored and layer.flip


CENTRE = EvalCrop()
