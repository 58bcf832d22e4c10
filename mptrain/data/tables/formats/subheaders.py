"""Finds the further rows of a header: headings above its names, and units or names below."""

import itertools
import re
from collections.abc import Set

from mptrain.data.tables.formats.headers import Row
from mptrain.data.tables.parsing.spelling import MISSING, NO_NUMBER
from mptrain.data.tables.typed import joined_names

# A number, a date or a time, however it is spelt.
FIGURE = re.compile(r"[^\w]{0,3}\d[-+\d.,:/ TZeE]*[^\w]{0,2}")
YEAR = re.compile(r"(19|20)\d\d")
# An amount such as 5 kg or $2M, unlike a unit such as 1/s.
QUANTITY = re.compile(r"\W{0,2}\d(?!/[a-z])|[-+]?inf", re.IGNORECASE)
MAX_SUBHEADERS = 3


def has_figures(row: Row) -> bool:
    return any(map(FIGURE.fullmatch, row.cells))


def subheaders(header: Row, below: list[Row], missing: Set[str]) -> list[Row]:
    """The first of the rows below the header, as long as they hold names or units, not data."""
    nothing = MISSING | NO_NUMBER | missing
    levels = [header]
    for place, row in enumerate(below[:MAX_SUBHEADERS]):
        rest = [other for other in below[place + 1 :] if has_figures(other)]
        if not _is_subheader(row, levels, rest, nothing):
            break
        levels.append(row)
    return levels[1:]


def _is_subheader(row: Row, levels: list[Row], rest: list[Row], nothing: Set[str]) -> bool:
    """Whether the row has words above figures, and no cell like the others of its column."""
    top = levels[0].cells
    if len(row.cells) != len(top) or len(top) < 2:
        return False
    named = [name for name, cell in zip(top, row.cells, strict=True) if cell]
    # The first name is empty above an index too.
    is_grouped = not all(named[1:]) or _repeats(named)
    has_years = is_grouped and sum(1 for cell in row.cells if YEAR.fullmatch(cell)) > 1
    above_figures = set()
    above_texts = []
    for place, cell in enumerate(row.cells):
        if cell.lower() in nothing:
            continue
        column = [other.cells[place] for other in rest if place < len(other.cells)]
        column = [text for text in column if text.lower() not in nothing]
        names_year = has_years and YEAR.fullmatch(cell) and not any(map(YEAR.fullmatch, column))
        if cell in column or (QUANTITY.match(cell) and not names_year):
            return False
        if 2 * sum(1 for text in column if FIGURE.fullmatch(text)) > len(column):
            above_figures.add(cell)
        else:
            above_texts.append(place)
    if above_figures:
        return is_grouped or len(above_figures) > 1 or not above_texts
    # pandas puts the names of its index in a row of their own.
    is_nameless = all(place == 0 or not levels[-1].cells[place] for place in above_texts)
    return len(levels) > 1 and bool(above_texts) and is_nameless


def headings_above(header: Row, above: Row | None) -> Row | None:
    """The row above the header, if it may have headings that each span several columns."""
    if not above or above.end != header.start or len(above.cells) != len(header.cells):
        return None
    cells = list(filter(None, above.cells))
    is_dated = any(FIGURE.fullmatch(cell) and not YEAR.fullmatch(cell) for cell in cells)
    return above if len(cells) > 1 and not is_dated and not cells[0].startswith("#") else None


def names_of(headings: Row | None, rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    """The columns' names and aliases, from the header's `rows` and any headings above them."""
    levels = [list(row.cells) for row in ([headings, *rows] if headings else rows)]
    # A heading that is merged across columns stands only in the first of them.
    for level, lower in itertools.pairwise(levels):
        if level is levels[0] or _repeats(lower):
            for place in range(1, len(level)):
                if not level[place] and lower[place] and lower[place - 1]:
                    level[place] = level[place - 1]
    names, aliases = joined_names(levels)
    own = rows[0].cells
    headed = [name for name, top in zip(own[1:], levels[0][1:], strict=True) if top]
    if headings and all(headed) and not _repeats(own):
        return own, aliases  # The row above may be a mere title.
    return names, aliases


def _repeats(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    return len(set(filled)) < len(filled)
