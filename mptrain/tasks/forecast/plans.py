"""Guesses the future of columns that are known ahead, from their past.

A *plan* is such a column whose future a forecast can do without. Backtests guess it too, so that
their score is that of a forecast which is given nothing.
"""

from dataclasses import replace
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.panel import Guess, Panel, offsets_of, ranges

# A guess is the last value, or the median of so many of the latest, or of so many seasons.
RECENT_STEPS = 9
RECENT_SEASONS = 3
# The way to guess is chosen by its errors over so many horizons of the history.
TRIALS = 4


def guessed(panel: Panel, cuts: Cuts, column: int, guess: Guess) -> NDArray[np.float32]:
    """N × horizon values of a column of `panel.known` that might follow the cuts."""
    if guess == "seasonal":
        phases = np.arange(panel.horizon)[:, None] % panel.season
        back = panel.season * np.arange(1, RECENT_SEASONS + 1) - phases
    else:
        back = np.arange(1, 2 if guess == "last" else RECENT_STEPS + 1)[None]
    lengths = cuts.lengths[:, None, None]
    places = lengths - back
    # A short history repeats the nearest of these steps, or else its last.
    nearest = np.where(places[..., :1] < 0, lengths - 1, places[..., :1])
    places = panel.known_offsets[cuts.series, None, None] + np.where(places < 0, nearest, places)
    medians = np.median(panel.known[places, column], -1)
    return np.broadcast_to(medians, (len(cuts.series), panel.horizon))


def future_rows(panel: Panel, cuts: Cuts) -> Integers:
    """The N × horizon rows of `panel.known` that follow the cuts."""
    return (panel.known_offsets[cuts.series] + cuts.lengths)[:, None] + np.arange(panel.horizon)


def best_guess(panel: Panel, columns: range) -> Guess:
    """The way to guess those columns that would have missed the least."""
    errors = dict.fromkeys(get_args(Guess), 0.0)
    for trial in range(1, TRIALS + 1):
        cuts = Cuts(np.arange(len(panel)), np.maximum(panel.lengths - trial * panel.horizon, 1))
        for column in columns:
            truth = panel.known[future_rows(panel, cuts), column]
            for guess in errors:
                errors[guess] += float(np.nansum(abs(guessed(panel, cuts, column, guess) - truth)))
    return min(errors, key=errors.__getitem__)


def without_plans(panel: Panel, cuts: Cuts) -> Panel:
    """The history before each cut as a series of its own, with the future of its plans guessed."""
    histories = replace(
        panel,
        values=panel.values[ranges(panel.offsets[cuts.series], cuts.lengths)],
        offsets=offsets_of(cuts.lengths),
        starts=panel.starts[cuts.series],
        categories=panel.categories[cuts.series],
        fixed=panel.fixed[cuts.series],
        known=panel.known[ranges(panel.known_offsets[cuts.series], cuts.lengths + panel.horizon)],
        keys={name: cells[cuts.series] for name, cells in panel.keys.items()},
        has_plans=None,
    )
    rows = future_rows(histories, Cuts.at_ends(histories))
    for column, guess in panel.plans.items():
        histories.known[rows, column] = guessed(panel, cuts, column, guess)
    return histories
