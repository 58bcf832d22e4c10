"""Excel workbooks. A sheet is written out as CSV, and then read as any CSV file is."""

import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl

from mptrain.data.arrays.access import open_input
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.chunking import WHOLE
from mptrain.data.tables.formats.delimited import DelimitedText
from mptrain.data.tables.formats.delimited_table import DelimitedTable
from mptrain.data.tables.formats.layout import MAX_TITLE_LINES, find_layout
from mptrain.data.tables.formats.parts import Part, PartsTable
from mptrain.data.tables.formats.sheet_cells import Rows, Share, read_cells
from mptrain.data.tables.formats.sheet_choice import likeliest_sheets, named_sheets
from mptrain.data.tables.formats.subheaders import FIGURE
from mptrain.data.tables.raw import NoRows, Numbers, RawTable, check_density, check_width
from mptrain.data.tables.typed import cell_text
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
# A workbook may unpack to this size, or to so many times its own. Ordinary ones reach 5 to 30.
FREE_BYTES = 2**22
MAX_EXPANSION = 100
FREE_TEXT_BYTES = 2**27  # Likewise for a sheet's text, in which cells may share a long one.
STALE = re.compile(rb'fullCalcOnLoad="(1|true)"')
# Strict Open XML differs from the usual kind in its namespaces, which openpyxl does not know.
STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(spreadsheetml|officeDocument)/")
USUAL = rb"http://schemas.openxmlformats.org/\1/2006/"


class SheetTable(DelimitedTable):
    # The columns whose numbers were stored as numbers, so that none can be read in two ways.
    certain: frozenset[int] = frozenset()

    def numbers(self, index: int) -> Numbers | None:
        found = super().numbers(index)
        if found and index in self.certain:
            return found._replace(marks=frozenset(), settled=True)
        return found


def read_workbook(
    path: Path, wanted: Sequence[str], read_options: ReadOptions, keep_empty: bool
) -> RawTable:
    """The table of one sheet, or of several. The names in `wanted` help to find them."""
    with open_input(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They tell of styles and extensions that it passes over.
        try:
            sheets = _read_sheets(file, path, wanted, read_options)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever a damaged file leads to.
            cause = str(error).partition("\n")[0][:100]
            raise InputError(f"{path} is damaged, or is not an .xlsx workbook: {cause}") from None
    room = MAX_EXPANSION * path.stat().st_size + FREE_TEXT_BYTES
    tables = []
    for title, rows in sheets.items():
        try:
            tables.append(_table(rows, _where(title, path), wanted, read_options, keep_empty, room))
        except NoRows:
            if len(sheets) == 1:
                raise
    if not tables:
        raise NoRows(f"no sheet of {path} has any rows")
    if len(tables) == 1:
        return tables[0]
    return PartsTable(str(path), [Part(table, {}) for table in tables])


def _where(title: str, path: Path) -> str:
    return f"sheet {title!r} of {path}"


def _read_sheets(
    file: BinaryIO, path: Path, wanted: Sequence[str], read_options: ReadOptions
) -> dict[str, Rows]:
    """The cells of the sheets that make the table, by their titles."""
    file, is_stale = _checked(file, path)
    with closing(openpyxl.load_workbook(file, read_only=True, keep_links=False)) as book:
        titles = [sheet.title for sheet in book.worksheets]
        visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]

        def cells(title: str, last_row: int | None = None) -> Rows:
            return read_cells(book[title], _where(title, path), is_stale, last_row)

        if read_options.sheet:
            chosen = named_sheets(read_options.sheet, titles, visible, path)
        elif len(visible) < 2:
            chosen = visible or titles[:1]
        else:
            tops = {title: cells(title, 2 * MAX_TITLE_LINES) for title in visible}
            headers = {title: _header(rows, wanted, read_options) for title, rows in tops.items()}
            sizes = {title: sum(map(len, rows.values())) for title, rows in tops.items()}
            chosen = likeliest_sheets(headers, sizes, wanted, path)
        return {title: cells(title) for title in chosen}


def _checked(file: BinaryIO, path: Path) -> tuple[BinaryIO, bool]:
    """The workbook in a form that openpyxl reads, and whether it asks to be calculated."""
    if file.read(len(COMPOUND_FILE)) == COMPOUND_FILE:
        raise InputError(f"{path} has a password, or Excel's old format: save it as a plain .xlsx")
    with zipfile.ZipFile(file) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        room = min(usable_memory() // 4, max(FREE_BYTES, MAX_EXPANSION * path.stat().st_size))
        if size > room:
            raise InputError(f"{path} unpacks to {size:,} bytes, and its limit is {room:,}")
        names = archive.namelist()
        settings = b"".join(archive.read(name) for name in names if name.endswith("workbook.xml"))
        if STRICT.search(settings):
            file = io.BytesIO()
            with zipfile.ZipFile(file, "w") as usual:
                for name in names:
                    usual.writestr(name, STRICT.sub(USUAL, archive.read(name)))
    return file, bool(STALE.search(settings))


def _header(rows: Rows, wanted: Sequence[str], read_options: ReadOptions) -> list[str]:
    """All that the columns of a sheet's first rows are called; nothing if it has no table."""
    columns = sorted({column for row in rows.values() for column in row})
    try:
        lines = [line.decode() for line in _lines(rows, columns, True, "", FREE_TEXT_BYTES)]
        layout = find_layout(lines, wanted, read_options, "")
    except InputError:
        return []
    return [*filter(None, layout.names), *(name for own in layout.aliases for name in own)]


def _table(
    rows: Rows,
    where: str,
    wanted: Sequence[str],
    read_options: ReadOptions,
    keep_empty: bool,
    room: int,
) -> SheetTable:
    columns = sorted({column for row in rows.values() for column in row})
    if not columns:
        raise NoRows(f"{where} is empty")
    check_width(columns, where)
    height = max(rows) if keep_empty else len(rows)
    check_density(height, len(columns), sum(map(len, rows.values())), where)
    pieces = _lines(rows, columns, keep_empty, where, room)
    text = DelimitedText(SheetTable, where, wanted, read_options, keep_empty)
    [table] = text.chunks(pieces, WHOLE)
    typed = {n for row in rows.values() for n, cell in row.items() if _is_typed_figure(cell)}
    table.certain = frozenset(n for n, column in enumerate(columns) if column not in typed)
    return table


def _is_typed_figure(cell: Any) -> bool:
    return isinstance(cell, str) and bool(FIGURE.fullmatch(cell))


def _lines(
    rows: Rows, columns: list[int], keep_empty: bool, where: str, room: int
) -> Iterator[bytes]:
    """A line for each row. All numbers of a column are percentages, if most are shown so.

    Unless `keep_empty`, a long gap is shortened. The header's row keeps its number.
    """
    balance: Counter[int] = Counter()
    for row in rows.values():
        for column, cell in row.items():
            if type(cell) in (int, float, Share):
                balance[column] += 1 if isinstance(cell, Share) else -1
    empty = b"," * (len(columns) - 1) + b"\n"
    previous = 0
    size = 0
    for number, row in rows.items():
        gap = number - previous - 1
        is_whole = keep_empty or number <= 2 * MAX_TITLE_LINES
        yield from [empty] * (gap if is_whole else min(gap, 1))
        cells = (_text(row[own], balance[own] > 0) if own in row else "" for own in columns)
        line = (",".join(cells) + "\n").encode("utf-8", "replace")
        if (size := size + len(line)) > room:
            raise InputError(f"{where} has more text than its limit of {room:,} bytes")
        yield line
        previous = number


def _text(cell: Any, as_percentage: bool) -> str:
    if isinstance(cell, Share):
        cell = cell.value
    if isinstance(cell, bool):
        return str(cell).upper()
    if not isinstance(cell, int | float):
        return '"' + " ".join(cell_text(cell).splitlines()).replace('"', '""') + '"'
    if as_percentage:
        digits = f"{Decimal(repr(cell)).scaleb(2):f}"
        # Three decimals could be taken for thousands.
        return f"{digits}0%" if digits[-4:-3] == "." else f"{digits}%"
    return str(cell).removesuffix(".0")
