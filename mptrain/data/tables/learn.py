"""Decides, from a table's training rows, what becomes of each column."""

import contextlib
from typing import NamedTuple

import numpy as np

from mptrain.data.preprocessing import Label, ReadOptions
from mptrain.data.splits import SplitKind, Splitter, table_share
from mptrain.data.tables import notices, roles
from mptrain.data.tables.categories import check_category_names, learn_categories
from mptrain.data.tables.columns import LARGEST, Column, Kind, Spelling, Table
from mptrain.data.tables.dependence.choice import Choice, as_told, choose_split
from mptrain.data.tables.dependence.evidence import Evidence, unread_column
from mptrain.data.tables.dependence.keys import row_keys
from mptrain.data.tables.features.fit import fit_features
from mptrain.data.tables.features.spec import MAX_IDS, RichFeatures
from mptrain.data.tables.missing_codes import without_codes
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.parsing.precedents import Precedents
from mptrain.data.tables.raw import RawTable
from mptrain.data.tables.screening import exclusion
from mptrain.data.tables.screening.copies import check_plain_copy, is_copy
from mptrain.data.tables.screening.readings import ColumnFlags, ColumnReader, Reading
from mptrain.data.tables.targets import learn_targets
from mptrain.errors import InputError


class TableValues(NamedTuple):
    """A table's rows as values, from which features are made."""

    table: Table
    values: list[np.ndarray]  # For each of the table's columns, a float64 or a text for each row.
    targets: np.ndarray | None = None  # Float64 to regress on, or int32 class numbers.
    classes: tuple[Label, ...] | None = None
    row_names: list[str] | None = None
    weights: np.ndarray | None = None
    splitter: Splitter | None = None
    folds: np.ndarray | None = None  # Of a bagged model's training rows.
    left_out: dict[int, str] | None = None  # Why each unused column is, by its place in the file.


def learn_table(raw_table: RawTable, read_options: ReadOptions) -> TableValues:
    learner = Learner(raw_table, read_options)
    columns, values = learner.columns()
    notices.describe(columns, list(map(notices.missing_cells, values)))
    return learner.finished(columns, values)


class Learner:
    """What the columns have in common: the flags, the targets and the split.

    A long table's sample comes with the `precedents` of its other rows.
    """

    def __init__(
        self, raw_table: RawTable, read_options: ReadOptions, precedents: Precedents | None = None
    ) -> None:
        raw_table = roles.without_weightless(raw_table, read_options)
        self.cells = Cells(raw_table, read_options, precedents=precedents)
        self._left_out: dict[int, str] = {}
        self._names = raw_table.names
        self._options = read_options
        self._rich = read_options.features == "rich"
        self._flags = ColumnFlags.of(raw_table, read_options)
        self._target_indexes = raw_table.find_each(read_options.target, "--target")
        self.targets = learn_targets(self.cells, read_options)
        self.rows = self.targets.rows if self.targets else np.arange(raw_table.rows)
        dropped = raw_table.find_all(read_options.drop, "--drop").difference(self._target_indexes)
        unused = dropped.union(self._target_indexes)
        for name, flag in (
            (read_options.weight, "--weight"),
            (read_options.split_by, "--split-by"),
        ):
            if name:
                index = raw_table.find(name, f"for {flag}")
                if index in self._target_indexes:
                    raise InputError(f"{self._names[index]!r} cannot be both --target and {flag}")
                unused.add(index)
        self.inputs = [index for index in range(len(self._names)) if index not in unused]

        self.weight_column: Column | None = None
        self.weights: np.ndarray | None = None
        if read_options.weight:
            index = raw_table.find(read_options.weight, "for --weight")
            weights, spelling = roles.read_weights(self.cells, index)
            self.weight_column = Column(self._names[index], "number", spelling=spelling)
            self.weights = weights[self.rows]
        self._each_target = self._targets_apart()
        told = roles.told_splitter(self.cells, read_options, self.rows, self.targets)
        target = next(iter(self._each_target), None)
        reader = ColumnReader(self.cells, self._flags, self.rows, target, self._rich)
        self.readings = reader.read_all(self.inputs)
        self.choice = self._split(told, dropped)
        self.splitter = self.choice.splitter
        count = len(self.rows)
        share = table_share(count) if read_options.val_split is None else read_options.val_split
        # For each of the rows that have a target, whether it is trained on.
        self._training = ~self.splitter.held_out(
            0 if read_options.bagged else share, read_options.split_seed
        )
        self._training_rows = self.rows[self._training]
        self._training_weights = None if self.weights is None else self.weights[self._training]

    def columns(self) -> tuple[list[Column], list[np.ndarray]]:
        """The columns that are used, and their values in the rows that have a target."""
        columns = []
        values = []
        for index in self.readings:
            learnt = self.learn_column(index)
            if isinstance(learnt, str):
                self._left_out[index] = learnt
                continue
            columns.append(learnt[0])
            values.append(learnt[1])
        names = self._names
        pairs = self._left_out.items()
        reasons = {repr(names[n]) if names[n] else f"column {n + 1}": why for n, why in pairs}
        if not columns:
            why = "".join(f"; {name} {reason}" for name, reason in list(reasons.items())[:3])
            raise InputError(f"{self.cells.raw_table.where} has no column to learn from{why}")
        notices.report_left_out(reasons)
        return columns, values

    def finished(self, columns: list[Column], values: list[np.ndarray]) -> TableValues:
        check_category_names(columns)
        options = self._options
        targets = self.target_columns()
        table = Table(
            tuple(columns),
            targets[0] if targets else None,
            missing=options.missing,
            not_missing=options.not_missing,
            headerless_width=None if self.cells.raw_table.has_header else len(self._names),
            features=self.features(columns, values),
            more_targets=targets[1:],
            weight=self.weight_column,
            split_by=self.split_column("groups"),
            split_time=self.split_column("time"),
        )
        splitter = self.splitter._replace(keys=row_keys(self.cells, columns, values, self.rows))
        found = TableValues(table, values, weights=self.weights, splitter=splitter)
        found = found._replace(left_out=self._left_out)
        if options.bagged:
            found = found._replace(folds=self.splitter.dealt(options.split_seed) % MAX_IDS)
        if self.targets:
            return found._replace(targets=self.targets.values, classes=self.targets.classes)
        return found

    def _targets_apart(self) -> list[exclusion.Target]:
        if not self.targets:
            return []
        each = self.targets.values.reshape(len(self.rows), -1).T
        return [exclusion.Target(values, bool(self.targets.classes)) for values in each]

    def _split(self, told: Splitter, dropped: set[int]) -> Choice:
        if self._options.split == "random":
            return Choice(as_told(told), {}, as_told(told), is_told=True)
        columns = [reading.evidence for reading in self.readings.values()]
        for index in sorted(dropped):
            with contextlib.suppress(InputError):  # It may be dropped because it is unreadable.
                columns.append(unread_column(self.cells, index, self.rows))
        targets = []
        for index, (values, is_classes) in zip(
            self._target_indexes, self._each_target, strict=True
        ):
            kind: Kind = "category" if is_classes else "number"
            targets.append(Evidence(index, self._names[index], kind, values.astype(float)))
        return choose_split(told, columns, targets)

    def split_column(self, kind: SplitKind) -> str | None:
        """The column that a model remembers. Stored runs, which count as random, have none."""
        is_remembered = self.splitter.kind == kind and self._options.split != "random"
        return self.splitter.column if is_remembered else None

    def target_columns(self) -> tuple[Column, ...]:
        if not self.targets:
            return ()
        names = [self._names[index] for index in self._target_indexes]
        if self.targets.classes:
            return (Column(names[0], "category", spelling=self.targets.spellings[0]),)
        columns = []
        each = self.targets.values.reshape(len(self.rows), -1).T
        for name, values, spelling in zip(names, each, self.targets.spellings, strict=True):
            columns.append(self._measured(name, "number", values, spelling))
        return tuple(columns)

    def features(self, columns: list[Column], values: list[np.ndarray]) -> RichFeatures | None:
        if not self._rich:
            return None
        training = np.flatnonzero(self._training)
        weights = self._training_weights
        options = self._options
        return fit_features(columns, values, training, weights, options.bagged, options.encoder)

    def learn_column(self, index: int) -> tuple[Column, np.ndarray] | str:
        """The column with its values in the rows that have a target, or why it is left out."""
        reading = self.readings[index]
        is_kept = index in self._flags.kept
        if reason := reading.left_out or (None if is_kept else self.choice.left_out.get(index)):
            return reason
        column, values = self._fitted(index, reading)
        if column.kind == "text":
            return column, values
        if exclusion.is_constant(self._in_training(values)):
            return exclusion.CONSTANT
        # A lone input that decides the target is what the user wants to learn from.
        if is_kept or len(self.inputs) == 1 or column.kind == "date" or not self._each_target:
            return column, values
        if column.kind == "number" and column.name != self.splitter.column:
            exclusion.refuse_group_counter(column.name, values, self._each_target[0])
        is_category = column.kind == "category"
        for place, target in zip(self._target_indexes, self._each_target, strict=True):
            if is_copy(values, is_category, target):
                check_plain_copy(column.name, values, self._names[place], target)
                return exclusion.COPY
        return column, values

    def _fitted(self, index: int, reading: Reading) -> tuple[Column, np.ndarray]:
        """The column as the training rows have it, and its values."""
        name = self._names[index]
        kind = reading.evidence.kind
        if found := reading.quantities:
            if reading.form == "number":
                rows = self._training_rows
                found = without_codes(self.cells, index, found, is_target=False, rows=rows)
            values = self._with_target(found.values)
            return self._measured(name, kind, values, found.spelling), values
        if kind == "text":
            distinct, codes = self.cells.texts(index)
            return Column(name, "text"), np.array(distinct, object)[self._with_target(codes)]
        exact = index in self._flags.categorical
        column, values = learn_categories(
            self.cells, index, self._training_rows, exact, self._rich, reading.is_private
        )
        return column, self._with_target(values)

    def _with_target(self, column: np.ndarray) -> np.ndarray:
        return column if len(column) == len(self.rows) else column[self.rows]

    def _in_training(self, values: np.ndarray) -> np.ndarray:
        return values if self._options.bagged else values[self._training]

    def _measured(
        self, name: str, kind: Kind, values: np.ndarray, spelling: Spelling | None
    ) -> Column:
        """A column with the mean and deviation of its values, given in the rows with a target."""
        known = self._in_training(values)
        weights = self._training_weights
        missing = np.isnan(known)
        marked = bool(missing.any())
        if marked:
            known = known[~missing]
            weights = None if weights is None else weights[~missing]
        if not len(known):
            return Column(name, kind, marked=marked, spelling=spelling)
        mean = float(np.average(known, weights=weights))
        squares = known - mean
        squares *= squares
        deviation = float(np.sqrt(np.average(squares, weights=weights)))
        if deviation <= max(1 / LARGEST, 1e-14 * abs(mean)):
            deviation = 1.0
        return Column(name, kind, mean, deviation, marked=marked, spelling=spelling)
