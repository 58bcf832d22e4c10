"""Reads more rows for a model, and joins them to the history that it keeps."""

import logging
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import listed
from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.reading import partial, rows
from mptrain.tasks.forecast.reading.columns import column_values, without_zeros
from mptrain.tasks.forecast.reading.future import panel_of
from mptrain.tasks.forecast.reading.history import NO_STEP, History
from mptrain.tasks.forecast.reading.keys import places_among, read_keys, typed
from mptrain.tasks.forecast.reading.layout import Layout
from mptrain.tasks.forecast.reading.learn import open_series
from mptrain.tasks.forecast.reading.wide import long_for_model
from mptrain.tasks.forecast.times.clock import anchors_of
from mptrain.tasks.forecast.times.parts import read_parts

MIN_SHARE_NAMED = 0.75

log = logging.getLogger("mptrain")


class Outcome(NamedTuple):
    """Series as they stood when they were forecast, and the S × horizon values that came true."""

    history: History
    panel: Panel
    truth: NDArray[np.float64]


def read_more(source: Source, layout: Layout, kept: History, options: ReadOptions) -> History:
    """The rows of a table alone, on the model's grid."""
    options = msgspec.structs.replace(
        options,
        target=None,
        missing=",".join(filter(None, [layout.missing, options.missing])),
        not_missing=",".join(filter(None, [layout.not_missing, options.not_missing])),
        no_header=options.no_header or (layout.no_header and not options.header_line),
    )
    table = open_series(source, [*layout.time, *layout.series], options)
    table = long_for_model(table, layout, kept.keys)
    why = "as training had"
    time = [table.find(name, why) for name in layout.time]
    times = read_parts(table, time, options, layout.clock.notation)
    columns = {name: table.find(name, why) for name in layout.series}
    moments = layout.clock.moments(times)
    keys, series = read_keys(table, columns, moments, kept.keys)
    order = np.lexsort((moments, series))
    moments, series = moments[order], series[order]
    places = places_among(keys, kept.keys)
    anchors = anchors_of(moments, series, layout.clock.grid.unit == "month")
    cells = Cells(table, options)
    firsts = np.flatnonzero(np.diff(series, prepend=-1))
    fixed = np.empty((len(firsts), len(layout.fixed)), np.float32)
    for place, column in enumerate(layout.fixed):
        fixed[:, place] = np.fmax.reduceat(column_values(cells, column)[order], firsts)
    known = np.empty((table.rows, len(layout.known)), np.float32)
    for place, own in enumerate(layout.known):
        values = column_values(cells, own.column)[order]
        known[:, place] = without_zeros(values) if own.zero_is_missing else values
    is_kept = places >= 0
    history = History(
        keys,
        np.where(is_kept, kept.anchors[places], anchors),
        np.where(is_kept[:, None] & np.isnan(fixed), kept.fixed[places], fixed),
        series,
        moments,
        _target(cells, layout)[order],
        known,
    )
    _warn_of_unused(cells, layout, order[history.steps >= history.bounds[1][series]])
    history = rows.placed(history, layout.clock, table, order)
    if not layout.last_step_is_whole:
        history = partial.without_placeholders(history, layout.clock)
    if not is_kept.all():
        rows.check_one_step(history.select(np.flatnonzero(~is_kept)), layout)
    return _with_silent_series(history, kept) if layout.gaps_are_zeros else history


def _with_silent_series(new: History, kept: History) -> History:
    """Where no row means 0, adds the model's series that have none, if the rows are of all series.

    They are if they name about as many series as the same number of steps did before them.
    """
    places = places_among(new.keys, kept.keys)
    end = kept.bounds[1].max()
    is_later = (new.steps >= end) & ~np.isnan(new.values) & (places[new.series] >= 0)
    silent = np.setdiff1d(np.arange(len(kept)), places)
    if not (is_later.any() and len(silent)):
        return new
    is_recent = kept.steps >= end - (new.steps[is_later].max() + 1 - end)
    usual = len(np.unique(kept.series[is_recent & (abs(kept.values) > 0)]))
    if len(np.unique(new.series[is_later])) < MIN_SHARE_NAMED * usual:
        return new
    log.info(f"took {len(silent):,} series that have no row for 0")
    both = replace(
        new,
        keys={name: np.append(cells, kept.keys[name][silent]) for name, cells in new.keys.items()},
        anchors=np.append(new.anchors, kept.anchors[silent]),
        fixed=np.concatenate([new.fixed, kept.fixed[silent]]),
    )
    return both.select(np.lexsort([typed(cells) for cells in reversed(both.keys.values())]))


def _target(cells: Cells, layout: Layout) -> NDArray[np.float64]:
    table = cells.raw_table
    name = layout.target.name
    # A table of the future alone needs no column for it.
    is_bare = len(table.names) == len(layout.series) + len(layout.time)
    others = [*layout.unknown, *(own.name for own in layout.known)]
    if not table.has(name) and (is_bare or any(map(table.has, others))):
        return np.full(table.rows, np.nan)
    return cells.values(
        table.find(name, "as training had"), "number", layout.target.spelling
    ).values


def _warn_of_unused(cells: Cells, layout: Layout, future: Integers) -> None:
    """Says so if rows of the future have columns that the model did not take as known ahead."""
    table = cells.raw_table
    names = [name for name in layout.unknown if len(future) and table.has(name)]
    given = [name for name in names if cells.texts(table.find(name, "")).filled[future].all()]
    if given:
        log.warning(f"the model does not use {listed(given)}: train it with --known for that")


def _joined(new: History, kept: History, layout: Layout, forgotten: Integers) -> History:
    """The new rows over those that are kept of their series, less values from `forgotten` on."""
    places = places_among(new.keys, kept.keys)
    own = np.flatnonzero(places >= 0)
    old = kept.select(places[own])
    series = own[old.series]
    values = np.where(old.steps < forgotten[series], old.values, np.nan)
    history = new.over(series, old.steps, values, old.known)
    history = rows.with_values(history, layout.target.name, "the data")
    rows.check_span(history, layout.clock, layout.gaps_are_zeros)
    return history.with_zeros() if layout.gaps_are_zeros else history


def updated(new: History, kept: History, layout: Layout) -> History:
    """The series that the new rows name, with all that is known of them.

    A series is taken back to an earlier end if the new rows have its whole history up to there, or
    go on from there into a future.
    """
    places = places_among(new.keys, kept.keys)
    starts, ends = new.bounds
    has_future = np.bincount(new.series, new.steps >= ends[new.series], len(new)) > 0
    goes_back = (ends > NO_STEP) & (has_future | (starts <= kept.bounds[0][places]))
    if layout.gaps_are_zeros:
        # The rows end early in any case if the series have sold nothing since.
        is_missed = (kept.steps >= ends.max()) & (abs(kept.values) > 0)
        goes_back &= np.isin(kept.series[is_missed], places).any()
    if len(absent := np.setdiff1d(np.arange(len(kept)), places)):
        name = rows.among(len(absent), kept.name(int(absent[0])))
        log.info(f"{name} has no row in the data, and gets no forecast")
    history = _joined(new, kept, layout, np.where(goes_back, ends, -NO_STEP))
    own = places_among(new.keys, history.keys)[new.series]
    is_beyond = (own >= 0) & (new.steps >= history.bounds[1][own] + layout.horizon)
    if count := np.count_nonzero(is_beyond):
        log.warning(
            f"no forecast for {rows.counted(count, 'future row')} beyond the model's horizon of "
            f"{layout.horizon:,}: train with a longer --horizon"
        )
    return partial.with_whole_steps(history, layout)


def outcome(new: History, kept: History, layout: Layout) -> Outcome:
    """What followed the model's own history. Of a new series, that is its last horizon."""
    horizon = layout.horizon
    whole = _joined(new, kept, layout, np.full(len(new), -NO_STEP))
    places = places_among(whole.keys, kept.keys)
    starts, ends = whole.bounds
    cuts = np.where(places >= 0, kept.bounds[1][places], np.maximum(ends - horizon, starts + 1))
    is_past = whole.steps < cuts[whole.series]
    past = replace(whole, values=np.where(is_past, whole.values, np.nan))
    steps = whole.steps - past.bounds[1][whole.series]
    has_come = ~is_past & ~np.isnan(whole.values)
    is_scored = has_come & (steps < horizon)
    truth = np.full((len(whole), horizon), np.nan)
    truth[whole.series[is_scored], steps[is_scored]] = whole.values[is_scored]
    scored = np.flatnonzero(~np.isnan(truth).all(1))
    if not len(scored):
        first = rows.time_of(past, layout.clock, 0, past.bounds[1][0])
        raise InputError(
            f"the data has no {layout.target.name!r} to score: the model has seen all before "
            f"{first} of {past.name(0)}, and forecasts {rows.counted(horizon, 'step')} from there"
        )
    if count := np.count_nonzero(has_come & ~is_scored):
        log.info(f"left out {rows.counted(count, 'value')} beyond the horizon")
    if count := np.count_nonzero(places[scored] < 0):
        log.info(f"scored the last horizon of {count:,} series that the model has not seen")
    shortfall = partial.find_shortfall(whole, layout)
    if shortfall and (whole.steps[is_scored] == shortfall.step).any():
        log.warning(f"{shortfall.describe(whole, layout)}: if it is partly filled, delete its rows")
    past, truth = partial.with_whole_steps(past, layout).select(scored), truth[scored]
    # A zero that had no row had no price either.
    needed = abs(truth) > 0 if layout.gaps_are_zeros else ~np.isnan(truth)
    return Outcome(past, panel_of(past, layout, needed=needed), truth)
