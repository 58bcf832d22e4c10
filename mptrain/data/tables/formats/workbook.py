"""Excel workbooks. A sheet is written out as CSV, and then read as any CSV file is."""

import datetime
import functools
import logging
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from mptrain.data.arrays.access import open_input
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.formats.delimited import TOTALS, DelimitedTable, split_delimited
from mptrain.data.tables.formats.layout import FIGURE, MAX_TITLE_LINES
from mptrain.data.tables.raw import NoRows, Numbers, RawTable, check_width, folded, listed
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
# What a number format shows as it is: quoted text, an escaped character, a colour or a locale.
LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')

log = logging.getLogger("mptrain")


class Share(NamedTuple):
    """A number that is shown as a percentage."""

    value: float


Row = dict[int, Any]  # The filled cells, by their columns.


class SheetTable(DelimitedTable):
    # The columns whose numbers were stored as numbers, so that none can be read in two ways.
    certain: frozenset[int] = frozenset()

    def numbers(self, index: int) -> Numbers | None:
        found = super().numbers(index)
        if found and index in self.certain:
            return found._replace(marks=frozenset(), settled=True)
        return found


def read_workbook(path: Path, wanted: Sequence[str], read_options: ReadOptions) -> RawTable:
    """The names in `wanted` help to find the sheet and its header."""
    with open_input(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They tell of styles and extensions that it passes over.
        try:
            where, rows = _read_sheet(file, path, wanted, read_options.sheet)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever a damaged file leads to.
            cause = str(error).partition("\n")[0][:100]
            raise InputError(f"{path} is damaged, or is not an .xlsx workbook: {cause}") from None
    _drop_notes(rows, where)
    columns = sorted({column for row in rows for column in row})
    if not columns:
        raise NoRows(f"{where} is empty")
    check_width(columns, where)
    pieces = _lines(rows, columns)
    table = SheetTable(where, *split_delimited(pieces, where, wanted, read_options, False))
    typed = {column for row in rows for column, cell in row.items() if _is_typed_figure(cell)}
    table.certain = frozenset(n for n, column in enumerate(columns) if column not in typed)
    return table


def _read_sheet(
    file: BinaryIO, path: Path, wanted: Sequence[str], name: str | None
) -> tuple[str, list[Row]]:
    if file.read(len(COMPOUND_FILE)) == COMPOUND_FILE:
        raise InputError(f"{path} has a password, or Excel's old format: save it as a plain .xlsx")
    with zipfile.ZipFile(file) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    if size > usable_memory() // 4:
        raise InputError(f"{path} unpacks to {size:,} bytes, too many for this memory")
    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        sheet = _named(book, name, path) if name else _likeliest(book, wanted, path)
        where = f"sheet {sheet.title!r} of {path}"
        sheet.reset_dimensions()  # Some programs state them wrongly.
        rows = []
        blanks = set()
        for cells in sheet.iter_rows():
            rows.append({cell.column: _value(cell) for cell in cells if _is_filled(cell)})
            blanks |= {(cell.row, cell.column) for cell in cells if _has_no_value(cell)}
    while rows and not rows[-1]:
        rows.pop()
    if blanks:
        with closing(openpyxl.load_workbook(file, read_only=True)) as book:
            _check_formulas(book[sheet.title], blanks, rows, where)
    return where, rows


def _named(book: Any, name: str, path: Path) -> Any:
    sheets = book.worksheets
    for sheet in sorted(sheets, key=lambda sheet: sheet.title != name):
        if folded(sheet.title) == folded(name):
            return sheet
    if name in (numbers := [str(place + 1) for place in range(len(sheets))]):
        return sheets[numbers.index(name)]
    titles = listed(sheet.title for sheet in sheets)
    raise InputError(f"{path} has no sheet {name!r} for --sheet: it has {titles}")


def _likeliest(book: Any, wanted: Sequence[str], path: Path) -> Any:
    """Of the visible sheets, the first that names the most of the wanted columns."""
    names = set(map(folded, wanted))
    scores = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        top = sheet.iter_rows(max_row=MAX_TITLE_LINES + 1, values_only=True)
        texts = [{folded(str(cell)) for cell in row if cell is not None} for row in top]
        if sheet.sheet_state == "visible" and any(texts):
            scores[sheet] = max(len(names & row) for row in texts)
    chosen = max(scores, key=scores.__getitem__, default=book.worksheets[0])
    if others := [sheet.title for sheet in scores if sheet is not chosen]:
        log.warning(f"took sheet {chosen.title!r} of {path}; --sheet can name {listed(others)}")
    return chosen


def _is_filled(cell: Any) -> bool:
    return cell.value is not None and not (cell.data_type == "s" and not cell.value.strip())


def _has_no_value(cell: Any) -> bool:
    """A formula that gave an empty text has another type."""
    return cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"


def _check_formulas(sheet: Any, blanks: set[tuple[int, int]], rows: list[Row], where: str) -> None:
    """A program that writes a formula need not work it out. Totals are not needed."""
    sheet.reset_dimensions()
    for cells in sheet.iter_rows():
        for cell in cells:
            if cell.data_type != "f" or (cell.row, cell.column) not in blanks:
                continue
            own = rows[cell.row - 1].values() if cell.row <= len(rows) else ()
            is_total = any(TOTALS.fullmatch(folded(str(text))) for text in own)
            if not (is_total or len(rows) < cell.row <= len(rows) + 2):
                raise InputError(
                    f"cell {cell.coordinate} of {where} has a formula without a stored result: "
                    "open the workbook in a spreadsheet program, and save it"
                )


@functools.lru_cache(maxsize=1024)
def _placeholders(number_format: str) -> str:
    return LITERALS.sub("", number_format).partition(";")[0]


def _value(cell: Any) -> Any:
    value = cell.value
    if type(value) not in (int, float) or not cell.has_style:
        return value
    shown = _placeholders(cell.number_format)
    if "%" in shown:
        return Share(value)
    if len(shown) > 1 and not shown.strip("0") and value >= 0 and value % 1 == 0:
        return str(int(value)).zfill(len(shown))  # A code, such as 02134.
    return value


def _drop_notes(rows: list[Row], where: str) -> None:
    """Below a table of several columns and an empty row, texts that stand alone are notes."""
    end = len(rows)
    cut = end
    while end and len(rows[end - 1]) <= 1:
        if not all(isinstance(cell, str) for cell in rows[end - 1].values()):
            return
        end -= 1
        cut = cut if rows[end] else end
    if end and len(rows[end - 1]) > 1 and cut < len(rows):
        count = sum(map(len, rows[cut:]))
        log.warning(f"skipped {count:,} rows of notes below row {cut:,} of {where}")
        del rows[cut:]


def _is_typed_figure(cell: Any) -> bool:
    return isinstance(cell, str) and bool(FIGURE.fullmatch(cell))


def _lines(rows: list[Row], columns: list[int]) -> Iterator[bytes]:
    """A line for each row. All numbers of a column are percentages, if most are shown so."""
    balance: Counter[int] = Counter()
    for row in rows:
        for column, cell in row.items():
            if type(cell) in (int, float, Share):
                balance[column] += 1 if isinstance(cell, Share) else -1
    for row in rows:
        cells = (_text(row.get(column), balance[column] > 0) for column in columns)
        yield (",".join(cells) + "\n").encode("utf-8", "replace")


def _text(cell: Any, as_percentage: bool) -> str:
    if isinstance(cell, Share):
        cell = cell.value
    if isinstance(cell, str):
        return '"' + " ".join(cell.splitlines()).replace('"', '""') + '"'
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, datetime.timedelta):
        return f'"{cell}"'
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, int | float) and as_percentage:
        digits = f"{Decimal(repr(cell)).scaleb(2):f}"
        # Three decimals could be taken for thousands.
        return f"{digits}0%" if digits[-4:-3] == "." else f"{digits}%"
    return "" if cell is None else str(cell).removesuffix(".0")
