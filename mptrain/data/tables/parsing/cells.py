"""From a column's cells to its values. Where cells could mean two things, the user is asked."""

import functools
import logging
from collections.abc import Callable, Set
from typing import Any, Literal, NamedTuple

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import LARGEST, Spelling
from mptrain.data.tables.parsing import dates, spelling
from mptrain.data.tables.raw import RawTable, Texts, tidy
from mptrain.errors import InputError

# A column is taken for text once this many of its different cells have given nothing else.
GLANCE = 200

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


class Cells:
    """A table's columns as texts or values. An empty text stands for a missing cell."""

    def __init__(
        self, raw_table: RawTable, read_options: ReadOptions, trained_ways: Set[str] = frozenset()
    ) -> None:
        """`trained_ways` are the ways of writing in any column of a model's training data."""
        self._trained_ways = trained_ways
        self.raw_table = raw_table
        self._told = {"number": read_options.decimal, "date": read_options.date_order}
        self._first_year = read_options.first_year
        self._own_missing = listed_texts(read_options.missing)
        self._missing = spelling.MISSING - listed_texts(read_options.not_missing)
        self._missing |= self._own_missing
        self.plain = functools.cache(raw_table.numbers)
        self.iso_dates = functools.cache(raw_table.iso_dates)
        self._texts: dict[int, Texts] = {}
        self._readings: dict[tuple[int, Form], dict[str, np.ndarray]] = {}
        self._habits: dict[Form, set[str]] = {}

    def texts(self, index: int) -> Texts:
        if index not in self._texts:
            tidied = self.raw_table.texts(index).map(tidy)
            self._texts[index] = tidied.map(lambda t: "" if t.lower() in self._missing else t)
        return self._texts[index]

    def taken_for_missing(self, index: int) -> list[str]:
        """The texts of the column, such as NA, that count as missing although nobody said so."""
        unasked = self._missing - self._own_missing - {""}
        texts = self.raw_table.texts(index).map(tidy).distinct
        return [text for text in texts if text.lower() in unasked]

    def blank(self, index: int) -> np.ndarray:
        """For each distinct text, whether it stands for nothing among numbers or dates."""
        nothing = spelling.NO_NUMBER | spelling.MISSING
        return np.array([text.lower() in nothing for text in self.texts(index).distinct])

    def readings(self, index: int, form: Form, glance: bool = False) -> dict[str, np.ndarray]:
        """The values of the distinct texts by each way of writing, the most successful first.

        With `glance` there are none if the first texts give no value.
        """
        if (index, form) not in self._readings:
            texts = self.texts(index).distinct
            parsers = {way: self._parser(form, way) for way in WAYS[form]}
            first = (parse(text) for parse in parsers.values() for text in texts[:GLANCE])
            if glance and all(value is None for value in first):
                return {}
            each = {way: np.array(list(map(parse, texts)), float) for way, parse in parsers.items()}
            order = sorted(each, key=lambda way: np.isnan(each[way]).sum())
            self._readings[index, form] = {way: each[way] for way in order}
        return self._readings[index, form]

    def values(
        self, index: int, form: Form, trained: Spelling | None = None, utc: bool = False
    ) -> Values:
        """`trained` is how a model's training data had the column, to settle what is in doubt."""
        trained = trained or Spelling()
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
            return functools.partial(spelling.number, mark=MARKS[way])
        if form == "date":
            return functools.partial(dates.days, order=way)
        return functools.partial(dates.seconds, clock=way)

    def _numbers(self, index: int, trained: Spelling) -> Values:
        if plain := self.plain(index):
            mark: Any = next(iter(plain.marks), None)
            sure = not mark or plain.settled
            if sure or mark == self._likely("number", trained.decimal, mark == "point"):
                return Values(self._without_codes(plain.values), Spelling(decimal=mark))
        values, way = self._settled(index, "number", trained.decimal)
        found = Spelling(decimal=way, unit=self._unit(index, values))
        return Values(values[self.texts(index).codes], found)

    def _without_codes(self, values: np.ndarray) -> np.ndarray:
        """With NaN for the numbers that --missing lists."""
        codes = [spelling.number(text, ".") for text in self._own_missing]
        numbers = [code for code in codes if code is not None]
        return np.where(np.isin(values, numbers), np.nan, values) if numbers else values

    def _unit(self, index: int, values: np.ndarray) -> str | None:
        """The currency or percent sign of the column. Zero is the same in any unit."""
        texts = self.texts(index).distinct
        examples = {}
        for place in np.flatnonzero(abs(values) > 0).tolist():
            examples[spelling.split_amount(texts[place]).unit] = texts[place]
        units = [unit for unit in examples if unit]
        if len(units) > 1 or ("%" in examples and "" in examples):
            one, other = list(examples.values())[:2]
            log.warning(
                f"{self.place(index, one)}, and {other!r} in another: "
                "their units are passed over, so bring them to one"
            )
        return min(units, default=None)

    def _dates(self, index: int, trained: Spelling, utc: bool) -> Values:
        if not utc and not self._own_missing and (quick := self.iso_dates(index)) is not None:
            return Values(quick, Spelling())
        values, way = self._settled(index, "date", trained.date_order)
        distinct, codes = self.texts(index)
        order = way or next(iter(self.readings(index, "date")))
        # A year of two digits is one that moves with the century.
        sample = np.flatnonzero(~np.isnan(values))[:GLANCE].tolist()
        moved = (distinct[n] for n in sample if dates.days(distinct[n], order, 1600) != values[n])
        short = next(moved, None)
        first_year = self._first_year or trained.first_year or dates.FIRST_YEAR
        if utc or first_year != dates.FIRST_YEAR:
            values = np.array(
                [dates.days(text, order, first_year, utc) for text in distinct], float
            )
        if short and not self._first_year:
            log.warning(
                f"{self.place(index, short)}: took years of two digits for {first_year} to "
                f"{first_year + 99} (--first-year moves that)"
            )
        return Values(
            values[codes], Spelling(date_order=way, first_year=first_year if short else None)
        )

    def _times(self, index: int, trained: Spelling) -> Values:
        distinct, codes = self.texts(index)
        clock: Any = trained.clock or dates.clock_of(distinct)
        values = np.array([dates.seconds(text, clock) for text in distinct], float)
        self.check_read(index, "time", ~np.isnan(values))
        return Values(values[codes], Spelling(clock=clock))

    def _fitting(self, index: int, form: Form, glance: bool = False) -> dict[str, np.ndarray]:
        """Those of the readings that leave out no cell."""
        readings = self.readings(index, form, glance)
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
        """The flag decides; else the model, unless other columns show a way that is new to it."""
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
                fitting = self._fitting(index, form, glance=True)
                if len(fitting) == 1:
                    found |= fitting.keys()
        return found
