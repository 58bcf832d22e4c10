"""From a column's cells to its values. Where cells could mean two things, the user is asked."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import LARGEST, Spelling
from mptrain.data.tables.notices import quietly
from mptrain.data.tables.parsing import dates, spelling, times
from mptrain.data.tables.parsing.precedents import Precedents, Sign, Survey
from mptrain.data.tables.parsing.texts import TextCells, listed_texts
from mptrain.data.tables.parsing.timeline import Timeline
from mptrain.data.tables.parsing.units import stray_units
from mptrain.data.tables.raw import Numbers, RawTable, folded
from mptrain.errors import InputError
from mptrain.runtime.threads import map_blocks

# A column is taken for text once this many of its different cells have given nothing else.
SAMPLE_TEXTS = 200
# With fewer rows, threads cost more than they save.
MIN_THREADED_ROWS = 2**13

# What a column's cells are written as. A time is a time of day or a duration.
Form = Literal["number", "date", "time"]
MARKS = {"point": ".", "comma": ","}
# The ways in which each form can be written, by the values of the flag that chooses among them.
WAYS = {"number": ("point", "comma"), "date": ("dmy", "mdy"), "time": ("h:mm",)}
FLAGS = {"number": "--decimal", "date": "--date-order"}

log = logging.getLogger("mptrain")


class Values(NamedTuple):
    """A float64 for each row, NaN where the cell is missing, and how the cells were written."""

    values: np.ndarray
    spelling: Spelling


def listed_numbers(option: str | None) -> set[float]:
    numbers = (spelling.number(text, ".") for text in listed_texts(option))
    return {number for number in numbers if number is not None}


def read_ahead(chunks: Callable[[], Iterator["Cells"]]) -> Survey:
    """The survey of a table whose cells `chunks` yields anew."""

    def survey(form: Any, passed_over: Set[str]) -> Iterator[dict[str, Sign]]:
        return quietly(cells.signs(form, passed_over) for cells in chunks())

    return survey


class Cells(TextCells):
    """A table's columns as texts or values. `precedents` tell of its other chunks."""

    def __init__(
        self,
        raw_table: RawTable,
        read_options: ReadOptions,
        trained_ways: Set[str] = frozenset(),
        precedents: Precedents | None = None,
    ) -> None:
        super().__init__(raw_table, read_options)
        # The ways of writing in any column of a model's training data.
        self._trained_ways = trained_ways
        self._precedents = precedents if precedents and not raw_table.is_whole else Precedents()
        self.key_columns = read_options.key_columns
        self._told = {"number": read_options.decimal, "date": read_options.date_order}
        self._timeline = Timeline(raw_table, read_options)
        self._own_codes = listed_numbers(read_options.missing)
        self.real_numbers = listed_numbers(read_options.not_missing)
        self.plain = functools.cache(raw_table.numbers)
        self.iso_dates = functools.cache(raw_table.iso_dates)
        self._readings: dict[tuple[int, Form], dict[str, np.ndarray]] = {}
        self._measures: dict[int, str] = {}
        self._habits: dict[Form, set[str]] = {}

    def key(self, index: int) -> str:
        """What a column is known by in other chunks."""
        return folded(self.raw_table.names[index]) or f"#{index}"

    def read_plainly(self, indexes: Sequence[int]) -> None:
        """Read those columns' plain numbers now, on all cores."""
        if self.raw_table.rows >= MIN_THREADED_ROWS:
            map_blocks(self.plain, indexes)

    def take_measure(self, index: int, trained: str | None = None) -> bool:
        """Whether all of a column's numbers have one unit, such as kg. If so, it is passed over.

        In rows for a model it is the `trained` one, and a number may also lack it.
        """
        texts = itertools.compress(self.texts(index).distinct, ~self.blank(index))
        units = (spelling.split_measure(text).unit for text in texts if text != "0")
        if not (unit := trained or next(units, "")):
            return False
        if not (unit in units if trained else all(other == unit for other in units)):
            return False
        self._measures[index] = unit
        self._readings.pop((index, "number"), None)
        return True

    def readings(self, index: int, form: Form, sampled: bool = False) -> dict[str, np.ndarray]:
        """The values of the distinct texts by each way of writing, the most successful first.

        With `sampled` there are none if the first texts give no value.
        """
        if (index, form) not in self._readings:
            texts = self.texts(index).distinct
            if unit := self._measures.get(index):
                parts = zip(texts, map(spelling.split_measure, texts), strict=True)
                texts = [part.digits if part.unit == unit else text for text, part in parts]
            parsers = {way: self._parser(form, way) for way in WAYS[form]}
            first = (parse(text) for parse in parsers.values() for text in texts[:SAMPLE_TEXTS])
            if sampled and all(value is None for value in first):
                return {}
            each = {way: np.array(list(map(parse, texts)), float) for way, parse in parsers.items()}
            order = sorted(each, key=lambda way: np.isnan(each[way]).sum())
            self._readings[index, form] = {way: each[way] for way in order}
        return self._readings[index, form]

    def values(
        self, index: int, form: Form, trained: Spelling | None = None, utc: bool = False
    ) -> Values:
        """The column's values. `trained` is how a model's training data had them written."""
        if form == "number":
            found = self._numbers(index, trained)
        elif form == "date":
            found = self._dates(index, trained, utc)
        else:
            found = self._times(index, trained)
        if (is_huge := abs(found.values) > LARGEST).any():
            text = self.texts(index).distinct[self.texts(index).codes[is_huge.argmax()]]
            what = f"is infinite or past {LARGEST:g}"
            remedy = f"correct it, or give --missing={text}"
            self.refuse(index, is_huge, what, f"{self.place(index, text)}, which {what}: {remedy}")
            return found._replace(values=np.where(is_huge, np.nan, found.values))
        return found

    def check_read(self, index: int, form: Form, read: np.ndarray, remedy: str = "") -> None:
        """Refuses the distinct texts that are neither `read` nor blank."""
        if (unread := ~read & ~self.blank(index)).any():
            distinct, codes = self.texts(index)
            what = f"is not a {form} like the others"
            place = self.place(index, distinct[unread.argmax()])
            message = f"{place}, which {what}: correct it, or name it in --missing{remedy}"
            self.refuse(index, unread[codes], what, message)

    def signs(self, form: Form, passed_over: Set[str] = frozenset()) -> dict[str, Sign]:
        """What each column shows of how the table writes that form."""
        keys = map(self.key, range(len(self.raw_table.names)))
        return {key: self._sign(n, form) for n, key in enumerate(keys) if key not in passed_over}

    def _parser(self, form: Form, way: str) -> Callable[[str], float | None]:
        if form == "number":
            return functools.partial(spelling.estimate, mark=MARKS[way])
        if form == "date":
            return functools.partial(dates.days, order=way)
        return functools.partial(times.seconds, clock=way)

    def _numbers(self, index: int, earlier: Spelling | None) -> Values:
        trained = earlier or Spelling()
        if plain := self.plain(index) or (None if trained.unit else self._beside_words(index)):
            mark: Any = next(iter(plain.marks), None)
            if not mark or mark == self._plain_way(index, plain, mark, trained.decimal):
                return Values(self._without_codes(plain.values, trained), Spelling(decimal=mark))
        if trained.unit or not earlier:
            self.take_measure(index, trained.unit)
        values, way = self._settled(index, "number", trained.decimal)
        unit = self._unit(index, values, trained.unit) or self._measures.get(index)
        self._report_estimates(index, values)
        found = Spelling(decimal=way, unit=unit)
        return Values(self._without_codes(values[self.texts(index).codes], trained), found)

    def _beside_words(self, index: int) -> Numbers | None:
        """Plain numbers among a few words, which are rejected. Only those are read one by one."""
        is_word = self.raw_table.has_letters(index) if self._options.on_rejects else None
        if is_word is None or not 0 < is_word.mean() < 0.5:
            return None
        rows = np.flatnonzero(is_word)
        words = Cells(self.raw_table.among(rows), self._options)
        is_read = np.any([~np.isnan(own) for own in words.readings(index, "number").values()], 0)
        plain = self.raw_table.among(np.flatnonzero(~is_word)).numbers(index)
        if is_read.any() or not plain:
            return None
        words.check_read(index, "number", is_read)
        self.faults = {int(rows[row]): fault for row, fault in words.faults.items()} | self.faults
        values = np.full(len(is_word), np.nan)
        values[~is_word] = plain.values
        return plain._replace(values=values)

    def _plain_way(self, index: int, plain: Numbers, mark: str, trained: str | None) -> str | None:
        key = self.key(index), "number"
        if plain.settled:
            return self._precedents.ways.setdefault(key, mark)
        way = self._precedents.ways.get(key) or self._precedents.shown_way(*key)
        if not way and (way := self._likely("number", trained, mark == "point")) == mark:
            self._assume(index, "number", mark)
        return way

    def _without_codes(self, values: np.ndarray, trained: Spelling) -> np.ndarray:
        """The values with NaN for the numbers that --missing or the model lists."""
        codes = self._own_codes | (set(trained.codes) - self.real_numbers)
        if not codes:
            return values
        low = np.fmin.reduce(values)
        high = np.fmax.reduce(values)
        present = [code for code in codes if low <= code <= high]
        return np.where(np.isin(values, present), np.nan, values) if present else values

    def _unit(self, index: int, values: np.ndarray, trained: str | None) -> str | None:
        """The currency or percent sign of the column. Zero is the same in any unit."""
        distinct, codes = self.texts(index)
        sized = np.flatnonzero(abs(values) > 0).tolist()
        units = {place: spelling.unit_of(distinct[place]) for place in sized}
        examples = self._precedents.units.setdefault(self.key(index), {})
        strays = stray_units(units, self.texts(index), examples, trained)
        if strays:
            usual = examples.get(max(examples)) or ""
            place = self.place(index, distinct[strays[0]])
            remedy = "bring them to one unit, or name the column in --drop"
            message = f"{place}, and {usual[:60]!r} in another: {remedy}"
            self.refuse(
                index, np.isin(codes, strays), f"differs in its unit from {usual!r}", message
            )
            values[strays] = np.nan
        return min(set(units.values()).intersection(examples) - {""}, default=None)

    def are_estimates(self, index: int, read: np.ndarray) -> np.ndarray:
        """For each distinct text, whether it is `read` as a bound or a range, and no number."""
        return read & np.array(list(map(spelling.is_estimate, self.texts(index).distinct)), bool)

    def _report_estimates(self, index: int, values: np.ndarray) -> None:
        distinct, codes = self.texts(index)
        if (estimates := self.are_estimates(index, ~np.isnan(values))).any():
            noted = self._precedents.noted
            if (self.key(index), "estimates") in noted:
                return
            noted.add((self.key(index), "estimates"))
            more = "" if self.raw_table.is_whole else " or more"
            log.info(
                f"{self.raw_table.names[index]!r} has a bound or a range in "
                f"{estimates[codes].sum():,} rows{more}: read {distinct[estimates.argmax()]!r} as "
                f"{values[estimates.argmax()]:g}"
            )

    def _dates(self, index: int, trained: Spelling | None, utc: bool) -> Values:
        if trained and trained.offsets is None and self.raw_table.stores_utc(index):
            utc = True  # Models without offsets got such columns in UTC when they were trained.
        if not utc and not self._own_missing and (quick := self.iso_dates(index)) is not None:
            return Values(*self._timeline.of_clocks(index, quick[:, 0], quick[:, 1], trained))
        days, way = self._settled(index, "date", trained.date_order if trained else None)
        order = way or next(iter(self.readings(index, "date")))
        texts = self.texts(index)
        days, found = self._timeline.of_texts(index, texts, days, order, trained, utc)
        return Values(days, replace(found, date_order=way))

    def _times(self, index: int, trained: Spelling | None) -> Values:
        distinct = self.texts(index).distinct
        clock: Any = (trained and trained.clock) or times.clock_of(distinct)
        values = np.array([times.seconds(text, clock) for text in distinct], float)
        self.check_read(index, "time", ~np.isnan(values))
        values, found = self._timeline.of_times(index, self.texts(index), values, trained)
        return Values(values, replace(found, clock=clock))

    def _sign(self, index: int, form: Form) -> Sign:
        if plain := self.plain(index):
            is_shown = form == "number" and plain.settled
            return Sign(next(iter(plain.marks), None) if is_shown else None)
        if self.iso_dates(index) is not None or self.blank(index).all():
            return Sign()
        if not (readings := self.readings(index, form, sampled=True)):
            return Sign(is_clean=False, is_text=True)
        is_clean = (self.blank(index) | ~np.isnan(next(iter(readings.values())))).all()
        return Sign(self._own_way(index, form), bool(is_clean))

    def _own_way(self, index: int, form: Form) -> str | None:
        """The way that alone reads some of the column's cells. If both do, that of more rows."""
        unread = {way: np.isnan(self.readings(index, form)[way]) for way in WAYS[form]}
        if np.array_equal(*unread.values()):
            return None
        codes = self.texts(index).codes
        return min(unread, key=lambda way: np.count_nonzero(unread[way][codes]))

    def _settled(self, index: int, form: Form, trained: str | None) -> tuple[np.ndarray, Any]:
        """The values of the distinct texts, and their way of writing if it makes a difference.

        The column itself decides if it can.
        """
        key = self.key(index), form
        readings = self.readings(index, form)
        own = self._own_way(index, form)
        way = self._precedents.ways.get(key) or own
        if own and own != way and key in self._precedents.assumed:
            text = self.texts(index).distinct[np.argmax(np.isnan(readings[way or own]))]
            raise InputError(
                f"{self.place(index, text)}, so earlier rows were misread: give {FLAGS[form]} {own}"
            )
        if own == way:
            self._precedents.assumed.discard(key)
        one, other = readings.values()
        self.check_read(index, form, ~np.isnan(readings[way] if way else one))
        with np.errstate(invalid="ignore"):
            differs = abs(one - other) > 0
        if not way and differs.any():
            text = self.texts(index).distinct[differs.argmax()]
            way = self._precedents.shown_way(*key) or self._guessed(index, form, trained, text)
        if way:
            self._precedents.ways[key] = way
        return (readings[way] if way else one).copy(), way

    def _guessed(self, index: int, form: Form, trained: str | None, text: str) -> str:
        way = self._likely(form, trained, form == "number" and "." in text)
        if way is None:
            choices = " or ".join(f"{FLAGS[form]} {each}" for each in WAYS[form])
            raise InputError(
                f"{self.place(index, text)}, which can be read in two ways: give {choices}"
            )
        if way not in (self._told[form], trained) and (
            form == "date" or way == "comma" or "," in text
        ):
            log.info(
                f"{self.place(index, text)}: read it with {FLAGS[form]} {way}, like other columns"
            )
        self._assume(index, form, way)
        return way

    def _assume(self, index: int, form: Form, way: str) -> None:
        self._precedents.ways[self.key(index), form] = way
        if not self._told[form]:
            self._precedents.assumed.add((self.key(index), form))

    def _likely(self, form: Form, trained: str | None, has_point: bool) -> str | None:
        """The likely way: the flag's, or the model's unless other columns show a new one."""
        if told := self._told[form]:
            return told
        if form not in self._habits:
            self._habits[form] = self._find_habits(form)
        habits = self._habits[form]
        if trained and (len(habits) != 1 or habits <= self._trained_ways):
            return trained
        if len(habits) == 1:
            return next(iter(habits))
        return "point" if has_point and not self.raw_table.continental else None

    def _find_habits(self, form: Form) -> set[str]:
        """The ways of writing that some column of the table insists on."""
        if (habits := self._precedents.habits(form)) is not None:
            return habits
        return {sign.way for sign in self.signs(form).values() if sign.way and sign.is_clean}
