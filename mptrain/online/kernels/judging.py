"""What is kept of each prediction, for the AUC, the calibration and the curve of the loss."""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.memory import LearnerState, f32, f64, i64
from mptrain.online.layout import CURVE_POINTS, SCORE_BINS, SCORE_SHIFT, SMALL_SCORE
from mptrain.runtime.jit import inline


@inline
def count_scores(totals: Any) -> None:
    """Add the noted weights to their bins. These are seldom in the cache, and so wait together."""
    for index in range(totals.noted):
        totals.score_counts[totals.noted_bins[index]] += totals.noted_weights[index]
    totals.noted = 0


@inline
def note_score(learner: LearnerState, totals: Any, example: Any) -> None:
    """Note a labeled example's importance, and its score's bin among the hits or the others."""
    score = f32(min(max(f64(example.raw), learner.state.low), learner.state.high))
    bits = i64(f32(abs(score) + SMALL_SCORE).view(np.uint32))
    step = min((bits - layout.SMALL_SCORE_BITS) >> SCORE_SHIFT, SCORE_BINS // 2 - 1)
    place = SCORE_BINS // 2 + (~step if score < 0 else step)
    totals.noted_bins[totals.noted] = 2 * place + (1 if example.label > 0 else 0)
    totals.noted_weights[totals.noted] = max(example.importance, 0)
    totals.noted += 1
    if totals.noted == layout.NOTED_SCORES:
        count_scores(totals)


@inline
def mark_curve(totals: Any) -> None:
    """Note the weight and the loss so far, if the examples have grown enough since the last."""
    if totals.examples >= totals.next_point and totals.points < CURVE_POINTS:
        totals.curve[2 * totals.points] = totals.labeled
        totals.curve[2 * totals.points + 1] = totals.loss
        totals.points += 1
        totals.next_point = totals.examples * layout.CURVE_GROWTH
