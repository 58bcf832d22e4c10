"""A table's columns as texts, and the refusal of cells that cannot be read."""

from collections.abc import Collection

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.faults import BadCell, Fault
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.raw import RawTable, Texts, tidy


def listed_texts(option: str | None) -> set[str]:
    return {tidy(text).lower() for text in (option or "").split(",")} - {""}


class TextCells:
    """An empty text stands for a missing cell."""

    def __init__(self, raw_table: RawTable, read_options: ReadOptions) -> None:
        self.raw_table = raw_table
        # Where rows may be rejected: what is first found wrong with each.
        self.faults = dict(raw_table.faults)
        self._options = read_options
        self._own_missing = listed_texts(read_options.missing)
        self._missing = spelling.MISSING - listed_texts(read_options.not_missing)
        self._missing |= self._own_missing
        self._texts: dict[int, Texts] = {}

    def texts(self, index: int) -> Texts:
        if index not in self._texts:
            self._texts[index] = self._blanked(index, ())
        return self._texts[index]

    def texts_among(self, index: int, known: Collection[str]) -> Texts:
        """The texts, in which a word such as NA is not missing if it is one of the `known`."""
        spared = self._missing.intersection(map(str.lower, known)) - self._own_missing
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

    def place(self, index: int, text: str) -> str:
        distinct, codes = self.texts(index)
        row = self.raw_table.row_name(int(np.argmax(codes == distinct.index(text))))
        name = self.raw_table.names[index]
        return f"column {name!r} of {self.raw_table.where} has {text[:60]!r} in {row}"

    def refuse(self, index: int, is_bad: np.ndarray, what: str, message: str) -> None:
        """Raise the message for the first of those rows, or else reject them all.

        `what` says what is wrong, after a cell's text: "is not a number".
        """
        distinct, codes = self.texts(index)
        name = self.raw_table.names[index]
        for row in np.flatnonzero(is_bad).tolist():
            reason = f"{distinct[codes[row]][:60]!r} {what}"
            if not self._options.on_rejects:
                raise BadCell(message, reason, row, name)
            self.faults.setdefault(row, Fault(reason, name))
