"""Decides, from the first lines of a table's file, where its rows start and how they are split."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.formats.headers import Row, find_header, leading_rows
from mptrain.data.tables.formats.subheaders import (
    FIGURE,
    YEAR,
    has_figures,
    headings_above,
    names_of,
    subheaders,
)
from mptrain.data.tables.parsing.spelling import MISSING
from mptrain.data.tables.raw import check_width, folded
from mptrain.errors import InputError

MAX_TITLE_LINES = 100
# So many numbers in rising or falling order are names, such as years or wavelengths.
MIN_ORDERED_NAMES = 8
MARKDOWN_RULE = re.compile(r":?--+:?|:-:?|-:|")

log = logging.getLogger("mptrain")


class Layout(NamedTuple):
    separator: str
    names: list[str]  # One for each cell of a row; empty for a column without a name.
    header: list[str] | None  # As it is written, to know it if it is repeated.
    titles: int  # The lines above the header.
    start: int  # The lines above the first row.
    subheaders: Sequence[list[str]] = ()  # The header's further rows: names or units.
    aliases: Sequence[Sequence[str]] = ()  # Other names of each column, from those rows.
    phrase_columns: Set[int] = frozenset()  # Those with cells of several words, as notes are.


class HeaderScore(NamedTuple):
    """How likely a row is to be the header. Each field counts only where those above it tie."""

    wanted_names: int
    is_full_and_split: bool  # Whether it is as wide as the table, and has several cells.
    share_of_like_rows: float  # The share of the rows below it that are as wide.
    is_full: bool
    # Commas that fit as well as semicolons or tabs are decimal commas.
    has_sure_separator: bool
    cells: int


def find_layout(
    lines: list[str], wanted: Sequence[str], read_options: ReadOptions, where: str
) -> Layout:
    """The layout of a table that begins with those lines.

    The names in `wanted` help to tell the header from titles, but never from a row of data.
    """
    names = set(map(folded, wanted))
    told = read_options.header_line
    first = find_header(lines, lambda rows: _scores(rows, names, read_options))
    if first is None and told:
        raise InputError(f"line {told} of {where}, which --header-line names, is empty")
    if first is None:
        raise InputError(f"{where} is empty, or has no header in its first {MAX_TITLE_LINES} lines")
    check_width(first.cells, where)
    if read_options.no_header:
        numbers = [str(place + 1) for place in range(len(first.cells))]
        return Layout(first.separator, numbers, None, first.start, first.start)

    rows = leading_rows(lines, first.separator)
    below = [row for row in rows if row.start >= first.end]
    start = first.end
    if first.separator == "|" and below and all(map(MARKDOWN_RULE.fullmatch, below[0].cells)):
        start = below.pop(0).end
    lower = subheaders(first, below, set((read_options.missing or "").lower().split(",")))
    del below[: len(lower)]
    found = names.intersection(folded(cell) for row in (first, *lower) for cell in row.cells)
    if not found:
        _refuse_other_separator(first, wanted, where)
        _refuse_lower_header(first, below, names, where)
    # All of a model's columns would not be in a row of data by chance.
    certain = told or (len(names) > 1 and found == names)
    if not (certain or lower) and _looks_like_data(first, below, found):
        raise InputError(
            f"{where} seems to have no header: line {first.end} looks like the rows below it. "
            "Give --no-header, which names the columns 1, 2, 3 and so on; "
            f"or --header-line {first.start + 1} if that line does hold their names"
        )
    layout = Layout(first.separator, first.cells, first.cells, first.start, start)
    layout = layout._replace(phrase_columns=_phrase_columns(below))
    above = next((row for row in reversed(rows) if row.start < first.start), None)
    headings = None if told else headings_above(first, above)
    if lower or headings:
        own_names, aliases = names_of(headings, [first, *lower])
        layout = layout._replace(names=own_names, aliases=aliases)
    if lower:
        start = lower[-1].end
        if below and layout.names != first.cells:
            start = below[0].start  # pandas leaves an empty row below its column levels.
        return layout._replace(start=start, subheaders=[row.cells for row in lower])
    fitted = _names(first, below, lines, where)
    return layout if fitted == first.cells else layout._replace(names=fitted, aliases=())


def _phrase_columns(rows: list[Row]) -> set[int]:
    half = rows[: len(rows) // 2 + 1]  # The last rows may be notes themselves.
    return {place for row in half for place, cell in enumerate(row.cells) if " " in cell}


def _scores(
    rows: list[Row], names: set[str], read_options: ReadOptions
) -> Iterator[tuple[HeaderScore, Row]]:
    """The rows that may be the header, down to the first that is as wide as the table."""
    told = read_options.header_line
    cells_by_width: Counter[int] = Counter()
    for row in rows:
        cells_by_width[len(row.cells)] += len(row.cells)
    width = cells_by_width.most_common(1)[0][0]
    fullest = max(_filled(row) for row in rows if len(row.cells) == width)
    for place, row in enumerate(rows):
        if told and row.start + 1 != told:
            continue
        if row.start > MAX_TITLE_LINES:
            return
        size = len(row.cells)
        matches = len(names.intersection(map(folded, row.cells))) if names else 0
        wide = size >= width and (read_options.no_header or 2 * _filled(row) > fullest)
        # R leaves the row names out of the header, and some programs end rows with a separator.
        nearly_wide = size == width - 1 and size > 1 and _precedes_figures(row, rows[place + 1 :])
        below = [len(other.cells) in (size, size + 1) for other in rows[place:]]
        fit = sum(below) / len(below)
        comment = row.cells[0].startswith("#") and _precedes_names(rows[place + 1 :], names)
        full = (wide or nearly_wide) and not comment
        split = size > 1
        score = HeaderScore(
            wanted_names=matches,
            is_full_and_split=full and split,
            share_of_like_rows=fit if split else 0,
            is_full=full,
            has_sure_separator=split and row.separator in ";\t",
            cells=size,
        )
        yield score, row
        if full and not _is_preamble(rows[place:], names):
            return


def _filled(row: Row) -> int:
    """The number of filled cells. The first always counts, as pandas leaves it empty."""
    return 1 + sum(map(bool, row.cells[1:]))


def _precedes_figures(row: Row, below: list[Row]) -> bool:
    return bool(below) and has_figures(below[0]) and not has_figures(row)


def _precedes_names(below: list[Row], names: set[str]) -> bool:
    """Whether the next row is another comment, or a header."""
    if not below:
        return False
    row = below[0]
    return row.cells[0].startswith("#") or (_is_named(row, names) and not has_figures(row))


def _is_named(row: Row, names: set[str]) -> bool:
    return bool(names) and names <= set(map(folded, row.cells))


def _is_preamble(rows: list[Row], names: set[str]) -> bool:
    """Whether lines such as `Station,Oslo` are set apart from the real header by an empty line."""
    if _is_named(rows[0], names):
        return False
    for above, row, below in zip(rows, rows[1:], rows[2:], strict=False):
        if row.start > above.end:
            return _is_named(row, names) and _precedes_figures(row, [below])
    return False


def _looks_like_data(first: Row, below: list[Row], wanted: set[str]) -> bool:
    """Whether each cell is of its column's sort: a figure above figures, or a text among texts."""
    rows = [row.cells for row in below if len(row.cells) == len(first.cells)]
    rows = [cells for cells in rows if cells != first.cells]
    if not rows or _are_ordered_numbers(first.cells):
        return False
    alike = 0
    for place, cell in enumerate(first.cells):
        column = [cells[place] for cells in rows if cells[place].lower() not in MISSING]
        if cell.lower() in MISSING or not column:
            continue
        figures = sum(1 for text in column if FIGURE.fullmatch(text))
        numeric = 2 * figures > len(column)
        names_year = YEAR.fullmatch(cell) and not any(map(YEAR.fullmatch, column))
        if cell in column or (numeric and FIGURE.fullmatch(cell) and not names_year):
            alike += 1
        elif numeric or folded(cell) in wanted:
            return False
    return 2 * alike >= len(first.cells)


def _are_ordered_numbers(cells: list[str]) -> bool:
    try:
        numbers = [float(cell) for cell in cells if FIGURE.fullmatch(cell)]
    except ValueError:
        return False
    if len(numbers) > 1 and numbers == list(range(len(numbers))):
        return True
    ordered = sorted(set(numbers))
    return len(numbers) >= MIN_ORDERED_NAMES and numbers in (ordered, ordered[::-1])


def _names(header: Row, below: list[Row], lines: list[str], where: str) -> list[str]:
    """The header's cells, brought to the number that the rows have, where that is safe."""
    names = header.cells
    widths = {len(row.cells) for row in below}
    if len(widths) != 1:
        return names
    width = widths.pop()
    if width < len(names) and not any(names[width:]):
        return names[:width]
    if width != len(names) + 1:
        return names
    if not any(row.cells[-1] for row in below):
        return [*names, ""]
    firsts = [row.cells[0] for row in below]
    counting = len(firsts) > 2 and firsts == [str(row + 1) for row in range(len(firsts))]
    quoted = lines[below[0].start].startswith('"')
    # A decimal comma without quotes also gives each row one cell more.
    safe = header.separator != "," or quoted or counting
    if not (safe and len(set(firsts)) == len(firsts)):
        return names
    log.warning(
        f"each row of {where} has one cell more than the header: "
        "took the first for the row's name, as R writes it"
    )
    return ["", *names]


def _refuse_lower_header(header: Row, below: list[Row], names: set[str], where: str) -> None:
    """Refuse a header below rows of text that are as wide, since those may be data."""
    for row, after in itertools.pairwise(below):
        if has_figures(row):
            return
        if _is_named(row, names) and has_figures(after):
            raise InputError(
                f"line {header.start + 1} of {where} is as wide as the table, but lacks the "
                f"columns that line {row.start + 1} names: give --header-line {row.start + 1} "
                "to skip it"
            )


def _refuse_other_separator(header: Row, wanted: Sequence[str], where: str) -> None:
    if len(header.cells) > 1:
        return
    line = header.cells[0].replace('"', "")
    for gap in re.findall(r"\s+|[:~^!/\\¦\x01\x1f]+", line)[:1]:
        cells = line.split() if gap.isspace() else line.split(gap)
        if set(map(folded, wanted)) & set(map(folded, cells)):
            name = "spaces" if gap.isspace() else repr(gap)
            raise InputError(
                f"the cells of {where} are separated by {name}: "
                "save it with commas, semicolons, tabs or | between them"
            )
