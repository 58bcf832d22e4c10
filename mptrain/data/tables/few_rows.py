"""The features of a few rows in memory, without the set-up that repays itself on many.

It takes only cells that can be read in one way, and gives what `apply_table` would give. For
anything else it gives None, and the caller takes the general path, with its messages.
"""

import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import LARGEST, Column, Table
from mptrain.data.tables.features.encode import encode_row
from mptrain.data.tables.new_columns import column_values
from mptrain.data.tables.parsing import dates, spelling, zones
from mptrain.data.tables.parsing.cells import Cells, listed_numbers, listed_texts
from mptrain.data.tables.raw import NUMBER_TYPES, MemoryTable
from mptrain.data.tables.typed import cell_text

MAX_ROWS = 16
MAX_LEARNT_SPELLINGS = 2**12  # Of a column's categories, besides their own.

log = logging.getLogger("mptrain")


class RowReader:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._read_options = ReadOptions(missing=table.missing, not_missing=table.not_missing)
        self._own_missing = listed_texts(table.missing)
        own_codes = listed_numbers(table.missing)
        self._codes = {column.name: own_codes.union(column.codes) for column in table.columns}
        self._any_codes = set().union(*self._codes.values())
        spellings = [column.spelling for column in table.columns if column.spelling]
        self._has_commas = any(each.decimal == "comma" for each in spellings)
        # Bare numbers for these columns are refused, or get a warning.
        self._reads_names = not any(each.clock or each.unit == "%" for each in spellings)
        self._is_text = [column.kind in ("category", "text") for column in table.columns]
        self._places = {
            column.name: {text: float(place) for place, text in enumerate(column.categories)}
            for column in table.columns
        }

    def features(self, data: Any) -> list[list[float]] | None:
        """The features of each row, from columns by name or from an array of values."""
        rows = self.values(data)
        return None if rows is None else self.encode(rows)

    def values(self, data: Any) -> list[Any] | None:
        """The values of each row, before they are encoded."""
        return self._of_array(data) if isinstance(data, np.ndarray) else self._of_columns(data)

    def encode(self, rows: list[Any]) -> list[list[float]]:
        if features := self._table.features:
            return [encode_row(features, row) for row in rows]
        return [self._table.encode_row(row) for row in rows]

    def _of_array(self, array: np.ndarray) -> list[Any] | None:
        columns = self._table.columns
        fits = array.shape[1:] == (len(columns),) and 1 <= len(array) <= MAX_ROWS
        if not fits or array.dtype.kind not in "iuf" or any(c.kind == "text" for c in columns):
            return None
        values = array.astype(np.float64)
        if (abs(values) > LARGEST).any():
            return None
        rows = values.tolist()
        if self._any_codes.isdisjoint(itertools.chain.from_iterable(rows)):
            return rows
        return None

    def _of_columns(self, data: Any) -> list[Any] | None:
        columns = self._table.columns
        cells = _cells(data, columns) if self._reads_names else None
        if cells is None:
            return None
        for place, column in enumerate(columns):
            if not self._is_text[place]:
                read = self._number if column.kind == "number" else self._date
                cells[place] = values = [read(cell, column) for cell in cells[place]]
                if None in values:
                    return None
        # These may warn, so they come once nothing can be left to the general path.
        for place, column in enumerate(columns):
            if self._is_text[place]:
                cells[place] = self._texts(cells[place], column)
        if log.isEnabledFor(logging.INFO) and (gaps := sum(x != x for own in cells for x in own)):
            log.info(f"filled {gaps:,} missing cells in the data")
        return list(zip(*cells, strict=True))

    def _number(self, cell: Any, column: Column) -> float | None:
        if cell is None:
            return math.nan
        if type(cell) is str and not self._has_commas:
            cell = spelling.plain_number(cell)
        if cell is None or type(cell) not in NUMBER_TYPES or abs(cell) > LARGEST:
            return None
        return math.nan if cell in self._codes[column.name] else float(cell)

    def _date(self, cell: Any, column: Column) -> float | None:
        text = str(cell)
        if text in ("", "None", "nan", "NaT"):
            return math.nan
        if not dates.ISO_DAY.match(text) or text.lower() in self._own_missing:
            return None
        days = dates.days(text, "dmy", utc=column.spelling is None)
        if days is None or column.spelling is None:
            return days
        return days if zones.is_on_clock(days, zones.offset_of(text), column.spelling) else None

    def _texts(self, cells: Sequence[Any], column: Column) -> list[Any]:
        texts = [cell if type(cell) is str else cell_text(cell) for cell in cells]
        places = self._places[column.name]
        values = list(map(places.get, texts))
        if None not in values:
            return values
        own = Cells(MemoryTable({column.name: texts}), self._read_options)
        values = column_values(own, 0, column, np.arange(len(texts))).tolist()
        if column.categories and len(places) < len(column.categories) + MAX_LEARNT_SPELLINGS:
            # An unseen category is not kept, since it gets a warning each time.
            places |= {
                text: value for text, value in zip(texts, values, strict=True) if value != -1
            }
        return values


def _cells(data: Any, columns: Sequence[Column]) -> list[Any] | None:
    """Those columns' cells, if all are there by their exact names, and are few."""
    if type(data) is dict:
        sequences = data.values()
        if not all(isinstance(own, list | tuple | np.ndarray) for own in sequences):
            return None
        sizes = {own.size if isinstance(own, np.ndarray) else len(own) for own in sequences}
    elif hasattr(data, "columns") and len(set(data.columns)) == len(data.columns):
        sizes = {len(data)}
    else:
        return None
    if len(sizes) != 1 or not 1 <= sizes.pop() <= MAX_ROWS:
        return None
    # pandas gives all its cells in the time that it takes for two columns.
    whole = data
    if hasattr(data, "iloc"):
        whole = dict(zip(data.columns, data.to_numpy(object).T.tolist(), strict=True))
    cells = []
    for column in columns:
        if column.name not in whole:
            return None
        own = whole[column.name]
        if column.categories and whole is not data and set(map(type, own)) != {str}:
            own = data[column.name]  # A category's text depends on the column's own type.
        if not isinstance(own, list | tuple):
            is_zoned = getattr(getattr(own, "dtype", None), "time_zone", None)
            own = np.asarray(own)  # Polars' times would lose their zone.
            if own.ndim != 1 or own.dtype.kind == "m" or is_zoned:
                return None
            own = own.tolist() if column.kind == "number" and own.dtype.kind in "iuf" else list(own)
        cells.append(own)
    return cells
