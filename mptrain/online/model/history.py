"""How a model did on each line before it had learned from it, over all of its runs."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mptrain.online.layout import CURVE_GROWTH
from mptrain.online.model.hyperparameters import Hyperparameters

# A file has up to so many groups of scores for each class.
GROUPS_PER_CLASS = 200
# And the marks of the two ends of its last 500 logs.
MAX_LOG_MARKS = 1000
# No probability that is read off a squared loss is nearer to 0 or 1 than this.
LEAST_CHANCE = 1e-6


class Tally(NamedTuple):
    """Rising scores of two classes, with the weight of the negative and positive lines at each."""

    scores: np.ndarray
    others: np.ndarray
    hits: np.ndarray

    @property
    def has_both_classes(self) -> bool:
        return bool(self.others.any() and self.hits.any())

    def auc(self) -> float | None:
        if not self.has_both_classes:
            return None
        below = self.others.cumsum() - self.others / 2
        return float(np.sum(self.hits * below) / (self.hits.sum() * self.others.sum()))

    def joined(self, other: "Tally") -> "Tally":
        scores, others, hits = map(np.concatenate, zip(self, other, strict=True))
        distinct, places = np.unique(scores, return_inverse=True)
        return Tally(distinct, np.bincount(places, others), np.bincount(places, hits))

    def grouped(self) -> "Tally":
        """Return it with neighbours pooled, so that no group has much of either class."""
        steps = np.zeros(len(self.scores))
        for own in (self.others, self.hits):
            steps += np.floor(GROUPS_PER_CLASS * (own.cumsum() - own / 2) / (own.sum() or 1))
        groups = np.unique(steps, return_inverse=True)[1]
        sizes = self.others + self.hits
        means = np.bincount(groups, sizes * self.scores) / np.bincount(groups, sizes)
        return Tally(means, np.bincount(groups, self.others), np.bincount(groups, self.hits))


@dataclass(frozen=True)
class History:
    """What a model file keeps for `info`, `plot`, `report` and the choice of a threshold."""

    loss_function: str
    examples: int
    # The weight and the summed loss of the first passes' lines, at growing numbers of lines.
    curve: tuple[tuple[float, float], ...]
    held_out_losses: tuple[float, ...] = ()  # Of each pass of the last run.
    # The rest is of two classes: their labels as they were written, the AUC, and a `Tally`'s rows.
    labels: tuple[int, ...] = ()
    auc: float | None = None
    groups: tuple[tuple[float, float, float], ...] = ()
    logs: tuple[tuple[str, ...], ...] = ()  # Of a bandit: see `costs.marks`.

    def __post_init__(self) -> None:
        numbers = [np.ravel(own) for own in (self.curve, self.groups, self.held_out_losses)]
        weights = [0, *(weight for weight, _ in self.curve)]
        is_ordered = (np.diff(weights) > 0).all()
        is_counted = all(min(own) >= 0 and sum(own) > 0 for _, *own in self.groups)
        is_sound = is_ordered and is_counted and np.isfinite(np.concatenate(numbers)).all()
        if not (is_sound and self.labels in ((), (0, 1), (-1, 1))):
            raise ValueError("bad history")

    @property
    def tally(self) -> Tally:
        return Tally(*np.reshape(self.groups, (-1, 3)).T)

    @property
    def progressive_loss(self) -> float | None:
        return self.curve[-1][1] / self.curve[-1][0] if self.curve else None

    def with_tally(self, tally: Tally) -> "History":
        rows = np.transpose(tally.grouped()).tolist() if len(tally.scores) else []
        groups = tuple((float(f"{score:.6g}"), others, hits) for score, others, hits in rows)
        return dataclasses.replace(self, auc=tally.auc(), groups=groups)

    def after(self, earlier: "History") -> "History":
        """Return it with an earlier run's examples and curve before its own."""
        weight, loss = earlier.curve[-1] if earlier.curve else (0.0, 0.0)
        points = [*earlier.curve, *((weight + more, loss + worse) for more, worse in self.curve)]
        # Each run starts with points that lie close together, which would pile up.
        kept = points[:1]
        for point in points[1:]:
            if point is points[-1] or point[0] >= kept[-1][0] * CURVE_GROWTH:
                kept.append(point)
        examples = earlier.examples + self.examples
        logs = (*earlier.logs, *self.logs)[-MAX_LOG_MARKS:]
        return dataclasses.replace(self, examples=examples, curve=rising(kept), logs=logs)


def rising(points: list[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    """Return those points of a curve that are finite, and have more weight than any before."""
    kept = [(0.0, 0.0)]
    for weight, loss in points:
        if weight > kept[-1][0] and np.isfinite(weight + loss):
            kept.append((weight, loss))
    return tuple(kept[1:])


def chances_of(scores: np.ndarray, recipe: Hyperparameters, negative_label: int) -> np.ndarray:
    """Return the probability that each score gives to the label 1.

    The squared loss learns the mean label. The hinge loss learns no probability, so its only rank.
    """
    scores = scores.astype(np.float64)
    if recipe.loss_function in ("logistic", "hinge"):
        return np.exp(-np.logaddexp(0, -scores))
    lowest = -1 if recipe.has_two_classes else negative_label
    shares = ((scores - lowest) / (1 - lowest)).clip(0, 1)
    return LEAST_CHANCE + (1 - 2 * LEAST_CHANCE) * shares
