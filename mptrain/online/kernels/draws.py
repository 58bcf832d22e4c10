"""Vowpal Wabbit's uniform random numbers: a linear congruential generator."""

from typing import Any

import numpy as np

from mptrain.online.kernels.memory import i64
from mptrain.runtime.jit import inline

MULTIPLIER = np.uint64(0xEECE66D5DEECE66D)
INCREMENT = np.uint64(2147483647)


@inline
def draw_after(seed: Any) -> tuple[Any, float]:
    """Return the generator's next state, and its number."""
    following = MULTIPLIER * np.uint64(seed) + INCREMENT
    return following, i64(following >> np.uint64(25) & np.uint64(2**23 - 1)) / 2**23


@inline
def draw(state: Any) -> float:
    """Return the next number of the model's own generator."""
    state.random, number = draw_after(state.random)
    return number
