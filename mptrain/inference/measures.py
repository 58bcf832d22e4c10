"""Measures of predictions that only reports need. Without `weights`, all samples count alike."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:  # An online run needs these measures, and none of the readers.
    from mptrain.data.dataset import Dataset

CALIBRATION_BINS = 10
TENTHS = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]


def weights_of(data: "Dataset") -> np.ndarray | None:
    return getattr(data, "sample_weights", None)


class RegressionScores(NamedTuple):
    rmse: float
    mae: float
    r2: float | None  # None if no target varies.


class Bins(NamedTuple):
    """Of the bins that have any samples."""

    said: np.ndarray  # The mean probability.
    found: np.ndarray  # The share of hits.
    sizes: np.ndarray


def regression_scores(
    predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> RegressionScores:
    """Of N × targets. R² is the mean of each target's own."""
    targets = targets.astype(np.float64)
    errors = targets - predictions
    squares = np.average(np.square(errors), 0, weights)
    variances = np.average(np.square(targets - np.average(targets, 0, weights)), 0, weights)
    varies = np.ptp(targets if weights is None else targets[weights > 0], axis=0) > 0
    r2 = float(1 - (squares[varies] / variances[varies]).mean()) if varies.any() else None
    mae = np.average(abs(errors), 0, weights).mean()
    return RegressionScores(float(np.sqrt(squares.mean())), float(mae), r2)


def calibration_bins(
    chances: np.ndarray, hits: np.ndarray, weights: np.ndarray | None, edges: np.ndarray = TENTHS
) -> Bins:
    """Sorts the samples by their probability of a hit, into the bins that the edges part."""
    weights = np.ones(len(hits)) if weights is None else weights
    places = np.searchsorted(edges, chances)
    sizes = np.bincount(places, weights)
    used = sizes > 0
    said = np.bincount(places, weights * chances)[used] / sizes[used]
    found = np.bincount(places, weights * hits)[used] / sizes[used]
    return Bins(said, found, sizes[used])


def calibration_error(chances: np.ndarray, truths: np.ndarray, weights: np.ndarray | None) -> float:
    """The expected calibration error of the likeliest class."""
    bins = calibration_bins(chances.max(1), chances.argmax(1) == truths, weights)
    return float(np.average(abs(bins.said - bins.found), weights=bins.sizes))


def roc_curve(
    scores: np.ndarray, hits: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rates, from the highest threshold to the lowest."""
    weights = np.ones(len(hits)) if weights is None else weights
    _, places = np.unique(-scores, return_inverse=True)
    false = np.append(0, np.bincount(places, weights * ~hits).cumsum())
    true = np.append(0, np.bincount(places, weights * hits).cumsum())
    return false / false[-1], true / true[-1]
