"""Vowpal Wabbit's progress table and summary."""

import math
from typing import Any

from mptrain.online.model.hyperparameters import Hyperparameters

HELD_OUT = " h"
FIRST_PASS = " (first pass)"
ROW = "{:<8.8} {:<8.8} {:>12} {:>14} {:>14} {:>14} {:>8}"
HEADING = (
    ROW.format("average", "since", "example", "example", "current", "current", "current"),
    ROW.format("loss", "last", "counter", "weight", "label", "predict", "features"),
)


def _loss(value: float, unknown: str = "n.a.") -> str:
    return unknown if math.isnan(value) else f"{value:.6f}"


def mean_loss(totals: Any) -> float:
    return float(totals.loss / totals.labeled) if totals.labeled else math.nan


def _label_and_prediction(event: Any, hyperparameters: Hyperparameters) -> tuple[str, str]:
    if hyperparameters.is_bandit:
        cost, probability, answer = (
            f"{round(event[name], 2):g}" for name in ("label", "probability", "answer")
        )
        return f"{event['token']}:{cost}:{probability}", f"{event['prediction']:.0f}:{answer}"
    if hyperparameters.cost_flag:
        return "known", f"{event['prediction']:.0f}"
    digits = 0 if hyperparameters.oaa else 4
    return f"{event['label']:.{digits}f}", f"{event['prediction']:.{digits}f}"


def table_row(event: Any, hyperparameters: Hyperparameters) -> str:
    losses = (
        _loss(event[n], "unknown" if event["held"] else "n.a.") for n in ("loss", "recent_loss")
    )
    label, prediction = _label_and_prediction(event, hyperparameters)
    label = label if event["labeled"] else "unknown"
    weight = f"{event['weight']:.1f}"
    row = ROW.format(*losses, event["examples"], weight, label, prediction, event["features"])
    return row + HELD_OUT if event["held"] else row


def _best_constant(
    totals: Any, hyperparameters: Hyperparameters
) -> tuple[float | None, float | None]:
    """Return the best constant prediction and its loss, where totals are enough to know them."""
    name = hyperparameters.loss_function
    tau = hyperparameters.quantile_tau
    if hyperparameters.oaa or hyperparameters.cost_flag or name == "poisson" or totals.labeled <= 0:
        return None, None
    mean = float(totals.label_sum / totals.labeled)
    squared = name in ("squared", "classic")
    if totals.labels > 2:
        return mean if squared else None, None
    low, high = sorted([totals.first_label, totals.second_label if totals.labels == 2 else mean])
    share = 1.0 if mean > 0 else 0.0
    if totals.labels == 2:
        share = (mean - low) / (high - low)
    if squared:
        return mean, share * (1 - share) * (high - low) ** 2
    if name == "quantile":
        losses = {low: share * tau * (high - low), high: (1 - share) * (1 - tau) * (high - low)}
        return min(losses.items(), key=lambda item: item[1])
    if name == "hinge":
        best = 1.0 if share > 0.5 else -1.0
        return best, (1 - share) * max(0, 1 - low * best) + share * max(0, 1 - high * best)
    best = math.log(share / (1 - share)) if 0 < share < 1 else 2 * share - 1
    positive = (mean + 1) / 2
    return best, math.log1p(math.exp(best)) - positive * best


def summary(
    totals: Any, hyperparameters: Hyperparameters, passes: int, loss: float, mark: str = ""
) -> list[str]:
    """Return the lines that end a run. `mark` says which examples the loss is from."""
    lines = ["", "finished run", f"number of examples = {totals.examples:.0f}"]
    if passes > 1:
        lines[-1] = f"number of examples per pass = {totals.examples // passes:.0f}"
        lines.append(f"passes used = {passes}")
    average = _loss(loss, "undefined (no holdout)" if mark == HELD_OUT else "n.a.")
    if not math.isnan(loss):
        average += mark
    lines += [
        f"weighted example sum = {totals.labeled + totals.unlabeled:.6f}",
        f"weighted label sum = {totals.label_sum:.6f}",
        f"average loss = {average}",
    ]
    if totals.log_loss and totals.labeled:
        lines.append(f"average multiclass log loss = {totals.log_loss / totals.labeled:.6f}")
    names = ("best constant", "best constant's loss")
    known = zip(names, _best_constant(totals, hyperparameters), strict=True)
    lines += [f"{name} = {value:.6f}" for name, value in known if value is not None]
    return [*lines, f"total feature number = {totals.features:.0f}"]


def measures(results: dict[str, float | None], passes: int, holds_out: bool) -> list[str]:
    """Return a line for each measure of a run on two classes, marked with what it was taken on."""
    mark = FIRST_PASS if passes > 1 else ""
    mark = HELD_OUT if holds_out else mark
    known = {name: value for name, value in results.items() if value is not None}
    names = {name: "AUC" if name == "auc" else name.replace("_", " ") for name in known}
    return [f"{names[name]} = {value:.6f}{mark}" for name, value in known.items()]
