"""The labels of a folder's photos, from a table with a column of their file names."""

import logging
import re
from pathlib import Path, PurePosixPath

import numpy as np

from mptrain.data.dataset import RawData
from mptrain.data.listing import stem_of, suffix_of
from mptrain.data.preprocessing import IMAGE_SUFFIXES, ReadOptions
from mptrain.data.tables.raw import RawTable, folded, listed, tidy
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError

LABEL_COLUMNS = ("label", "labels", "class", "classes", "category", "tags", "target")
SEPARATORS = re.compile("[;|,]")
FLAGS = {"0": False, "0.0": False, "false": False, "no": False, "": False}
FLAGS |= {"1": True, "1.0": True, "true": True, "yes": True}

log = logging.getLogger("mptrain")


class LabelFile:
    """`names` are the photos that it has a row for."""

    def __init__(self, photos: list[str], read_options: ReadOptions) -> None:
        self.read_options = read_options
        wanted = [read_options.target] if read_options.target else []
        self.table = open_table(read_options.labels, wanted, read_options)
        self.where = self.table.where
        self.file_column, owners = _match_files(self.table, photos)
        self.rows: dict[str, list[int]] = {}
        for row, owner in enumerate(owners):
            if owner is not None:
                self.rows.setdefault(owner, []).append(row)
        self.names = [name for name in photos if name in self.rows]
        if unlabelled := [name for name in photos if name not in self.rows]:
            log.warning(
                f"left out {len(unlabelled):,} of {len(photos):,} images, which have no row in "
                f"{self.where}, such as {unlabelled[0]!r}"
            )
        if None in owners:
            # They may well be for the other parts of the data set.
            row = owners.index(None)
            log.info(
                f"{owners.count(None):,} rows of {self.where} name none of these images, such as "
                f"{_cells(self.table, self.file_column)[row]!r}"
            )

    def add_targets(self, raw_data: RawData, names: list[str]) -> None:
        """Give `y` a row for each of those photos."""
        options = self.read_options
        columns = self._label_columns()
        if options.task == "regress":
            raw_data.arrays["y"] = np.stack([self._numbers(n, names) for n in columns], 1)
            return
        labels = self._label_sets(columns, names)
        uneven = next((n for n, own in enumerate(labels) if len(own) != 1), None)
        several = any(len(own) > 1 for own in labels)
        if options.task == "multilabel" or (options.task is None and several):
            self._add_label_sets(raw_data, labels)
        elif uneven is None:
            raw_data.arrays["y"] = np.array([own[0] for own in labels])
        else:
            raise InputError(
                f"{self.where} gives {names[uneven]} {len(labels[uneven]) or 'no'} labels: "
                "give each image one, or train with --task multilabel"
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
            cells = _cells(self.table, column)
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
        if self.read_options.task == "classify":
            return None
        if any(map(SEPARATORS.search, cells)):
            return SEPARATORS
        known = self.read_options.label_names
        if self.read_options.task == "multilabel" and not any(" " in name for name in known):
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

    def _numbers(self, column: int, names: list[str]) -> np.ndarray:
        numbers = self.table.numbers(column)
        if numbers is None or not numbers.settled:
            raise InputError(
                f"the column {self.table.names[column]!r} of {self.where} must hold plain numbers"
            )
        if repeated := [name for name in names if len(self.rows[name]) > 1]:
            raise InputError(f"{self.where} has several rows for {repeated[0]}")
        return numbers.values[[self.rows[name][0] for name in names]]


def _cells(table: RawTable, column: int) -> list[str]:
    distinct, codes = table.texts(column).map(tidy)
    return [distinct[code] for code in codes.tolist()]


def _key(name: str) -> tuple[str, ...]:
    """A path's parts, however its slashes and letters are written, without an image's suffix."""
    text = tidy(name).replace("\\", "/").casefold()
    return PurePosixPath(stem_of(text) if suffix_of(text) in IMAGE_SUFFIXES else text).parts


def _match_files(table: RawTable, photos: list[str]) -> tuple[int, list[str | None]]:
    """The column that names the most photos, and the photo of each row."""
    by_name: dict[str, list[str]] = {}
    for photo in photos:
        by_name.setdefault(_key(photo)[-1], []).append(photo)

    def owners(cell: str) -> list[str]:
        """A row's path may have more folders in front than the photo's, or fewer."""
        parts = _key(cell)
        found = by_name.get(parts[-1], []) if parts else []
        found = [p for p in found if _key(p)[-len(parts) :] == parts[-len(_key(p)) :]]
        for narrower in (
            [p for p in found if suffix_of(p) == suffix_of(cell)],
            [p for p in found if _key(p) == parts],
        ):
            found = [p for p in found if p in narrower] or found
        return found

    def score(column: int) -> tuple[int, int]:
        """Row numbers may match names such as 1.jpg as well as the names themselves do."""
        texts = table.texts(column).distinct
        matching = [text for text in texts if owners(text)]
        with_suffix = sum(suffix_of(text) in IMAGE_SUFFIXES for text in matching)
        return with_suffix, len(matching) if table.names[column] else 0

    column = max(range(len(table.names)), key=score)
    if not any(score(column)):
        raise InputError(f"no column of {table.where} names the images, such as {photos[0]!r}")
    cells = _cells(table, column)
    _refuse_missing_header(table, column, owners(table.names[column]))
    found = list(map(owners, cells))
    for cell, own in zip(cells, found, strict=True):
        if len(own) > 1:
            raise InputError(f"{cell!r} in {table.where} could be {own[0]} or {own[1]}: add more")
    return column, [own[0] if own else None for own in found]


def _refuse_missing_header(table: RawTable, column: int, named: list[str]) -> None:
    if table.has_header and named and Path(table.names[column]).suffix:
        raise InputError(
            f"{table.where} seems to have no header, since its first line names {named[0]}: "
            "give --no-header"
        )
