"""The scores that a run or `eval` reports, from each sample's results."""

import math
from typing import Any, NamedTuple

import numpy as np

from mptrain.inference import trivial
from mptrain.inference.metrics import Classified, Metrics, RunningMetrics, ranking
from mptrain.inference.scored import Scored
from mptrain.inference.uncertainty import (
    Interval,
    auc_interval,
    crossing_factor,
    error_interval,
    is_clear_gain,
    mean_interval,
)
from mptrain.net.model import Model


class Optimism(NamedTuple):
    """By how much each score is better on the validation samples, for choices made on them."""

    error: float = 0.0
    loss: float = 0.0
    auc: float = 0.0
    average_precision: float = 0.0
    # The share of each score that the kept model may save, if a weaker one stood in for it.
    savings: Metrics = Metrics(0.0, 0.0)
    is_crossed: bool = False  # Whether the scored samples have helped to predict each other.


NO_OPTIMISM = Optimism()


def summarize(scored: Scored, model: Model, optimism: Optimism = NO_OPTIMISM) -> dict[str, Any]:
    """The error and the loss with their intervals, and how they compare with the trivial model's.

    A classifier of two classes also has its AUC and its average precision.
    """
    widening = 1.0
    if optimism.is_crossed and scored.trivial:
        gains = scored.trivial.losses.astype(np.float64) - scored.losses
        widening = crossing_factor(gains, scored.units, scored.weights)
    return (
        _with_intervals(scored, model, optimism, widening)
        | _rankings(scored, model, optimism, widening)
        | _beside_trivial(scored, model, optimism, widening)
    )


def _with_intervals(
    scored: Scored, model: Model, optimism: Optimism, widening: float
) -> dict[str, Any]:
    measured = scored.metrics
    of_error = error_interval(
        scored.errors, scored.is_rmse, scored.units, scored.weights, scored.worth
    )
    of_loss = mean_interval(scored.losses, scored.units, scored.weights)
    if model.target_is_labels and model.link == "softmax":
        unseen = (of_error.high - measured.error) * _cost_of_a_mistake(scored, model)
        of_loss = of_loss._replace(high=max(of_loss.high, measured.loss + unseen))
    facts: dict[str, Any] = {}
    for name, interval in (("error", of_error), ("loss", of_loss)):
        most = 1.0 if name == "error" and not scored.is_rmse else math.inf
        amount = getattr(optimism, name)
        ends = interval.widened(getattr(measured, name), widening, most)
        score = min(getattr(measured, name) + amount, most)
        # The optimism is an estimate too, so it moves only the upper end.
        low = min(ends.low * (1 - getattr(optimism.savings, name)), score)
        high = min(max(ends.high + amount, score), most)
        facts |= {name: score, **Interval(low, high).facts(name)}
    return facts


def _cost_of_a_mistake(scored: Scored, model: Model) -> float:
    """The loss that one more mistake would add. Few samples may lack the mistakes that make it."""
    wrong = scored.losses[scored.errors > 0].astype(np.float64)
    guessed = 2 * math.log(max(2, len(model.classes))) * model.graph.main_loss.coefficient
    return (float(wrong.sum()) + guessed) / (len(wrong) + 1) - scored.metrics.loss


def _rankings(scored: Scored, model: Model, optimism: Optimism, widening: float) -> dict[str, Any]:
    is_wanted = len(model.classes) == 2 or optimism.auc or optimism.average_precision
    if scored.predictions is None or scored.targets is None:
        return {}
    if not (model.target_is_labels and is_wanted):
        return {}
    positive = 1 if model.positive is None and len(model.classes) == 2 else model.positive
    results = Classified(scored.metrics, scored.predictions, scored.targets, scored.weights)
    auc, precision = ranking(results, positive)
    if auc is None or precision is None:
        return {"auc": None, "average_precision": None}
    facts = {"auc": auc - optimism.auc, "average_precision": precision - optimism.average_precision}
    if ends := auc_ends(scored, positive, optimism.auc):
        facts |= Interval(*ends.values()).widened(facts["auc"], widening, 1.0).facts("auc")
    return facts


def auc_ends(scored: Scored, positive: int | None, optimism: float = 0.0) -> dict[str, float]:
    """The interval of the positive class's AUC, or nothing if there is none."""
    if positive is None or scored.predictions is None or scored.targets is None:
        return {}
    hits = scored.targets == positive
    interval = auc_interval(scored.predictions[:, positive], hits, scored.units, scored.weights)
    return (
        Interval(max(0.0, interval.low - optimism), interval.high).facts("auc") if interval else {}
    )


def _beside_trivial(
    scored: Scored, model: Model, optimism: Optimism, widening: float
) -> dict[str, Any]:
    if scored.trivial is None:
        return {}
    running = RunningMetrics()
    running.add(scored.trivial, scored.weights)
    scores = running.metrics(scored.is_rmse)
    has_one_loss = len(model.graph.loss_layers) == 1
    if has_one_loss and trivial.is_judged_by_loss(model):
        gains = scored.trivial.losses.astype(np.float64) - scored.losses
        handicap = optimism.loss
    else:
        gains = scored.trivial.errors.astype(np.float64) - scored.errors
        error = scored.metrics.error
        handicap = (error + optimism.error) ** 2 - error**2 if scored.is_rmse else optimism.error
    beats = is_clear_gain(gains, scored.units, scored.weights, handicap=handicap, widening=widening)
    return {
        f"{trivial.PREFIX}error": scores.error,
        f"{trivial.PREFIX}loss": scores.loss if has_one_loss else None,
        "beats_trivial": beats,
    }
