"""Draws some series with their forecasts, their intervals and what came true."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from mptrain.data.tables.raw import folded
from mptrain.errors import InputError
from mptrain.inference.session import InferenceSession
from mptrain.plots.figures import fitted, panels
from mptrain.tasks.forecast.cuts import Cuts, mase_scales
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.model.forecaster import forecast
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.reading.closures import open_steps
from mptrain.tasks.forecast.reading.history import History
from mptrain.tasks.forecast.reading.layout import Layout
from mptrain.tasks.forecast.showing.scores import LEVEL

MAX_SERIES = 12
# The history shown has so many horizons, or seasons if those are not too long for the horizon.
HORIZONS = 4
SEASONS = 3
MAX_HORIZONS = 12
MIN_STEPS = 30
TITLE_SIZE = 10


def draw(
    session: InferenceSession,
    history: History,
    layout: Layout,
    panel: Panel,
    names: list[str],
    truth: NDArray[np.float64] | None = None,
) -> Figure:
    """The series with those `names`, or else a choice of them."""
    if names:
        chosen = {_named(panel, name): "" for name in names}
    elif len(panel) <= MAX_SERIES:
        chosen = dict.fromkeys(range(len(panel)), "")
    else:
        chosen = _by_size(panel) if truth is None else _by_error(session, panel, truth)
    indices = np.array(list(chosen))
    some = panel.select(indices)
    forecasts = forecast(session, some, LEVEL)
    is_open = open_steps(history.select(indices), layout)
    columns = 1 if len(some) <= 3 else 2 if len(some) <= 8 else 3
    width = {1: 9.0, 2: 5.5, 3: 4.2}[columns]
    figure, all_axes = panels(len(some), columns, width, 3.4 if len(some) == 1 else 2.3)
    for place, (axes, index) in enumerate(zip(all_axes, chosen, strict=True)):
        lines = [
            np.where(is_open[place], own[place], np.nan) for own in forecasts if own is not None
        ]
        outcome = None if truth is None else truth[index]
        _draw_series(axes, some, place, layout, history.anchors[[index]], lines, outcome)
        title = ", ".join(f"{name} {cells[index]}" for name, cells in panel.keys.items())
        axes.set_title(fitted(title, width - 1.9, TITLE_SIZE), fontsize=TITLE_SIZE, loc="left")
        axes.set_title(chosen[index], fontsize=TITLE_SIZE - 2, loc="right", color="0.4")
    count = f"{len(some):,} of {len(panel):,} series" if len(some) < len(panel) else ""
    figure.suptitle(": ".join(filter(None, [fitted(layout.target.name, 5, 12), count])))
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _draw_series(
    axes: Axes,
    panel: Panel,
    index: int,
    layout: Layout,
    anchor: Integers,
    lines: list[NDArray[np.float64]],
    truth: NDArray[np.float64] | None,
) -> None:
    horizon = panel.horizon
    seasons = min(SEASONS * panel.season, MAX_HORIZONS * horizon)
    past = panel.series(index)[-max(HORIZONS * horizon, seasons, MIN_STEPS) :]
    steps = panel.ends[index] + np.arange(-len(past), horizon)
    times: Any = layout.clock.wall(layout.clock.moments_of(steps, anchor))
    if layout.clock.notation.is_dated:
        times = times.astype("datetime64[s]")
        locator = AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    # The lines of the future begin at the last value, so that one step shows too.
    ahead = times[len(past) - 1 :]
    prediction, lower, upper = (np.append(past[-1], line) for line in lines)
    _line(axes, times[: len(past)], past, "0.25", "history")
    axes.plot(ahead, prediction, color="C0", linewidth=1.6, label="forecast", zorder=3)
    band = f"{LEVEL:.0%} interval"
    axes.fill_between(ahead, lower, upper, color="C0", alpha=0.2, linewidth=0, label=band)
    if truth is not None:
        _line(axes, ahead, np.append(past[-1], truth), "C1", "what came true")
    axes.tick_params(labelsize=8)
    axes.xaxis.get_offset_text().set_fontsize(8)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid(axis="y")


def _line(axes: Axes, times: Any, values: NDArray[np.float64], colour: str, label: str) -> None:
    """A line that breaks at gaps. A value between two gaps gets a dot."""
    is_gap = np.pad(np.isnan(values), 1, constant_values=True)
    alone = (is_gap[:-2] & is_gap[2:]).tolist()
    axes.plot(times, values, ".-", color=colour, linewidth=1, markevery=alone, label=label)


def _named(panel: Panel, name: str) -> int:
    """The series whose keys, joined by commas, are that name."""
    rows = zip(*(cells.tolist() for cells in panel.keys.values()), strict=True)
    names = [",".join(row) for row in rows]
    for key in (str, lambda text: folded(text).replace(", ", ",")):
        if key(name) in (known := list(map(key, names))):
            return known.index(key(name))
    example = f": name one as in --series {names[0]!r}" if names else ""
    raise InputError(f"there is no series {name!r}{example}")


def _by_size(panel: Panel) -> dict[int, str]:
    """The largest series, and then some from large to small. Those that have ended come last."""
    places = panel.offsets[1:, None] - 1 - np.arange(max(panel.horizon, min(panel.season, 60)))
    recent = panel.values[np.maximum(places, panel.offsets[:-1, None])]
    order = np.argsort(-np.nanmean(abs(recent), 1), kind="stable")
    going_on = order[panel.ends[order] > panel.ends.max() - panel.horizon]
    is_all = len(going_on) in (len(panel), *range(MAX_SERIES))
    order = order if is_all else going_on
    largest = MAX_SERIES // 2
    others = np.linspace(largest - 1, len(order) - 1, MAX_SERIES - largest + 1)[1:].round()
    ranks = [*range(largest), *others.astype(int).tolist()]
    return {int(order[rank]): f"no. {rank + 1:,} by size" for rank in ranks}


def _by_error(
    session: InferenceSession, panel: Panel, truth: NDArray[np.float64]
) -> dict[int, str]:
    """The largest series, some of middling error, and those that were forecast worst."""
    errors = np.nanmean(abs(forecast(session, panel).prediction - truth), 1)
    scaled = np.nan_to_num(errors / mase_scales(panel, Cuts.at_ends(panel)))
    worst = np.argsort(-scaled, kind="stable")
    groups = {
        "largest": np.argsort(-np.nanmean(abs(truth), 1), kind="stable"),
        "typical": worst[np.argsort(abs(np.arange(len(worst)) - len(worst) // 2), kind="stable")],
        "worst": worst,
    }
    chosen: dict[int, str] = {}
    for (word, order), count in zip(groups.items(), (6, 3, 3), strict=True):
        for index in [own for own in order[: 2 * MAX_SERIES].tolist() if own not in chosen][:count]:
            chosen[index] = f"{word}, MASE {scaled[index]:.2f}"
    return chosen
