"""Decides, from a table's training rows, what becomes of each column."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.preprocessing import Label, ReadOptions
from mptrain.data.splits import Splitter, table_share
from mptrain.data.tables import notices, roles
from mptrain.data.tables.categories import check_category_names, learn_categories
from mptrain.data.tables.columns import LARGEST, Column, Kind, Spelling, Table
from mptrain.data.tables.features.fit import fit_features
from mptrain.data.tables.features.spec import MAX_IDS, RichFeatures
from mptrain.data.tables.features.text import has_words
from mptrain.data.tables.missing_codes import without_codes
from mptrain.data.tables.parsing.cells import Cells, Form
from mptrain.data.tables.parsing.forms import form_of
from mptrain.data.tables.raw import RawTable, Texts
from mptrain.data.tables.screening import exclusion
from mptrain.data.tables.screening.copies import is_copy
from mptrain.data.tables.screening.private import is_private
from mptrain.data.tables.selection import Selection
from mptrain.data.tables.targets import learn_targets
from mptrain.errors import InputError

# Phrases are texts, and no categories, if this share of them is in one row only.
MIN_UNIQUE_TEXTS = 0.1
MIN_TEXTS = 20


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
    raw_table = roles.without_weightless(raw_table, read_options)
    learner = _Learner(raw_table, read_options)
    columns = []
    values = []
    left_out = {}
    for index in learner.inputs:
        name = raw_table.names[index]
        if not name:
            if any(learner.cells.texts(index).distinct):
                left_out[index] = exclusion.UNNAMED
            continue
        raw_table.find(name, "")  # Refuses a name that two columns have.
        learnt = learner.learn_column(index)
        if isinstance(learnt, str):
            left_out[index] = learnt
            continue
        columns.append(learnt[0])
        values.append(learnt[1])
    names = raw_table.names
    reasons = {repr(names[n]) if names[n] else f"column {n + 1}": left_out[n] for n in left_out}
    if not columns:
        why = "".join(f"; {name} {reason}" for name, reason in list(reasons.items())[:3])
        raise InputError(f"{raw_table.where} has no column to learn from{why}")
    notices.report_left_out(reasons)
    notices.describe(columns, values)
    check_category_names(columns)
    targets = learner.target_columns()
    table = Table(
        tuple(columns),
        targets[0] if targets else None,
        missing=read_options.missing,
        not_missing=read_options.not_missing,
        headerless_width=None if raw_table.has_header else len(raw_table.names),
        features=learner.features(columns, values),
        more_targets=targets[1:],
        weight=learner.weight_column,
    )
    found = TableValues(table, values, weights=learner.weights, splitter=learner.splitter)
    found = found._replace(left_out=left_out)
    if read_options.bagged:
        found = found._replace(folds=learner.splitter.dealt(read_options.split_seed) % MAX_IDS)
    if learner.targets:
        return found._replace(targets=learner.targets.values, classes=learner.targets.classes)
    return found


class _Learner:
    """What the columns have in common: the flags, the targets and the split."""

    def __init__(self, raw_table: RawTable, read_options: ReadOptions) -> None:
        self.cells = Cells(raw_table, read_options)
        self._names = raw_table.names
        self._options = read_options
        self._rich = read_options.features == "rich"
        self._categorical = raw_table.find_all(read_options.categorical, "--categorical")
        self._numeric = raw_table.find_all(read_options.numeric, "--numeric")
        self._text = raw_table.find_all(read_options.text, "--text")
        kinds = {
            "--categorical": self._categorical,
            "--numeric": self._numeric,
            "--text": self._text,
        }
        for one, other in itertools.combinations(kinds, 2):
            if both := kinds[one] & kinds[other]:
                raise InputError(f"{self._names[min(both)]!r} is in both {one} and {other}")
        self._kept = raw_table.find_all(read_options.keep, "--keep").union(*kinds.values())

        self._target_indexes = raw_table.find_each(read_options.target, "--target")
        self.targets = learn_targets(self.cells, read_options)
        self._rows = self.targets.rows if self.targets else np.arange(raw_table.rows)
        unused = raw_table.find_all(read_options.drop, "--drop").union(self._target_indexes)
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
            self.weights = weights[self._rows]
        self.splitter = self._splitter(raw_table)
        count = len(self._rows)
        share = table_share(count) if read_options.val_split is None else read_options.val_split
        # For each of the rows that have a target, whether it is trained on.
        self._training = ~self.splitter.held_out(
            0 if read_options.bagged else share, read_options.split_seed
        )
        self._training_rows = self._rows[self._training]
        self._training_weights = None if self.weights is None else self.weights[self._training]

    def _splitter(self, raw_table: RawTable) -> Splitter:
        options = self._options
        rows = self._rows
        return Splitter(
            raw_table.places[rows] if isinstance(raw_table, Selection) else rows,
            self.targets.values if self.targets and self.targets.classes else None,
            roles.read_groups(self.cells, options.split_by, rows) if options.split_by else None,
            roles.read_times(self.cells, options.split_time, rows) if options.split_time else None,
        )

    def target_columns(self) -> tuple[Column, ...]:
        if not self.targets:
            return ()
        names = [self._names[index] for index in self._target_indexes]
        if self.targets.classes:
            return (Column(names[0], "category", spelling=self.targets.spellings[0]),)
        columns = []
        each = self.targets.values.reshape(len(self._rows), -1).T
        for name, values, spelling in zip(names, each, self.targets.spellings, strict=True):
            columns.append(self._measured(name, "number", values, spelling))
        return tuple(columns)

    def features(self, columns: list[Column], values: list[np.ndarray]) -> RichFeatures | None:
        if not self._rich:
            return None
        training = np.flatnonzero(self._training)
        return fit_features(columns, values, training, self._training_weights, self._options.bagged)

    def learn_column(self, index: int) -> tuple[Column, np.ndarray] | str:
        """The column with its values in the rows that have a target, or why it is left out."""
        told = index in self._categorical | self._numeric | self._text
        private = not told and is_private(self.cells, index)
        form = None if private else self._form(index)
        learnt = self._quantities(index, form) if form else self._words(index, private)
        if isinstance(learnt, str) or learnt[0].kind == "text":
            return learnt
        column, values = learnt
        if exclusion.is_constant(self._in_training(values)):
            return exclusion.CONSTANT
        # A lone input that decides the target is what the user wants to learn from.
        if index not in self._kept and len(self.inputs) > 1 and column.kind != "date":
            is_category = column.kind == "category"
            if any(is_copy(values, is_category, target) for target in self._each_target):
                return exclusion.COPY
        return learnt

    @functools.cached_property
    def _each_target(self) -> list[exclusion.Target]:
        if not self.targets:
            return []
        each = self.targets.values.reshape(len(self._rows), -1).T
        return [exclusion.Target(values, bool(self.targets.classes)) for values in each]

    def _words(self, index: int, private: bool) -> tuple[Column, np.ndarray] | str:
        """A column of texts or categories, as `learn_column` gives it."""
        name = self._names[index]
        distinct, codes = self.cells.texts(index)
        texts = Texts(distinct, self._with_target(codes))
        if self._is_text(index, texts):
            return Column(name, "text"), np.array(distinct, object)[texts.codes]
        target = next(iter(self._each_target), None)
        if index not in self._kept and (reason := exclusion.reason_for_texts(name, texts, target)):
            return reason
        exact = index in self._categorical
        column, values = learn_categories(
            self.cells, index, self._training_rows, exact, self._rich, private
        )
        return column, self._with_target(values)

    def _quantities(self, index: int, form: Form) -> tuple[Column, np.ndarray] | str:
        """A column of numbers, dates or times, as `learn_column` gives it."""
        name = self._names[index]
        found = self.cells.values(index, form)
        if form == "number" and index not in self._kept:
            values = self._with_target(found.values)
            target = next(iter(self._each_target), None)
            if reason := exclusion.reason_for_numbers(name, values, target, len(self.inputs) == 1):
                return reason
            if exclusion.are_labels(name, values):
                return self._words(index, private=False)
        if form == "number":
            rows = self._training_rows
            found = without_codes(self.cells, index, found, is_target=False, rows=rows)
        values = self._with_target(found.values)
        kind: Kind = "date" if form == "date" else "number"
        return self._measured(name, kind, values, found.spelling), values

    def _form(self, index: int) -> Form | None:
        if index in self._categorical or index in self._text:
            return None
        if index in self._numeric:
            return "number"
        remedy = "name the column in --categorical or --drop"
        return form_of(self.cells, index, remedy, "--numeric overrides it")

    def _is_text(self, index: int, texts: Texts) -> bool:
        if index in self._text:
            return True
        if not self._rich or index in self._categorical or len(texts.distinct) < MIN_TEXTS:
            return False
        sizes = np.bincount(texts.codes[texts.filled])
        if np.count_nonzero(sizes == 1) <= MIN_UNIQUE_TEXTS * sizes.sum():
            return False
        return has_words([texts.distinct[n] for n in spread(len(texts.distinct), 500)])

    def _with_target(self, column: np.ndarray) -> np.ndarray:
        return column if len(column) == len(self._rows) else column[self._rows]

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
