"""Reads a training table, and decides all that its flags leave open."""

import logging
import re
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, is_table
from mptrain.data.tables.columns import Column
from mptrain.data.tables.missing_codes import without_codes
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import RawTable
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import DAY, WEEK, YEAR, Grid
from mptrain.tasks.forecast.options import ForecastOptions
from mptrain.tasks.forecast.reading import partial, rows
from mptrain.tasks.forecast.reading.columns import UNKNOWN, Chosen, ColumnChooser
from mptrain.tasks.forecast.reading.dataset import SeriesData
from mptrain.tasks.forecast.reading.future import panel_of, with_guesses
from mptrain.tasks.forecast.reading.gaps import lacks_zeros, with_gaps_settled
from mptrain.tasks.forecast.reading.history import NO_STEP, History
from mptrain.tasks.forecast.reading.keys import read_keys
from mptrain.tasks.forecast.reading.layout import RESULTS, Layout
from mptrain.tasks.forecast.reading.roles import Roles, find_roles
from mptrain.tasks.forecast.reading.wide import long_for_training
from mptrain.tasks.forecast.times.clock import anchors_of
from mptrain.tasks.forecast.times.inference import commonest, find_clock
from mptrain.tasks.forecast.times.seasons import find_seasons

UNSEASONAL_HORIZON = 6

log = logging.getLogger("mptrain")


def open_series(source: Source, wanted: list[str], options: ReadOptions) -> RawTable:
    source = _without_index(source)
    if not is_table(source, expected=True):
        raise InputError("a forecast needs a table, with a row for each series and time")
    return open_table(source, wanted, options)


def _without_index(source: Any) -> Source:
    """A data frame with the times and keys of its index, as `groupby` leaves them, as columns."""
    if not hasattr(source, "reset_index"):
        return source
    index = source.index
    is_used = any(index.names) or hasattr(index, "freqstr")
    is_copied = set(index.names) & set(getattr(source, "columns", ()))
    return source.reset_index() if is_used and not is_copied else source


def learn_series(source: Source, options: ReadOptions, own: ForecastOptions) -> SeriesData:
    seasons = _told_seasons(own.season)
    table = open_series(source, [options.target] if options.target else [], options)
    table, options, own = long_for_training(table, options, own)
    cells = Cells(table, options)
    roles, times = find_roles(cells, options, own)
    name = table.names[roles.target]
    if taken := {table.names[index] for index in (*roles.series, *roles.time)} & set(RESULTS):
        raise InputError(f"{min(taken)!r} is also a column that predict writes: rename it")
    target = without_codes(cells, roles.target, cells.values(roles.target, "number"), True)
    columns = {table.names[index]: index for index in roles.series}
    keys, series = read_keys(table, columns, times.utc)
    order = np.lexsort((times.utc, series))
    times, series, values = times.among(order), series[order], target.values[order]
    clock = find_clock(times, series, has_gaps=bool(own.gaps))
    moments = clock.moments(times)
    anchors = anchors_of(moments, series, clock.grid.unit == "month")
    nothing = np.zeros((len(order), 0), np.float32)
    history = History(keys, anchors, nothing[: len(anchors)], series, moments, values, nothing)

    stepped = replace(history, steps=clock.place(moments, anchors, series)[0])
    if own.last_step != "whole":
        stepped = partial.without_placeholders(stepped, clock)
    values = stepped.values
    ahead = _steps_ahead(stepped)
    future = _future_rows(stepped, ahead, own.horizon)
    chosen = _choose(ColumnChooser(cells, options, order, times, series, values, future), roles)
    history = replace(
        history,
        values=values,
        fixed=np.column_stack([history.fixed, *(own for _, own in chosen.fixed)]),
        known=np.column_stack([history.known, *(own for _, own in chosen.known)]),
    )
    history = rows.with_values(rows.placed(history, clock, table, order), name, table.where)
    layout = Layout(
        time=tuple(table.names[index] for index in roles.time),
        target=Column(name, "number", spelling=target.spelling),
        series=tuple(keys),
        clock=clock,
        horizon=own.horizon or max(ahead, 1),
        seasons=seasons or clock.grid.seasons(),
        gaps_are_zeros=own.gaps == "zero" if own.gaps else lacks_zeros(history),
        last_step_is_whole=own.last_step == "whole",
        fixed=tuple(column for column, _ in chosen.fixed),
        known=tuple(column for column, _ in chosen.known),
        unknown=tuple(name for name, why in chosen.left_out.items() if why == UNKNOWN),
        missing=options.missing,
        not_missing=options.not_missing,
        no_header=not table.has_header,
    )
    history = with_gaps_settled(history, layout, is_told=bool(own.gaps))
    if not seasons and clock.grid.unit == "number":
        bare = msgspec.structs.replace(layout, horizon=1, known=())
        layout = msgspec.structs.replace(layout, seasons=find_seasons(panel_of(history, bare)))
    if not (own.horizon or ahead):
        layout = msgspec.structs.replace(layout, horizon=_default_horizon(history, layout))
    _check_horizon(history, layout)
    chosen.describe()
    return _data_of(history, with_guesses(history, layout), bool(future.any()))


def _data_of(history: History, layout: Layout, has_future: bool) -> SeriesData:
    data = SeriesData.of(layout, history)
    if has_future:
        data.panel = panel_of(history, layout, log.warning)
    if shortfall := partial.find_shortfall(history, layout):
        partial.warn_of(shortfall, history, layout)
        # Forecasts begin after the estimate, but nothing is trained or scored on it.
        layout = msgspec.structs.replace(layout, ends_in_estimate=True)
        data = SeriesData.of(layout, shortfall.completed(history))
        data.panel = panel_of(shortfall.left_out(history), layout, None)
    return data


def _told_seasons(season: int | str | None) -> tuple[int, ...]:
    if season is None:
        return ()
    if not re.fullmatch(r"[1-9]\d{0,4}(, ?[1-9]\d{0,4}){0,2}", str(season)):
        raise InputError(f"--season takes up to three numbers of steps, as in 24,168, not {season}")
    return tuple(dict.fromkeys(map(int, str(season).split(","))))


def _choose(chooser: ColumnChooser, roles: Roles) -> Chosen:
    for index in roles.series if len(roles.series) > 1 else ():
        chooser.add_key(index)
    for index in roles.others:
        chooser.add(index, index in roles.known)
    return chooser.chosen


def _steps_ahead(history: History) -> int:
    """How far the rows of most series go on after the latest value, or after their own."""
    ends = history.bounds[1]
    lasts = history.steps[np.flatnonzero(np.diff(history.series, append=-1))]
    ahead = (lasts + 1 - ends)[ends > NO_STEP]
    latest = ahead[ends[ends > NO_STEP] == ends.max()]
    if not len(ahead) or 2 * np.count_nonzero(latest) <= len(latest):
        return 0
    return commonest(latest[latest > 0])


def _future_rows(history: History, ahead: int, horizon: int | None) -> NDArray[np.bool_]:
    """Marks the rows after each series' last value, unless a few late values would explain them."""
    ends = history.bounds[1][history.series]
    is_planned = ahead > 0 and (ahead > 2 or 2 * ahead >= (horizon or 0))
    return np.asarray((history.steps >= ends) & (ends > NO_STEP) & is_planned)


def _default_horizon(history: History, layout: Layout) -> int:
    """Two days, two weeks, a quarter or a year, as far as the history allows."""
    grid: Grid = layout.clock.grid
    season = layout.seasons[0]
    steps = season if season > 1 else UNSEASONAL_HORIZON
    if 0 < grid.seconds <= DAY:
        steps *= 2
    elif DAY < grid.seconds < YEAR / 12:
        steps = round(13 * WEEK / grid.seconds)
    starts, ends = history.bounds
    return max(1, min(steps, int((ends - starts).max()) // 3))


def _check_horizon(history: History, layout: Layout) -> None:
    """A backtest needs as much history before its horizon as there is in it."""
    starts, ends = history.bounds
    lengths = ends - starts
    horizon = layout.horizon
    longest = int(lengths.argmax())
    if lengths[longest] < 2 * horizon:
        name = history.name(longest) + (", the longest," if len(history) > 1 else "")
        most = lengths[longest] // 2
        remedy = f"give --horizon {most} or less" if most else "is --time or --series wrong?"
        raise InputError(
            f"{name} has {rows.counted(lengths[longest], 'step')}, and a horizon of {horizon:,} "
            f"needs {2 * horizon:,}: {remedy}"
        )
    if count := np.count_nonzero(lengths < horizon):
        shortest = int(lengths.argmin())
        log.warning(
            f"{rows.among(count, history.name(shortest))} is shorter than the horizon, with "
            f"{rows.counted(lengths[shortest], 'step')}: its forecast rests on the other series"
        )
