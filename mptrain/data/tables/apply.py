"""Reads a table as a model's own was read, matching columns and categories by name."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ID_SEPARATOR, Preprocessing, ReadOptions
from mptrain.data.tables.categories import Vocabulary
from mptrain.data.tables.chunking import CHUNK
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.dependence.given import given_splitter
from mptrain.data.tables.drift.check import NewColumn, check_drift
from mptrain.data.tables.drift.units import unit_drift
from mptrain.data.tables.faults import Reject
from mptrain.data.tables.learn import TableValues
from mptrain.data.tables.new_columns import Unseen, measures, new_column
from mptrain.data.tables.notices import missing_cells
from mptrain.data.tables.parsing.cells import Cells, read_ahead
from mptrain.data.tables.parsing.precedents import Precedents
from mptrain.data.tables.raw import RawTable, listed
from mptrain.data.tables.roles import read_weights
from mptrain.data.tables.targets import TargetGaps, class_numbers
from mptrain.errors import InputError

log = logging.getLogger("mptrain")


def apply_table(
    raw_table: RawTable, preprocessing: Preprocessing, read_options: ReadOptions
) -> TableValues:
    """The table's values. If targets are wanted, rows that lack one are left out."""
    reader = ModelReader(preprocessing, read_options)
    found = reader.values(raw_table)
    reader.finish()
    assert found
    return found


class ModelReader:
    """Reads the chunks of one table in turn. `again` yields them anew, unless it is a pipe."""

    def __init__(
        self,
        preprocessing: Preprocessing,
        read_options: ReadOptions,
        again: Callable[[], Iterator[RawTable]] | None = None,
    ) -> None:
        assert preprocessing.table
        self._table = table = preprocessing.table
        self._classes = preprocessing.labels.get("y")
        self._options = read_options
        self._wants_targets = bool(table.target) and "y" in read_options.wanted
        spellings = [column.spelling for column in table.columns if column.spelling]
        self._ways = {way for each in spellings for way in (each.decimal, each.date_order) if way}
        self._precedents = Precedents(again and read_ahead(lambda: map(self._surveyed, again())))
        self._vocabularies = [Vocabulary(column.categories) for column in table.columns]
        self._unseen = Unseen()
        self._target_gaps = {column.name: TargetGaps() for column in table.targets}
        self._checked_units: set[tuple[str, str | None]] = set()
        self._where = ""
        self._rows = 0
        self._kept_rows = 0
        self._gaps = 0

    def columns(self, raw_table: RawTable) -> tuple[Cells, list[NewColumn]]:
        """Return the next chunk's cells, and the model's columns in all its rows, unchecked."""
        cells = self._cells(raw_table)
        indexes = self._indexes(raw_table)
        cells.read_plainly([n for n, own in indexes if own.kind == "number"])
        pairs = zip(indexes, self._vocabularies, strict=True)
        return cells, [new_column(cells, *column, known) for column, known in pairs]

    def values(self, raw_table: RawTable) -> TableValues | None:
        """Return the next chunk's values, or None if targets are wanted and no row has them."""
        cells, columns = self.columns(raw_table)
        targets = self._targets(cells) if self._wants_targets else []
        weights = self._weights(cells) if self._wants_targets else None
        if not self._options.allow_drift:
            self._check_units(cells, [*columns, *targets])
        is_read = np.ones(raw_table.rows, bool)
        is_read[list(cells.faults)] = False
        is_kept = is_read.copy()
        for new in targets:
            index = raw_table.find(new.column.name, "")
            is_known = ~np.isnan(new.values[is_read])
            self._target_gaps[new.column.name].add(cells, index, is_known, self._named_classes)
            is_kept[is_read] &= is_known
        rows = np.flatnonzero(is_kept)
        kept = [_among(new, rows) for new in columns]
        if not (self._rows or self._options.allow_drift or self._options.spelling_only):
            measured = [] if self._classes else targets
            first = rows[: CHUNK.most_rows]
            check_drift([_among(new, first) for new in (*columns, *measured)], raw_table.where)
        self._account_for(cells, kept)
        if self._wants_targets:
            return self._scored(cells, kept, targets, weights, rows) if len(rows) else None
        # A rejected row gets a result too, which keeps the others in their places.
        return self._scored(cells, columns, [], None, np.arange(raw_table.rows))

    def finish(self) -> None:
        """Tell what was found in all the chunks."""
        if self._wants_targets:
            for gaps in self._target_gaps.values():
                gaps.report()
            if not self._kept_rows:
                raise InputError(f"no row of {self._where} has all its targets, and can be read")
        self._unseen.report(self._kept_rows)
        if self._gaps:
            log.info(f"filled {self._gaps:,} missing cells in {self._where}")

    def _cells(self, raw_table: RawTable) -> Cells:
        if not raw_table.has_header:
            raw_table.rename(names_by_place(raw_table, self._table, is_first=not self._where))
        self._where = raw_table.where
        # Only the first rows are held against training's distribution.
        options = replace(self._options, spelling_only=True) if self._rows else self._options
        return Cells(raw_table, options, self._ways, self._precedents)

    def _surveyed(self, raw_table: RawTable) -> Cells:
        cells = self._cells(raw_table)
        for column in (*self._table.columns, *self._table.targets):
            if column.spelling and column.spelling.unit and raw_table.has(column.name):
                cells.take_measure(raw_table.find(column.name, ""), column.spelling.unit)
        return cells

    def _indexes(self, raw_table: RawTable) -> list[tuple[int, Column]]:
        columns = self._table.columns
        absent = [column.name for column in columns if not raw_table.has(column.name)]
        if len(absent) > 1:
            raise InputError(f"{self._where} lacks columns that the model needs: {listed(absent)}")
        return [(raw_table.find(column.name, "for the model"), column) for column in columns]

    @property
    def _named_classes(self) -> list[str]:
        classes = self._classes or ()
        return [str(label) for label in classes if type(label) is not int]

    def _targets(self, cells: Cells) -> list[NewColumn]:
        """Return each target's numbers, or its class numbers, with NaN where a row lacks it."""
        found = []
        for column in self._table.targets:
            index = cells.raw_table.find(column.name, "with the targets")
            if self._classes:
                numbers = class_numbers(cells, index, self._classes, column.spelling)
                found.append(NewColumn(replace(column, spelling=None), numbers))
            else:
                found.append(measures(cells, index, column))
        return found

    def _weights(self, cells: Cells) -> np.ndarray | None:
        weight = self._table.weight
        if weight and cells.raw_table.has(weight.name):
            index = cells.raw_table.find(weight.name, "with the weights")
            return read_weights(cells, index, weight.spelling).values
        if weight and not self._rows:
            log.warning(f"{self._where} has no {weight.name!r}: all rows count alike")
        return None

    def _check_units(self, cells: Cells, columns: list[NewColumn]) -> None:
        """Refuse a currency or a percent sign that differs from training's."""
        changed = []
        for new in columns:
            if not new.column.spelling or (new.column.name, new.unit) in self._checked_units:
                continue
            has_size = abs(new.values) > 0
            drift = unit_drift(new.column, new.unit, new.values)
            if drift and self._options.on_rejects and (self._rows or self._options.spelling_only):
                index = cells.raw_table.find(new.column.name, "")
                cells.refuse(index, has_size, f"is unlike training, where it {drift.then}", "")
                self._precedents.units.pop(cells.key(index), None)
            elif drift:
                changed.append(new)
            elif has_size.any():
                self._checked_units.add((new.column.name, new.unit))
        check_drift(changed, self._where)

    def _account_for(self, cells: Cells, kept: list[NewColumn]) -> None:
        if cells.faults and self._options.on_rejects:
            rejects = []
            for row, (reason, column) in sorted(cells.faults.items()):
                line, text, file = cells.raw_table.origin(row)
                rejects.append(Reject(self._rows + row, line, column, reason, text, file))
            self._options.on_rejects(rejects)
        for new in kept:
            self._unseen.add(new)
            self._gaps += missing_cells(new.values)
        self._rows += cells.raw_table.rows
        self._kept_rows += len(kept[0].values)

    def _scored(
        self,
        cells: Cells,
        columns: list[NewColumn],
        each_target: list[NewColumn],
        weights: np.ndarray | None,
        rows: np.ndarray,
    ) -> TableValues:
        table = self._table
        values = [new.values for new in columns]
        targets = None
        if each_target and self._classes:
            targets = each_target[0].values[rows].astype(np.int32)
        elif each_target:
            targets = np.stack([new.values[rows] for new in each_target], 1)
        names = row_names(cells.raw_table, self._options.id_columns, rows)
        weights = None if weights is None else weights[rows]
        found = TableValues(table, values, targets, self._classes, names, weights)
        # Rows that are only predicted need no keys.
        if self._wants_targets or not table.target:
            is_first = self._kept_rows <= len(rows)
            splitter = given_splitter(cells, table, values, targets, rows, self._options, is_first)
            return found._replace(splitter=splitter)
        return found


def _among(new: NewColumn, rows: np.ndarray) -> NewColumn:
    return new if len(rows) == len(new.values) else new._replace(values=new.values[rows])


def names_by_place(raw_table: RawTable, table: Table, is_first: bool) -> list[str]:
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
    if is_first and not table.headerless_width:
        log.warning(f"took the columns of {raw_table.where} for {listed(names)}, in that order")
    return names


def row_names(
    raw_table: RawTable, id_columns: tuple[str, ...], rows: np.ndarray
) -> list[str] | None:
    if not id_columns:
        return None
    columns = []
    for name in id_columns:
        distinct, codes = raw_table.texts(raw_table.find(name, "for --id"))
        columns.append(list(map(distinct.__getitem__, codes[rows].tolist())))
    return list(map(ID_SEPARATOR.join, zip(*columns, strict=True))) if columns[1:] else columns[0]
