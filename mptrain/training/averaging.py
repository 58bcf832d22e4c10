"""A moving average of the weights, which is validated and saved in their place."""

from typing import Any

import numpy as np

from mptrain.runtime.integers import ceil_div

Tensors = dict[str, np.ndarray]

# Copying the weights out of an engine has a price, so only so many go into one horizon.
SNAPSHOTS = 12
# Early in a run, the average reaches back over only one in so many of the updates so far.
EARLY_PARTS = 4


class WeightAverage:
    """Snapshots are taken at fixed steps of the run, so neither blocks nor a resume change it."""

    def __init__(self, horizon: int) -> None:
        self.period = ceil_div(horizon, SNAPSHOTS)
        self._least_rate = self.period / horizon
        self.tensors: Tensors | None = None

    def next_snapshot(self, step: int) -> int:
        return (step // self.period + 1) * self.period

    def _rate(self, step: Any) -> Any:
        return np.maximum(self._least_rate, EARLY_PARTS / (step // self.period + EARLY_PARTS))

    def rates(self, steps: range, is_empty: bool) -> np.ndarray:
        """How far the average moves to the weights after each step. An empty one becomes them."""
        done = np.arange(steps.start, steps.stop) + 1
        rates = np.where(done % self.period == 0, self._rate(done), 0.0)
        if is_empty:
            rates[np.flatnonzero(rates)[:1]] = 1
        return rates

    def joined_by(self, tensors: Tensors, step: int) -> Tensors:
        """The average, were these weights to join it."""
        if self.tensors is None:
            return tensors
        rate = np.float32(self._rate(step))
        return {name: old + rate * (tensors[name] - old) for name, old in self.tensors.items()}

    def add(self, tensors: Tensors, step: int) -> None:
        with np.errstate(all="ignore"):  # The loop reports weights that have diverged.
            self.tensors = self.joined_by(tensors, step)
