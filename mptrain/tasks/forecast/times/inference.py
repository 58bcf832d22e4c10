"""Finds the step of some series, and the steps that never occur, from their times."""

import zoneinfo
from collections.abc import Iterator
from datetime import timedelta

import numpy as np
from msgspec.structs import replace

from mptrain.tasks.forecast.grid import DAY, HOUR, WEEK, Grid, Integers, Unit
from mptrain.tasks.forecast.times.clock import Clock, MonthDay, anchors_of
from mptrain.tasks.forecast.times.column import Times
from mptrain.tasks.forecast.times.templates import EPOCH

# From one first or last business day of a month to the next, it is at least this long.
SHORTEST_MONTH = 25 * DAY
# A step below the commonest one is taken if at least this share of the rows show it.
MIN_STEP_SHARE = 0.2
# If fewer rows fit the likeliest step, the table has none to speak of.
MIN_SHARE_ON_GRID = 0.7
MAX_CYCLE = 7 * 24 * 60
# A time of the week is closed if it has at most this share of the rows that others have,
MAX_CLOSED_SHARE = 0.05
# and if gaps that fall at random would leave one so empty at most this often.
MAX_CHANCE = 0.01
# Clocks go back once a year, by an hour, which has at most so many minutes.
MAX_REPEATED_TIMES = 60 * 50


def find_clock(times: Times, series: Integers, has_gaps: bool) -> Clock:
    """The clock that fits all rows, or else the most. They are in the order of series and time.

    If the user says that it `has_gaps`, the step may be one that hardly any two rows are apart.
    """
    clock, share = _best_clock(times, series, MIN_STEP_SHARE)
    return _best_clock(times, series, 0)[0] if has_gaps and share < MIN_SHARE_ON_GRID else clock


def _best_clock(times: Times, series: Integers, step_share: float) -> tuple[Clock, float]:
    """That clock, and the share of the rows that it fits."""
    best, most = None, -1.0
    for clock, moments in _candidates(times, series):
        anchors = anchors_of(moments, series, clock.grid.unit == "month")
        for strided in _with_strides(clock, moments, anchors, series, step_share):
            steps, fits, _ = strided.place(moments, anchors, series)
            if fits.all():
                return _with_closures(strided, steps, times), 1.0
            if fits.mean() > most:
                best, most = strided, float(fits.mean())
    assert best
    return best, most


def _candidates(times: Times, series: Integers) -> Iterator[tuple[Clock, Integers]]:
    """Clocks with a stride of one tick, the likeliest first, each with the rows' moments."""
    offset = 0 if times.offsets is None else int(times.offsets[times.utc.argmax()])

    def local(unit: Unit, day: MonthDay = "own") -> tuple[Clock, Integers]:
        return Clock(Grid(unit), times.notation, day, False, times.zone, offset), times.wall

    usual = commonest(rises(times.utc, series))
    if not times.notation.is_dated:
        yield local("number")
    elif usual >= SHORTEST_MONTH:
        yield from (local("month", "last"), local("month"), local("day"))
        yield from (local("month", "first_weekday"), local("month", "last_weekday"))
    elif usual >= DAY - HOUR:
        yield from (local("day"), local("second"))
    elif times.offsets is None:
        yield local("second")
    else:
        grid = Grid("second", zone=times.zone, utc_offset=offset)
        yield Clock(grid, times.notation, "own", True, times.zone, offset), times.utc
        yield local("second")


def rises(ticks: Integers, series: Integers) -> Integers:
    """The distances from row to row within the series, other than zero."""
    distances = np.diff(ticks)
    return distances[(distances > 0) & (series[1:] == series[:-1])]


def commonest(numbers: Integers) -> int:
    """The least of the commonest numbers, or 1 if there are none."""
    distinct, counts = np.unique(numbers, return_counts=True)
    return int(distinct[counts.argmax()]) if len(numbers) else 1


def _with_strides(
    clock: Clock, moments: Integers, anchors: Integers, series: Integers, step_share: float
) -> Iterator[Clock]:
    distances = rises(clock.ticks(moments, anchors[series])[0], series)
    starts = clock.ticks(anchors, anchors)[0]
    strides = [commonest(distances)]
    divisor = int(np.gcd.reduce(distances))
    if 0 < divisor < strides[0]:
        # Mondays, Wednesdays and Fridays are days of a week that is closed on the others.
        is_by_weekday = clock.grid.unit == "day" and strides[0] < 7 and _skip_weekdays(moments)
        # Times that are off by seconds or minutes have no such step.
        is_round = clock.grid.unit != "second" or divisor % HOUR == 0
        least = step_share if is_round else MIN_STEP_SHARE
        if is_by_weekday or (distances == divisor).mean() >= least:
            strides.append(divisor)
    for stride in strides:
        grid = replace(clock.grid, stride=stride, origin=commonest(starts % stride))
        yield replace(clock, grid=grid)


def _skip_weekdays(moments: Integers) -> bool:
    return bool(_open_slots(np.unique(moments // DAY), 7))


def _with_closures(clock: Clock, steps: Integers, times: Times) -> Clock:
    """The clock without the times of the week, or else of the day, that have hardly a row."""
    grid = clock.grid
    if grid.unit not in ("second", "day"):
        return clock
    if clock.is_utc:
        # Opening hours follow the local clock.
        local = Grid("second", grid.stride, commonest(times.wall % grid.stride))
        local_steps = (times.wall - local.origin) // grid.stride
        closed = _with_closures(replace(clock, grid=local, is_utc=False), local_steps, times)
        is_one_place = clock.zone or np.ptp(times.wall - times.utc) == 0
        return closed if closed.closures and is_one_place else clock
    distinct = np.unique(steps)
    for seconds in (WEEK, DAY):
        cycle, rest = divmod(seconds, round(grid.seconds))
        if not rest and 1 < cycle <= MAX_CYCLE and (slots := _open_slots(distinct, cycle)):
            return replace(clock, grid=replace(grid, cycle=cycle, open=slots))
    return clock


def _open_slots(steps: Integers, cycle: int) -> tuple[int, ...] | None:
    """The places in a cycle that those distinct steps use, if some clearly go unused."""
    counts = np.bincount(steps % cycle, minlength=cycle)
    # How often each place could have had a row. Whole cycles without any say nothing.
    chances = np.full(cycle, len(np.unique(steps // cycle)))
    chances[: steps[0] % cycle] -= 1
    chances[steps[-1] % cycle + 1 :] -= 1
    is_open = counts > MAX_CLOSED_SHARE * counts.max()
    if is_open.all() or (tries := chances[~is_open].min()) < 2:
        return None
    gaps = 1 - counts[is_open].sum() / chances[is_open].sum()
    is_sure = cycle * gaps ** (tries / 2 if counts[~is_open].any() else tries) <= MAX_CHANCE
    return tuple(np.flatnonzero(is_open).tolist()) if is_sure else None


def are_repeated_hours(wall: Integers) -> bool:
    """Whether the clocks of some zone show each of those local times twice, as they go back."""
    distinct = np.unique(wall)
    if len(distinct) > MAX_REPEATED_TIMES:
        return False
    times = [EPOCH + timedelta(seconds=seconds) for seconds in distinct.tolist()]

    def is_repeated(zone: zoneinfo.ZoneInfo) -> bool:
        offsets = ((zone.utcoffset(own), zone.utcoffset(own.replace(fold=1))) for own in times)
        return all((first or timedelta()) > (second or timedelta()) for first, second in offsets)

    return any(is_repeated(zoneinfo.ZoneInfo(name)) for name in zoneinfo.available_timezones())
