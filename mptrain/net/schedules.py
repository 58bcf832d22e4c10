"""The learning rate along a run."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

Curve = Literal["const", "cosine", "linear", "exp", "dexp", "wsd"]
# Warmup, stable, decay: the shares of a run over which the rate rises by default, and falls.
WSD_WARMUP = 0.03
WSD_DECAY = 0.4


@dataclass(frozen=True)
class Schedule:
    curve: Curve = "const"
    factor: float = 100.0  # By which linear, exp and dexp fall.
    stages: int = 3  # Of dexp.
    warmup: float = 0.0  # In updates, or below 1 as a share of the run.

    def scales(self, updates: np.ndarray, total: float) -> np.ndarray:
        """The factors on the base rate at those updates of `total`, which may be infinite."""
        done = updates / total
        if self.curve == "cosine":
            scales = (1 + np.cos(np.pi * done)) / 2
        elif self.curve == "linear":
            scales = 1 - done + done / self.factor
        elif self.curve == "exp":
            scales = self.factor**-done
        elif self.curve == "dexp":
            scales = self.factor ** -(updates * self.stages // total / (self.stages - 1))
        elif self.curve == "wsd":
            scales = np.minimum(1, (1 - done) / WSD_DECAY)
        else:
            scales = np.ones(len(updates))
        warmup = self.warmup or (WSD_WARMUP if self.curve == "wsd" else 0.0)
        length = warmup if warmup >= 1 else warmup * total
        # A share of an endless run would hold the rate at zero for ever.
        if not 0 < length < math.inf:
            return scales
        return scales * np.minimum(1, (updates + 1) / length)
