"""Chooses the sheets of a workbook that hold its table."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mptrain.data.tables.raw import folded, listed
from mptrain.errors import InputError
from mptrain.runtime.patterns import deferred

ALL_SHEETS = "*"
# A sheet of other columns is passed over if it has so many times fewer cells than the largest.
MIN_SIZE_RATIO = 3
PERIOD = deferred(
    r"(19|20)\d\d([-./ ]\d\d?){0,2}|\b(q[1-4]|h[12]|(week|day|part) ?\d+)\b"
    r"|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b"
)

log = logging.getLogger("mptrain")


def named_sheets(names: str, titles: list[str], visible: list[str], path: Path) -> list[str]:
    """The sheets that --sheet names, by title or place, with commas between several."""
    if names == ALL_SHEETS:
        return visible
    if title := _titled(names, titles):
        return [title]
    chosen = []
    for name in names.split(","):
        if not (title := _titled(name.strip(), titles)):
            raise InputError(f"{path} has no sheet {name!r} for --sheet: it has {listed(titles)}")
        chosen.append(title)
    return chosen


def _titled(name: str, titles: list[str]) -> str | None:
    if name in titles:
        return name
    by_place = {str(place + 1): title for place, title in enumerate(titles)}
    return next((title for title in titles if folded(title) == folded(name)), by_place.get(name))


def likeliest_sheets(
    headers: dict[str, list[str]], sizes: dict[str, int], wanted: Sequence[str], path: Path
) -> list[str]:
    """The sheet whose header has the most wanted names, or those that are named for periods.

    `sizes` count the cells of each sheet's first rows. Any other tie is for the user to settle,
    since one sheet may be a copy of the other, or its test set.
    """
    names = {folded(name) for own in wanted for name in (own, *own.split(","))}
    columns = {title: set(map(folded, header)) for title, header in headers.items()}
    best = max(len(names & own) for own in columns.values())
    tied = [title for title, own in columns.items() if len(names & own) == best]
    largest = max(tied, key=sizes.__getitem__)

    def is_rival(title: str) -> bool:
        is_alike = 2 * len(columns[title] & columns[largest]) > len(columns[largest])
        return is_alike or (bool(columns[title]) and MIN_SIZE_RATIO * sizes[title] > sizes[largest])

    chosen = [title for title in tied if title == largest or is_rival(title)]
    if names and not best:
        chosen = [largest]  # Its reader says which columns it lacks.
    if len({PERIOD.sub("*", folded(title)) for title in chosen}) > 1:
        raise InputError(
            f"{path} has several sheets that could be the table, {listed(chosen)}: name one with "
            "--sheet, or several, with commas between them, to read them as one table"
        )
    others = [title for title in headers if title not in chosen and sizes[title]]
    hint = f"; --sheet can name {listed(others)}" if others else ""
    log.info(f"took {'sheets' if chosen[1:] else 'sheet'} {listed(chosen)} of {path}{hint}")
    return chosen
