"""The samples whose targets are probably wrong, judged by predictions that never saw them."""

from typing import NamedTuple

import numpy as np

from mptrain.inference.scored import Scored
from mptrain.net.model import Model

# The odds against a label must reach a third of those of the model's surest tenth of answers,
# within these limits. Many wrong labels make a model unsure of all, which lowers that bar.
USUAL_ODDS = 6.0
SUFFICIENT_ODDS = 20.0
# If more samples than this have sufficient odds, there are wrong labels, and the bar falls.
CLEAN_SHARE = 0.02
LEAST_ODDS = 4.0
# An error is far out if it lies so many interquartile ranges above the upper quartile.
FENCE = 4.0
# Errors often grow with the prediction, so bands of at least so many samples get a fence each.
BAND_SAMPLES = 100
MAX_BANDS = 10
MIN_SAMPLES = 8
TINY = 1e-12

Value = str | float | None


class Doubt(NamedTuple):
    place: int  # Among the scored samples.
    label: Value
    predicted: Value
    score: float  # The higher, the more doubtful.
    why: str


def doubts(model: Model, scored: Scored) -> list[Doubt]:
    """The doubtful samples, worst first."""
    predictions = scored.predictions
    targets = scored.targets
    if predictions is None or targets is None:
        found = _of_losses(scored.losses)
    elif model.target_is_labels and model.link == "softmax":
        found = _of_classes(list(map(str, model.classes)), predictions, targets)
    elif model.link == "sigmoid" and model.preprocessing.label_names:
        found = _of_label_sets(model.preprocessing.label_names, predictions, targets > 0.5)
    elif predictions.shape == targets.shape:
        found = _of_numbers(target_names(model, targets.shape[1]), predictions, targets)
    else:
        found = _of_losses(scored.losses)
    # Of a sample with several targets, the worst speaks for it.
    worst: dict[int, Doubt] = {}
    for doubt in sorted(found, key=lambda doubt: -doubt.score):
        worst.setdefault(doubt.place, doubt)
    return list(worst.values())


def target_names(model: Model, count: int) -> list[str]:
    table = model.preprocessing.table
    names = [column.name for column in table.targets] if table else []
    names = names or list(model.preprocessing.target_columns)
    if len(names) == count:
        return names
    return ["target"] if count == 1 else [f"target {place}" for place in range(count)]


def _of_classes(names: list[str], chances: np.ndarray, truths: np.ndarray) -> list[Doubt]:
    chances = chances.astype(np.float64).clip(TINY)
    each = np.arange(len(truths))
    own = chances[each, truths]
    rivals = chances.argmax(1)
    second, first = np.sort(chances, 1)[:, -2:].T
    bar = np.clip(np.quantile(first / second, 0.9) / 3, USUAL_ODDS, SUFFICIENT_ODDS)
    # A rare or a hard class gets low probabilities even where it is right.
    sizes = np.bincount(truths, minlength=len(names))
    usual = (np.bincount(truths, own, len(names)) + own.mean()) / (sizes + 1)
    odds = first / own
    fair_odds = odds * np.minimum(1, usual[truths] / usual[rivals])
    excess = max(1.0, float(np.mean(fair_odds >= SUFFICIENT_ODDS)) / CLEAN_SHARE)
    is_doubtful = fair_odds >= max(LEAST_ODDS, bar / excess**2)
    # No model that left out a class's only sample could have named it.
    doubted = np.flatnonzero(is_doubtful & (sizes[truths] > 1))
    return [
        Doubt(
            place,
            names[truths[place]],
            names[rivals[place]],
            float(odds[place]),
            f"its label has a probability of {own[place]:.1%}, the other of {first[place]:.1%}",
        )
        for place in doubted.tolist()
    ]


def _of_label_sets(names: tuple[str, ...], chances: np.ndarray, truths: np.ndarray) -> list[Doubt]:
    found = []
    for name, own, has in zip(names, chances.T, truths.T, strict=True):
        found += _of_classes([f"not {name}", name], np.c_[1 - own, own], has.astype(int))
    return found


def _of_numbers(names: list[str], predictions: np.ndarray, targets: np.ndarray) -> list[Doubt]:
    found = []
    bands = int(np.clip(len(targets) // BAND_SAMPLES, 1, MAX_BANDS))
    for name, made, true in zip(names, predictions.T, targets.T, strict=True):
        errors = abs(true.astype(np.float64) - made)
        deviation = float(true.std(dtype=np.float64)) or 1.0
        # Where nearly all are right, a miss that is small beside the target's spread is no news.
        is_far = errors > deviation / 2
        for band in np.array_split(np.argsort(made, kind="stable"), bands):
            is_far[band] &= far_out(errors[band])
        for place in np.flatnonzero(is_far).tolist():
            why = f"its {name} is off by {errors[place]:.4g}"
            label, predicted = float(str(true[place])), float(f"{made[place]:.6g}")
            found.append(Doubt(place, label, predicted, errors[place] / deviation, why))
    return found


def _of_losses(losses: np.ndarray) -> list[Doubt]:
    usual = max(float(np.median(losses)), TINY)
    ratios = losses.astype(np.float64) / usual
    return [
        Doubt(place, None, None, ratios[place], f"its loss is {ratios[place]:.1f} times the median")
        for place in np.flatnonzero(far_out(losses)).tolist()
    ]


def far_out(errors: np.ndarray) -> np.ndarray:
    """A mask of the errors that lie past the fence."""
    if len(errors) < MIN_SAMPLES:
        return np.zeros(len(errors), bool)
    low, high = np.quantile(errors, [0.25, 0.75])
    return errors > high + FENCE * (high - low)
