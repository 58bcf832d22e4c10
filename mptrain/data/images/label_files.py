"""The labels of a folder's photos, from a table with a column of their file names."""

import itertools
import logging
import re
import shlex

import numpy as np

from mptrain.data.dataset import RawData
from mptrain.data.images.label_rows import cells_of, match_files
from mptrain.data.preprocessing import ReadOptions, TargetKind
from mptrain.data.tables import notices
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.parsing.cells import Cells, listed_texts
from mptrain.data.tables.raw import folded, listed, tidy
from mptrain.data.tables.selection import Selection
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError

LABEL_COLUMNS = ("label", "labels", "class", "classes", "category", "tags", "target")
SEPARATORS = re.compile("[;|,]")
WHOLE_NUMBER = re.compile(r"-?\d+(\.0*)?")
NUMBER_LIST = re.compile(r"\d+(,\d+)*")
FLAGS = {"0": False, "0.0": False, "false": False, "no": False, "": False}
FLAGS |= {"1": True, "1.0": True, "true": True, "yes": True}

log = logging.getLogger("mptrain")


class LabelFile:
    """`names` are the photos that it has labels for."""

    def __init__(self, photos: list[str], read_options: ReadOptions) -> None:
        self.read_options = read_options
        wanted = [read_options.target] if read_options.target else []
        self.table = open_table(read_options.labels, wanted, read_options)
        self.where = self.table.where
        self.file_column, owners = match_files(self.table, photos)
        named = set(owners)
        if unlabelled := [name for name in photos if name not in named]:
            log.warning(
                f"left out {len(unlabelled):,} of {len(photos):,} images, which have no row in "
                f"{self.where}, such as {unlabelled[0]!r}"
            )
        if None in owners:
            # They may well be for the other parts of the data set.
            row = owners.index(None)
            log.info(
                f"{owners.count(None):,} rows of {self.where} name none of these images, such as "
                f"{cells_of(self.table, self.file_column)[row]!r}"
            )
            # A row of units or of totals must not decide how the labels are read.
            self.table = Selection(self.table, np.flatnonzero([o is not None for o in owners]))
        self.cells = Cells(self.table, read_options)
        self.columns = self._label_columns()
        self.kind = read_options.target_kind or self._kind_of_numbers()
        self.numbers = self._numbers() if self.kind == "numbers" else None
        self.rows = self._labelled_rows([owner for owner in owners if owner is not None])
        self.names = [name for name in photos if name in self.rows]

    def add_targets(self, raw_data: RawData, names: list[str]) -> None:
        """Give `y` a row for each of those photos."""
        if self.numbers is not None:
            if repeated := [name for name in names if len(self.rows[name]) > 1]:
                raise InputError(f"{self.where} has several rows for {repeated[0]}")
            raw_data.arrays["y"] = self.numbers[[self.rows[name][0] for name in names]]
            return
        labels = self._label_sets(self.columns, names)
        self._report_missing_marks(labels)
        uneven = next((n for n, own in enumerate(labels) if len(own) != 1), None)
        several = any(len(own) > 1 for own in labels)
        if self.kind == "label_sets" or (self.kind is None and several):
            self._add_label_sets(raw_data, labels)
        elif uneven is None:
            raw_data.arrays["y"] = np.array([own[0] for own in labels])
        else:
            raise InputError(
                f"{self.where} gives {names[uneven]} {len(labels[uneven]) or 'no'} labels: "
                "give each image one, or train with --task multilabel"
            )

    def _kind_of_numbers(self) -> TargetKind | None:
        """Labels that are all numbers are quantities, unless they could be numbers of classes."""
        if all(map(self._is_flags, self.columns)) or not all(map(self._is_numbers, self.columns)):
            return None
        column = self.columns[0]
        names = listed(self.table.names[n] for n in self.columns)
        texts = self._filled_texts(column)
        if len(self.columns) == 1:
            if all(map(WHOLE_NUMBER.fullmatch, texts)):
                log.info(f"{names} has whole values, taken as classes; --task regress overrides it")
                return None
            if all(map(NUMBER_LIST.fullmatch, texts)):
                text = next(text for text in texts if "," in text)
                raise InputError(
                    f"{self.cells.place(column, text)}, which can be a number or a list of labels: "
                    "give --task regress or --task multilabel"
                )
        log.info(f"took the numbers in {names} for quantities; --task overrides it")
        return "numbers"

    def _filled_texts(self, column: int) -> list[str]:
        return list(
            itertools.compress(self.cells.texts(column).distinct, ~self.cells.blank(column))
        )

    def _is_numbers(self, column: int) -> bool:
        if not self._filled_texts(column):
            return False
        readings = self.cells.readings(column, "number", glance=True).values()
        return any((self.cells.blank(column) | ~np.isnan(each)).all() for each in readings)

    def _numbers(self) -> np.ndarray:
        """Rows × columns, with NaN for a missing cell."""
        each = [self.cells.values(column, "number").values for column in self.columns]
        for column, values in zip(self.columns, each, strict=True):
            notices.report_missing_code(self.table.names[column], values)
        return np.stack(each, 1)

    def _labelled_rows(self, owners: list[str]) -> dict[str, list[int]]:
        """Each photo's rows. An empty cell is no missing label, since a photo may have none."""
        if self.numbers is not None:
            missing = np.isnan(self.numbers).any(1).tolist()
        else:
            marks = listed_texts(self.read_options.missing)
            by_row = zip(*(cells_of(self.table, column) for column in self.columns), strict=True)
            missing = [any(cell.lower() in marks for cell in row) for row in by_row]
        rows: dict[str, list[int]] = {}
        for row, owner in enumerate(owners):
            if not missing[row]:
                rows.setdefault(owner, []).append(row)
        if not rows:
            raise InputError(f"{self.where} gives no image a label")
        if left_out := sorted(set(owners) - rows.keys()):
            log.warning(
                f"left out {len(left_out):,} of {len(left_out) + len(rows):,} images, whose label "
                f"is missing in {self.where}, such as {left_out[0]!r}"
            )
        return rows

    def _report_missing_marks(self, labels: list[list[str]]) -> None:
        """NA may well be a class, so it stays one."""
        marks = spelling.MISSING - listed_texts(self.read_options.not_missing)
        if found := {label for own in labels for label in own if label.lower() in marks}:
            log.warning(
                f"took {min(found)!r} in {self.where} for a label: "
                f"--missing {shlex.quote(min(found))} leaves its images out"
            )

    def _label_columns(self) -> list[int]:
        table = self.table
        if self.read_options.target:
            return sorted(table.find_all(self.read_options.target, "--target"))
        others = [n for n, name in enumerate(table.names) if n != self.file_column and name]
        named = [n for n in others if folded(table.names[n]) in LABEL_COLUMNS]
        if len(named) == 1:
            return named
        if len(others) == 1 or (others and all(self._is_flags(n) for n in others)):
            return others
        if not others:
            raise InputError(f"{self.where} has the images' names, but no column of labels")
        raise InputError(
            f"--target must name the column of labels in {self.where}: "
            f"it has {listed(table.names[n] for n in others)}"
        )

    def _is_flags(self, column: int) -> bool:
        return all(tidy(text).lower() in FLAGS for text in self.table.texts(column).distinct)

    def _label_sets(self, columns: list[int], names: list[str]) -> list[list[str]]:
        """From a column of 0 and 1 for each label, lists in cells, or several rows for a photo."""
        by_row: list[list[str]] = [[] for _ in range(self.table.rows)]
        flags = len(columns) > 1 and all(map(self._is_flags, columns))
        for column in columns:
            cells = cells_of(self.table, column)
            separators = self._separators(column, cells)
            for own, cell in zip(by_row, cells, strict=True):
                if flags:
                    own += [self.table.names[column]] if FLAGS[cell.lower()] else []
                else:
                    own += separators.split(cell) if separators else [cell]
        sets = ({tidy(label) for row in self.rows[name] for label in by_row[row]} for name in names)
        return [sorted(own - {""}) for own in sets]

    def _separators(self, column: int, cells: list[str]) -> re.Pattern[str] | None:
        """A space separates labels only if that is asked for, since names have spaces too."""
        if self.read_options.target_kind == "classes":
            return None
        if text := next(filter(SEPARATORS.search, cells), None):
            if not self.kind:
                log.warning(
                    f"took {text[:60]!r} in {self.where} for a list of labels; "
                    "--task classify keeps each cell whole"
                )
            return SEPARATORS
        known = self.read_options.label_names
        if self.read_options.target_kind == "label_sets" and not any(" " in name for name in known):
            repeated = any(len(rows) > 1 for rows in self.rows.values())
            return None if repeated else re.compile(" ")
        return None

    def _add_label_sets(self, raw_data: RawData, labels: list[list[str]]) -> None:
        found = sorted({label for own in labels for label in own})
        known = self.read_options.label_names or tuple(found)
        if new := set(found) - set(known):
            raise InputError(f"{self.where} has the label {min(new)!r}, which training lacked")
        if not known:
            raise InputError(f"{self.where} gives no image a label")
        places = {label: place for place, label in enumerate(known)}
        raw_data.arrays["y"] = targets = np.zeros((len(labels), len(known)), np.float32)
        for row, own in zip(targets, labels, strict=True):
            row[[places[label] for label in own]] = 1
        raw_data.label_names = known
