"""One model on several machines: after each pass the ranks average their weights."""

from typing import Any

import numpy as np

from mptrain.errors import RunError
from mptrain.online import layout
from mptrain.online.layout import GRADIENTS, RATE, WEIGHT
from mptrain.online.model.state import Model
from mptrain.runtime.ranks import Ranks

SUMMED = (
    *("examples", "features", "labeled", "unlabeled", "label_sum", "loss", "log_loss"),
    *("learned", "holdout", "holdout_loss"),
)


def average(model: Model, ranks: Ranks) -> None:
    """Each rank's slot counts by its sum of squared gradients, or equally if it has none."""
    model.fold()
    for block in model.blocks():
        shares = np.full(len(block), 1 / ranks.size)
        if model.hyperparameters.modes[0]:
            total = block[:, GRADIENTS].astype(np.float64)
            ranks.sum(total)
            np.divide(block[:, GRADIENTS], total, out=shares, where=total > 0)
        parts = block[:, WEIGHT:RATE] * shares[:, None]
        ranks.sum(parts)
        block[:, WEIGHT:RATE] = parts
    state = model.state
    lows, highs, firsts = zip(
        *ranks.gather((state.low, state.high, state.first_class)), strict=True
    )
    state.low, state.high = min(lows), max(highs)
    state.first_class = min((first for first in firsts if first != layout.UNDECIDED), default=-1)
    if 0 in firsts and len(set(firsts)) > 1:
        raise RunError("the ranks disagree on whether classes start at 0: number them from 1")


def summed_totals(totals: Any, ranks: Ranks) -> Any:
    """A copy of this rank's totals that covers all ranks."""
    result = layout.record_at(np.array([totals], layout.TOTALS), layout.TOTALS)
    sums = np.array([totals[name] for name in SUMMED])
    ranks.sum(sums)
    for name, value in zip(SUMMED, sums, strict=True):
        result[name] = value
    own = [float(totals.first_label), float(totals.second_label), np.nan][: totals.labels]
    labels = list(dict.fromkeys(label for known in ranks.gather(own) for label in known))
    result.labels = min(len(labels), 3)
    result.first_label, result.second_label = [*labels, 0, 0][:2]
    return result
