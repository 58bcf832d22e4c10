"""Follows the loss on the held-out lines from pass to pass."""

import math
from typing import Any


class EarlyStopping:
    """`best` is the lowest loss of a pass, and `misses` counts the passes since then."""

    def __init__(self) -> None:
        self.best = math.inf
        self.misses = 0
        self._loss = 0.0
        self._weight = 0.0

    def end_pass(self, totals: Any) -> float | None:
        """Take the totals of all passes so far. Returns this pass's loss, if it held out a line."""
        loss = float(totals.holdout_loss) - self._loss
        weight = float(totals.holdout) - self._weight
        self._loss = float(totals.holdout_loss)
        self._weight = float(totals.holdout)
        if not weight > 0:
            return None
        if loss / weight < self.best:
            self.best = loss / weight
            self.misses = 0
        else:
            self.misses += 1
        return loss / weight
