"""Windows of sensor data, as images that are one pixel high with a channel for each sensor."""

import logging

import numpy as np

from mptrain.data.arrays.access import Array, take
from mptrain.errors import InputError

log = logging.getLogger("mptrain")


def as_signals(array: Array, shape: tuple[int, ...] | None, where: str) -> np.ndarray:
    """N×1×steps×channels. `shape` is a model's; without one, the longer axis is the time."""
    if not 2 <= len(array.shape) <= 4 or (len(array.shape) == 4 and array.shape[1] != 1):
        raise InputError(f"signals are N×steps or N×steps×channels, but {where} is {array.shape}")
    values = array if isinstance(array, np.ndarray) else take(array, np.arange(len(array)))
    if values.ndim == 2:
        values = values[:, :, np.newaxis]
    if values.ndim == 4:
        return values
    _, first, second = values.shape
    channels_first = (first, second) != shape[1:] if shape else first < second
    if channels_first and not shape:
        log.info(f"{where} is read as {first} channels of {second:,} steps")
    if channels_first and (not shape or (second, first) == shape[1:]):
        values = values.swapaxes(1, 2)
    return values[:, np.newaxis]
