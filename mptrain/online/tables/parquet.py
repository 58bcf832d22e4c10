"""Reads Parquet files through Arrow, whose buffers the kernel takes as they are."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet
from pyarrow import types

from mptrain.data.arrays.access import open_input
from mptrain.data.tables.parsing.zones import on_clock
from mptrain.data.tables.raw import MemoryTable, Numbers, RawTable, Texts, factorize
from mptrain.data.tables.typed import local_times, objects
from mptrain.errors import InputError
from mptrain.online.tables.cells import ColumnCells, StoredTable
from mptrain.online.tables.delimited import STREAMED
from mptrain.online.tables.layout import NO_WHOLE
from mptrain.online.tables.schema import Column
from mptrain.runtime.cpus import usable_cores

# Without it, a column's whole part of a row group would be held.
BUFFER_BYTES = 2**16
# Every chunk gets a copy of a dictionary, which grows with each text that is stored without a code.
MAX_DICTIONARY_BYTES = 2**17
CODE_BYTES = 2
# With fewer cores, Arrow's threads only take turns with the others.
MIN_THREADED_CORES = 4
PER_DAY = {"s": 86_400, "ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}


def _is_text(kind: Any) -> bool:
    return types.is_string(kind) or types.is_large_string(kind)


def _is_number(kind: Any) -> bool:
    return types.is_integer(kind) or types.is_float32(kind) or types.is_float64(kind)


def _is_plain(kind: Any) -> bool:
    if types.is_dictionary(kind):
        return _is_text(kind.value_type)
    others = (
        types.is_boolean,
        types.is_timestamp,
        types.is_date32,
        types.is_decimal,
        types.is_null,
    )
    return _is_text(kind) or _is_number(kind) or any(test(kind) for test in others)


def _coded_columns(about: Any) -> list[str]:
    """Return the columns of texts that are quicker to read as codes, by the first row group."""
    if not about.num_row_groups:
        return []
    group = about.row_group(0)
    return [
        column.path_in_schema
        for column in map(group.column, range(group.num_columns))
        if column.physical_type == "BYTE_ARRAY"
        and column.has_dictionary_page
        and column.data_page_offset - column.dictionary_page_offset <= MAX_DICTIONARY_BYTES
        and column.total_uncompressed_size <= MAX_DICTIONARY_BYTES + CODE_BYTES * column.num_values
    ]


def arrow_chunks(path: Path, is_read: Callable[[str], bool]) -> Iterator[RawTable] | None:
    """Return the chunks of some columns, or None if one of them is nested or of a rare type.

    A file that Arrow cannot open gives None too, so that the ordinary reader says what is wrong.
    """
    open_input(path).close()
    try:
        about = pyarrow.parquet.read_metadata(path)
        file = pyarrow.parquet.ParquetFile(
            path,
            metadata=about,
            read_dictionary=_coded_columns(about),
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
        )
    except (pyarrow.ArrowException, OSError):
        return None
    fields = [field for field in file.schema_arrow if is_read(field.name)]
    names = [field.name for field in fields]
    is_plain = all(_is_plain(field.type) for field in fields) and len(set(names)) == len(names)
    return (
        _chunks(file, names, str(path)) if names and is_plain and file.metadata.num_rows else None
    )


def _chunks(file: Any, names: list[str], where: str) -> Iterator[RawTable]:
    start = 0
    try:
        with file:
            threaded = usable_cores() >= MIN_THREADED_CORES
            for batch in file.iter_batches(STREAMED.rows(len(names)), None, names, threaded):
                table = ArrowTable(where, batch.schema.names, batch.columns)
                table.row_numbers = range(start, start + table.rows)
                table.is_whole = table.rows == file.metadata.num_rows
                start += table.rows
                yield table
    except (pyarrow.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot read {where}: {cause}") from None


def _bits(array: Any, buffer: int) -> np.ndarray:
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)
    return np.unpackbits(packed, bitorder="little")[array.offset :][: len(array)].view(bool)


def _values(array: Any, dtype: Any, result: Any, missing: float) -> np.ndarray:
    """Return an array's values as the type `result`. `to_numpy` would import pandas."""
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    values = values.astype(result, copy=False)
    return np.where(_bits(array, 0), values, result(missing)) if array.null_count else values


def _dtype(kind: Any) -> str:
    letter = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
    return f"{letter}{kind.byte_width}"


def _codes(array: Any) -> np.ndarray:
    """Return a dictionary array's indices. That of a null is the dictionary's length."""
    indices = array.indices
    return _values(indices, _dtype(indices.type), np.int32, len(array.dictionary))


def _text_cells(array: Any, codes: np.ndarray | None = None) -> ColumnCells:
    """Return the cells of an array of strings, or those of its `_codes`."""
    _, offsets, text = array.buffers()
    dtype = np.int32 if types.is_string(array.type) else np.int64
    bounds = np.frombuffer(offsets, dtype, array.offset + len(array) + 1)[array.offset :]
    if codes is not None:
        bounds = np.append(bounds, bounds[-1])
    bounds = bounds.astype(np.int32, copy=False)
    content = np.frombuffer(text or b"\0", np.uint8)
    return ColumnCells(text=content, starts=bounds[:-1], ends=bounds[1:], codes=codes)


class ArrowTable(StoredTable):
    """Columns of Arrow. One becomes Python's objects only if its texts are asked for."""

    def __init__(self, where: str, names: Sequence[str], arrays: Sequence[Any]) -> None:
        super().__init__(where, names, len(arrays[0]))
        self._arrays = arrays
        self._converted: dict[int, MemoryTable] = {}

    def stored_cells(self, index: int, column: Column) -> ColumnCells | None:
        array = self._arrays[index]
        kind = array.type
        if column.kind == "date" and column.form == "date":
            return self._dates(array, column)
        if _is_text(kind):
            return _text_cells(array)
        if types.is_dictionary(kind):
            return _text_cells(array.dictionary, _codes(array))
        if types.is_boolean(kind):
            codes = _bits(array, 1).astype(np.int32)
            if array.null_count:
                codes[~_bits(array, 0)] = 2
            return ColumnCells.of_texts(Texts(["False", "True", ""], codes))
        if column.kind == "text" or not _is_number(kind):
            return None
        if column.kind == "category" and types.is_integer(kind):
            return ColumnCells(wholes=_values(array, _dtype(kind), np.int64, NO_WHOLE))
        numbers = _values(array, _dtype(kind), np.float64, np.nan)
        if column.kind != "category":
            return ColumnCells(numbers=numbers)
        is_missing = np.isnan(numbers)
        if not (is_missing | (numbers == np.floor(numbers)) & (abs(numbers) < 2**24)).all():
            return None
        return ColumnCells(wholes=np.where(is_missing, NO_WHOLE, numbers).astype(np.int64))

    def _dates(self, array: Any, column: Column) -> ColumnCells | None:
        kind = array.type
        if types.is_date32(kind):
            return ColumnCells(numbers=_values(array, np.int32, np.float64, np.nan))
        if not types.is_timestamp(kind):
            return None
        days = _values(array, np.int64, np.float64, np.nan) / PER_DAY[kind.unit]
        if not kind.tz:
            return ColumnCells(numbers=days)
        spelling = column.spelling
        if not spelling or not (spelling.zone or len(spelling.offsets or ()) == 1):
            return None  # It is read by the clock of its own zone.
        return ColumnCells(numbers=on_clock(days, np.where(np.isnan(days), np.nan, 0), spelling))

    def _column(self, index: int) -> np.ndarray:
        array = self._arrays[index]
        kind = array.type
        if types.is_floating(kind):
            return _values(array, _dtype(kind), np.dtype(_dtype(kind)).type, np.nan)
        if types.is_integer(kind) and not array.null_count:
            return _values(array, _dtype(kind), np.dtype(_dtype(kind)).type, 0)
        try:
            if types.is_timestamp(kind):
                return self._times(array)
            return objects(array.to_pylist())
        except (ValueError, OverflowError, LookupError) as error:
            raise self._unreadable(index, error) from None

    def _times(self, array: Any) -> np.ndarray:
        ticks = _values(array, np.int64, np.int64, NO_WHOLE)
        moments = ticks.view(f"datetime64[{array.type.unit}]")
        return local_times(moments, array.type.tz) if array.type.tz else moments

    def _alone(self, index: int) -> MemoryTable:
        if index not in self._converted:
            self._converted[index] = MemoryTable(
                {self.names[index]: self._column(index)}, self.where
            )
        return self._converted[index]

    def numbers(self, index: int) -> Numbers | None:
        kind = self._arrays[index].type
        if _is_number(kind):
            return Numbers(_values(self._arrays[index], _dtype(kind), np.float64, np.nan))
        return self._alone(index).numbers(0) if types.is_decimal(kind) else None

    def iso_dates(self, index: int) -> np.ndarray | None:
        array = self._arrays[index]
        if types.is_dictionary(array.type):
            return _text_cells(array.dictionary, _codes(array)).iso_dates()
        return _text_cells(array).iso_dates() if _is_text(array.type) else None

    def is_boolean(self, index: int) -> bool:
        return types.is_boolean(self._arrays[index].type)

    def texts(self, index: int) -> Texts:
        array = self._arrays[index]
        if _is_text(array.type):
            return Texts.of(self._strings(index, array))
        if not types.is_dictionary(array.type):
            return self._alone(index).texts(0)
        used, codes = factorize(_codes(array).tolist())
        strings = [*self._strings(index, array.dictionary), ""]
        distinct, merged = factorize(map(strings.__getitem__, used))
        return Texts(distinct, merged[codes])

    def _strings(self, index: int, array: Any) -> list[str]:
        try:
            return [text or "" for text in array.to_pylist()]
        except ValueError as error:
            raise self._unreadable(index, error) from None

    def _unreadable(self, index: int, error: Exception) -> InputError:
        return InputError(f"cannot read column {self.names[index]!r} of {self.where}: {error}")

    def among(self, rows: np.ndarray) -> RawTable:
        if rows[-1] + 1 == len(rows):  # Taking rows would load Arrow's functions.
            arrays = [array.slice(0, len(rows)) for array in self._arrays]
        else:
            places = np.ascontiguousarray(rows, np.int64)
            buffers = [None, pyarrow.py_buffer(places)]
            indices = pyarrow.Array.from_buffers(pyarrow.int64(), len(rows), buffers)
            arrays = [array.take(indices) for array in self._arrays]
        some = ArrowTable(self.where, self.names, arrays)
        some.row_numbers = np.asarray(self.row_numbers)[rows]
        return some
