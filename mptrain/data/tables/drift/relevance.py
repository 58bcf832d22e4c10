"""Finds the columns that say something about the target, without a network."""

from collections.abc import Sequence

import numpy as np

MAX_BINS = 16
MIN_BIN_ROWS = 30
MAX_OUTPUTS = 8
# A column matters if its bins explain this share of an output's variance, and that is so many
# standard deviations more than chance would. A small table cannot be as sure of a large share.
EVIDENCE = ((0.003, 3.3), (0.02, 2.0))


def ranks_of(values: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]


def bins_of(values: np.ndarray, is_category: bool) -> np.ndarray:
    """Each row's bin, from 0. Missing cells have one of their own."""
    if not is_category:
        count = min(max(len(values) // MIN_BIN_ROWS, 3), MAX_BINS)
        bins = np.floor(ranks_of(values) * count / len(values))
        values = np.where(np.isnan(values), np.nan, bins)
    return np.unique(values, return_inverse=True)[1]


def outputs_of(targets: np.ndarray, are_classes: bool) -> np.ndarray:
    """Outputs × rows: indicators of the commonest classes, or the ranks of numbers."""
    if are_classes:
        commonest = np.argsort(-np.bincount(targets), kind="stable")[:MAX_OUTPUTS]
        return (targets == commonest[:, None]).astype(float)
    columns = targets.reshape(len(targets), -1).T[:MAX_OUTPUTS]
    return np.array([ranks_of(column) for column in columns])


def relevant(binned: Sequence[np.ndarray], outputs: np.ndarray) -> list[bool]:
    """For each column, whether it explains the outputs, or what stronger columns leave of them.

    If none does, the target may hang on their interactions, so all count.
    """
    outputs = outputs - outputs.mean(1, keepdims=True)
    shares = [_explained(bins, outputs) for bins in binned]
    found = [share > 0 for share in shares]
    residuals = outputs
    for index in np.argsort(shares, kind="stable")[::-1].tolist():
        bins = binned[index]
        if found[index] or _explained(bins, residuals):
            found[index] = True
            residuals = residuals - _bin_means(bins, residuals)[:, bins]
    # A column that acts through another, as in a product, shows in the residuals' size.
    sizes = abs(residuals) - abs(residuals).mean(1, keepdims=True)
    found = [own or _explained(bins, sizes) > 0 for own, bins in zip(found, binned, strict=True)]
    return found if any(found) else [True] * len(found)


def _bin_means(bins: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(bins, output) for output in outputs]) / np.bincount(bins)


def _explained(bins: np.ndarray, outputs: np.ndarray) -> float:
    """The largest share of a centred output's variance that the bins explain, or 0 if small."""
    sizes = np.bincount(bins)
    freedom = len(sizes) - 1
    totals = np.square(outputs).sum(1)
    if not freedom or not totals.any():
        return 0.0
    between = np.square(_bin_means(bins, outputs)) @ sizes
    by_chance = freedom / (len(bins) - 1)
    share = float((between[totals > 0] / totals[totals > 0]).max())
    deviations = normal_deviations(share / by_chance, freedom)
    gain = share - by_chance
    return gain if any(gain >= least and deviations >= bar for least, bar in EVIDENCE) else 0.0


def normal_deviations(ratio: float, freedom: int | np.integer) -> float:
    """How many standard deviations a chi-squared lies above chance, given its ratio to its mean.

    That ratio's cube root is nearly normal, as Wilson and Hilferty found.
    """
    variance = 2 / (9 * freedom)
    return float((ratio ** (1 / 3) - 1 + variance) / variance**0.5)
