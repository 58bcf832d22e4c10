"""Predictions as CSV, JSON or an array. All come in parts, so that memory is flat."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from mptrain.data.spreadsheet import as_text
from mptrain.errors import InputError
from mptrain.inference.predictor import check_one_size
from mptrain.runtime.files import write_whole

Columns = list[tuple[str, Sequence[Any] | np.ndarray]]


def write_csv(path: Path, parts: Iterable[Columns]) -> int:
    with write_whole(path) as file:
        return _write_rows(file, parts)


def _write_rows(file: BinaryIO, parts: Iterable[Columns]) -> int:
    text, count, header = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline=""), 0, None
    try:
        writer = csv.writer(text, lineterminator="\n")
        for columns in parts:
            names = [as_text(name) for name, _ in columns]
            if header is None:
                writer.writerow(header := names)
            if names != header:
                raise InputError("the images differ in size, so they do not fit one table")
            cells = (c if isinstance(c, np.ndarray) else map(as_text, c) for _, c in columns)
            writer.writerows(zip(*cells, strict=True))
            count += len(columns[0][1])
    finally:
        text.detach()
    return count


def print_columns(parts: Iterable[Columns], as_json: bool) -> None:
    if not as_json:
        _write_rows(sys.stdout.buffer, parts)
        return
    whole: dict[str, list[Any]] = {}
    for columns in parts:
        for name, cells in columns:
            whole.setdefault(name, []).extend(np.asarray(cells, object).tolist())
    print(json.dumps({"samples": len(next(iter(whole.values()))), **whole}))


def write_npy(path: Path, parts: Iterable[np.ndarray]) -> int:
    """The header is written again at the end: NumPy leaves room in it for the count to grow."""
    count, first = 0, None
    with write_whole(path) as file:
        for part in parts:
            first = part if first is None else first
            check_one_size(first, part)
            header = {"descr": "<f4", "fortran_order": False}
            count += len(part)
            file.seek(0)
            npy.write_array_header_1_0(file, header | {"shape": (count, *part.shape[1:])})
            file.seek(0, io.SEEK_END)
            file.write(np.ascontiguousarray(part, "<f4").data)
    return count
