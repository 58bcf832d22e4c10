"""Decides which other columns a model uses, and reads their values.

A column that is only known afterwards, such as revenue, would flatter every backtest. So a
backtest sees a column's future only if the table or the user shows that it is known ahead. Other
columns that change over time are left out, but for those that look like plans (see `plans.py`).
"""

import contextlib
import logging
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables import notices
from mptrain.data.tables.categories import Vocabulary, merged_texts, texts_for
from mptrain.data.tables.columns import Column
from mptrain.data.tables.parsing.cells import Cells, Form
from mptrain.data.tables.parsing.forms import form_of
from mptrain.data.tables.raw import listed, name_words
from mptrain.data.tables.screening.exclusion import ID_NAME, STORED_INDEX, are_labels
from mptrain.data.tables.screening.readings import ColumnFlags
from mptrain.errors import InputError
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.reading.layout import KnownColumn
from mptrain.tasks.forecast.times.calendar import repeats_calendar
from mptrain.tasks.forecast.times.column import Times

Values = NDArray[np.float32]

MAX_KNOWN_CATEGORIES = 16
# In a column of numbers, or of categories, with this share of empty cells, those mean none.
MIN_EMPTY_SHARE = {"number": 0.5, "category": 0.05}
PRICE_NAME = re.compile(r"price|preis|prix|precio")
# Where something was sold, a price is 0 in at most this share of the rows.
MAX_FREE_SHARE = 0.01
PLAN_NAME = re.compile(
    rf"{PRICE_NAME.pattern}|promo|discount|rabatt|markdown|campaign|holiday|feiertag|advert"
    r"|\b(on sale|deal|offer|event|open|closed|aktion|plan(ned)?|scheduled|coupon|marketing"
    r"|ad spend)\b"
)
OUTCOME_NAME = re.compile(
    r"\b(sales(?! price)|sold|revenue|total|sum|avg|average|mean|amount|units|qty|quantity"
    r"|count|orders|actual|paid|used|redeemed|redemptions|clicks|close|closing|high|low|customers"
    r"|visitors|transactions|profit|turnover|volume|umsatz)\b"
)
MIN_COUNTED_ROWS = 10
# A column of many values whose changes correlate so much with the target's follows from it.
MAX_CORRELATION = 0.9
UNKNOWN = "changes over time, and most series have no future row that gives it (see --known)"
OUTCOME = "follows from the target, which gives it away (--known overrides it)"
ROW_NAMES = "only counts or names the rows (--known overrides it)"
CALENDAR = "repeats the calendar, which the model has (--known overrides it)"
SUMMARY = "sums up the target of a whole series, which gives it away"

log = logging.getLogger("mptrain")


@dataclass
class Chosen:
    """The columns that are used, with their values: for each series, or for each row."""

    fixed: list[tuple[Column, Values]] = field(default_factory=list)
    known: list[tuple[KnownColumn, Values]] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def describe(self) -> None:
        if self.fixed:
            log.info(f"fixed for each series: {listed(own.name for own, _ in self.fixed)}")
        if required := [own.name for own, _ in self.known if own.is_required]:
            log.info(f"known ahead: {listed(required)}")
        if plans := [own.name for own, _ in self.known if not own.is_required]:
            log.info(
                f"taken for plans: {listed(plans)}; `predict --data` can give their future, which "
                "is otherwise guessed, as it is in the backtests (--known demands it)"
            )
        notices.report_left_out({repr(name): why for name, why in self.left_out.items()})


class ColumnChooser:
    """`order` has the table's rows by series and time, and the other arrays follow it."""

    def __init__(
        self,
        cells: Cells,
        options: ReadOptions,
        order: Integers,
        times: Times,
        series: Integers,
        target: NDArray[np.float64],
        future: NDArray[np.bool_],
    ) -> None:
        """`future` marks the rows of the horizon, if the table has most of them."""
        self._cells = cells
        self._flags = ColumnFlags.of(cells.raw_table, options)
        self._order = order
        self._times = times
        self._series = series
        self._target = target
        self._future = future
        self._firsts = np.flatnonzero(np.diff(series, prepend=-1))
        self.chosen = Chosen()

    def add_key(self, index: int) -> None:
        """One of several --series columns, whose series may have something in common."""
        self._add_fixed(*self._read(index, None))

    def add(self, index: int, is_told: bool) -> None:
        """Uses a column or leaves it out. It `is_told` if --known names it."""
        name = self._cells.raw_table.names[index]
        column, values = self._read(index, self._form(index, is_told))
        zero_is_missing = self._is_price_of_sales(column, values)
        if zero_is_missing:
            values = without_zeros(values)
        lows = np.fmin.reduceat(values, self._firsts)
        highs = np.fmax.reduceat(values, self._firsts)
        past = values[np.nan_to_num(self._target) != 0]
        empty_share = np.isnan(past).mean() if len(past) else 0.0
        is_marked = bool(empty_share > MIN_EMPTY_SHARE.get(column.kind, 1))
        # Where an empty cell means none, a column also changes between that and one value.
        gaps = np.add.reduceat(np.isnan(values) & ~np.isnan(self._target), self._firsts)
        blinks = is_marked and ((gaps > 0) & ~np.isnan(lows)).any() and not np.nanstd(lows) > 0
        if not ((lows < highs).any() or blinks):
            self._add_fixed(column, values)
            return
        is_required = is_told or self._is_shown_ahead(values, is_marked)
        is_plan = index in self._flags.kept or self._is_plan(name, values)
        if column.kind == "date":
            reason = "holds other times"
        elif is_told or index in self._flags.kept:
            reason = None
        else:
            reason = self._objection(column, values, is_required)
        if reason or not (is_required or is_plan):
            self.chosen.left_out[name] = reason or UNKNOWN
            return
        column, values = _with_common_categories(column, values, is_marked)
        known = KnownColumn(column, is_required, zero_is_missing=zero_is_missing)
        self.chosen.known.append((known, _marked(column, values)))

    def _is_price_of_sales(self, column: Column, values: Values) -> bool:
        """Whether it is a price that is 0 where nothing was sold, which would give that away."""
        if column.kind != "number" or not PRICE_NAME.search(name_words(column.name)):
            return False
        sold, unsold = values[abs(self._target) > 0] == 0, values[self._target == 0] == 0
        return bool(sold.sum() <= MAX_FREE_SHARE * len(sold) and 2 * unsold.sum() > len(unsold))

    def _objection(self, column: Column, values: Values, is_shown_ahead: bool) -> str | None:
        """Why a column that changes is of no use, even if it is known ahead."""
        name = column.name
        words = name_words(name)
        if is_shown_ahead and OUTCOME_NAME.search(words) and self._follows_target(values):
            return OUTCOME
        if PLAN_NAME.search(words):
            return None
        if self._repeats_calendar(values, column.kind == "category"):
            return CALENDAR
        rises = np.diff(values)[np.diff(self._series) == 0] > 0
        is_counter = column.kind == "number" and len(rises) >= MIN_COUNTED_ROWS and rises.all()
        is_unique = 2 * len(column.categories) > max(len(values), MIN_COUNTED_ROWS)
        is_id = ID_NAME.fullmatch(name) and 2 * len(np.unique(values)) > len(values)
        return ROW_NAMES if is_counter or is_unique or is_id or STORED_INDEX.match(name) else None

    @cached_property
    def _distinct_times(self) -> tuple[Integers, Integers]:
        wall = np.unique(self._times.wall)
        return wall, np.searchsorted(wall, self._times.wall)

    def _repeats_calendar(self, values: Values, is_category: bool) -> bool:
        if not self._times.notation.is_dated:
            return False
        wall, places = self._distinct_times
        is_filled = ~np.isnan(values)
        each = np.full(len(wall), np.nan, np.float32)
        each[places[is_filled]] = values[is_filled]
        # Future rows may lack it, but in the past an empty cell is a value like any other.
        if not ((each[places] == values) | (~is_filled & np.isnan(self._target))).all():
            return False
        return repeats_calendar(wall[~np.isnan(each)], each[~np.isnan(each)], is_category)

    def _form(self, index: int, is_told: bool) -> Form | None:
        if index in self._flags.categorical:
            return None
        if index in self._flags.numeric:
            return "number"
        name = self._cells.raw_table.names[index]
        # A column that nobody asked for must not stop the run.
        with contextlib.nullcontext() if is_told else contextlib.suppress(InputError):
            form = form_of(self._cells, index, "name it in --categorical", "--numeric overrides it")
            if form and not are_labels(name, self._cells.values(index, form).values):
                return form
        return None

    def _read(self, index: int, form: Form | None) -> tuple[Column, Values]:
        name = self._cells.raw_table.names[index]
        if form:
            values, spelling = self._cells.values(index, form)
            column = Column(name, "date" if form == "date" else "number", spelling=spelling)
            return column, values[self._order].astype(np.float32)
        texts = merged_texts(self._cells, index, index in self._flags.categorical)
        column = Column(name, "category", categories=tuple(sorted(filter(None, texts.distinct))))
        places = Vocabulary(column.categories).places(texts.distinct).astype(np.float32)
        return column, places[texts.codes[self._order]]

    def _add_fixed(self, column: Column, values: Values) -> None:
        own = np.fmax.reduceat(values, self._firsts)
        distinct, counts = np.unique(own, return_counts=True)
        if len(distinct) < 2:
            return
        if column.kind == "category":
            # A category of one series tells nothing that its history does not.
            shared = distinct[(counts > 1) & ~np.isnan(distinct)]
            if len(shared):
                self.chosen.fixed.append(_with_categories(column, own, shared.tolist()))
        elif self._sums_up_target(own):
            self.chosen.left_out[column.name] = SUMMARY
        else:
            self.chosen.fixed.append((column, own))

    def _sums_up_target(self, values: Values) -> bool:
        sums = np.add.reduceat(np.nan_to_num(self._target), self._firsts)
        means = sums / np.maximum(np.add.reduceat(~np.isnan(self._target), self._firsts), 1)
        return any(np.allclose(values, own, rtol=1e-3) for own in (sums, means))

    def _is_shown_ahead(self, values: Values, is_marked: bool) -> bool:
        """Whether the future rows fill it. A formula on the empty target fills it with zeros."""
        ahead = values[self._future]
        is_filled = ~np.isnan(ahead)
        if not is_filled.any() or (is_filled.mean() < 0.5 and not is_marked):
            return False
        return bool(ahead[is_filled].any()) or not self._follows_target(values)

    def _is_plan(self, name: str, values: Values) -> bool:
        words = name_words(name)
        if OUTCOME_NAME.search(words):
            return False
        if PRICE_NAME.search(words):
            # It may be empty where nothing was sold. Those cells are filled in later.
            return not self._moves_with_target(values, ~np.isnan(values + self._target))
        if PLAN_NAME.search(words):
            return not self._follows_target(values)
        # A flag under any name, unless it only says whether the target is 0.
        has_target = ~np.isnan(self._target)
        flags = np.nan_to_num(values[has_target], nan=-1)
        matches = (flags == flags[0]) == (self._target[has_target] == 0)
        return len(np.unique(flags)) == 2 and matches.any() and not matches.all()

    def _follows_target(self, values: Values) -> bool:
        """Whether a column of many values is there only if the target is, or moves with it."""
        has_target = ~np.isnan(self._target)
        own = np.nan_to_num(values[has_target]).astype(np.float64)
        target = self._target[has_target]
        if len(np.unique(own)) <= 2:
            return False
        if not target.all() and np.array_equal(own == 0, target == 0):
            return True
        return self._moves_with_target(np.nan_to_num(values), has_target)

    def _moves_with_target(self, values: Values, rows: NDArray[np.bool_]) -> bool:
        own, target, series = values[rows].astype(float), self._target[rows], self._series[rows]
        if len(np.unique(own)) <= 2:
            return False
        follows = np.diff(series) == 0
        series, own, target = series[1:][follows], np.diff(own)[follows], np.diff(target)[follows]
        scales = np.sqrt(np.bincount(series, own**2) * np.bincount(series, target**2))
        correlations = np.bincount(series, own * target)[scales > 0] / scales[scales > 0]
        return bool(len(correlations) and np.median(correlations) > MAX_CORRELATION)


def _with_categories(column: Column, values: Values, kept: list[float]) -> tuple[Column, Values]:
    """The column with only those of its categories, in that order. Any other's value is -1."""
    places = np.array(kept, np.int64)
    renumbered = np.full(len(column.categories) + 1, -1, np.float32)
    renumbered[places] = np.arange(len(places))
    renumbered[-1] = np.nan
    names = tuple(column.categories[place] for place in places)
    fewer = Column(column.name, "category", categories=names, marked=column.marked)
    return fewer, renumbered[np.nan_to_num(values, nan=-1).astype(np.int64)]


def _with_common_categories(
    column: Column, values: Values, is_marked: bool
) -> tuple[Column, Values]:
    """A column that is known ahead, with its commonest categories first."""
    column = Column(column.name, column.kind, 0, 1, column.categories, is_marked, column.spelling)
    if column.kind != "category":
        return column, values
    counts = Counter(dict(enumerate(np.bincount(values[~np.isnan(values)].astype(np.int64)))))
    return _with_categories(
        column, values, [n for n, _ in counts.most_common(MAX_KNOWN_CATEGORIES)]
    )


def without_zeros(values: Values) -> Values:
    return np.where(values == 0, np.float32(np.nan), values)


def _marked(column: Column, values: Values) -> Values:
    """The values, with that of none for an empty cell if it means that."""
    if not column.marked:
        return values
    return np.nan_to_num(values, nan=len(column.categories))


def column_values(cells: Cells, column: Column) -> Values:
    """The values of a model's column in more rows. All are missing if the table lacks it."""
    table = cells.raw_table
    if not table.has(column.name):
        return np.full(table.rows, np.nan, np.float32)
    index = table.find(column.name, "")
    if column.kind == "category":
        texts = texts_for(cells, index, column)
        values = Vocabulary(column.categories).places(texts.distinct)[texts.codes]
    else:
        is_time = column.spelling and column.spelling.clock
        form: Form = "time" if is_time else "date" if column.kind == "date" else "number"
        values = cells.values(index, form, column.spelling).values
    return _marked(column, values.astype(np.float32))
