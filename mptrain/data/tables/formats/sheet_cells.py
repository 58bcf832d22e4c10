"""Reads the filled cells of a workbook's sheet, as a spreadsheet program shows them."""

import bisect
import datetime
import functools
import re
from typing import Any, NamedTuple

from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE, is_date_format
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import from_excel
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from mptrain.data.tables.formats.strays import GROUP_LABEL, STATISTICS, SURE_LABEL, TOTALS
from mptrain.data.tables.raw import MAX_CELLS_PER_FILLED, MAX_SPARSE_CELLS, folded
from mptrain.errors import InputError

# What a number format shows as it is: quoted text, an escaped character, a colour or a locale.
LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
ELAPSED = re.compile(r"\[(h+|m+|s+)\]", re.IGNORECASE)
ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # A control character, as XML cannot hold one.
# The built-in formats of East Asian and Thai dates and times, which openpyxl does not know.
LOCAL_DATES = {*range(27, 37), *range(50, 59), *range(71, 82)}
LOCAL_TIMES = {32, 33, 75, 76, 78, 79, 80}
# A cell that shows only a clock is a duration up to this many days, and else a date's time.
MAX_CLOCK_DAYS = 1000
SUMMARIES = (TOTALS, STATISTICS, SURE_LABEL, GROUP_LABEL)


class Share(NamedTuple):
    """A number that is shown as a percentage."""

    value: float


Rows = dict[int, dict[int, Any]]  # The filled cells, by the numbers of their rows and columns.


class _Parser(WorkSheetParser):
    """openpyxl's own parser, since its public rows list every empty cell and hide formulas."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        cell["is_formula"] = element.find(FORMULA_TAG) is not None
        return cell


def read_cells(sheet: Any, where: str, is_stale: bool, last_row: int | None = None) -> Rows:
    """The sheet's cells. With `last_row`, only its first ones, and formulas are not checked.

    `is_stale` says that the workbook asks to be calculated when it is opened.
    """
    book = sheet.parent
    format_of = functools.cache(functools.partial(_number_format, book))
    rows: Rows = {}
    formulas: dict[int, list[tuple[int, bool]]] = {}
    with sheet._get_source() as source:
        parser = _Parser(source, sheet._shared_strings, data_only=True, epoch=book.epoch)
        for number, cells in parser.parse():
            if last_row and number > last_row:
                break
            for cell in cells:
                if cell["is_formula"]:
                    # A formula that gave an empty text has another type.
                    has_result = cell["value"] is not None or cell["data_type"] != "n"
                    formulas.setdefault(cell["column"], []).append((number, has_result))
                if cell["value"] is not None and cell["data_type"] != "e":
                    value = _shown(cell["value"], format_of(cell["style_id"] or 0), book.epoch)
                    if value is not None:
                        rows.setdefault(number, {})[cell["column"]] = value
    if not last_row:
        _check_formulas(formulas, rows, is_stale, where)
    if parser.merged_cells:
        _fill_merged([area.bounds for area in parser.merged_cells.mergeCell], rows, where)
    return dict(sorted(rows.items()))


def _number_format(book: Any, style: int) -> str:
    styles = book._cell_styles
    number = styles[style].numFmtId if style < len(styles) else 0
    if number in LOCAL_DATES:
        return "h:mm" if number in LOCAL_TIMES else "yyyy-mm-dd"
    if number < BUILTIN_FORMATS_MAX_SIZE:
        return BUILTIN_FORMATS.get(number, "General")
    return book._number_formats[number - BUILTIN_FORMATS_MAX_SIZE]


@functools.lru_cache(maxsize=1024)
def _placeholders(number_format: str) -> tuple[str, bool]:
    """The format without its literal text, and whether it is that of a date or a time."""
    shown = LITERALS.sub("", number_format).partition(";")[0].lower()
    return shown, is_date_format(number_format)


def _shown(value: Any, number_format: str, epoch: datetime.datetime) -> Any:
    """The value that a cell shows, or None if it shows nothing."""
    if isinstance(value, str):
        text = ESCAPE.sub(lambda match: chr(int(match[1], 16)), value) if "_x" in value else value
        return text.replace("\0", " ") if text.strip() else None
    if type(value) not in (int, float) or number_format == "General":
        return value
    shown, is_date = _placeholders(number_format)
    if is_date:
        is_clock = not re.search("[dy]|mmm", shown) and abs(value) < MAX_CLOCK_DAYS
        try:
            if ELAPSED.search(number_format) or (is_clock and not 0 <= value < 1):
                return from_excel(value, epoch, timedelta=True)
            # A formula that copies an empty cell gives the date 0.
            return from_excel(value, epoch) if value or is_clock else None
        except (OverflowError, ValueError):
            return None
    if "%" in shown:
        return Share(value)
    if len(shown) > 1 and not shown.strip("0") and value >= 0 and value % 1 == 0:
        return str(int(value)).zfill(len(shown))  # A code, such as 02134.
    return value


def _check_formulas(
    formulas: dict[int, list[tuple[int, bool]]], rows: Rows, is_stale: bool, where: str
) -> None:
    """Refuse formulas that were never worked out, other than totals.

    A program that cannot calculate stores no result, or 0 for each and marks the workbook stale.
    """
    last = max((n for n, row in rows.items() if any(row.values())), default=0)
    for column, cells in formulas.items():
        values = (rows.get(number, {}).get(column) for number, _ in cells)
        is_zero = is_stale and not any(map(_is_result, values))
        for number, has_result in cells:
            if has_result and not is_zero:
                continue
            labels = [folded(str(cell)) for cell in rows.get(number, {}).values()]
            is_total = any(own.fullmatch(label) for own in SUMMARIES for label in labels)
            if not (is_total or last < number <= last + 2):
                raise InputError(
                    f"cell {get_column_letter(column)}{number} of {where} has a formula without a "
                    "stored result: open the workbook in a spreadsheet program, have it "
                    "calculated, and save it"
                )
            rows.get(number, {}).pop(column, None)
    for number in [number for number, row in rows.items() if not row]:
        del rows[number]


def _is_result(value: Any) -> bool:
    """Whether a value is other than 0, in any format."""
    if isinstance(value, str):
        return bool(value.strip("0"))
    return bool(value) and value not in (Share(0), datetime.time())


def _fill_merged(areas: list[tuple[int, int, int, int]], rows: Rows, where: str) -> None:
    """Give each cell of a merged area its value. Titles and headings stay in their first column."""
    numbers = sorted(rows)
    stored = sum(map(len, rows.values()))
    filled = 0
    for left, top, right, bottom in areas:
        if (value := rows.get(top, {}).get(left)) is None:
            continue
        is_data = len(rows[top]) > 1 and not all(type(own) is str for own in rows[top].values())
        columns = range(left, right + 1 if is_data else left + 1)
        spanned = numbers[bisect.bisect_left(numbers, top) : bisect.bisect_right(numbers, bottom)]
        filled += len(spanned) * len(columns)
        if filled > (most := max(MAX_SPARSE_CELLS, MAX_CELLS_PER_FILLED * stored)):
            raise InputError(f"{where} merges more cells than its limit of {most:,}")
        for number in spanned:
            rows[number] |= dict.fromkeys(columns, value)
