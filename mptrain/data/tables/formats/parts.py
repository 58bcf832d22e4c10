"""A table that is stored as several files: a folder of them, or a pattern."""

import functools
import glob
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from mptrain.data.images.listing import RUN_FILES, suffix_of
from mptrain.data.paths import is_pattern, split_pattern
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.data.tables.chunking import ChunkSize, chunk_sizes
from mptrain.data.tables.faults import Origin
from mptrain.data.tables.formats.lakes import current_files
from mptrain.data.tables.raw import (
    MemoryTable,
    NoRows,
    Numbers,
    RawTable,
    Texts,
    check_density,
    check_width,
    factorize,
    folded,
    listed,
)
from mptrain.errors import InputError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".parquet", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
# Hidden files, Spark's _SUCCESS and _metadata, and the lock of a workbook that is open.
PASSED_OVER = (".", "_", "~$")
# Hive's layout keeps a column in the names of folders, such as year=2024.
PARTITION = re.compile(r"([^=]+)=(.*)")
DIGITS = re.compile(r"\d+")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"

log = logging.getLogger("mptrain")


def has_table_suffix(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(TABLE_SUFFIXES)


def is_several(path: Path) -> bool:
    return path.is_dir() or is_pattern(path)


def list_parts(source: Path) -> list[Path]:
    """The tables of a folder or a pattern, in natural order; none if it has images too."""
    parts = []
    try:
        for path in _candidates(source):
            if suffix_of(path.name) in IMAGE_SUFFIXES:
                return []
            if has_table_suffix(path):
                parts.append(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return sorted(set(_without_descriptions(parts)), key=_natural_order)


def _without_descriptions(paths: list[Path]) -> list[Path]:
    """The tables without the .json files that describe them. A numbered part is no description."""
    stems = {path.stem for path in paths if suffix_of(path.name) != ".json"}
    series = {DIGITS.sub("0", stem) for stem in stems}

    def is_part(path: Path) -> bool:
        is_numbered = path.stem not in stems and DIGITS.sub("0", path.stem) in series
        return suffix_of(path.name) != ".json" or is_numbered

    return list(filter(is_part, paths)) or paths


def _candidates(source: Path) -> Iterator[Path]:
    if source.is_dir():
        yield from _files_in(source, is_part=True)
    elif is_pattern(source):
        folder, pattern = split_pattern(source)
        for name in glob.iglob(pattern, root_dir=folder, recursive=True):
            path = folder / name
            matched = set(Path(name).parts) - set(Path(pattern).parts)
            if any(map(_is_passed_over, matched)):
                continue
            if path.is_dir():
                yield from _files_in(path, is_part=True)
            elif not _is_run(path.parent):
                yield path


def _is_passed_over(name: str) -> bool:
    is_partition = name.startswith("_") and "=" in name and not has_table_suffix(name)
    return name.startswith(PASSED_OVER) and not is_partition


def _is_run(folder: Path) -> bool:
    return all((folder / name).exists() for name in RUN_FILES)


def _files_in(folder: Path, is_part: bool) -> Iterator[Path]:
    """The folder's files. Partitions are searched for tables, and other subfolders for images."""
    if _is_run(folder):
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_passed_over(entry.name):
                continue
            if not entry.is_dir():
                if is_part or not has_table_suffix(entry.name):
                    yield Path(entry.path)
            elif not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(entry.path)):
                yield from _files_in(Path(entry.path), is_part and "=" in entry.name)


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """The key that sorts part-2 before part-10."""
    pieces = re.split(r"([0-9]{1,30})", str(path))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], str(path)


def _partitions(path: Path, source: Path) -> dict[str, str]:
    folder = source if source.is_dir() else split_pattern(source)[0]
    matches = (PARTITION.fullmatch(name) for name in path.relative_to(folder).parts[:-1])
    pairs = ((unquote(match[1]), unquote(match[2])) for match in matches if match)
    return {name: "" if text == NO_PARTITION else text for name, text in pairs}


def part_chunks(
    source: Path, read: Callable[[Path], Iterator[RawTable]], first: ChunkSize | None
) -> Iterator[RawTable]:
    """Yield the chunks that `read` gives of each file. Short ones are joined."""
    sizes = chunk_sizes(first)
    size = next(sizes)
    parts: list[Part] = []
    rows = 0
    example = None
    for part in _each_part(source, read):
        if example:
            _shared_names([example, part], str(source))
        parts.append(part)
        rows += part.table.rows
        if size.is_reached(rows, len(part.names)) or not part.table.is_whole:
            example = example or parts[0].among(np.arange(1))
            table = PartsTable(str(source), parts)
            table.is_whole = False
            yield table
            del table, part  # Or two chunks would be held while the next is read.
            size = next(sizes)
            parts = []
            rows = 0
    if parts:
        table = PartsTable(str(source), parts)
        table.is_whole = not example
        yield table
    elif not example:
        raise NoRows(f"no file of {source} has any rows")


def _each_part(source: Path, read: Callable[[Path], Iterator[RawTable]]) -> Iterator["Part"]:
    paths = current_files(list_parts(source))
    log.info(f"reading {len(paths):,} files of {source}: {listed(path.name for path in paths)}")
    for path in paths:
        try:
            if not path.stat().st_size:
                raise NoRows
            yield from map(
                functools.partial(Part, partitions=_partitions(path, source)), read(path)
            )
        except NoRows:
            log.info(f"passed over {path}, which has no rows")


class Part:
    """A file's own columns, and then those in its folders' names. Nameless ones are left out."""

    def __init__(self, table: RawTable, partitions: dict[str, str]) -> None:
        self.table = table
        self.constants = {name: text for name, text in partitions.items() if not table.has(name)}
        self.names = [*filter(None, table.names), *self.constants]

    def among(self, rows: np.ndarray) -> "Part":
        return Part(self.table.among(rows), self.constants)

    def column(self, name: str) -> tuple[RawTable, int]:
        """The table that has the column, and its index there."""
        if self.table.has(name):
            return self.table, self.table.find(name, "")
        cells = np.full(self.table.rows, self.constants.get(name), object)
        return MemoryTable({name: cells}), 0


class PartsTable(RawTable):
    """The rows of each part in turn. Columns are matched by name."""

    def __init__(self, where: str, parts: list[Part]) -> None:
        self.parts = parts
        self._own_names = _shared_names(parts, where)
        counts = [part.table.rows for part in parts]
        self._starts = np.cumsum(counts) - counts
        super().__init__(where, self._own_names, sum(counts))
        stored = sum(part.table.rows * len(part.names) for part in parts)
        check_density(self.rows, len(self.names), stored, where)
        first = parts[0].table
        aliases = dict(zip(first.names, first.aliases, strict=True))
        self.rename(self.names, [aliases.get(name, []) for name in self.names])
        self.continental = any(part.table.continental for part in parts)
        self.has_header = first.has_header
        self.omits_empty = all(part.table.omits_empty for part in parts)
        self.faults = {
            start + row: fault
            for start, part in zip(self._starts.tolist(), parts, strict=True)
            for row, fault in part.table.faults.items()
        }

    def _columns(self, index: int) -> Iterator[tuple[RawTable, int]]:
        return (part.column(self._own_names[index]) for part in self.parts)

    def _each(self, index: int, read: Callable[[RawTable, int], object]) -> list | None:
        """The result of `read` for that column of each part, or None if any part gives None."""
        found = []
        for table, own in self._columns(index):
            if (column := read(table, own)) is None:
                return None
            found.append(column)
        return found

    def numbers(self, index: int) -> Numbers | None:
        blocks = self._each(index, lambda table, own: table.numbers(own))
        return Numbers.joined(blocks) if blocks else None

    def iso_dates(self, index: int) -> np.ndarray | None:
        blocks = self._each(index, lambda table, own: table.iso_dates(own))
        return np.concatenate(blocks) if blocks else None

    def has_letters(self, index: int) -> np.ndarray | None:
        blocks = self._each(index, lambda table, own: table.has_letters(own))
        return np.concatenate(blocks) if blocks else None

    def is_boolean(self, index: int) -> bool:
        return any(table.is_boolean(own) for table, own in self._columns(index))

    def stores_utc(self, index: int) -> bool:
        return any(table.stores_utc(own) for table, own in self._columns(index))

    def may_nest(self, index: int) -> bool:
        return any(table.may_nest(own) for table, own in self._columns(index))

    def objects(self, index: int) -> Sequence[Any]:
        return [cell for table, own in self._columns(index) for cell in table.objects(own)]

    def texts(self, index: int) -> Texts:
        each: list[str] = []
        places = []
        for table, own in self._columns(index):
            distinct, codes = table.texts(own)
            places.append(codes + len(each))
            each += distinct
        distinct, codes = factorize(each)
        return Texts(distinct, codes[np.concatenate(places)])

    def among(self, rows: np.ndarray) -> RawTable:
        each = np.split(rows, np.searchsorted(rows, self._starts[1:]))
        triples = zip(self.parts, each, self._starts, strict=True)
        parts = [part.among(own - start) for part, own, start in triples if len(own)]
        return PartsTable(self.where, parts)

    def row_name(self, row: int) -> str:
        table, own = self._place(row)
        return table.row_name(own) + ("" if table.where == self.where else f" of {table.where}")

    def origin(self, row: int) -> Origin:
        table, own = self._place(row)
        return table.origin(own)._replace(file=table.where)

    def _place(self, row: int) -> tuple[RawTable, int]:
        place = int(np.searchsorted(self._starts, row, "right")) - 1
        return self.parts[place].table, row - int(self._starts[place])


def _shared_names(parts: list[Part], where: str) -> list[str]:
    """The names of all the parts' columns. Only a part that omits empty columns may lack some."""
    names = list(parts[0].names)
    owners = dict.fromkeys(map(folded, names), parts[0])
    for part in parts[1:]:
        added = [name for name in part.names if folded(name) not in owners]
        if len(added) == len(part.names):
            raise _other_table(parts[0], added, part)
        names += added
        owners |= dict.fromkeys(map(folded, added), part)
        check_width(names, where)
    for part in parts:
        known = set(map(folded, part.names))
        # A struct that is null in some rows of JSON has a column beside those of its fields.
        known |= {name.rpartition(".")[0] for name in known}
        absent = [name for name in names if folded(name) not in known]
        if absent and not part.table.omits_empty:
            raise _other_table(part, absent, owners[folded(absent[0])])
    return names


def _other_table(part: Part, absent: list[str], owner: Part) -> InputError:
    return InputError(
        f"{part.table.where} lacks {listed(absent)}, which {owner.table.where} has: "
        "name only the parts of one table, by a pattern or with --sheet"
    )


def is_label_table(labels: str | None) -> bool:
    """Whether --labels names a table, as opposed to an array."""
    return (labels or "").lower().endswith(TABLE_SUFFIXES)
