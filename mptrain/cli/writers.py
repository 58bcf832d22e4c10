"""Predictions as CSV or JSON. They come in parts, so that memory is flat."""

import io
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mptrain.cli.common import shown
from mptrain.data.spreadsheet import as_text, write_rows
from mptrain.errors import InputError
from mptrain.inference.requests import Columns
from mptrain.runtime.files import write_whole


class _BorrowedText(io.TextIOWrapper):
    """Leaves its file open. Detaching would fail on a full disk, and stdout would be closed."""

    def close(self) -> None:
        pass


def write_csv(path: Path, parts: Iterable[Columns]) -> int:
    with write_whole(path) as file:
        return _write_rows(file, parts)


def _for_terminal(cell: Any) -> Any:
    return shown(as_text(cell)) if isinstance(cell, str) else cell


def _write_rows(file: BinaryIO, parts: Iterable[Columns]) -> int:
    guard: Callable[[Any], Any] = _for_terminal if file.isatty() else as_text
    text = _BorrowedText(file, "utf-8", "surrogateescape", newline="")
    count = 0
    header = None
    try:
        for columns in parts:
            names = [guard(name) for name, _ in columns]
            if header is None:
                header = names
                write_rows(text, [header])
            if names != header:
                raise InputError("the images differ in size, so they do not fit one table")
            cells = (own if isinstance(own, np.ndarray) else map(guard, own) for _, own in columns)
            write_rows(text, zip(*cells, strict=True))
            count += len(columns[0][1])
    finally:
        text.flush()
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
