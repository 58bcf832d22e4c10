"""One of a model's columns, as new rows have it."""

import logging

import numpy as np
from msgspec.structs import replace

from mptrain.data.tables.categories import Vocabulary, texts_for
from mptrain.data.tables.columns import Column
from mptrain.data.tables.drift.check import NewColumn
from mptrain.data.tables.parsing.cells import Cells, Form
from mptrain.data.tables.parsing.centuries import first_year_around
from mptrain.data.tables.raw import MAX_NAMES_SHOWN, listed

# So many of a column's unseen categories are counted.
MAX_UNSEEN = 10_000

log = logging.getLogger("mptrain")


def column_values(cells: Cells, index: int, column: Column, rows: np.ndarray) -> np.ndarray:
    """Return the column's values in those rows, and warn of unseen categories."""
    new = new_column(cells, index, column, Vocabulary(column.categories))
    new = new._replace(values=new.values[rows])
    unseen = Unseen()
    unseen.add(new)
    unseen.report(len(rows))
    return new.values


def new_column(cells: Cells, index: int, column: Column, known: Vocabulary) -> NewColumn:
    if column.kind == "text":
        distinct, codes = cells.texts(index)
        return NewColumn(column, np.array(distinct, object)[codes])
    if column.kind != "category":
        return measures(cells, index, column)
    distinct, codes = texts_for(cells, index, column)
    places = known.places(distinct)
    unseen = [distinct[code] for code in np.flatnonzero(places < 0).tolist()]
    return NewColumn(column, places[codes], unseen=unseen)


def measures(cells: Cells, index: int, column: Column) -> NewColumn:
    """Return a column of numbers, dates or times."""
    trained = column.spelling
    form: Form = "number"
    if column.kind == "date":
        form = "date"
    elif trained and trained.clock:
        form = "time"
    if form == "date" and trained and not trained.first_year:
        # Training had whole years: two digits mean the year that is nearest to those.
        trained = replace(trained, first_year=first_year_around(column.mean))
    values, found = cells.values(index, form, trained, utc=trained is None)
    return NewColumn(column, values, found.unit)


class Unseen:
    """Counts the rows whose category a model does not know."""

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._texts: dict[str, dict[str, None]] = {}

    def add(self, new: NewColumn) -> None:
        if new.unseen and (count := int(np.count_nonzero(new.values < 0))):
            name = new.column.name
            self._rows[name] = self._rows.get(name, 0) + count
            texts = self._texts.setdefault(name, {})
            if len(texts) < MAX_UNSEEN:
                texts |= dict.fromkeys(new.unseen)

    def report(self, rows: int) -> None:
        for name, count in self._rows.items():
            texts = list(self._texts[name])
            shown = listed(texts)
            if len(texts) >= MAX_UNSEEN:
                shown = f"{listed(texts[:MAX_NAMES_SHOWN])} and thousands more"
            log.warning(f"{name!r} has an unseen category in {count:,} of {rows:,} rows: {shown}")
