"""What a model of two classes stores to turn a probability into a verdict."""

import math
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from mptrain.errors import InputError

Probability = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=2**62)]
# A precision is believed only if it rests on so many samples, or on the whole class.
MIN_FOUND = 3


class Verdict(Struct, frozen=True, forbid_unknown_fields=True):
    """A threshold, and the held-out results at some others.

    All thresholds apply to the probability of the class `positive`, as --threshold does.
    """

    positive: Literal[0, 1]
    sought: Literal[0, 1]  # The class whose precision and recall count.
    threshold: Probability | None  # None for the likeliest class.
    cuts: Annotated[tuple[Probability, ...], Meta(min_length=1)]  # Rising, from 0.
    # For each class, the weight of its held-out samples that reach each cut.
    reaching: tuple[tuple[Weight, ...], tuple[Weight, ...]]

    def __post_init__(self) -> None:
        if any(len(own) != len(self.cuts) or not own[0] for own in self.reaching):
            raise ValueError("a verdict needs each class's weight at each cut")

    def threshold_meeting(self, recall: float | None, precision: float | None) -> float:
        """The threshold that reaches the one that is given, and does best by the other."""
        reaching = np.array(self.reaching)
        totals = reaching[:, :1]
        chosen = reaching if self.sought == self.positive else totals - reaching
        found = chosen[self.sought]
        total = totals[self.sought, 0]
        recalls = found / total
        precisions = found / chosen.sum(0).clip(1e-300)
        if recall is not None:
            meets = recalls >= min(recall, recalls.max()) - 1e-9
            order = np.lexsort((recalls, precisions, meets))
            return self.cuts[order[-1]]
        assert precision is not None
        precisions[found < min(MIN_FOUND, total) - 1e-9] = 0
        meets = precisions >= precision - 1e-9
        if not meets.any():
            best = np.lexsort((recalls, precisions))[-1]
            most = math.floor(1000 * precisions[best]) / 1000
            raise InputError(
                f"--precision {precision:g} cannot be met: the most on the held-out samples is "
                f"{most:g}, at a recall of {recalls[best]:.3g}"
            )
        return self.cuts[np.lexsort((precisions, recalls, meets))[-1]]

    def seen_from(self, positive: int | None, threshold: float) -> float:
        """One of its thresholds, on the probability of the class that is now called positive."""
        return threshold if positive == self.positive else 1 - threshold
