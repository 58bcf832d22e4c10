"""A run's AUC and calibration, from lines that the model had not learned when it scored them."""

from typing import Any

import numpy as np

from mptrain.inference.measures import calibration_error
from mptrain.online import layout
from mptrain.online.costs.marks import Mark
from mptrain.online.model.history import History, Tally, chances_of, rising
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.model.state import Model


def tally_of(totals: Any) -> Tally:
    """Return the kernel's bins that are in use, each with the score at its middle."""
    counts = totals.score_counts.reshape(-1, 2)
    places = np.flatnonzero(counts[:, 0] + counts[:, 1])
    signed = places - layout.SCORE_BINS // 2
    steps = np.where(signed < 0, ~signed, signed)
    bits = layout.SMALL_SCORE_BITS + ((2 * steps + 1) << (layout.SCORE_SHIFT - 1))
    sizes = bits.astype(np.uint32).view(np.float32).astype(np.float64) - layout.SMALL_SCORE
    return Tally(np.where(signed < 0, -sizes, sizes), *counts[places].T)


def calibration(tally: Tally, recipe: Hyperparameters, negative_label: int) -> dict[str, float]:
    """Return the mean probability, the share of positive lines, and the error that `eval` gives."""
    chances = chances_of(tally.scores, recipe, negative_label)
    sizes = tally.others + tally.hits
    both = np.tile(np.stack([1 - chances, chances], 1), (2, 1))
    truths = np.repeat([0, 1], len(chances))
    return {
        "mean_predicted": float(np.average(chances, weights=sizes)),
        "mean_observed": float(tally.hits.sum() / sizes.sum()),
        "calibration_error": calibration_error(both, truths, np.append(tally.others, tally.hits)),
    }


class Judge:
    """Follows the passes. It goes by the first, or by the best one's held-out lines."""

    def __init__(self, model: Model, logs: tuple[Mark, ...] = ()) -> None:
        self._logs = logs
        self._recipe = model.hyperparameters
        earlier = model.history
        # Scores and losses of another loss function are on another scale.
        is_alike = earlier and earlier.loss_function == self._recipe.loss_function
        self._earlier = earlier if is_alike else None
        self._first: Any = None  # The totals of the first pass.
        self._tally: Tally | None = None
        self._held_out_losses: list[float] = []

    def end_pass(self, totals: Any, held_out_loss: float | None) -> None:
        """Take the totals after a pass. One that was cut short has no `held_out_loss`."""
        if self._first is None:
            self._first = layout.Record(np.array([totals.fields]), layout.TOTALS)
            self._tally = tally_of(totals)
        if held_out_loss is not None and np.isfinite(held_out_loss):
            if held_out_loss < min(self._held_out_losses, default=np.inf):
                self._tally = tally_of(totals)
            self._held_out_losses.append(held_out_loss)

    def _labels(self, totals: Any) -> tuple[int, ...]:
        """Return the labels of the two classes, or nothing if the task is another."""
        recipe = self._recipe
        earlier = self._earlier
        known = earlier.labels if earlier else ()
        if recipe.cost_flag:
            return ()
        if recipe.has_two_classes:
            return known or ((0, 1) if totals.zero_labels > totals.negative_labels else (-1, 1))
        is_plain = recipe.loss_function in ("squared", "classic") and not recipe.oaa
        # A few more lines of a regression may happen to have only 0 and 1.
        is_regression = earlier and not known and earlier.examples > totals.examples
        if not is_plain or is_regression or totals.labels > 2:
            return ()
        seen = {*known, *(totals.first_label, totals.second_label)[: totals.labels]}
        return next((labels for labels in ((0, 1), (-1, 1)) if seen == set(labels)), ())

    def _judged(self, totals: Any) -> Tally | None:
        """Return the scores, unless the labels are not two classes, but shares or numbers."""
        if totals.fraction_labels or not self._labels(totals):
            return None
        return self._tally or tally_of(totals)

    def results(self) -> dict[str, float | None]:
        """Return the measures of a run on two classes that has ended, or else nothing."""
        tally = self._judged(self._first)
        if tally is None or not len(tally.scores):
            return {}
        if self._recipe.loss_function == "hinge":
            return {"auc": tally.auc()}
        return {
            "auc": tally.auc(),
            **calibration(tally, self._recipe, self._labels(self._first)[0]),
        }

    def history(self, totals: Any) -> History:
        """Return what the model is to keep. `totals` count only during the first pass."""
        totals = self._first or totals
        points = totals.curve.reshape(-1, 2)[: totals.points].tolist()
        history = History(
            self._recipe.loss_function,
            int(totals.examples),
            rising([*points, (float(totals.labeled), float(totals.loss))]),
            tuple(self._held_out_losses),
            self._labels(totals),
            logs=self._logs,
        )
        if self._earlier:
            history = history.after(self._earlier)
        if (tally := self._judged(totals)) is None:
            return history
        return history.with_tally(tally.joined(self._earlier.tally) if self._earlier else tally)
