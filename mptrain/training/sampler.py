"""Which samples each step of a run has. A step is one update, and never spans two epochs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.order import alternating, by_weight, in_runs, shuffled
from mptrain.runtime.integers import ceil_div


@dataclass(frozen=True)
class BatchSampler:
    data: Dataset
    step_size: int  # Samples in every step but an epoch's last.
    seed: int
    shuffle: bool
    alternate: bool = False  # Whether the order must suit flips that alternate.

    @property
    def epoch_steps(self) -> int:
        return ceil_div(len(self.data), self.step_size)

    @cached_property
    def _drawn(self) -> Callable[[int], np.ndarray] | None:
        """An epoch's samples, if they have weights: it draws each as often as it counts."""
        weights = self.data.sample_weights
        if weights is None:
            return None
        return lru_cache(1)(partial(by_weight, weights, len(weights), self.seed))

    def steps_for(self, samples: float) -> float:
        """The fewest steps from the start that cover so many samples, which may be infinite."""
        if samples > 2**62:
            return math.inf
        epochs, rest = divmod(round(samples), len(self.data))
        return epochs * self.epoch_steps + ceil_div(rest, self.step_size)

    def position(self, step: int) -> int:
        """The samples before that step."""
        epoch, within = divmod(step, self.epoch_steps)
        return epoch * len(self.data) + within * self.step_size

    def counts(self, steps: range) -> np.ndarray:
        starts = np.arange(steps.start, steps.stop) % self.epoch_steps * self.step_size
        return np.minimum(self.step_size, len(self.data) - starts)

    def ids(self, steps: range) -> np.ndarray:
        count = len(self.data)
        parts = []
        start, stop = self.position(steps.start), self.position(steps.stop)
        for epoch in range(start // count, ceil_div(stop, count)):
            places = np.arange(max(0, start - epoch * count), min(count, stop - epoch * count))
            if self.shuffle:
                plain = in_runs if self.data.in_runs else shuffled
                order = alternating if self.alternate else plain
                places = order(places, count, self.seed, epoch)
            if self._drawn:
                places = self._drawn(epoch)[places]
            parts.append(self.data.ids(places, epoch))
        return np.concatenate(parts)
