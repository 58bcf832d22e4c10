"""Decides whether a skewed target is better learnt through its logarithm.

Two ridge regressions, of the target and of its logarithm, are compared out of fold by their squared
errors in the target's own units.
"""

import numpy as np

from mptrain.data.dataset import Dataset

MAX_ROWS = 4096
MIN_ROWS = 100
MAX_FEATURES = 512
MIN_SKEWNESS = 1.0
PARTS = 4
RIDGE = 10.0
# The logarithm must leave at most this share of the squared errors.
MAX_ERROR_SHARE = 0.9


def is_positive(data: Dataset) -> bool:
    """Whether the table has one target, which is a quantity above 0."""
    preprocessing = data.preprocessing
    if preprocessing.target_kind != "numbers" or preprocessing.shapes["y"][2] != 1:
        return False
    return bool(np.asarray(data.arrays["y"])[data.ids(np.arange(len(data)))].min() > 0)


def is_multiplicative(data: Dataset) -> bool:
    """Whether the table's one target is positive, skewed, and a product more than a sum."""
    table = data.preprocessing.table
    assert table and table.features
    layout = table.features.layout
    if len(data) < MIN_ROWS or not 0 < layout.linear.stop <= MAX_FEATURES or not is_positive(data):
        return False
    arrays = data.take(data.representatives(MAX_ROWS))
    targets = arrays["y"].ravel().astype(np.float64)
    if ((targets - targets.mean()) ** 3).mean() <= MIN_SKEWNESS * targets.std() ** 3:
        return False
    rows = arrays["x"][:, 0, 0].astype(np.float64)
    summed = _out_of_fold(rows[:, : layout.linear.stop], targets)
    # An unbent feature would explode in an exponent.
    logarithms = _out_of_fold(rows[:, : layout.dense.stop], np.log(targets))
    multiplied = np.exp(np.minimum(logarithms, np.log(targets.max())))
    multiplied *= (targets / multiplied).mean()
    errors = [np.square(predicted - targets).sum() for predicted in (multiplied, summed)]
    return bool(errors[0] < MAX_ERROR_SHARE * errors[1])


def _out_of_fold(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    design = features - features.mean(0)
    wanted = targets - targets.mean()
    parts = np.arange(len(targets)) % PARTS
    predicted = np.full(len(targets), targets.mean())
    for part in range(PARTS):
        known = design[parts != part]
        gram = known.T @ known + RIDGE * np.eye(design.shape[1])
        weights = np.linalg.solve(gram, known.T @ wanted[parts != part])
        predicted[parts == part] += design[parts == part] @ weights
    return predicted
