"""The future steps at which a series is closed, although the grid has them."""

import numpy as np
from numpy.typing import NDArray

from mptrain.tasks.forecast.grid import WEEK, Integers
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.layout import Layout

# A series is closed at a time of the week if it had no row then in so many weeks, which were
# otherwise so full.
MIN_WEEKS = 6
MIN_FULLNESS = 0.8
MAX_CELLS = 2**26


def future_steps(history: History, layout: Layout) -> Integers:
    return history.bounds[1][:, None] + np.arange(layout.horizon)


def open_steps(history: History, layout: Layout) -> NDArray[np.bool_]:
    """Marks the S × horizon future steps, but for those at which only other series are open."""
    steps = future_steps(history, layout)
    grid = layout.clock.grid
    week = len(grid.open) * WEEK / (grid.cycle * grid.seconds) if grid.seconds else 0
    cycle = int(week)
    if cycle < 2 or cycle != week or layout.clock.is_utc or cycle * len(history) > MAX_CELLS:
        return np.ones(steps.shape, bool)
    starts, ends = history.bounds
    slots = history.series * cycle + history.steps % cycle
    counts = np.bincount(slots, minlength=cycle * len(history)).reshape(-1, cycle)
    weeks = (ends - starts) / cycle
    is_sure = (weeks >= MIN_WEEKS) & (counts.sum(1) >= MIN_FULLNESS * weeks * (counts > 0).sum(1))
    is_closed = is_sure[:, None] & (np.take_along_axis(counts, steps % cycle, 1) == 0)
    return np.asarray(~is_closed | is_closed.all(1, keepdims=True))


def holidays(history: History, layout: Layout) -> NDArray[np.bool_]:
    """Marks the S × horizon steps of a business calendar that all future rows pass over."""
    steps = future_steps(history, layout)
    if not layout.clock.closures:
        return np.zeros(steps.shape, bool)
    given = np.unique(history.steps[history.steps >= steps.min()])
    return np.asarray(~np.isin(steps, given) & (steps < given.max(initial=steps.min())))
