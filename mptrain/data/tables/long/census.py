"""Reads every row of a long table as its sample was read, and counts what the sample lacks."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from mptrain.data import samples
from mptrain.data.preprocessing import MAX_CLASSES, Label
from mptrain.data.tables.categories import Vocabulary, kept_categories, texts_for
from mptrain.data.tables.columns import Column
from mptrain.data.tables.missing_codes import shown
from mptrain.data.tables.new_columns import new_column
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import Texts
from mptrain.errors import InputError

# A column gains categories until it has so many. The sample has shown all that are common.
MAX_CATEGORIES = 2**17


class ColumnCensus:
    """One input column. A category's value is its place in a list that grows."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.gaps = 0
        self.vocabulary = Vocabulary(column.categories)
        self._counts = np.zeros(0, int)

    def values(self, cells: Cells, rows: np.ndarray) -> np.ndarray:
        """Return the next chunk's values in those rows, and count them."""
        column = self.column
        index = cells.raw_table.find(column.name, "")
        if column.kind == "category":
            distinct, codes = texts_for(cells, index, column)
            self.vocabulary.extend(distinct, MAX_CATEGORIES)
            values = self.vocabulary.places(distinct)[codes[rows]]
            listed = values[values >= 0].astype(np.intp)
            counts = np.bincount(listed, minlength=len(self.vocabulary.known))
            counts[: len(self._counts)] += self._counts
            self._counts = counts
        else:
            values = new_column(cells, index, column, self.vocabulary).values[rows]
        if column.kind != "text":
            self.gaps += int(np.isnan(values).sum())
        return values

    def counted(self, rich: bool) -> Column:
        """Return the column with the categories and the gaps of all rows."""
        column = replace(self.column, marked=self.gaps > 0)
        if column.kind != "category":
            return column
        pairs = zip(self.vocabulary.known, self._counts.tolist(), strict=True)
        counts = {text: count for text, count in pairs if count}
        return replace(column, categories=kept_categories(counts, rich))

    def recoding(self, column: Column) -> np.ndarray | None:
        """Return what `recoded` needs to give the values of that column, if they differ."""
        if column.kind != "category":
            return None
        return Vocabulary(column.categories).places(self.vocabulary.known)


def recoded(values: np.ndarray, places: np.ndarray | None) -> np.ndarray:
    if places is None:
        return values
    is_listed = values >= 0
    found = values.copy()
    found[is_listed] = places[values[is_listed].astype(np.intp)]
    return found


class ClassCensus:
    """A target's classes, which are the sample's and then any others in the order of their rows."""

    def __init__(self, column: Column, classes: Sequence[Label]) -> None:
        self._column = column
        self._first = tuple(classes)
        self._are_numbers = type(classes[0]) is int
        self._vocabulary = Vocabulary([str(label) for label in classes])

    def numbers(self, cells: Cells, index: int) -> np.ndarray:
        """Return each row's place among the classes so far, or NaN if it has no target."""
        if self._are_numbers:
            values = cells.values(index, "number", self._column.spelling).values
            if (is_broken := values % 1 > 0).any():
                raise InputError(
                    f"the target {self._column.name!r} has {shown(values[is_broken.argmax()])} in "
                    f"{cells.raw_table.row_name(int(is_broken.argmax()))}, among whole numbers "
                    "that were taken as classes: correct it, or give --task regress"
                )
            distinct, codes = np.unique(values, return_inverse=True)
            texts = Texts(["" if math.isnan(own) else str(int(own)) for own in distinct], codes)
        else:
            texts = cells.texts_among(index, self._vocabulary.known)
        self._vocabulary.extend(texts.distinct, MAX_CLASSES + 1)
        samples.classes_of(
            np.arange(len(self._vocabulary.known)), f"the target {self._column.name!r}"
        )
        return self._vocabulary.places(texts.distinct)[texts.codes]

    def sorted(self) -> tuple[tuple[Label, ...], np.ndarray]:
        """Return the classes, and the final number of each place that `numbers` has given."""
        known = self._vocabulary.known
        labels: Sequence[Label] = self._first
        if len(known) > len(labels):
            labels = list(map(int, known)) if self._are_numbers else known
        order = np.argsort(np.array(labels, object), kind="stable")
        return tuple(labels[place] for place in order), np.argsort(order).astype(np.int32)
