"""Gives new inputs the scale that training's had, whether they come as bytes or as floats.

A data layer divides bytes by 255 and takes floats as they are, so the same image means two
things in the two types.
"""

import numpy as np

from mptrain.data.arrays.access import Array, LazyArray, sample_bytes, spread, take
from mptrain.data.preprocessing import Preprocessing
from mptrain.errors import InputError

MEASURED_BYTES = 2**22
# Values from 0 to 1 may overshoot so far, as with added noise.
MAX_FRACTION = 2
# Whole numbers up to at least this are the levels of a byte, and no mere outliers.
MIN_TOP_LEVEL = 64


class Rescaled(LazyArray):
    """An array as float32, divided by a constant."""

    def __init__(self, array: Array, divisor: int) -> None:
        self.array = array
        self.divisor = np.float32(divisor)
        self.shape = array.shape
        self.dtype = np.dtype(np.float32)
        self.constant = getattr(array, "constant", True)

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        np.divide(take(self.array, ids), self.divisor, out=out)


def value_range(array: Array) -> tuple[float, float]:
    """Return the least and the greatest value of some evenly spaced samples."""
    values = _some(array)
    return float(values.min()), float(values.max())


def on_trained_scale(array: Array, name: str, trained: Preprocessing, where: str) -> Array:
    """Return an array of bytes or float32 so that a data layer sees it as it saw training's."""
    trained_range = trained.value_ranges.get(name)
    had_bytes = name in trained.byte_arrays
    if array.dtype == np.uint8:
        had_large_floats = trained_range and not had_bytes and trained_range[1] > MAX_FRACTION
        return _divided(array, 1) if had_large_floats else array
    is_image = trained.kind_of(name) == "image"
    if not (had_bytes or (trained_range and is_image)):
        return array
    trained_low, trained_high = trained_range or (0, 255)
    values = _some(array)
    low = values.min()
    high = values.max()
    are_levels = low >= 0 and high <= 255
    are_whole = are_levels and np.array_equal(values, values.round())
    found = f"{name} in {where} has values from {low:.4g} to {high:.4g}"
    if had_bytes:
        if high <= MAX_FRACTION and not (are_whole and trained_high <= MAX_FRACTION):
            return array
        if are_levels:
            return _divided(array, 255)
        raise InputError(f"{found}, but the model learnt from bytes: give 0 to 255, or 0 to 1")
    had_fractions = trained_low >= 0 and trained_high <= 1
    if had_fractions and are_whole and high >= MIN_TOP_LEVEL:
        return _divided(array, 255)
    had_levels = trained_low >= 0 and MIN_TOP_LEVEL <= trained_high <= 255
    if had_levels and low >= 0 and high <= 1 and not are_whole:
        raise InputError(
            f"{found}, but the model learnt from values up to {trained_high:.4g}: scale them alike"
        )
    return array


def _some(array: Array) -> np.ndarray:
    return take(array, spread(len(array), MEASURED_BYTES // sample_bytes(array)))


def _divided(array: Array, divisor: int) -> Array:
    if isinstance(array, LazyArray):
        return Rescaled(array, divisor)
    return np.divide(array, np.float32(divisor), dtype=np.float32)
