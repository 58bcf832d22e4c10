"""Brings arrays of images whose channels come first, as PyTorch keeps them, to N×H×W×C."""

import logging

import numpy as np

from mptrain.data.arrays.access import Array, LazyArray, take
from mptrain.errors import InputError

MAX_COLOUR_CHANNELS = 4
# In N×1×steps×channels, fewer channels than this are surely no side of an image.
MIN_AMBIGUOUS_SIDE = 16

log = logging.getLogger("mptrain")


class ChannelsLast(LazyArray):
    """An N×C×H×W array that is read as N×H×W×C."""

    def __init__(self, planes: LazyArray) -> None:
        self.planes = planes
        count, channels, height, width = planes.shape
        self.shape = (count, height, width, channels)
        self.dtype = planes.dtype

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        out[...] = take(self.planes, ids).transpose(0, 2, 3, 1)


def channels_last(array: Array, shape: tuple[int, ...] | None, what: str) -> Array:
    """Return a 4-D array with its channels last. `shape` is a sample's H×W or H×W×C, if known."""
    sides = array.shape[1:]
    moved = (*sides[1:], sides[0])
    if shape:
        comes_first = sides[: len(shape)] != shape and moved[: len(shape)] == shape
    elif comes_first := _channels_come_first(sides, what):
        log.info(f"{what} is read as N×C×H×W, with its channels first")
    if not comes_first:
        return array
    if isinstance(array, LazyArray):
        return ChannelsLast(array)
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1))


def _channels_come_first(sides: tuple[int, ...], what: str) -> bool:
    first, second, last = sides
    if min(second, last) <= MAX_COLOUR_CHANNELS or first == second:
        return False
    if second == last:
        return True
    if first == 1 and last >= MIN_AMBIGUOUS_SIDE:
        raise InputError(
            f"{what} may hold grey images, or signals of {last:,} channels: "
            f"give --shape {second}x{last}x1 or --signals"
        )
    return 1 < first <= MAX_COLOUR_CHANNELS
