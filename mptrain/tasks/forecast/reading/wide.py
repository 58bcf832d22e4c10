"""Reads a wide table, which has a column for each time or for each series, as a long one."""

import copy
import logging
import re

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.parsing import dates
from mptrain.data.tables.raw import Numbers, RawTable, Texts, name_words
from mptrain.errors import InputError
from mptrain.tasks.forecast.options import ForecastOptions
from mptrain.tasks.forecast.reading.keys import Keys
from mptrain.tasks.forecast.reading.layout import Layout
from mptrain.tasks.forecast.times import periods

MIN_TIME_COLUMNS = 4
NUMBERED = re.compile(rf"{periods.YEAR}(\d\d){{0,2}}|(?i:d|day|w|week|month|t|period)[ _]?\d+")
# Such a column would tell each series' later values to its backtests.
SUMMARY_NAME = re.compile(r"\b(total|sum|avg|average|mean|ytd)\b")

log = logging.getLogger("mptrain")


class Stacked(RawTable):
    """A row for each cell of some columns, with its column's name in `label`."""

    def __init__(self, table: RawTable, stacked: list[int], label: str, value: str) -> None:
        others = sorted(set(range(len(table.names))).difference(stacked))
        self._others = [n for n in others if not SUMMARY_NAME.search(name_words(table.names[n]))]
        names = [table.names[index] for index in self._others]
        if taken := {label, value}.intersection(names):
            raise InputError(f"{table.where} is wide, and needs the name {min(taken)!r}: rename it")
        super().__init__(table.where, [*names, label, value], table.rows * len(stacked))
        self.continental = table.continental
        self._table = table
        self._stacked = stacked
        self._columns, self._rows = np.divmod(np.arange(self.rows), table.rows)
        self.row_numbers = np.asarray(table.row_numbers)[self._rows]

    def _sources(self, index: int) -> tuple[list[int], np.ndarray]:
        """The wide table's columns that hold this one, and each row's place in them, end to end."""
        if index < len(self._others):
            return [self._others[index]], self._rows
        return self._stacked, self._columns * self._table.rows + self._rows

    def numbers(self, index: int) -> Numbers | None:
        if index == len(self._others):
            return None
        columns, places = self._sources(index)
        parts = [own for own in map(self._table.numbers, columns) if own]
        joined = Numbers.joined(parts) if len(parts) == len(columns) else None
        return joined and joined._replace(values=joined.values[places])

    def texts(self, index: int) -> Texts:
        if index == len(self._others):
            texts, codes = [self._table.names[own] for own in self._stacked], self._columns
        else:
            columns, places = self._sources(index)
            texts, parts = [], []
            for own in map(self._table.texts, columns):
                parts.append(own.codes + len(texts))
                texts += own.distinct
            codes = np.concatenate(parts)[places]
        used, codes = np.unique(codes, return_inverse=True)
        merged = Texts.of(texts[code] for code in used.tolist())
        return Texts(merged.distinct, merged.codes[codes])

    def among(self, rows: np.ndarray) -> RawTable:
        some = copy.copy(self)
        some._rows = self._rows[rows]
        some._columns = self._columns[rows]
        some.rows = len(rows)
        some.row_numbers = np.asarray(self.row_numbers)[rows]
        return some


def long_for_training(
    table: RawTable, options: ReadOptions, own: ForecastOptions
) -> tuple[RawTable, ReadOptions, ForecastOptions]:
    """The table in its long form, and the flags that name its columns there."""
    target = options.target or "value"
    times = _time_columns(table)
    if len(times) >= MIN_TIME_COLUMNS and not table.has(target.split(",")[0]):
        # Months without a year follow a column of years, which is found as in a long table.
        is_month = _is_month(table.names[times[0]])
        label = "month" if is_month else own.time or "time"
        first, last = table.names[times[0]], table.names[times[-1]]
        log.info(f"took the columns {first!r} to {last!r} for the times of {target!r}")
        own = own if is_month else replace(own, time=label)
        return Stacked(table, times, label, target), replace(options, target=target), own
    targets = list(dict.fromkeys(table.find_each(options.target, "--target")))
    if len(targets) < 2:
        return table, options, own
    log.info(f"took each of the {len(targets):,} columns of --target for a series")
    own = replace(own, series=f"{own.series},series") if own.series else own
    return Stacked(table, targets, "series", "value"), replace(options, target="value"), own


def long_for_model(table: RawTable, layout: Layout, trained: Keys) -> RawTable:
    """More rows for a model in their long form, whichever form its training table had."""
    target = layout.target.name
    if table.has(target):
        return table
    if not table.has(layout.time[-1]) and (times := _time_columns(table)):
        return Stacked(table, times, layout.time[-1], target)
    for name, cells in trained.items():
        keys = set() if table.has(name) else set(cells.tolist())
        if series := [index for index, own in enumerate(table.names) if own in keys]:
            return Stacked(table, series, name, target)
    return table


def _time_columns(table: RawTable) -> list[int]:
    return [index for index, name in enumerate(table.names) if _is_time(name)]


def _is_time(name: str) -> bool:
    if NUMBERED.fullmatch(name) or _is_month(name) or periods.is_period(name):
        return True
    return any(dates.days(name, order) is not None for order in ("dmy", "mdy"))


def _is_month(name: str) -> bool:
    return len(name) > 2 and any(month.startswith(name.lower()) for month in dates.MONTHS)
