"""Bounds the rows that a profile or a check looks at."""

import functools
import math

import numpy as np

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@functools.lru_cache(4)
def sampled_rows(count: int, most: int) -> np.ndarray:
    """At most `most` rising rows. Even steps could fall in with a period, such as the week's."""
    if count <= most:
        return np.arange(count)
    steps = np.arange(most)
    offsets = (steps * GOLDEN_RATIO % 1 * (count // most)).astype(np.int64)
    return steps * count // most + offsets
