"""Reads a table's own columns inside an ONNX graph: numbers, categories, dates and times."""

import numpy as np
from onnx import TensorProto

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.categories import places_among
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.parsing.cells import Cells, listed_texts
from mptrain.data.tables.raw import MemoryTable, listed
from mptrain.errors import InputError
from mptrain.export.nodes import Nodes
from mptrain.export.tracing import Traced, Tracer

ML_DOMAIN = "ai.onnx.ml"
# The first operator sets that can split and match text, and look it up.
OPSETS = {"": 20, ML_DOMAIN: 2}

_DAY = r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_SECONDS = r"(:[0-5][0-9](\.[0-9]+)?)?"
_OFFSET = r"|[-+][0-9]{2}(:?[0-9]{2})?"
_CLOCK = r"[0-9]{1,9}:[0-5][0-9]"


def check_expressible(table: Table) -> None:
    if texts := [column.name for column in table.columns if column.kind == "text"]:
        raise InputError(
            f"--raw-columns cannot express the free text of {listed(texts)}, as ONNX has no "
            "operator that hashes words: export without it, or train with that column in --drop"
        )


def takes_text(column: Column) -> bool:
    return column.kind != "number" or bool(column.spelling and column.spelling.clock)


def _cases(text: str) -> list[str]:
    return [text, text.lower(), text.upper(), text.title(), text.capitalize()]


def _spellings(category: str) -> list[str]:
    """Those that a file is likely to have. A graph cannot fold any text as `predict` does."""
    texts = [*_cases(category), category.replace("_", " "), category.replace(" ", "_")]
    texts += [f" {category}", f"{category} ", category.rstrip("."), f"{category}."]
    value = spelling.number(category, ".")
    if value is not None and abs(value) < 2**53:
        texts += [str(value), str(value).removesuffix(".0")]
    return texts


class RawColumns:
    """Each column is an input of N cells, under its own name."""

    def __init__(self, add: Nodes, table: Table) -> None:
        self._add = add
        self._tracer = Tracer(add)
        self._table = table
        self._own_missing = listed_texts(table.missing)
        self._unread: list[str] = []  # Masks of the cells that are no date or time.

    def values(self) -> str:
        """N × columns of float64, as the export without raw columns takes them."""
        columns = [self._add("Unsqueeze", self._column(each), [1]) for each in self._table.columns]
        return self._add("Concat", *columns, axis=1)

    def spoiled(self, outputs: str, axes: int) -> str:
        """With NaN in the rows that have a cell which could not be read."""
        for mask in self._unread:
            rows = self._add("Unsqueeze", mask, list(range(1, axes)))
            outputs = self._add("Where", rows, float("nan"), outputs)
        return outputs

    def _column(self, column: Column) -> str:
        if column.kind == "category":
            return self._category(column)
        if column.kind == "date":
            return self._date(column)
        if column.spelling and column.spelling.clock:
            return self._time(column.name, column.spelling.clock)
        values = self._add("Cast", column.name, to=TensorProto.DOUBLE)
        codes = {spelling.number(text, ".") for text in self._own_missing}
        for code in sorted(code for code in codes if code is not None):
            is_code = self._add(
                "Equal", column.name, self._add("CastLike", np.float64(code), column.name)
            )
            values = self._add("Where", is_code, np.float64("nan"), values)
        return values

    def _looked_up(self, texts: str, known: dict[str, float], default: float) -> str:
        return self._add(
            "LabelEncoder",
            texts,
            domain=ML_DOMAIN,
            keys_strings=list(known),
            values_floats=list(known.values()),
            default_float=default,
        )

    def _missing_texts(self, more: set[str]) -> list[str]:
        texts = sorted(spelling.MISSING | self._own_missing | more)
        numbers = [text for code in sorted(self._own_missing) for text in _spellings(code)]
        return ["NaN", "NaT", " ", *(case for text in texts for case in _cases(text)), *numbers]

    def _category(self, column: Column) -> str:
        """`predict`'s own code says what each spelling means."""
        texts = [text for category in column.categories for text in _spellings(category)]
        texts = list(dict.fromkeys([*texts, *self._missing_texts(set())]))
        options = ReadOptions(missing=self._table.missing, not_missing=self._table.not_missing)
        cells = Cells(MemoryTable({column.name: texts}), options)
        places = places_among(cells.texts(0), column.categories).tolist()
        known = dict(zip(texts, places, strict=True))
        if not any(text.lower() == "none" for text in column.categories):
            known["None"] = np.nan  # What str() makes of a missing cell.
        return self._add("Cast", self._looked_up(column.name, known, -1.0), to=TensorProto.DOUBLE)

    def _checked(self, texts: str, pattern: str, stand_in: str) -> tuple[str, str]:
        """A mask of the cells that match, and the cells with a stand-in for all others."""
        add = self._add
        blanks = dict.fromkeys(self._missing_texts(spelling.NO_NUMBER), 1.0)
        is_blank = add("Greater", self._looked_up(texts, blanks, 0.0), 0.0)
        matches = add("RegexFullMatch", texts, pattern=pattern)
        self._unread.append(add("Not", add("Or", matches, is_blank)))
        known = add("And", matches, add("Not", is_blank))
        return known, add("Where", known, texts, self._text(stand_in))

    def _text(self, text: str) -> np.ndarray:
        return np.array(text, object)

    def _split(self, texts: str, delimiter: str, count: int, filler: str = "") -> list[str]:
        """The first parts of each text, of which `filler` stands in for any that are absent."""
        padded = self._add("StringConcat", texts, self._text((delimiter + filler) * count))
        parts = self._add("StringSplit", padded, delimiter=delimiter, more_outputs=1)
        return [self._add("Gather", parts, place, axis=1) for place in range(count)]

    def _numbers(self, texts: str, delimiter: str) -> list[Traced]:
        parts = self._split(texts, delimiter, 3, "0")
        casts = [self._add("Cast", part, to=TensorProto.DOUBLE) for part in parts]
        return [Traced(self._tracer, name) for name in casts]

    def _seconds(self, texts: str) -> Traced:
        hours, minutes, seconds = self._numbers(texts, ":")
        return hours * 3600 + minutes * 60 + seconds

    def _time(self, name: str, clock: str) -> str:
        add = self._add
        short = rf"{_CLOCK}(\.[0-9]+)?"
        known, texts = self._checked(name, f"{_CLOCK}{_SECONDS}|{short}", "0:00")
        if clock == "m:ss":
            with_hours = add("StringConcat", self._text("0:"), texts)
            texts = add("Where", add("RegexFullMatch", texts, pattern=short), with_hours, texts)
        return add("Where", known, self._seconds(texts).name, np.float64("nan"))

    def _date(self, column: Column) -> str:
        """ISO 8601. As in `predict`, a time's zone is passed over; older models go by UTC."""
        add = self._add
        zone = f"(Z{_OFFSET if column.spelling else ''})?"
        pattern = f"{_DAY}([T ]([01][0-9]|2[0-3]):[0-5][0-9]{_SECONDS}{zone})?"
        known, texts = self._checked(column.name, pattern, "1970-01-01")
        day, after_t = self._split(texts, "T", 2)
        day, after_space = self._split(day, " ", 2)
        time = add("StringConcat", self._text("0"), add("StringConcat", after_t, after_space))
        for zone_start in "Z+-":
            [time] = self._split(time, zone_start, 1)
        seconds = self._days(*self._numbers(day, "-")) * 86_400 + self._seconds(time)
        return add("Where", known, (seconds / 86_400).name, np.float64("nan"))

    def _days(self, year: Traced, month: Traced, day: Traced) -> Traced:
        """Since 1970. Counted from March, months repeat every 153 days and the leap day is last."""
        xp = self._tracer
        is_early = xp.less(month, 3)
        year = xp.where(is_early, year - 1, year)
        month = xp.where(is_early, month + 9, month - 3)
        leap_days = xp.floor(year / 4) - xp.floor(year / 100) + xp.floor(year / 400)
        return year * 365 + leap_days + xp.floor((month * 153 + 2) / 5) + day - 719_469
