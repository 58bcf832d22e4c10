"""Puts a table's rows in order and on the grid, and refuses those that have no place there."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mptrain.data.tables.raw import RawTable
from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import HOUR, Integers
from mptrain.tasks.forecast.reading.history import NO_STEP, History
from mptrain.tasks.forecast.reading.layout import Layout
from mptrain.tasks.forecast.times.clock import Clock
from mptrain.tasks.forecast.times.inference import MIN_SHARE_ON_GRID, are_repeated_hours

# A series with so many equal distances between its rows has that step, and no gaps.
MIN_EQUAL_DISTANCES = 6
# With its gaps, a panel may have so many steps, or so many for each row.
MAX_STEPS = 2**25
MAX_STEPS_A_ROW = 20

log = logging.getLogger("mptrain")


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 or noun.endswith("series") else "s")


def among(count: int | np.integer, name: str) -> str:
    """One series by its name, as the subject of a sentence that holds for so many."""
    return name if count == 1 else f"{name} (like {counted(count - 1, 'other')})"


def placed(history: History, clock: Clock, table: RawTable, order: Integers) -> History:
    """The history with steps, from one that has moments in their place.

    `order` has the row in the table of each of its rows.
    """
    moments = history.steps
    steps, fits, is_open = clock.place(moments, history.anchors, history.series)
    if not fits.all():
        raise InputError(_irregular(history, clock, fits))
    history = replace(history, steps=steps)
    if not is_open.all():
        row = int(is_open.argmin())
        log.warning(
            f"left out {counted(np.count_nonzero(~is_open), 'row')} at times that have hardly any, "
            f"such as {clock.text(moments[row])} of {history.name(history.series[row])}"
        )
        history, moments, order = history.rows(is_open), moments[is_open], order[is_open]
    return _without_repeats(history, clock, moments, lambda row: table.row_name(int(order[row])))


def _irregular(history: History, clock: Clock, fits: NDArray[np.bool_]) -> str:
    series = history.series[fits.argmin()]
    rows = np.flatnonzero(history.series == series)
    changes = np.flatnonzero(np.diff(fits[rows]))
    if fits.mean() < MIN_SHARE_ON_GRID:
        first = max(0, min(changes[0] - 1 if len(changes) else 0, len(rows) - 4))
        times = ", ".join(map(clock.text, history.steps[rows[first : first + 4]]))
        cause = (
            f"it has {times}: round the times, or number the periods, or give --gaps if most "
            "steps have no row"
        )
    else:
        shown = rows[changes[0] : changes[0] + 2] if len(changes) else rows[:1]
        times = " and then ".join(map(clock.text, history.steps[shown]))
        cause = (
            f"it has {times}, where a step is {clock.step}: correct that time, or sum the rows "
            "over even periods"
        )
    return f"{history.name(series)} has an irregular step: {cause}"


def _without_repeats(
    history: History, clock: Clock, moments: Integers, row_name: Callable[[int], str]
) -> History:
    """The history with one row for the hour that comes twice, as local clocks go back."""
    firsts = np.flatnonzero((np.diff(history.series) == 0) & (np.diff(history.steps) == 0))
    if not len(firsts):
        return history
    is_local = clock.grid.unit == "second" and clock.grid.stride <= HOUR and not clock.is_utc
    is_thrice = (np.diff(firsts) == 1).any()
    if is_thrice or not (is_local and are_repeated_hours(moments[firsts])):
        row = firsts[0]
        if is_local and not is_thrice:
            row = next((n for n in firsts[:20] if not are_repeated_hours(moments[n : n + 1])), row)
        raise InputError(
            f"{history.name(history.series[row])} has two rows for {clock.text(moments[row])}, "
            f"{row_name(row)} and {row_name(row + 1)}: sum them, or name the column that tells "
            "them apart in --series or --time"
        )
    log.info(f"took the mean of {counted(len(firsts), 'pair')} of rows, as the clocks went back")
    values, known = history.values.copy(), history.known.copy()
    pairs = np.stack([values[firsts], values[firsts + 1]])
    values[firsts] = (np.fmin(*pairs) + np.fmax(*pairs)) / 2
    known[firsts] = np.fmax(known[firsts], known[firsts + 1])
    merged = replace(history, values=values, known=known)
    return merged.rows(np.delete(np.arange(len(values)), firsts + 1))


def with_values(history: History, target: str, where: str) -> History:
    """The series that have a value. Nothing tells the size of any other."""
    is_empty = history.bounds[0] == NO_STEP
    if not is_empty.any():
        return history
    name = among(int(is_empty.sum()), history.name(int(is_empty.argmax())))
    if is_empty.all():
        raise InputError(f"{name} has no history: no row of {where} gives its {target!r}")
    log.warning(f"left out {name}: no row gives its {target!r}")
    return history.select(np.flatnonzero(~is_empty))


def check_span(history: History, clock: Clock, gaps_are_zeros: bool) -> None:
    """Refuses series whose gaps would fill the memory, as a mistyped year's do."""
    starts, ends = history.bounds
    lengths = (ends.max() if gaps_are_zeros else ends) - starts
    if lengths.sum(dtype=float) > max(MAX_STEPS, MAX_STEPS_A_ROW * len(history.steps)):
        index = int((ends - starts).argmax())
        first, last = (time_of(history, clock, index, own[index]) for own in (starts, ends - 1))
        raise InputError(
            f"{history.name(index)} runs from {first} to {last} in steps of {clock.step}, so the "
            f"series have {lengths.sum(dtype=float):,.0f} steps for {len(history.steps):,} rows: "
            "correct that time, or sum the rows over longer periods"
        )


def check_one_step(history: History, layout: Layout) -> None:
    """Refuses a series whose rows come at a multiple of the step, as quarters among months do."""
    follows = np.diff(history.series) == 0
    series = history.series[1:][follows]
    distances = np.diff(history.steps)[follows]
    firsts = np.flatnonzero(np.diff(series, prepend=-1))
    if layout.gaps_are_zeros or not len(firsts):
        return
    least = np.minimum.reduceat(distances, firsts)
    is_coarse = (least > 1) & (least == np.maximum.reduceat(distances, firsts))
    is_coarse &= np.diff(firsts, append=len(series)) >= MIN_EQUAL_DISTANCES
    if is_coarse.any():
        place = is_coarse.argmax()
        raise InputError(
            f"{history.name(series[firsts[place]])} has an irregular step: its rows are "
            f"{least[place]:,} steps apart, where a step is {layout.clock.step}: "
            "give it a model of its own"
        )


def time_of(history: History, clock: Clock, index: int, step: int) -> str:
    """The time of one series' step, as the table would write it."""
    return clock.text(clock.moments_of(np.array([step]), history.anchors[[index]])[0])
