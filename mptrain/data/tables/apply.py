"""Reads a table as a model's own was read, matching columns and categories by name."""

import logging

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ID_SEPARATOR, Preprocessing, ReadOptions
from mptrain.data.tables.categories import places_among, texts_for
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.dependence.given import given_splitter
from mptrain.data.tables.drift.check import NewColumn, check_drift
from mptrain.data.tables.learn import TableValues
from mptrain.data.tables.notices import missing_cells
from mptrain.data.tables.parsing.cells import Cells, Form
from mptrain.data.tables.parsing.centuries import first_year_around
from mptrain.data.tables.raw import RawTable, listed
from mptrain.data.tables.roles import read_weights
from mptrain.data.tables.targets import known_rows, read_classes
from mptrain.errors import InputError

log = logging.getLogger("mptrain")


def apply_table(
    raw_table: RawTable, preprocessing: Preprocessing, read_options: ReadOptions
) -> TableValues:
    """The table's values. If targets are wanted, rows that lack one are left out."""
    table = preprocessing.table
    assert table is not None
    if not raw_table.has_header:
        raw_table.rename(_names_by_place(raw_table, table))
    absent = [column.name for column in table.columns if not raw_table.has(column.name)]
    if len(absent) > 1:
        raise InputError(f"{raw_table.where} lacks columns that the model needs: {listed(absent)}")
    indexes = [raw_table.find(column.name, "for the model") for column in table.columns]
    spellings = [column.spelling for column in table.columns if column.spelling]
    ways = {way for each in spellings for way in (each.decimal, each.date_order) if way}
    cells = Cells(raw_table, read_options, ways)

    rows = np.arange(raw_table.rows)
    targets = None
    target_columns: list[NewColumn] = []
    weights = None
    classes = preprocessing.labels.get("y")
    if table.target and "y" in read_options.wanted:
        index = raw_table.find(table.target.name, "with the targets")
        if classes:
            rows, targets, _, _ = read_classes(cells, index, classes, table.target.spelling)
        else:
            rows, target_columns = _regression_targets(cells, table)
            targets = np.stack([new.values for new in target_columns], 1)
        if table.weight and raw_table.has(table.weight.name):
            index = raw_table.find(table.weight.name, "with the weights")
            weights = read_weights(cells, index, table.weight.spelling).values[rows]
        elif table.weight:
            log.warning(f"{raw_table.where} has no {table.weight.name!r}: all rows count alike")

    columns = [
        _new_column(cells, index, column, rows)
        for column, index in zip(table.columns, indexes, strict=True)
    ]
    if not read_options.allow_drift:
        check_drift([*columns, *target_columns], raw_table.where)
    for new in columns:
        _report_unseen(new)
    values = [new.values for new in columns]
    if gaps := sum(map(missing_cells, values)):
        log.info(f"filled {gaps:,} missing cells in {raw_table.where}")
    names = _row_names(raw_table, read_options.id_column, rows)
    found = TableValues(table, values, targets, classes, names, weights)
    # Rows that are only predicted need no keys.
    if "y" in read_options.wanted or not table.target:
        splitter = given_splitter(cells, table, values, targets, rows, read_options)
        found = found._replace(splitter=splitter)
    return found


def column_values(cells: Cells, index: int, column: Column, rows: np.ndarray) -> np.ndarray:
    new = _new_column(cells, index, column, rows)
    _report_unseen(new)
    return new.values


def _new_column(cells: Cells, index: int, column: Column, rows: np.ndarray) -> NewColumn:
    if column.kind == "category":
        return _places(cells, index, column, rows)
    if column.kind == "text":
        distinct, codes = cells.texts(index)
        return NewColumn(column, np.array(distinct, object)[codes[rows]])
    new = _measures(cells, index, column)
    return new._replace(values=new.values[rows])


def _regression_targets(cells: Cells, table: Table) -> tuple[np.ndarray, list[NewColumn]]:
    """The rows that have every target, and the targets in those rows."""
    rows = np.arange(cells.raw_table.rows)
    each = []
    for column in table.targets:
        index = cells.raw_table.find(column.name, "with the targets")
        each.append(_measures(cells, index, column))
        rows = np.intersect1d(rows, known_rows(cells, index, ~np.isnan(each[-1].values)), True)
    return rows, [new._replace(values=new.values[rows]) for new in each]


def _names_by_place(raw_table: RawTable, table: Table) -> list[str]:
    """Names for the columns of a file without a header."""
    width = len(raw_table.names)
    if table.headerless_width:
        names = [str(place + 1) for place in range(table.headerless_width)]
        if width < len(names):
            targets = [column.name for column in table.targets]
            names = [name for name in names if name not in targets]
        wanted = f"the training file's {table.headerless_width}, with or without the target"
    else:
        names = [column.name for column in table.columns]
        wanted = f"a header, or just the model's {len(names)}: {listed(names)}"
    if width != len(names):
        raise InputError(f"{raw_table.where} has {width} columns and no names: it needs {wanted}")
    if not table.headerless_width:
        log.warning(f"took the columns of {raw_table.where} for {listed(names)}, in that order")
    return names


def _measures(cells: Cells, index: int, column: Column) -> NewColumn:
    """A column of numbers, dates or times."""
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


def _places(cells: Cells, index: int, column: Column, rows: np.ndarray) -> NewColumn:
    texts = texts_for(cells, index, column)
    places = places_among(texts, column.categories)[rows]
    unseen = sorted(set(texts.codes[rows][places < 0].tolist()))
    return NewColumn(column, places, unseen=[texts.distinct[code] for code in unseen])


def _report_unseen(new: NewColumn) -> None:
    if new.unseen:
        count = np.count_nonzero(new.values < 0)
        log.warning(
            f"{new.column.name!r} has an unseen category in {count:,} of {len(new.values):,} "
            f"rows: {listed(new.unseen)}"
        )


def _row_names(
    raw_table: RawTable, id_column: str | tuple[str, ...] | None, rows: np.ndarray
) -> list[str] | None:
    if not id_column:
        return None
    columns = []
    for name in (id_column,) if isinstance(id_column, str) else id_column:
        distinct, codes = raw_table.texts(raw_table.find(name, "for --id"))
        columns.append([distinct[code] for code in codes[rows].tolist()])
    return [ID_SEPARATOR.join(cells) for cells in zip(*columns, strict=True)]
