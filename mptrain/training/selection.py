"""Measures how much the choice of the best block flatters that block's validation score.

The validation samples are dealt into parts. Each part is scored by the block that is best on all
the others, so no sample judges a choice that it has had a say in.
"""

import math

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Scores
from mptrain.inference.metrics import Metrics
from mptrain.inference.summary import NO_OPTIMISM, Optimism
from mptrain.runs.progress import Block, Choice

PARTS = 10


class BlockSelection:
    def __init__(self, val: Dataset, metric: str, reports_rmse: bool) -> None:
        self._parts = val.units() % PARTS
        self._weights = np.ones(len(val)) if val.sample_weights is None else val.sample_weights
        self._by_error = metric == "error"
        self._reports_rmse = reports_rmse

    def updated(self, choices: list[Choice], block: int, scores: Scores) -> list[Choice]:
        """Each part's choice, now that one more block has those scores.

        A checkpoint that lacks the earlier choices gets none, since they would be wrong.
        """
        if block and not choices:
            return []
        errors = np.bincount(self._parts, self._weights * scores.errors)
        losses = np.bincount(self._parts, self._weights * scores.losses)
        offers = []
        for error, loss in zip(errors.tolist(), losses.tolist(), strict=True):
            others = Metrics(float(errors.sum()) - error, float(losses.sum()) - loss)
            rank = (others.error if self._by_error else others.loss, others.error, others.loss)
            offers.append(Choice(block, rank, error, loss))
        if not choices:
            return offers
        return [
            min(pair, key=lambda choice: choice.rank) for pair in zip(choices, offers, strict=True)
        ]

    def optimism(self, choices: list[Choice], best: Block) -> Optimism:
        """By how much the parts' own choices score worse than the best block does."""
        if len(choices) < 2 or all(choice.block == best.block for choice in choices):
            return NO_OPTIMISM
        total = float(self._weights.sum())
        error = sum(choice.error for choice in choices) / total
        loss = sum(choice.loss for choice in choices) / total
        error = math.sqrt(error) if self._reports_rmse else error
        return Optimism(max(0.0, error - best.metrics.error), max(0.0, loss - best.metrics.loss))
