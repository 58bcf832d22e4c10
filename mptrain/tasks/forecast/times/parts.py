"""Reads a time that takes several columns, such as a year and a month, or a date and an hour."""

import re
from datetime import date

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.parsing import times as clocks
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.parsing.dates import MONTHS
from mptrain.data.tables.raw import RawTable, listed, name_words
from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import DAY, HOUR, Integers
from mptrain.tasks.forecast.times.column import Notation, Times, read_times
from mptrain.tasks.forecast.times.periods import ISO_WEEKS
from mptrain.tasks.forecast.times.templates import EPOCH, PART_GAP

# Each part's range, its template, and the part that may follow it.
PARTS = {
    "quarter": (range(1, 5), "%q", None),
    "week": (range(1, 54), "%V", None),
    "month": (range(1, 13), "%n", "day"),
    "day": (range(1, 32), "%e", "hour"),
    "hour": (range(25), "%k", None),
}


def read_parts(
    table: RawTable, indexes: list[int], options: ReadOptions, trained: Notation | None = None
) -> Times:
    """The times of one column, or of several, the coarsest first."""
    first, *others = indexes
    if trained and others:
        trained = replace(trained, template=trained.template.split(PART_GAP)[0].replace("%G", "%Y"))
    times = read_times(table, first, options, trained)
    if not others:
        return times
    cells = Cells(table, options)
    templates = [times.notation.template]
    part: str | None = "hour"
    if templates == ["%Y"]:
        words = name_words(table.names[others[0]])
        part = "week" if "week" in words else "quarter" if re.match("q", words) else "month"
    wall = times.wall
    for index in others:
        if not part or not times.notation.is_dated:
            raise InputError(
                f"--time cannot join {listed(table.names[own] for own in indexes)}: it takes "
                "year,quarter or year,week or year,month,day,hour or date,hour, in that order"
            )
        numbers, template = _numbers(cells, index, part)
        if template == "%k" and numbers.max() == DAY:
            template = "%K"
        wall = _later(wall, numbers, part, table, index)
        templates = ["%G", template] if part == "week" else [*templates, template]
        part = PARTS[part][2]
    notation = replace(times.notation, template=PART_GAP.join(templates))
    return Times(wall, notation)


def _numbers(cells: Cells, index: int, part: str) -> tuple[Integers, str]:
    """Each row's number of that part, or its seconds if that is the hour; and their template."""
    distinct, codes = cells.texts(index)
    allowed, template, _ = PARTS[part]
    numbers = []
    for text in distinct:
        named = [n for n, name in enumerate(MONTHS, 1) if name.startswith(text.lower())]
        match = re.fullmatch(r"([qQwW]?)(\d\d?)(\.0)?", text)
        if match and int(match[2]) in allowed:
            numbers.append(int(match[2]) * (HOUR if part == "hour" else 1))
            template = match[1] + PARTS[part][1]
        elif part == "month" and len(text) > 2 and named:
            numbers.append(named[0])
            template = "%B" if max(map(len, distinct)) > 4 else "%b"
        elif part == "hour" and (seconds := clocks.seconds(text, "h:mm")) is not None:
            numbers.append(int(seconds))
            template = "%H:%M:%S" if text.count(":") == 2 else "%H:%M"
        else:
            raise InputError(f"{cells.place(index, text)}, which is no {part}")
    return np.array(numbers, np.int64)[codes], template


def _later(wall: Integers, numbers: Integers, part: str, table: RawTable, index: int) -> Integers:
    """The times at which those parts of the periods that begin at `wall` begin."""
    if part == "hour":
        return wall + numbers
    _, rows, places = np.unique(wall + numbers, return_index=True, return_inverse=True)
    days = []
    for row in rows.tolist():
        start = date.fromordinal(EPOCH.toordinal() + int(wall[row]) // DAY)
        number = int(numbers[row])
        try:
            if part == "week":
                day = date.fromisocalendar(start.year, number, 1)
            elif part == "day":
                day = start.replace(day=number)
            else:
                day = start.replace(month=3 * number - 2 if part == "quarter" else number)
        except ValueError:
            raise InputError(
                f"column {table.names[index]!r} of {table.where} has {number} in "
                f"{table.row_name(row)}, and the calendar has no such {part}"
                + (ISO_WEEKS if part == "week" else "")
            ) from None
        days.append(day.toordinal() - EPOCH.toordinal())
    return DAY * np.array(days, np.int64)[places]
