"""From a table to the arrays that engines take: first its values, then their features."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from mptrain.data import samples
from mptrain.data.arrays.access import Array, LazyArray, take
from mptrain.data.dataset import RawData
from mptrain.data.paths import Source, name_of
from mptrain.data.pipes import Pipe
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.tables.apply import ModelReader
from mptrain.data.tables.chunking import WHOLE, ChunkSize
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.continuation import continued, resumed
from mptrain.data.tables.drift.check import NewColumn, check_drift
from mptrain.data.tables.drift.learn import profiled
from mptrain.data.tables.features.encode import encode_rows
from mptrain.data.tables.features.vectors import EncodedTexts
from mptrain.data.tables.learn import TableValues
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import RawTable, listed
from mptrain.data.tables.source import open_table, table_chunks
from mptrain.errors import InputError
from mptrain.runtime.threads import map_blocks

# Features are made a block of rows at a time, so that they stay in the processor's cache.
BLOCK_FEATURES = 2**19
MIN_BLOCK_ROWS = 4096


class Features(LazyArray):
    """A table's features, which are made on demand, so that only shared memory holds them all."""

    def __init__(
        self,
        table: Table,
        values: Sequence[np.ndarray],
        folds: np.ndarray | None = None,
        training: bool = False,
    ) -> None:
        self.shape = (len(values[0]), 1, 1, table.width)
        self.dtype = np.dtype(np.float32)
        self._table = table
        self._values = values
        self.folds = folds
        self._inputs: list[Any] = list(values)
        for place, column in enumerate(table.features.columns if table.features else ()):
            if table.encoder and column.vector:
                texts = EncodedTexts(table.encoder, column.vector, values[place], training)
                self._inputs[place] = texts

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        step = max(MIN_BLOCK_ROWS, BLOCK_FEATURES // self.shape[-1])
        for own in self._inputs:
            if isinstance(own, EncodedTexts):
                own.prepare(ids % len(self))

        def fill_block(start: int) -> None:
            rows = ids[start : start + step] % len(self)
            block = [own[rows] for own in self._inputs]
            part = out[start : start + step, 0, 0]
            if self._table.features:
                part[...] = encode_rows(self._table.features, block)
            else:
                part[...] = self._table.encode(np.array(block).T)
            if self.folds is not None:
                part[:, -1] = self.folds[rows]

        map_blocks(fill_block, range(0, len(ids), step))


def open_training_table(source: Source, read_options: ReadOptions) -> RawTable:
    wanted = [read_options.target] if read_options.target else []
    return open_table(source, wanted, read_options)


def completed(found: TableValues, raw_table: RawTable, read_options: ReadOptions) -> TableValues:
    """What was learnt of a training table, with any earlier model's features, and with profiles."""
    if read_options.earlier and read_options.resumes:
        found = resumed(found, read_options.earlier, Cells(raw_table, read_options))
    elif read_options.earlier:
        found = continued(found, read_options.earlier)
    table = profiled(found.table, found.values, found.targets, bool(found.classes))
    return found._replace(table=table)


def training_arrays(found: TableValues, where: str) -> RawData:
    contents = _arrays(found, where, training=True)
    contents.classes = {"y": found.classes} if found.classes else {}
    return contents


def read_table_like(
    source: Source, preprocessing: Preprocessing, read_options: ReadOptions
) -> RawData:
    """More rows for a model, by the conventions of its training data and of `read_options`."""
    [found] = each_table_like(source, preprocessing, read_options, WHOLE)
    return found


def each_table_like(
    source: Source, preprocessing: Preprocessing, read_options: ReadOptions, first: ChunkSize | None
) -> Iterator[RawData]:
    """Yield the same a chunk at a time."""
    reader, chunks = model_chunks(source, preprocessing, read_options, first)
    for raw_table in chunks:
        found = reader.values(raw_table)
        if is_whole := raw_table.is_whole:
            reader.finish()
        del raw_table
        if found:
            contents = _arrays(found, name_of(source))
            contents.is_whole = is_whole
            yield contents
            del contents, found  # Or two chunks would be held while the next is read.
    if not is_whole:
        reader.finish()


def model_chunks(
    source: Source,
    preprocessing: Preprocessing,
    read_options: ReadOptions,
    first: ChunkSize | None = None,
    is_aligned: bool = True,
) -> tuple[ModelReader, Iterator[RawTable]]:
    """Return the chunks of more rows for a model, and the reader that takes each in turn.

    Unless results must be aligned with the rows, those of only empty cells go, as in training.
    """
    table = preprocessing.table
    assert table is not None
    headerless = bool(table.headerless_width) and not read_options.header_line
    read_options = replace(
        read_options,
        missing=",".join(filter(None, [table.missing, read_options.missing])),
        not_missing=",".join(filter(None, [table.not_missing, read_options.not_missing])),
        no_header=read_options.no_header or headerless,
        spelling_only=read_options.spelling_only or isinstance(source, Pipe),
    )
    wanted = [column.name for column in table.columns]
    # Whoever asks for no targets wants a result for each row, to set beside the input.
    keep_empty = "y" not in read_options.wanted
    needed = [*wanted, *read_options.id_columns]
    needed += [] if keep_empty else [column.name for column in table.targets]
    # In a file of one column, an empty row is a missing cell.
    keep_empty &= is_aligned or len(wanted) == 1

    def chunks(size: ChunkSize | None = None) -> Iterator[RawTable]:
        return table_chunks(source, wanted, read_options, keep_empty, size, needed)

    again = None if isinstance(source, Pipe) else chunks
    return ModelReader(preprocessing, read_options, again), chunks(first)


def _arrays(found: TableValues, where: str, training: bool = False) -> RawData:
    arrays: dict[str, Array] = {"x": Features(found.table, found.values, found.folds, training)}
    if found.targets is not None and found.classes:
        arrays["y"] = found.targets
    elif found.targets is not None:
        arrays |= samples.converted({"y": found.targets}, {}, where)
    return RawData(
        arrays,
        files=found.row_names,
        table=found.table,
        weights=found.weights,
        splitter=found.splitter,
    )


def features_of_array(
    array: Array, table: Table, read_options: ReadOptions, where: str
) -> np.ndarray:
    """The features of an array that has a value for each of a model's columns in each row."""
    if texts := [column.name for column in table.columns if column.kind == "text"]:
        raise InputError(f"{where} must be a table, since the model reads {listed(texts)} as text")
    if array.shape[1:] != (len(table.columns),) or array.dtype.kind not in "biuf" or not len(array):
        raise InputError(
            f"{where} must be a table, or rows of {len(table.columns)} numbers: "
            f"those of {listed(column.name for column in table.columns)}"
        )
    values = take(array, np.arange(len(array)))
    if np.isinf(values).any():
        raise InputError(
            f"{where} has an infinite value, in row {np.isinf(values).any(1).argmax()}"
        )
    columns = []
    for column, own in zip(table.columns, values.T, strict=True):
        if column.codes:
            own = np.where(np.isin(own, column.codes), np.nan, own)
        columns.append(own)
    if not read_options.allow_drift:
        pairs = zip(table.columns, columns, strict=True)
        # Bare values are in training's units.
        check_drift([NewColumn(column, own, _unit_of(column)) for column, own in pairs], where)
    return take(Features(table, columns), np.arange(len(values)))[:, 0, 0]


def _unit_of(column: Column) -> str | None:
    return column.spelling.unit if column.spelling else None
