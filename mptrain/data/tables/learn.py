"""Decides, from a table's training rows, what becomes of each column."""

from typing import NamedTuple

import numpy as np

from mptrain.data.preprocessing import Label, ReadOptions
from mptrain.data.splits import held_out, table_share
from mptrain.data.tables import exclusion, notices
from mptrain.data.tables.categories import learn_categories
from mptrain.data.tables.cells import Cells, Form
from mptrain.data.tables.columns import LARGEST, Column, Kind, Spelling, Table
from mptrain.data.tables.forms import form_of
from mptrain.data.tables.raw import RawTable, Texts, listed
from mptrain.data.tables.targets import Targets, learn_targets
from mptrain.errors import InputError


class TableValues(NamedTuple):
    """A table's rows as values, from which `Table.encode` makes features."""

    table: Table
    values: list[np.ndarray]  # For each of the table's columns, a float64 for each row.
    targets: np.ndarray | None = None  # Float64 to regress on, or int32 class numbers.
    classes: tuple[Label, ...] | None = None
    row_names: list[str] | None = None


def learn_table(raw_table: RawTable, read_options: ReadOptions) -> TableValues:
    learner = _Learner(raw_table, read_options)
    columns = []
    values = []
    left_out = {}
    for index in learner.inputs:
        name = raw_table.names[index]
        if not name:
            if any(learner.cells.texts(index).distinct):
                left_out[f"column {index + 1}"] = exclusion.UNNAMED
            continue
        raw_table.find(name, "")  # Refuses a name that two columns have.
        learnt = learner.learn_column(index)
        if isinstance(learnt, str):
            left_out[repr(name)] = learnt
            continue
        columns.append(learnt[0])
        values.append(learnt[1])
    if not columns:
        why = "".join(f"; {name} {reason}" for name, reason in list(left_out.items())[:3])
        raise InputError(f"{raw_table.where} has no column to learn from{why}")
    notices.report_left_out(left_out)
    notices.describe(columns, values)
    table = Table(
        tuple(columns),
        learner.target_column(),
        missing=read_options.missing,
        not_missing=read_options.not_missing,
        headerless_width=None if raw_table.has_header else len(raw_table.names),
    )
    if targets := learner.targets:
        return TableValues(table, values, targets.values, targets.classes)
    return TableValues(table, values)


class _Learner:
    """What the columns have in common: the flags, the targets and the split."""

    def __init__(self, raw_table: RawTable, read_options: ReadOptions) -> None:
        self.cells = Cells(raw_table, read_options)
        self._names = raw_table.names
        unused = raw_table.find_all(read_options.drop, "--drop")
        self._categorical = raw_table.find_all(read_options.categorical, "--categorical")
        self._numeric = raw_table.find_all(read_options.numeric, "--numeric")
        if both := self._categorical & self._numeric:
            raise InputError(f"{self._names[min(both)]!r} is in both --categorical and --numeric")
        self._kept = raw_table.find_all(read_options.keep, "--keep")
        self._kept |= self._categorical | self._numeric

        self.targets: Targets | None = None
        self._rows = np.arange(raw_table.rows)
        classes = None
        if read_options.target:
            self._target_index = index = raw_table.find(read_options.target, "for --target")
            unused.add(index)
            task = read_options.task or ("regress" if index in self._numeric else None)
            self.targets = learn_targets(self.cells, index, task, index in self._categorical)
            self._rows = self.targets.rows
            classes = self.targets.values if self.targets.classes else None
        elif read_options.task != "autoencode":
            raise InputError(
                f"--target must name the column to predict: one of {listed(self._names)}"
            )
        self.inputs = [index for index in range(len(self._names)) if index not in unused]

        count = len(self._rows)
        share = table_share(count) if read_options.val_split is None else read_options.val_split
        # For each of the rows that have a target, whether it is trained on.
        self._training = ~held_out(count, classes, share, read_options.split_seed)

    def target_column(self) -> Column | None:
        if not self.targets:
            return None
        name = self._names[self._target_index]
        if self.targets.classes:
            return Column(name, "category", spelling=self.targets.spelling)
        notices.report_missing_code(name, self.targets.values)
        training = self.targets.values[self._training]
        return _measured(name, "number", training, self.targets.spelling)

    def learn_column(self, index: int) -> tuple[Column, np.ndarray] | str:
        """The column with its values in the rows that have a target, or why it is left out."""
        name = self._names[index]
        form = self._form(index)
        doubted = index not in self._kept
        target = self.targets and exclusion.Target(self.targets.values, bool(self.targets.classes))
        if form is None:
            distinct, codes = self.cells.texts(index)
            texts = Texts(distinct, self._with_target(codes))
            if doubted and (reason := exclusion.reason_for_texts(name, texts, target)):
                return reason
            exact = index in self._categorical
            column, values = learn_categories(self.cells, index, self._rows[self._training], exact)
            values = self._with_target(values)
            training = values[self._training]
        else:
            values, spelling = self.cells.values(index, form)
            values = self._with_target(values)
            if form == "number":
                alone = len(self.inputs) == 1
                if doubted and (
                    reason := exclusion.reason_for_numbers(name, values, target, alone)
                ):
                    return reason
                notices.report_missing_code(name, values)
            training = values[self._training]
            column = _measured(name, "date" if form == "date" else "number", training, spelling)
        return exclusion.CONSTANT if exclusion.is_constant(training) else (column, values)

    def _form(self, index: int) -> Form | None:
        if index in self._categorical:
            return None
        if index in self._numeric:
            return "number"
        remedy = "name the column in --categorical or --drop"
        return form_of(self.cells, index, remedy, "--numeric overrides it")

    def _with_target(self, column: np.ndarray) -> np.ndarray:
        return column if len(column) == len(self._rows) else column[self._rows]


def _measured(name: str, kind: Kind, values: np.ndarray, spelling: Spelling | None) -> Column:
    missing = np.isnan(values)
    marked = bool(missing.any())
    known = values[~missing] if marked else values
    mean = float(known.mean()) if len(known) else 0.0
    deviation = float(known.std()) if len(known) else 0.0
    if deviation <= max(1 / LARGEST, 1e-14 * abs(mean)):
        deviation = 1.0
    return Column(name, kind, mean, deviation, marked=marked, spelling=spelling)
