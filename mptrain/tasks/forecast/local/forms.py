"""The ways to take a season out of histories, and to put it back into their forecasts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mptrain.tasks.forecast.local.rows import Matrix, mean
from mptrain.tasks.forecast.local.seasons import seasonal_part

# A history is raised until its least value is this share of its mean: near 0, ratios are wild.
MIN_SHARE = 0.2
# Of a logarithm, where the values are at most 1. It only prevents an overflow.
MAX_LOGARITHM = 50.0


class Form(NamedTuple):
    adjusted: Matrix
    restored: Callable[[Matrix], Matrix]  # From forecasts of `adjusted` to those of the values.
    # The logarithm of the factor by which a small error in `adjusted` is larger in the values.
    stretches: Matrix | float


def additive_form(values: Matrix, seasons: tuple[int, ...], horizon: int) -> Form:
    past, future = np.hsplit(seasonal_part(values, seasons, horizon), [-horizon])
    return Form(values - past, lambda forecasts: forecasts + future, 0.0)


def proportional_forms(values: Matrix, seasons: tuple[int, ...], horizon: int) -> list[Form]:
    """For rows with a positive mean and no negative value: a season that multiplies.

    In the first form a trend is a straight line. In the second, of logarithms, it is a growth rate.
    """
    shifts = np.maximum(MIN_SHARE * mean(values) - np.fmin.reduce(values, 1, keepdims=True), 0)
    logarithms = np.log(values + shifts)
    past, future = np.hsplit(seasonal_part(logarithms, seasons, horizon), [-horizon])

    def multiplied(forecasts: Matrix) -> Matrix:
        return forecasts * np.exp(future) - shifts

    def exponential(forecasts: Matrix) -> Matrix:
        return np.exp(np.minimum(forecasts + future, MAX_LOGARITHM)) - shifts

    divided = Form((values + shifts) / np.exp(past), multiplied, past)
    return [divided, Form(logarithms - past, exponential, logarithms)]
