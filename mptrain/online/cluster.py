"""One model on several machines: after each pass the ranks average their weights."""

from typing import Any

import numpy as np

from mptrain.errors import RunError
from mptrain.online import layout
from mptrain.online.layout import GRADIENTS, RATE, WEIGHT
from mptrain.online.model.state import Model
from mptrain.online.model.wording import refuse_together
from mptrain.online.options import Options
from mptrain.runtime.ranks import Ranks

SUMMED = (
    "examples",
    "features",
    "labeled",
    "unlabeled",
    "label_sum",
    "loss",
    "log_loss",
    "learned",
    "holdout",
    "holdout_loss",
    "zero_labels",
    "negative_labels",
    "fraction_labels",
)


def check_options(options: Options) -> None:
    """Refuse the outputs that follow single lines, as each rank sees only its own; or under
    --split-table, what needs all of an example's weights."""
    unfit = {
        "--audit": options.audit,
        "--invert_hash": options.invert_hash,
        "--active": options.active,
    }
    if options.split_table:
        refuse_together("--split-table", unfit | {"--hogwild": options.hogwild})
    else:
        refuse_together("--mpi", {"-p": options.predictions, "-r": options.raw_predictions} | unfit)


def average(model: Model, ranks: Ranks) -> None:
    """Average the ranks' slots, weighted by their sums of squared gradients if they have any."""
    model.fold()
    for block in model.blocks():
        shares = np.full(len(block), 1 / ranks.size)
        if model.hyperparameters.modes.adaptive:
            total = block[:, GRADIENTS].astype(np.float64)
            ranks.sum(total)
            np.divide(block[:, GRADIENTS], total, out=shares, where=total > 0)
        parts = block[:, WEIGHT:RATE] * shares[:, None]
        ranks.sum(parts)
        block[:, WEIGHT:RATE] = parts
    state = model.state
    state.low = min(ranks.gather(state.low))
    state.high = max(ranks.gather(state.high))
    firsts = ranks.gather(state.first_class)
    decided = [first for first in firsts if first != layout.UNDECIDED]
    state.first_class = min(decided, default=layout.UNDECIDED)
    if 0 in firsts and len(set(firsts)) > 1:
        raise RunError("the ranks disagree on whether classes start at 0: give --indexing")


def summed_totals(totals: Any, ranks: Ranks) -> Any:
    """Return a copy of this rank's totals that covers all ranks."""
    result = layout.Record(np.array([totals.fields]), layout.TOTALS)
    sums = np.array([totals[name] for name in SUMMED])
    ranks.sum(sums)
    for name, value in zip(SUMMED, sums, strict=True):
        result[name] = value
    ranks.sum(result.score_counts)
    ranks.sum(result.curve)
    result.points = min(ranks.gather(int(totals.points)))
    # NaN stands for a third label, whatever it is.
    possible = [float(totals.first_label), float(totals.second_label), np.nan]
    own = possible[: totals.labels]
    labels = list(dict.fromkeys(label for known in ranks.gather(own) for label in known))
    result.labels = min(len(labels), 3)
    result.first_label = labels[0] if labels else 0
    result.second_label = labels[1] if len(labels) > 1 else 0
    return result
