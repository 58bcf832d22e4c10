"""Finds lone wild values, such as a slip of the keyboard or a day on which a meter failed."""

import numpy as np
from numpy.typing import NDArray

from mptrain.tasks.forecast.local.forms import additive_form, proportional_forms
from mptrain.tasks.forecast.local.rows import Matrix, mean, moving_mean

# An outlier lies so many usual changes beyond both of its neighbours,
MIN_CHANGES = 5.0
# and so many times as far as any value about a season away does.
MIN_SEASONAL_RATIO = 3.0
# The usual change is measured within so many steps, since a series may grow or calm down.
REACH = 12


def without_outliers(values: Matrix, seasons: tuple[int, ...], is_signed: bool) -> Matrix:
    """The values with a gap for each outlier. The last is never one: it may begin a new level."""
    # The wildest would spoil the seasonal indices, and the others show only once those are out.
    values = np.where(_are_wild(values, seasons), np.nan, values)
    if max(seasons) == 1:
        return values
    if is_signed:
        form = additive_form(values, seasons, 1)
    else:
        form, _ = proportional_forms(values, seasons, 1)
    return np.where(_are_wild(form.adjusted, seasons), np.nan, values)


def _are_wild(values: Matrix, seasons: tuple[int, ...]) -> NDArray[np.bool_]:
    before, after = _moved(values, 1), _moved(values, -1)
    spikes = abs(values - np.clip(values, np.fmin(before, after), np.fmax(before, after)))
    changes = abs(values - before)
    nearby = moving_mean(changes, REACH) - spikes / REACH
    is_wild = spikes > MIN_CHANGES * np.maximum(nearby, mean(changes))
    is_wild &= ~np.isnan(before + after)
    if not is_wild.any():
        return np.asarray(is_wild)
    for season in seasons:
        if season > 1:
            # Holidays move, and a year is no whole number of weeks.
            slack = (-1, 0, 1) if season > 12 else (0,)
            lags = [side * season + step for side in (-1, 1) for step in slack]
            recurring = np.fmax.reduce([_moved(spikes, lag) for lag in lags])
            is_wild &= ~(spikes <= MIN_SEASONAL_RATIO * recurring)
    if seasons[0] > 1:
        # A peak may be the main season's, until another cycle shows that it is not.
        is_wild &= ~np.isnan(np.fmax(_moved(values, seasons[0]), _moved(values, -seasons[0])))
    return np.asarray(is_wild)


def _moved(values: Matrix, steps: int) -> Matrix:
    """In each column, the value of so many steps before."""
    moved = np.roll(values, steps, 1)
    moved[:, slice(steps) if steps > 0 else slice(steps, None)] = np.nan
    return moved
