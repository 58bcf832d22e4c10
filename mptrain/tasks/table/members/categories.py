"""Numbers that stand for the categories of a column that has too many for a feature each.

Trees get each category's mean target, and its count. A row's own target must be no part of the
mean that it is given, or the trees would trust it too much.
"""

import numpy as np

from mptrain.tasks.table.members.rows import Rows

# A category's mean is pulled towards that of all rows as so many rows would.
PRIOR_ROWS = 5.0
INNER_FOLDS = 8
# Of more targets or classes, only the means of those that vary most are used.
MAX_MEANS = 4


class CategoryMeans:
    """For each fold's model, the means from the rows that it learns."""

    def __init__(self, rows: Rows, folds: int, seed: int) -> None:
        self._ids = rows.read(rows.features.layout.ids).astype(np.int32)
        self._count = rows.features.id_count
        self._folds = rows.numbers % folds
        self._inner = rows.splitter.dealt(seed) % INNER_FOLDS
        self._weights = rows.weights
        self._targets = rows.targets[np.argsort(-rows.targets.var(1), kind="stable")[:MAX_MEANS]]
        self.means = len(self._targets)
        # Ids × units: each fold's means, and last the count.
        self.table = np.zeros((self._count, folds * self.means + 1), np.float32)
        self.table[:, -1] = np.bincount(self._ids.ravel(), minlength=self._count)

    def learn(self, fold: int) -> np.ndarray:
        """Fills in a fold's part of `table`. Returns the rows' numbers, as `places` orders them."""
        weights = np.where(self._folds == fold, 0, self._weights)
        own = slice(fold * self.means, (fold + 1) * self.means)
        sums = weights * self._targets
        priors = sums.sum(1, np.float64) / max(float(weights.sum()), 1e-30)
        self.table[:, own] = priors
        values = np.empty((len(self._ids), self.means + 1, len(weights)), np.float32)
        for ids, out in zip(self._ids, values, strict=True):
            counts, other_counts = self._totals(ids, weights, fold)
            for unit in range(self.means):
                prior = priors[unit]
                totals, other_totals = self._totals(ids, sums[unit], fold)
                out[unit] = (other_totals + PRIOR_ROWS * prior) / (other_counts + PRIOR_ROWS)
                means = (totals + PRIOR_ROWS * prior) / (counts + PRIOR_ROWS)
                self.table[ids, own.start + unit] = means
            out[-1] = self.table[ids, -1]
        return values.reshape(-1, len(weights))

    def _totals(
        self, ids: np.ndarray, values: np.ndarray, fold: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each row: its category's total, and that without the inner fold of a learnt row."""
        keys = (ids - ids.min()).astype(np.int64) * INNER_FOLDS + self._inner
        size = (keys.max() // INNER_FOLDS + 1) * INNER_FOLDS
        by_inner = np.bincount(keys, values, size)
        totals = by_inner.reshape(-1, INNER_FOLDS).sum(1)[keys // INNER_FOLDS]
        return totals, totals - np.where(self._folds == fold, 0, by_inner[keys])

    def places(self, fold: int) -> np.ndarray:
        """Where a fold's numbers lie in the output of an `embedding` that has `table`."""
        units = self.table.shape[1]
        own = [*range(fold * self.means, (fold + 1) * self.means), units - 1]
        return (units * np.arange(len(self._ids))[:, None] + own).ravel()
