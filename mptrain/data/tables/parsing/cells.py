"""From a column's cells to its values. Where cells could mean two things, the user is asked."""

import functools
import itertools
import logging
from collections.abc import Callable, Collection, Set
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import LARGEST, Spelling
from mptrain.data.tables.parsing import dates, spelling, times
from mptrain.data.tables.parsing.timeline import Timeline
from mptrain.data.tables.raw import RawTable, Texts, tidy
from mptrain.errors import InputError

# A column is taken for text once this many of its different cells have given nothing else.
SAMPLE_TEXTS = 200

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


def listed_texts(option: str | None) -> set[str]:
    return {tidy(text).lower() for text in (option or "").split(",")} - {""}


def listed_numbers(option: str | None) -> set[float]:
    numbers = (spelling.number(text, ".") for text in listed_texts(option))
    return {number for number in numbers if number is not None}


class Cells:
    """A table's columns as texts or values. An empty text stands for a missing cell."""

    def __init__(
        self, raw_table: RawTable, read_options: ReadOptions, trained_ways: Set[str] = frozenset()
    ) -> None:
        # The ways of writing in any column of a model's training data.
        self._trained_ways = trained_ways
        self.raw_table = raw_table
        self.key_columns = read_options.key_columns
        self._told = {"number": read_options.decimal, "date": read_options.date_order}
        self._timeline = Timeline(raw_table, read_options)
        self._own_missing = listed_texts(read_options.missing)
        self._missing = spelling.MISSING - listed_texts(read_options.not_missing)
        self._missing |= self._own_missing
        self._own_codes = listed_numbers(read_options.missing)
        self.real_numbers = listed_numbers(read_options.not_missing)
        self.plain = functools.cache(raw_table.numbers)
        self.iso_dates = functools.cache(raw_table.iso_dates)
        self._texts: dict[int, Texts] = {}
        self._readings: dict[tuple[int, Form], dict[str, np.ndarray]] = {}
        self._measures: dict[int, str] = {}
        self._habits: dict[Form, set[str]] = {}

    def texts(self, index: int) -> Texts:
        if index not in self._texts:
            self._texts[index] = self._blanked(index, ())
        return self._texts[index]

    def texts_among(self, index: int, known: Collection[str]) -> Texts:
        """The texts, in which a word such as NA is not missing if it is one of the `known`."""
        spared = {text.lower() for text in known} & self._missing
        spared -= self._own_missing
        if not spared:
            return self.texts(index)
        return self._blanked(index, {text for text in known if text.lower() in spared})

    def _blanked(self, index: int, spared: Collection[str]) -> Texts:
        tidied = self.raw_table.texts(index).map(tidy)
        return tidied.map(lambda t: "" if t.lower() in self._missing and t not in spared else t)

    def taken_for_missing(self, index: int) -> list[str]:
        """The texts of the column, such as NA, that count as missing although nobody said so."""
        unasked = self._missing - self._own_missing - {""}
        texts = self.raw_table.texts(index).map(tidy).distinct
        return [text for text in texts if text.lower() in unasked]

    def blank(self, index: int) -> np.ndarray:
        """For each distinct text, whether it stands for nothing among numbers or dates."""
        nothing = spelling.NO_NUMBER | spelling.MISSING
        return np.array([text.lower() in nothing for text in self.texts(index).distinct])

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
        if len(huge := np.flatnonzero(abs(found.values) > LARGEST)):
            text = self.texts(index).distinct[self.texts(index).codes[huge[0]]]
            raise InputError(
                f"{self.place(index, text)}, which is infinite or past {LARGEST:g}: "
                f"correct it, or give --missing={text}"
            )
        return found

    def check_read(self, index: int, form: Form, read: np.ndarray, remedy: str = "") -> None:
        """Refuses the first distinct text that is neither `read` nor blank."""
        if len(unread := np.flatnonzero(~read & ~self.blank(index))):
            text = self.texts(index).distinct[unread[0]]
            raise InputError(
                f"{self.place(index, text)}, which is not a {form} like the others: "
                f"correct it, or name it in --missing{remedy}"
            )

    def place(self, index: int, text: str) -> str:
        distinct, codes = self.texts(index)
        row = self.raw_table.row_name(int(np.argmax(codes == distinct.index(text))))
        name = self.raw_table.names[index]
        return f"column {name!r} of {self.raw_table.where} has {text[:60]!r} in {row}"

    def _parser(self, form: Form, way: str) -> Callable[[str], float | None]:
        if form == "number":
            return functools.partial(spelling.estimate, mark=MARKS[way])
        if form == "date":
            return functools.partial(dates.days, order=way)
        return functools.partial(times.seconds, clock=way)

    def _numbers(self, index: int, earlier: Spelling | None) -> Values:
        trained = earlier or Spelling()
        if plain := self.plain(index):
            mark: Any = next(iter(plain.marks), None)
            sure = not mark or plain.settled
            if sure or mark == self._likely("number", trained.decimal, mark == "point"):
                return Values(self._without_codes(plain.values, trained), Spelling(decimal=mark))
        if trained.unit or not earlier:
            self.take_measure(index, trained.unit)
        values, way = self._settled(index, "number", trained.decimal)
        found = Spelling(decimal=way, unit=self._unit(index, values) or self._measures.get(index))
        self._report_estimates(index, values)
        return Values(self._without_codes(values[self.texts(index).codes], trained), found)

    def _without_codes(self, values: np.ndarray, trained: Spelling) -> np.ndarray:
        """The values with NaN for the numbers that --missing or the model lists."""
        codes = self._own_codes | (set(trained.codes) - self.real_numbers)
        if not codes:
            return values
        low = np.fmin.reduce(values)
        high = np.fmax.reduce(values)
        present = [code for code in codes if low <= code <= high]
        return np.where(np.isin(values, present), np.nan, values) if present else values

    def _unit(self, index: int, values: np.ndarray) -> str | None:
        """The currency or percent sign of the column. Zero is the same in any unit."""
        texts = self.texts(index).distinct
        examples: dict[str, str] = {}
        for place in np.flatnonzero(abs(values) > 0).tolist():
            examples.setdefault(spelling.unit_of(texts[place]), texts[place])
        differing = spelling.differing_units(examples)
        if len(differing) > 1:
            one, other = differing[:2]
            raise InputError(
                f"{self.place(index, one)}, and {other[:60]!r} in another: "
                "bring them to one unit, or name the column in --drop"
            )
        return min(filter(None, examples), default=None)

    def are_estimates(self, index: int, read: np.ndarray) -> np.ndarray:
        """For each distinct text, whether it is `read` as a bound or a range, and no number."""
        return read & np.array(list(map(spelling.is_estimate, self.texts(index).distinct)), bool)

    def _report_estimates(self, index: int, values: np.ndarray) -> None:
        distinct, codes = self.texts(index)
        if (estimates := self.are_estimates(index, ~np.isnan(values))).any():
            log.info(
                f"{self.raw_table.names[index]!r} has a bound or a range in "
                f"{estimates[codes].sum():,} rows: read {distinct[estimates.argmax()]!r} as "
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

    def _fitting(self, index: int, form: Form, sampled: bool = False) -> dict[str, np.ndarray]:
        """The readings that leave out no cell."""
        readings = self.readings(index, form, sampled)
        if not readings:
            return {}
        blank = self.blank(index)
        return {way: each for way, each in readings.items() if (blank | ~np.isnan(each)).all()}

    def _settled(self, index: int, form: Form, trained: str | None) -> tuple[np.ndarray, Any]:
        """The values of the distinct texts, and their way of writing if it makes a difference.

        The column itself decides if it can.
        """
        fitting = self._fitting(index, form)
        if not fitting:
            best = next(iter(self.readings(index, form).values()))
            self.check_read(index, form, ~np.isnan(best))
        if len(fitting) == 1:
            [(only, values)] = fitting.items()
            return values, only
        one, other = fitting.values()
        with np.errstate(invalid="ignore"):
            differing = np.flatnonzero(abs(one - other) > 0)
        if not len(differing):
            return one, None
        text = self.texts(index).distinct[differing[0]]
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
        return fitting[way], way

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
        found: set[str] = set()
        for index in range(len(self.raw_table.names)):
            if plain := self.plain(index):
                if form == "number" and plain.settled:
                    found |= plain.marks
            elif self.iso_dates(index) is None:
                fitting = self._fitting(index, form, sampled=True)
                if len(fitting) == 1:
                    found |= fitting.keys()
        return found
