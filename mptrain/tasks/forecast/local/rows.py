"""Arithmetic on histories that are the rows of a matrix, with NaN for gaps and for padding."""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]


def mean(values: Matrix, axis: int = 1) -> Matrix:
    """The mean of the numbers along an axis, which is kept; 0 where there are none."""
    is_number = ~np.isnan(values)
    sums = np.where(is_number, values, 0.0).sum(axis, keepdims=True)
    return np.asarray(sums / np.maximum(is_number.sum(axis, keepdims=True), 1))


def slope(values: Matrix) -> Matrix:
    """The slope of each row's least-squares line, as a column."""
    steps = np.where(np.isnan(values), np.nan, np.arange(values.shape[1]))
    steps -= mean(steps)
    return mean(steps * (values - mean(values))) / np.maximum(mean(steps * steps), 1e-9)


def first_places(values: Matrix) -> NDArray[np.int64]:
    return np.asarray(np.isnan(values).argmin(1))


def moving_sums(values: Matrix, reach: int) -> Matrix:
    """The sum of the values within `reach` places of each, none of which is NaN."""
    totals = np.pad(values, ((0, 0), (reach + 1, reach))).cumsum(1)
    return totals[:, 2 * reach + 1 :] - totals[:, : values.shape[1]]


def moving_mean(values: Matrix, reach: int) -> Matrix:
    """The mean of the numbers within `reach` places of each; 0 where there are none."""
    is_number = ~np.isnan(values)
    counts = moving_sums(is_number.astype(np.float64), reach)
    return moving_sums(np.where(is_number, values, 0.0), reach) / np.maximum(counts, 1)
