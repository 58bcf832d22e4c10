"""The AUC and the average precision of a long table, from counts in fine bins of probability."""

import numpy as np

from mptrain.inference.long.tally import BUCKETS, Tally
from mptrain.inference.metrics import Classified, Metrics, ranking
from mptrain.inference.uncertainty import Interval, auc_interval_of

MAX_BINS = 2**18
MAX_COUNTS = 2**20  # Of all classes together.
# The log odds of a float32 lie within this.
MAX_LOG_ODDS = 104.0


class Histogram:
    """For each class, the weights of its own rows and of the others, by their probability of it."""

    def __init__(self, classes: int) -> None:
        self._bins = min(MAX_BINS, MAX_COUNTS // classes)
        self._weights = np.zeros((classes, 2, self._bins))

    def bins_of(self, chances: np.ndarray) -> np.ndarray:
        """Return each probability's bin. They are finest around a half, and never coarse."""
        chances = chances.astype(np.float64)
        with np.errstate(divide="ignore"):
            odds = np.log(chances / (1 - chances)).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        shares = (1 + np.arcsinh(odds) / np.arcsinh(MAX_LOG_ODDS)) / 2
        return (shares * (self._bins - 1)).astype(np.int32)

    def add(self, chances: np.ndarray, truths: np.ndarray, weights: np.ndarray) -> None:
        for number, counts in enumerate(self._weights):
            places = self.bins_of(chances[:, number]) + self._bins * (truths == number)
            np.add.at(counts.reshape(-1), places, weights)

    def ranking(self, positive: int | None) -> tuple[float | None, float | None]:
        """Return what `metrics.ranking` does."""
        present = np.flatnonzero(self._weights[:, 1].any(1)).tolist()
        if len(present) < 2:
            return None, None
        each = []
        for number in present if positive not in present else [positive]:
            hits, bins = np.nonzero(self._weights[number])
            weights = self._weights[number][hits, bins]
            scores = np.stack([bins, bins], 1)
            each.append(ranking(Classified(Metrics(0, 0), scores, hits, weights), 1))
        auc, precision = np.array(each).mean(0).tolist()
        return auc, precision

    def auc_interval(self, positive: int, tally: Tally) -> Interval | None:
        """Return the interval of a class's AUC. The tally's marks are that class's bins."""
        totals = self._weights[positive].sum(1)
        if not totals.all():
            return None
        others_at, hits_at = self._weights[positive] / totals[:, None]
        others_below = others_at.cumsum() - others_at / 2
        hits_above = 1 - hits_at.cumsum() + hits_at / 2
        auc = min(1.0, float(np.sum(hits_at * others_below)))
        sums = np.zeros((3, BUCKETS))
        for buckets, _, rows in tally.each():
            hits = rows.targets == positive
            of_hits = rows.weights * hits / totals[1]
            of_others = rows.weights * ~hits / totals[0]
            pulls = of_hits * (others_below[rows.marks] - auc)
            pulls += of_others * (hits_above[rows.marks] - auc)
            sums += [np.bincount(buckets, own, BUCKETS) for own in (pulls, of_hits, of_others)]
        return auc_interval_of(auc, *sums)
