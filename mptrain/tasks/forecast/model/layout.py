"""What the networks' input holds, as the training data has decided it."""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from mptrain.tasks.forecast.kernels.window_contract import FACTS
from mptrain.tasks.forecast.panel import Panel

MAX_WINDOW = 384
MIN_WINDOW = 12
MAX_REACH = 2**15
# The seasons that a profile is measured on: of the main one, and of a longer one.
MAIN_SEASONS = 8
LONG_SEASONS = 3
# One view looks back twice as far, up to so many values.
LONG_REACH = 512
HARMONICS = 2
# A fixed column is an input only if it cannot serve to tell the series apart.
SERIES_PER_INPUT = 8
MAX_CATEGORY_INPUTS = 64

Size = Annotated[int, Meta(ge=1, le=MAX_REACH)]
Place = Annotated[int, Meta(ge=0)]


class View(Struct, frozen=True, array_like=True):
    """A way to scale a window. The networks learn all views, and a forecast is their mean."""

    takes_logarithm: bool
    # How much each season counts beside the one after it.
    season_decay: Annotated[float, Meta(gt=0, le=1)]
    reach: Size  # The most values that its season and its trend are measured on.
    memory: Size  # The latest values of the window that it shows. The others are zero.


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    """An input has a window, its season and facts, its view, the calendar and the fixed columns."""

    horizon: int
    window: Size
    seasons: Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=1)]
    views: Annotated[tuple[View, ...], Meta(min_length=1)]
    cycles: tuple[Place, ...]  # Places among the grid's.
    categories: tuple[tuple[Place, Place], ...]  # A column and a code.
    numbers: tuple[tuple[Place, float, float], ...]  # A column, its mean and its deviation.

    @classmethod
    def of(cls, panel: Panel) -> Self:
        usual = int(np.quantile(panel.lengths, 0.75))
        seasons = _seasons(panel, usual)
        # A longer season is in the base already, and a window that spans it is learnt by heart.
        wanted = max(2 * panel.horizon, 2 * seasons[0], MIN_WINDOW)
        window = min(wanted, MAX_WINDOW, max(usual, MIN_WINDOW))
        reach = max(2 * window, MAIN_SEASONS * seasons[0], LONG_SEASONS * seasons[-1])
        reach = min(reach, MAX_REACH)
        views = (
            View(True, 1.0, max(reach, min(2 * reach, LONG_REACH)), window),
            View(True, 0.7, reach, window // 3),
            View(False, 0.6, max(reach // 2, window), window),
        )
        return cls(
            panel.horizon,
            window,
            seasons,
            views,
            _cycles(panel),
            _categories(panel),
            _numbers(panel),
        )

    @property
    def shown(self) -> int:
        """The steps ahead whose season is an input."""
        return min(self.horizon, self.seasons[-1], MAX_WINDOW) if self.seasons[-1] > 1 else 0

    @property
    def lag(self) -> int:
        """The steps over which a change is measured for a window's scale."""
        return max(1, min(self.horizon, self.window) // 2)

    @property
    def series_width(self) -> int:
        """The inputs that come from the series' own values."""
        return self.window + self.shown + FACTS

    @property
    def width(self) -> int:
        calendar = 2 * HARMONICS * len(self.cycles)
        fixed = len(self.categories) + len(self.numbers)
        return self.series_width + len(self.views) + calendar + fixed


def _seasons(panel: Panel, usual_length: int) -> tuple[int, ...]:
    """The main season, and any longer one that the series are long enough to show."""
    main, *others = panel.seasons
    fitting = [own for own in others if main < own and 2 * own <= min(usual_length, MAX_REACH)]
    return (main, *fitting[:1])


def _cycles(panel: Panel) -> tuple[int, ...]:
    """The cycles that come round twice. The phase in another would only say when a value was."""
    if not panel.grid.cycles:
        return ()
    span = int(panel.lengths.max())
    steps = int(panel.ends.max()) - 1 - np.arange(span)[::-1]
    turns = (np.diff(panel.grid.phases(steps), axis=0) < 0).sum(0)
    return tuple(np.flatnonzero(turns >= 3).tolist())


def _categories(panel: Panel) -> tuple[tuple[int, int], ...]:
    """The commonest of the categories that several series share."""
    found = []
    for column, codes in enumerate(panel.categories.T):
        counts = np.bincount(codes[codes >= 0])
        shared = np.flatnonzero((counts >= SERIES_PER_INPUT) & (counts < len(panel)))
        found += [(-int(counts[code]), column, int(code)) for code in shared]
    return tuple(sorted((column, code) for _, column, code in sorted(found)[:MAX_CATEGORY_INPUTS]))


def _numbers(panel: Panel) -> tuple[tuple[int, float, float], ...]:
    found = []
    for column, cells in enumerate(panel.fixed.T):
        values = cells[~np.isnan(cells)].astype(np.float64)
        if len(values) and np.ptp(values):
            found.append((column, float(values.mean()), float(values.std())))
    return tuple(found[: len(panel) // SERIES_PER_INPUT])
