"""Reads a training table's columns as far as that can be done before the rows are split."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.columns import Kind
from mptrain.data.tables.dependence.evidence import Evidence, codes_of
from mptrain.data.tables.features.text import has_words
from mptrain.data.tables.parsing.cells import Cells, Form, Values
from mptrain.data.tables.parsing.forms import form_of
from mptrain.data.tables.raw import RawTable, Texts
from mptrain.data.tables.screening import exclusion
from mptrain.data.tables.screening.private import is_private
from mptrain.errors import InputError

# Phrases are texts, and no categories, if this share of them is in one row only.
MIN_UNIQUE_TEXTS = 0.1
MIN_TEXTS = 20


class ColumnFlags(NamedTuple):
    """The places of the columns that each flag names."""

    categorical: set[int]
    numeric: set[int]
    text: set[int]
    kept: set[int]  # Those of the other three too.

    @classmethod
    def of(cls, raw_table: RawTable, read_options: ReadOptions) -> "ColumnFlags":
        kinds = {
            f"--{key}": raw_table.find_all(getattr(read_options, key), f"--{key}")
            for key in ("categorical", "numeric", "text")
        }
        for one, other in itertools.combinations(kinds, 2):
            if both := kinds[one] & kinds[other]:
                raise InputError(f"{raw_table.names[min(both)]!r} is in both {one} and {other}")
        categorical, numeric, text = kinds.values()
        kept = raw_table.find_all(read_options.keep, "--keep")
        return cls(categorical, numeric, text, kept | categorical | numeric | text)


class Reading(NamedTuple):
    """What a column holds."""

    evidence: Evidence
    left_out: str | None = None  # The reason, if there is one.
    form: Form | None = None
    quantities: Values | None = None  # In all rows, if it has a form.
    is_private: bool = False


class ColumnReader:
    """Finds each column's kind, and whether it is left out. `rows` are those with a target."""

    def __init__(
        self,
        cells: Cells,
        flags: ColumnFlags,
        rows: np.ndarray,
        target: exclusion.Target | None,
        takes_texts: bool,
    ) -> None:
        self._cells = cells
        self._names = cells.raw_table.names
        self._flags = flags
        self._rows = rows
        self._target = target
        self._takes_texts = takes_texts

    def read_all(self, inputs: Sequence[int]) -> dict[int, Reading]:
        """Return the reading of each of those columns, unless it has neither a name nor a cell."""
        readings = {}
        for index in inputs:
            if name := self._names[index]:
                self._cells.raw_table.find(name, "")  # Refuses a name that two columns have.
                readings[index] = self._read(index, alone=len(inputs) == 1)
            elif any(self._cells.texts(index).distinct):
                nothing = np.full(len(self._rows), np.nan)
                readings[index] = self._reading(index, "category", nothing, exclusion.UNNAMED)
        return readings

    def _read(self, index: int, alone: bool) -> Reading:
        flags = self._flags
        told = index in flags.categorical | flags.numeric | flags.text
        private = not told and is_private(self._cells, index)
        form = None if private else self._form(index)
        if not form:
            return self._words(index)._replace(is_private=private)
        name = self._names[index]
        found = self._cells.values(index, form)
        values = self._with_target(found.values)
        reason = None
        if form == "number" and index not in flags.kept:
            reason = exclusion.reason_for_numbers(name, values, self._target, alone)
            if not reason and exclusion.are_labels(name, values):
                return self._words(index)
        reading = self._reading(index, "date" if form == "date" else "number", values, reason)
        return reading._replace(form=form, quantities=found)

    def _words(self, index: int) -> Reading:
        distinct, codes = self._cells.texts(index)
        texts = Texts(distinct, self._with_target(codes))
        if self._is_text(index, texts):
            return self._reading(index, "text", codes_of(texts), None)
        reason = None
        if index not in self._flags.kept:
            reason = exclusion.reason_for_texts(self._names[index], texts, self._target)
        return self._reading(index, "category", codes_of(texts), reason)

    def _reading(self, index: int, kind: Kind, values: np.ndarray, reason: str | None) -> Reading:
        return Reading(Evidence(index, self._names[index], kind, values, not reason), reason)

    def _form(self, index: int) -> Form | None:
        if index in self._flags.categorical or index in self._flags.text:
            return None
        if index in self._flags.numeric:
            return "number"
        remedy = "name the column in --categorical or --drop"
        return form_of(self._cells, index, remedy, "--numeric overrides it")

    def _is_text(self, index: int, texts: Texts) -> bool:
        if index in self._flags.text:
            return True
        may_be_text = self._takes_texts and index not in self._flags.categorical
        if not may_be_text or len(texts.distinct) < MIN_TEXTS:
            return False
        sizes = np.bincount(texts.codes[texts.filled])
        if np.count_nonzero(sizes == 1) <= MIN_UNIQUE_TEXTS * sizes.sum():
            return False
        return has_words([texts.distinct[n] for n in spread(len(texts.distinct), 500)])

    def _with_target(self, column: np.ndarray) -> np.ndarray:
        return column if len(column) == len(self._rows) else column[self._rows]
