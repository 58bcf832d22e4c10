"""Prediction intervals, from what a regression's run has calibrated."""

import numpy as np

from mptrain.data.arrays.access import pieces
from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.net.intervals import Intervals
from mptrain.net.model import Model


def check_interval(model: Model, level: float) -> Intervals:
    if not 0 < level < 1:
        raise InputError(f"--interval takes a share between 0 and 1, such as 0.9, not {level:g}")
    table = model.preprocessing.table
    if model.classes or not (table and table.target):
        raise InputError("--interval is for a regression on a table")
    if not model.intervals:
        raise InputError(
            "--interval needs held-out rows to calibrate on, at the end of a run, and this model "
            "had none: finish the run with --resume, or train again without --val-split 0"
        )
    model.intervals.rank(level)
    return model.intervals


def interval_ends(
    model: Model, data: Dataset, start: int, predictions: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper ends, each N × targets, for the samples from `start` on."""
    intervals = check_interval(model, level)
    parts = []
    done = 0
    for piece in pieces(data.arrays["x"], start + np.arange(len(predictions))):
        parts.append(
            intervals.margins(piece[:, 0, 0], predictions[done : done + len(piece)], level)
        )
        done += len(piece)
    margins = np.concatenate(parts)
    lower = predictions - margins
    if model.link == "exp":
        lower = lower.clip(0)
    elif model.floors is not None:
        lower = np.maximum(lower, model.floors)
    return lower.astype(np.float32), (predictions + margins).astype(np.float32)
