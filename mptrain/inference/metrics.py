"""Mean errors and losses, and how well a classifier's probabilities agree with the truth."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from mptrain.data.preprocessing import Label
from mptrain.engines.engine import Scores

Whole = Annotated[int, Meta(ge=0, le=2**62)]


class Metrics(NamedTuple):
    error: float
    loss: float


class RunningMetrics(Struct):
    """Sums of scores, added one by one so that how they were cut into parts changes no bit."""

    count: Whole = 0
    loss: float = 0.0
    error: float = 0.0

    def add(self, scores: Scores, weights: np.ndarray | None = None) -> None:
        """`weights` are those of all samples, from the first that was added."""
        if weights is not None:
            own = weights[self.count : self.count + len(scores.losses)]
            scores = Scores(own * scores.losses, own * scores.errors)
        self.count += len(scores.losses)
        with np.errstate(invalid="ignore"):
            self.loss = float(np.cumsum(np.append(np.float64(self.loss), scores.losses))[-1])
            self.error = float(np.cumsum(np.append(np.float64(self.error), scores.errors))[-1])

    def metrics(self, reports_rmse: bool) -> Metrics:
        error = self.error / self.count
        return Metrics(math.sqrt(error) if reports_rmse else error, self.loss / self.count)


class Classified(NamedTuple):
    metrics: Metrics
    chances: np.ndarray  # N×classes.
    truths: np.ndarray  # Class numbers.
    weights: np.ndarray | None = None
    scores: Scores | None = None  # Each sample's.


def class_scores(chances: np.ndarray, truths: np.ndarray, top_k: int) -> Scores:
    """Of equal probabilities the earlier class wins, as in the loss."""
    true = np.take_along_axis(chances, truths[:, None], 1)
    earlier = np.arange(chances.shape[1]) < truths[:, None]
    beaten = ((chances > true) | ((chances == true) & earlier)).sum(1)
    return Scores(-np.log(true[:, 0].clip(np.finfo(np.float32).tiny)), beaten >= top_k)


def decisions(chances: np.ndarray, positive: int | None, threshold: float | None) -> np.ndarray:
    """The likeliest class; with a threshold, the positive one exactly where it reaches that."""
    if threshold is None or positive is None:
        return chances.argmax(1)
    others = np.where(np.arange(chances.shape[1]) == positive, -1, chances).argmax(1)
    return np.where(chances[:, positive] >= threshold, positive, others)


def ranking(results: Classified, positive: int | None) -> tuple[float | None, float | None]:
    """AUC and average precision: of the positive class, or the mean of each against the rest."""
    chances = results.chances
    truths = results.truths
    weights = np.ones(len(truths)) if results.weights is None else results.weights
    present = np.unique(truths).tolist()
    chosen = present if positive not in present else [positive]
    if len(present) < 2:
        return None, None
    auc, precision = np.mean(
        [_ranking(chances[:, c], truths == c, weights) for c in chosen], 0
    ).tolist()
    return auc, precision


def _ranking(scores: np.ndarray, hits: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Equal scores share one threshold."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    found = (hits * weights)[order].cumsum()[ends]
    chosen = weights[order].cumsum()[ends]
    recall = np.append(0, found / found[-1])
    false_positives = np.append(0, chosen - found)
    auc = np.trapezoid(recall, false_positives / false_positives[-1])
    return float(auc), float(np.diff(recall) @ (found / np.maximum(chosen, 1e-300)))


def per_class(
    classes: Sequence[Label], truths: np.ndarray, chosen: np.ndarray
) -> dict[str, dict[str, Any]]:
    right = np.bincount(truths[truths == chosen], minlength=len(classes)).tolist()
    true = np.bincount(truths, minlength=len(classes)).tolist()
    said = np.bincount(chosen, minlength=len(classes)).tolist()
    return class_facts(classes, right, true, said)


def class_facts(
    classes: Sequence[Label], right: list[int], true: list[int], said: list[int]
) -> dict[str, dict[str, Any]]:
    """Precision is unknown for a class that was never chosen, and recall for an absent one."""
    return {
        str(label): {
            "precision": right[n] / said[n] if said[n] else None,
            "recall": right[n] / true[n] if true[n] else None,
            "samples": true[n],
        }
        for n, label in enumerate(classes)
    }
