"""Brings images of more than 8 bits to bytes, without losing their contrast.

All images of a kind, `integer` or `float`, share one range, so that a darker image stays darker.
Training measures it and the model stores it.
"""

import math
from collections.abc import Iterable

import numpy as np

Range = tuple[float, float]

# The usual values of white: in floats, and with 8, 10, 12, 14 and 16 bits.
WHITES = (1, 255, 1023, 4095, 16383, 65535)
# Images that span less than this share of such a range are stretched instead.
MIN_SHARE = 1 / 4
# Contrast is low below this many of a byte's 256 levels.
MIN_LEVELS = 16
# So much of an image, at each end, may be outliers such as hot pixels.
OUTLIER_SHARE = 0.001
MAX_SAMPLED_VALUES = 2**20
STRIP_VALUES = 2**20


def kind_of(values: np.ndarray) -> str:
    return "float" if values.dtype.kind == "f" else "integer"


def extremes(values: np.ndarray) -> Range:
    """Return the least and the greatest finite value."""
    if kind_of(values) == "integer":
        return float(values.min()), float(values.max())
    finite = np.isfinite(values)
    low = values.min(where=finite, initial=math.inf)
    high = values.max(where=finite, initial=-math.inf)
    return float(low), float(high)


def measure_range(images: Iterable[np.ndarray]) -> Range:
    """Return the values that should become 0 and 255."""
    low = math.inf
    high = -math.inf
    bulk_low = math.inf
    bulk_high = -math.inf
    for values in images:
        least, greatest = extremes(values)
        low = min(low, least)
        high = max(high, greatest)
        sample = values.reshape(-1)[:: values.size // MAX_SAMPLED_VALUES + 1]
        sample = np.sort(sample[np.isfinite(sample)])
        if len(sample):
            outliers = math.ceil(len(sample) * OUTLIER_SHARE) if len(sample) >= 256 else 0
            bulk_low = min(bulk_low, float(sample[outliers]))
            bulk_high = max(bulk_high, float(sample[-1 - outliers]))
    if low > high:  # No value is finite.
        return 0, 1
    if 0 < bulk_high - bulk_low < (high - low) * MIN_LEVELS / 256:
        low = bulk_low
        high = bulk_high
    white = next((white for white in WHITES if high <= white), None)
    if white and low >= 0 and (high - low >= MIN_SHARE * white or low == high):
        return 0, white
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def row_strips(height: int, row_values: int) -> list[slice]:
    """Return rows in groups that are small enough for temporary copies not to matter."""
    step = max(1, STRIP_VALUES // row_values)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def scale_to_bytes(values: np.ndarray, low: float, high: float) -> np.ndarray:
    pixels = np.empty(values.shape, np.uint8)
    for rows in row_strips(len(values), values[0].size):
        with np.errstate(all="ignore"):
            pixels[rows] = to_bytes((values[rows] - float(low)) / (high - low))
    return pixels


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Return bytes for values from 0 to 1, clamping any others."""
    return np.rint(np.nan_to_num(values).clip(0, 1) * 255).astype(np.uint8)
