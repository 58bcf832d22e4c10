"""The labels of a folder's photos, from a table with a column of their file names."""

import itertools
import logging
import re
from collections import Counter

import numpy as np

from mptrain.data.dataset import RawData
from mptrain.data.images.labels.columns import FLAGS, are_quantities, is_flags, label_columns
from mptrain.data.images.labels.groups import splitter_of
from mptrain.data.images.labels.lists import bracketed_items, split_cells, split_like
from mptrain.data.images.labels.rows import cells_of, match_files
from mptrain.data.images.listing import Listing
from mptrain.data.preprocessing import ReadOptions, TargetKind
from mptrain.data.tables.categories import codes_like_missing
from mptrain.data.tables.missing_codes import without_codes
from mptrain.data.tables.parsing.cells import Cells, listed_texts
from mptrain.data.tables.raw import folded, listed, tidy
from mptrain.data.tables.selection import Selection
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError

WHOLE_NUMBER = re.compile(r"-?\d+(\.0*)?")
NUMBER_LIST = re.compile(r"\d+(,\d+)*")
PLAIN_NUMBER = re.compile(r"[^\d<>≤≥]*\d[\d.,' ]*([eE][-+]?\d+)?[^\d+]*")
# Several numbers with spaces between them, unless they are groups of thousands.
SPACED_NUMBERS = re.compile(r"(?!\d{1,3}( \d{3})+$)\d+( \d+)+")

log = logging.getLogger("mptrain")


class LabelFile:
    """A table of labels, matched to a folder. `names` are the photos that it has labels for."""

    def __init__(self, listing: Listing, read_options: ReadOptions) -> None:
        photos = listing.images
        self.read_options = read_options
        wanted = [read_options.target] if read_options.target else []
        self.table = open_table(read_options.labels, wanted, read_options)
        self.where = self.table.where
        self.file_column, owners = match_files(self.table, listing)
        named = set(owners)
        if unlabelled := [name for name in photos if name not in named]:
            log.warning(
                f"left out {len(unlabelled):,} of {len(photos):,} images, which have no row in "
                f"{self.where}, such as {unlabelled[0]!r}"
            )
        if None in owners:
            # Rows of units, of totals or for the data set's other parts must not decide anything.
            self.table = Selection(self.table, np.flatnonzero([o is not None for o in owners]))
        self.cells = Cells(self.table, read_options)
        self.columns = label_columns(self.table, self.file_column, read_options)
        trained = read_options.trained
        classes = trained.labels.get("y", ()) if trained else ()
        self.known = {*read_options.label_names, *map(str, classes)}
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
            raw_data.target_columns = tuple(self.table.names[column] for column in self.columns)
            return
        labels = self._label_sets(names)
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

    def add_groups(self, raw_data: RawData, names: list[str]) -> None:
        """Give the data a splitter, if a column says which of those photos belong together."""
        others = sorted(set(range(len(self.table.names))) - {self.file_column, *self.columns})
        rows = [self.rows[name][0] for name in names]
        targets = np.asarray(raw_data.arrays["y"])
        classes = len(np.unique(targets)) if targets.dtype.kind == "U" else 0
        splitter = splitter_of(self.table, rows, others, classes, self.read_options)
        if splitter and raw_data.groups is not None:  # The data has several patches of each.
            splitter = splitter.among(raw_data.groups)._replace(
                rows=np.arange(len(raw_data.groups))
            )
        raw_data.splitter = splitter
        if self.read_options.split_by:
            # `eval` is not told which column is no label.
            raw_data.label_columns = ",".join(self.table.names[n] for n in self.columns)

    def _kind_of_numbers(self) -> TargetKind | None:
        """Return "numbers" if the labels are quantities, and None if they name classes."""
        if all(is_flags(self.table, column) for column in self.columns):
            return None
        if not all(map(self._is_numbers, self.columns)):
            return None
        column = self.columns[0]
        names = listed(self.table.names[n] for n in self.columns)
        texts = self._filled_texts(column)
        if len(self.columns) == 1 and all(map(WHOLE_NUMBER.fullmatch, texts)):
            values = self.cells.values(column, "number").values
            if not are_quantities(self.table.names[column], values[~np.isnan(values)]):
                log.info(f"{names} has whole values, taken as classes; --task regress overrides it")
                return None
        elif len(self.columns) == 1 and all(map(NUMBER_LIST.fullmatch, texts)):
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
        texts = self._filled_texts(column)
        # Ranges such as 20-29 name classes here, and "0 4 12" lists them.
        plain = list(filter(PLAIN_NUMBER.fullmatch, texts))
        if 2 * len(plain) <= len(texts) or any(map(SPACED_NUMBERS.fullmatch, texts)):
            return False
        readings = self.cells.readings(column, "number", True).values()
        return any((self.cells.blank(column) | ~np.isnan(each)).all() for each in readings)

    def _numbers(self) -> np.ndarray:
        """Return rows × columns, with NaN for a missing cell."""
        each = [
            without_codes(self.cells, column, self.cells.values(column, "number"), is_target=True)
            for column in self.columns
        ]
        return np.stack([found.values for found in each], 1)

    def _labelled_rows(self, owners: list[str]) -> dict[str, list[int]]:
        """Return each photo's rows. An empty cell is not missing: a photo may have no label."""
        if self.numbers is not None:
            missing = np.isnan(self.numbers).any(1).tolist()
        else:
            marks = self._missing_marks()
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

    def _missing_marks(self) -> set[str]:
        """Return the texts such as "n/a" that stand for no label, in lower case."""
        marks: set[str] = set()
        for column in self.columns:
            # NA is a class among EU and AS.
            classes = self.known or codes_like_missing(self.cells, column, is_target=True)
            marks.update(self.cells.taken_for_missing(column))
            marks.difference_update(classes)
        return ({mark.lower() for mark in marks} | listed_texts(self.read_options.missing)) - {""}

    def _label_sets(self, names: list[str]) -> list[list[str]]:
        """Return each photo's labels: from columns of 0 and 1, lists in cells, or several rows."""
        rows = [row for name in names for row in self.rows[name]]
        by_row: dict[int, list[str]] = {row: [] for row in rows}
        flags = len(self.columns) > 1 and all(is_flags(self.table, n) for n in self.columns)
        for column in self.columns:
            cells = cells_of(self.table, column)
            if flags:
                name = tidy(self.table.names[column])
                labels = {cell: [name] if FLAGS[cell.lower()] else [] for cell in set(cells)}
            else:
                labels = self._split({cells[row] for row in rows})
            for row in rows:
                by_row[row] += labels[cells[row]]
        spelt = self._spellings(Counter(label for own in by_row.values() for label in own))
        sets = (
            {spelt[label] for row in self.rows[name] for label in by_row[row]} for name in names
        )
        return [sorted(own - {""}) for own in sets]

    def _split(self, cells: set[str]) -> dict[str, list[str]]:
        if self.read_options.target_kind == "classes":
            return {cell: [self._only_item(cell)] for cell in cells}
        if self.known:
            return {cell: split_like(cell, self.known) for cell in cells}
        # Photos with several rows have one label in each.
        repeated = any(len(rows) > 1 for rows in self.rows.values())
        return split_cells(cells, self.kind == "label_sets" and not repeated, self.where)

    def _only_item(self, cell: str) -> str:
        items = bracketed_items(cell) or []
        return items[0] if len(items) == 1 and cell not in self.known else cell

    def _spellings(self, sizes: Counter[str]) -> dict[str, str]:
        """Return one spelling for Cat, cat and CAT: a model's, or the commonest. A and a differ."""
        usual: dict[str, str] = {}
        for label in (*sorted(self.known), *sorted(sizes, key=lambda own: (-sizes[own], own))):
            usual.setdefault(folded(label).rstrip("."), label)
        kept = {label for label in sizes if len(label) <= 2 or label in self.known}
        merged = {label: usual[folded(label).rstrip(".")] for label in sizes.keys() - kept}
        return merged | {label: label for label in kept}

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
