"""Arithmetic on histories that are the rows of a matrix, with NaN for gaps and for padding.

All rows end in the last column, and no row's result depends on another row.
"""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]


def counts(values: Matrix) -> NDArray[np.int64]:
    """How many numbers each row has, as a column."""
    return np.asarray(np.count_nonzero(~np.isnan(values), 1, keepdims=True))


def mean(values: Matrix) -> Matrix:
    """The mean of each row's numbers, as a column; 0 where there are none."""
    return np.asarray(np.nansum(values, 1, keepdims=True) / np.maximum(counts(values), 1))


def line(values: Matrix) -> tuple[Matrix, Matrix]:
    """The slope of each row's least-squares line, and the variance that it explains."""
    steps = np.where(np.isnan(values), np.nan, np.arange(values.shape[1]))
    steps -= mean(steps)
    covariances = mean(steps * values)
    slopes = covariances / np.maximum(mean(steps * steps), 1e-9)
    return slopes, slopes * covariances


def first_places(values: Matrix) -> NDArray[np.int64]:
    """The column of each row's first number."""
    return np.asarray(np.isnan(values).argmin(1))


def window_means(values: Matrix, size: int) -> Matrix:
    """The mean of the numbers in the `size` columns up to each, and up to `size - 1` more."""
    rows, width = values.shape
    is_number = ~np.isnan(values)
    totals = np.zeros((2, rows, width + 2 * size - 1))
    np.copyto(totals[0, :, size : size + width], values, where=is_number)
    totals[1, :, size : size + width] = is_number
    totals.cumsum(2, out=totals)
    sums, numbers = totals[..., size:] - totals[..., :-size]
    return np.asarray(sums / np.where(numbers > 0, numbers, np.nan))


def moving_mean(values: Matrix, reach: int) -> Matrix:
    """The mean of the numbers within `reach` columns of each; NaN where there are none."""
    return window_means(values, 2 * reach + 1)[:, reach : reach + values.shape[1]]
