"""Writes times as a table has written its own. A template is like one of `strftime`."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from mptrain.data.tables.columns import DateOrder

ISO_DAY = "%Y-%m-%d"
EPOCH = datetime(1970, 1, 1)
SPREADSHEET_EPOCH = 25_569  # The number of that day.
# Stands between the templates of a time that takes several columns.
PART_GAP = "\t"
# Dates are written day first here. `%e`, `%n`, `%k` and `%l` are `%d`, `%m`, `%H` and `%I` without
# a leading zero, `%K` is the hour from 1 to 24, `%q` the quarter, `%f` the year with its fraction,
# `%N` and `%o` the next year in four and two digits, `%x` a spreadsheet's number of the day, `%s`
# the bare number, and `%:` the offset with a colon. `%^` writes all in capitals.
DAYS = [
    *(f"%Y{gap}{month}{gap}{day}" for gap in "-/." for month, day in (("%m", "%d"), ("%n", "%e"))),
    *(
        f"{day}{gap}{month}{gap}{year}"
        for year in ("%Y", "%y")
        for gap in "/-. "
        for day in ("%d", "%e")
        for month in ("%m", "%n", "%b", "%B")
    ),
    *(
        f"{month} {day}{gap}%Y"
        for month in ("%b", "%B")
        for day in ("%e", "%d")
        for gap in (", ", " ")
    ),
    "%d%b%Y",
    "%Y年%m月%d日",
    "%Y年%n月%e日",
]
WEEKDAYS = ["", "%a ", "%a, ", "%A ", "%A, "]
PERIODS = [
    *(f"%Y{gap}%m" for gap in ("-", "/", "M", "-M")),
    *(f"%Y{gap}{month}" for gap in "-/ " for month in ("%b", "%B", "%n")),
    *(f"{month}{gap}%Y" for gap in (" ", "-", "/", ".", "") for month in ("%m", "%n", "%b", "%B")),
    *(f"%b{gap}%y" for gap in ("-", "'", " '")),
    "%Y年%m月",
    "%Y年%n月",
    *(f"%Y{gap}Q%q" for gap in ("", " ", "-")),
    *(f"Q%q{gap}%Y" for gap in " -/"),
    "%G-W%V",
    "%GW%V",
]
CLOCKS = [
    f"{gap}{hour}:%M{rest}{half}"
    for gap in (" ", "T", ", ")
    for hour, half in (("%H", ""), ("%k", ""), ("%I", " %p"), ("%l", " %p"))
    for rest in ("", ":%S", ":%S.000", ":%S.000000", ":%S.000000000")
]
ZONES = ["", "Z", " UTC", "%:", "%z", " %:", " %z"]
FIELDS: dict[str, Callable[[datetime], object]] = {
    "Y": lambda time: f"{time.year:04}",
    "e": lambda time: time.day,
    "n": lambda time: time.month,
    "k": lambda time: time.hour,
    "l": lambda time: (time.hour - 1) % 12 + 1,
    "K": lambda time: time.hour + 1,
    "N": lambda time: time.year + 1,
    "o": lambda time: f"{(time.year + 1) % 100:02}",
    "x": lambda time: (time - EPOCH).days + SPREADSHEET_EPOCH,
    "^": lambda time: "",
    "q": lambda time: (time.month + 2) // 3,
    "f": lambda time: round(time.year + (time.month - 1) / 12, 3),
}
STANDARD_FIELDS = "ymdaAbBGVHIMSp"


class Moment(NamedTuple):
    wall: int  # Seconds since 1970 by the local clock, or a mere number.
    offset: int = 0  # The seconds that the local clock is ahead of UTC.


def written(template: str, moment: Moment) -> str:
    def field(match: re.Match[str]) -> str:
        code = match[1]
        if code == "s":
            return str(moment.wall)
        if code in "z:":
            hours, minutes = divmod(abs(moment.offset) // 60, 60)
            sign = "-" if moment.offset < 0 else "+"
            return f"{sign}{hours:02}{code.strip('z')}{minutes:02}"
        time = EPOCH + timedelta(seconds=moment.wall)
        if code in FIELDS:
            return str(FIELDS[code](time))
        return time.strftime(f"%{code}") if code in STANDARD_FIELDS else code

    text = re.sub("%(.)", field, template)
    return text.upper() if template.startswith("%^") else text


def find_template(
    examples: Sequence[tuple[Moment, str]], order: DateOrder | None, is_zoned: bool
) -> str:
    """The template that gives all those texts, whatever their case; or else that of ISO 8601."""
    texts = [text.lower() for _, text in examples]

    def fitting(templates: Sequence[str], is_whole: bool = False) -> list[str]:
        fits = str.__eq__ if is_whole else str.startswith
        pairs = list(zip(texts, examples, strict=True))
        return [
            own
            for own in templates
            if all(fits(text, written(own, moment).lower()) for text, (moment, _) in pairs)
        ]

    ordered = [_month_first(own) if order == "mdy" else own for own in DAYS]
    days = fitting([name + day for name in fitting(WEEKDAYS) for day in ordered])
    clocks = fitting([day + clock for day in days for clock in CLOCKS])
    zones = ZONES[1:] if is_zoned else ZONES[:1]
    timed = [clock + zone for clock in clocks for zone in zones]
    if found := fitting([*days, *PERIODS, *timed], is_whole=True):
        has_capitals = re.search("%[aAbB]", found[0]) and all(own.isupper() for _, own in examples)
        return f"%^{found[0]}" if has_capitals else found[0]
    if is_zoned:
        return f"{ISO_DAY} %H:%M:%S%:"
    return f"{ISO_DAY} %H:%M:%S" if any(own.wall % 86_400 for own, _ in examples) else ISO_DAY


def _month_first(template: str) -> str:
    return re.sub("^(%[de])([/ -])(%[mn])", r"\3\2\1", template)
