"""Measures how much the choice of the best block flatters that block's validation score.

The validation samples are dealt into parts. Each part is scored by the block that is best on all
the others, so no sample judges a choice that it has had a say in.
"""

import math

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Scores
from mptrain.inference.metrics import Classified, Metrics, ranking
from mptrain.inference.summary import NO_OPTIMISM, Optimism
from mptrain.runs.progress import RANKINGS, Block, Choice

PARTS = 10


class BlockSelection:
    def __init__(
        self, val: Dataset, metric: str, reports_rmse: bool, positive: int | None = None
    ) -> None:
        self._parts = val.units() % PARTS
        self._weights = np.ones(len(val)) if val.sample_weights is None else val.sample_weights
        self._metric = metric
        self._positive = positive
        self._reports_rmse = reports_rmse

    def updated(
        self, choices: list[Choice], block: int, scores: Scores, results: Classified | None = None
    ) -> list[Choice]:
        """Each part's choice, now that one more block has those scores.

        `results` are given if the metric ranks probabilities. A checkpoint that lacks the earlier
        choices gets none, since they would be wrong.
        """
        if block and not choices:
            return []
        errors = np.bincount(self._parts, self._weights * scores.errors)
        losses = np.bincount(self._parts, self._weights * scores.losses)
        offers = []
        for error, loss in zip(errors.tolist(), losses.tolist(), strict=True):
            others = Metrics(float(errors.sum()) - error, float(losses.sum()) - loss)
            first = others.error if self._metric == "error" else others.loss
            offers.append(Choice(block, (first, others.error, others.loss), error, loss))
        if results:
            self._rank_by(results, offers)
        if not choices:
            return offers
        return [
            min(pair, key=lambda choice: choice.rank) for pair in zip(choices, offers, strict=True)
        ]

    def _rank_by(self, results: Classified, offers: list[Choice]) -> None:
        """Ranks the offers by the AUC or the average precision on the other parts.

        A part may have too few of a rare class to measure alone. Its own score is the jackknife's:
        what it must be to move the others' score to that of all.
        """
        whole = np.array(ranking(results, self._positive), np.float64)
        for part, offer in enumerate(offers):
            kept = self._parts != part
            weights = None if results.weights is None else results.weights[kept]
            rest = Classified(results.metrics, results.chances[kept], results.truths[kept], weights)
            others = np.array(ranking(rest, self._positive), np.float64)
            others = np.where(np.isnan(others), whole, others)
            auc, precision = (len(offers) * whole - (len(offers) - 1) * others).tolist()
            chosen_by = float(others[list(RANKINGS).index(self._metric)])
            offer.rank = (1 - chosen_by, offer.rank[2], offer.rank[1])
            offer.rankings = (auc, precision)

    def optimism(self, choices: list[Choice], best: Block) -> Optimism:
        """By how much the parts' own choices score worse than the best block does."""
        if len(choices) < 2 or all(choice.block == best.block for choice in choices):
            return NO_OPTIMISM
        total = float(self._weights.sum())
        error = sum(choice.error for choice in choices) / total
        loss = sum(choice.loss for choice in choices) / total
        error = math.sqrt(error) if self._reports_rmse else error
        optimism = Optimism(
            max(0.0, error - best.metrics.error), max(0.0, loss - best.metrics.loss)
        )
        rankings = [choice.rankings for choice in choices if choice.rankings]
        if not rankings or best.val_auc is None or best.val_average_precision is None:
            return optimism
        auc, precision = np.mean(rankings, 0).clip(0).tolist()
        return optimism._replace(
            auc=max(0.0, best.val_auc - auc),
            average_precision=max(0.0, best.val_average_precision - precision),
        )
