"""What a column's cells mean. Where they could mean two things, the user is asked."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables import spelling
from mptrain.data.tables.columns import LARGEST, Kind
from mptrain.data.tables.raw import RawTable, Texts, tidy
from mptrain.errors import InputError

# With no more different whole numbers than this, a column with text in it holds categories.
FEW = 10
# A column is taken for text once this many of its different cells have given nothing else.
GLANCE = 200
WITH_UNIT = re.compile(r"[-+]?\d+([.,]\d+)? ?([^\d\s]{1,8})")


class _Spelling(NamedTuple):
    parse: Callable[[str, str], float | None]
    ways: dict[str, str]  # What `parse` is told, by the value of the flag that settles it.
    flag: str


SPELLINGS: dict[Kind, _Spelling] = {
    "number": _Spelling(spelling.number, {"point": ".", "comma": ","}, "--decimal"),
    "date": _Spelling(spelling.days, {"dmy": "dmy", "mdy": "mdy"}, "--date-order"),
}


class Cells:
    """A sheet's columns as values. NaN and "" stand for missing cells."""

    def __init__(self, raw_table: RawTable, read_options: ReadOptions) -> None:
        self.raw_table = raw_table
        self._told = {"number": read_options.decimal, "date": read_options.date_order}
        own = (read_options.missing or "").split(",")
        self._own_missing = {tidy(text).lower() for text in own} - {""}
        self._missing = spelling.MISSING | self._own_missing
        self._plain = functools.cache(raw_table.numbers)
        self._texts: dict[int, Texts] = {}
        self._parsed: dict[tuple[int, Kind], dict[str, np.ndarray]] = {}

    def texts(self, index: int) -> Texts:
        if index not in self._texts:
            tidied = self.raw_table.texts(index).map(tidy)
            self._texts[index] = tidied.map(lambda t: "" if t.lower() in self._missing else t)
        return self._texts[index]

    def kind(self, index: int, remedy: str) -> Kind:
        """`remedy` says how to have a doubtful column taken as text."""
        if self._plain(index) is not None:
            return "number"
        (distinct, codes), blank = self.texts(index), self._blank(index)
        counts = np.bincount(codes) * ~blank
        for kind in SPELLINGS:
            ways = self._ways(index, kind, glance=True)
            read = np.any([~np.isnan(values) for values in ways.values()], 0)
            if not ways or 2 * counts[read].sum() <= counts.sum():
                continue
            values = next(iter(ways.values()))[read]
            measured = kind == "date" or (values > np.floor(values)).any()
            mostly = read.sum() > FEW and counts[read].sum() >= 0.9 * counts.sum()
            if (read | blank).all() or measured or mostly:
                self._check(index, kind, read, f", or {remedy}")
                return kind
        units = [WITH_UNIT.fullmatch(text) for text in distinct[:GLANCE] if text]
        alike = len({unit and unit[2] for unit in units}) == 1
        if alike and units[0] and (len(units) > FEW or any(u and u[1] for u in units)):
            raise InputError(
                f"{self._place(index, units[0][0])}, a number with a unit: "
                f"take the units out, or {remedy}"
            )
        return "category"

    def values(self, index: int, kind: Kind) -> np.ndarray:
        values = self._plain(index) if kind == "number" else None
        if values is None:
            values = self._settled(index, kind)[self.texts(index).codes]
        elif self._own_missing:
            codes = [spelling.number(text, ".") for text in self._own_missing]
            values = np.where(np.isin(values, [c for c in codes if c is not None]), np.nan, values)
        if len(huge := np.flatnonzero(abs(values) > LARGEST)):
            text = self.texts(index).distinct[self.texts(index).codes[huge[0]]]
            raise InputError(
                f"{self._place(index, text)}, which is infinite or past {LARGEST:g}: "
                f"correct it, or give --missing={text}"
            )
        return values

    def _blank(self, index: int) -> np.ndarray:
        texts = self.texts(index).distinct
        return np.array([not text or text.lower() in spelling.NO_NUMBER for text in texts])

    def _ways(self, index: int, kind: Kind, glance: bool = False) -> dict[str, np.ndarray]:
        """The values of the distinct texts by each way of spelling, the most successful first."""
        (parse, ways, _), texts = SPELLINGS[kind], self.texts(index).distinct
        if glance and all(parse(t, way) is None for way in ways.values() for t in texts[:GLANCE]):
            return {}
        if (index, kind) not in self._parsed:
            each = {k: np.array([parse(t, way) for t in texts], float) for k, way in ways.items()}
            order = sorted(each, key=lambda way: np.isnan(each[way]).sum())
            self._parsed[index, kind] = {way: each[way] for way in order}
        return self._parsed[index, kind]

    def _fitting(self, index: int, kind: Kind, glance: bool = False) -> dict[str, np.ndarray]:
        """Those of the ways that read every cell."""
        ways, blank = self._ways(index, kind, glance), self._blank(index)
        return {way: values for way, values in ways.items() if (blank | ~np.isnan(values)).all()}

    def _settled(self, index: int, kind: Kind) -> np.ndarray:
        """A column speaks for itself if it can; else the flag does, else the other columns."""
        fitting, told = self._fitting(index, kind), self._told[kind]
        if not fitting:
            self._check(index, kind, ~np.isnan(next(iter(self._ways(index, kind).values()))))
        readings = list(fitting.values())
        with np.errstate(invalid="ignore"):
            differing = np.flatnonzero(abs(readings[0] - readings[-1]) > 0)
        if not len(differing):
            return readings[0]
        text = self.texts(index).distinct[differing[0]]
        if kind == "number" and not told and "." in text and not self.raw_table.continental:
            told = "comma" if self._habits(kind) == {"comma"} else "point"
        if len(habits := {told} if told else self._habits(kind)) != 1:
            _, ways, flag = SPELLINGS[kind]
            raise InputError(
                f"{self._place(index, text)}, which can be read in two ways: "
                f"give {' or '.join(f'{flag} {way}' for way in ways)}"
            )
        return fitting[habits.pop()]

    def _habits(self, kind: Kind) -> set[str]:
        """The ways that some column of the sheet insists on."""
        found = set()
        for index in range(len(self.raw_table.names)):
            if (plain := self._plain(index)) is not None:
                found |= (
                    {"point"} if kind == "number" and (plain > np.floor(plain)).any() else set()
                )
            elif len(fitting := self._fitting(index, kind, glance=True)) == 1:
                found |= fitting.keys()
        return found

    def _check(self, index: int, kind: Kind, read: np.ndarray, remedy: str = "") -> None:
        if len(unread := np.flatnonzero(~read & ~self._blank(index))):
            text = self.texts(index).distinct[unread[0]]
            raise InputError(
                f"{self._place(index, text)}, which is not a {kind} like the others: "
                f"correct it, or name it in --missing{remedy}"
            )

    def _place(self, index: int, text: str) -> str:
        distinct, codes = self.texts(index)
        row = np.argmax(codes == distinct.index(text)) + 1
        name = self.raw_table.names[index]
        return f"column {name!r} of {self.raw_table.where} has {text[:60]!r} in data row {row}"
