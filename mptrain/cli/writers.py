"""Tables of results as CSV, JSON lines or Parquet. They come in parts, so that memory is flat."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from mptrain.cli.cell_texts import BLOCK_CELLS, csv_cell, csv_cells, each_block, json_rows
from mptrain.cli.common import shown
from mptrain.data.spreadsheet import as_text
from mptrain.errors import InputError
from mptrain.inference.requests import Columns
from mptrain.runtime.files import write_whole

Form = Literal["csv", "jsonl", "parquet"]
FORMS: dict[str, Form] = {".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
# Of output that is held back, so much stays in memory.
MAX_HELD_BYTES = 2**20

Write = Callable[[Columns], None]


def form_of(path: Path | None) -> Form:
    return FORMS.get(path.suffix.lower(), "csv") if path else "csv"


def write_table(path: Path | None, parts: Iterable[Columns], form: Form | None = None) -> int:
    """Write a file in the form of its suffix, or else print CSV. Returns the number of rows."""
    with output_file(path) as file, table_writer(file, form or form_of(path)) as write:
        return write_parts(write, parts)


def write_csv(path: Path, parts: Iterable[Columns]) -> int:
    return write_table(path, parts, "csv")


def write_parts(write: Write, parts: Iterable[Columns]) -> int:
    count = 0
    for columns in parts:
        write(columns)
        count += len(columns[0][1])
        del columns  # Or two parts would be held while the next is made.
    return count


@contextmanager
def output_file(path: Path | None, holds_back: bool = False) -> Iterator[IO[bytes]]:
    """A file that appears whole, or stdout. If it `holds_back`, that gets all at the end too."""
    if path:
        with write_whole(path) as file:
            yield file
    elif holds_back and not sys.stdout.isatty():
        with tempfile.SpooledTemporaryFile(MAX_HELD_BYTES) as held:
            yield held
            held.seek(0)
            shutil.copyfileobj(held, sys.stdout.buffer)
    else:
        yield sys.stdout.buffer


@contextmanager
def table_writer(file: IO[bytes], form: Form) -> Iterator[Write]:
    """A function that writes the next part. As text, that has left this process when it returns."""
    if form == "parquet":
        from mptrain.cli.parquet_writer import parquet_writer  # Loads DuckDB.

        with parquet_writer(file) as write:
            yield _of_one_header(write)
    elif form == "jsonl":
        yield _of_one_header(lambda columns: _write_json(file, columns))
    else:
        yield _of_one_header(_CsvWriter(file))


def _of_one_header(write: Write) -> Write:
    header: list[str] = []

    def checked(columns: Columns) -> None:
        names = [name for name, _ in columns]
        if header and names != header:
            raise InputError("the images differ in size, so they do not fit one table")
        header[:] = names
        write(columns)

    return checked


def _write_lines(file: IO[bytes], lines: Iterable[str]) -> None:
    file.write(("\n".join(lines) + "\n").encode("utf-8", "surrogateescape"))


def _write_json(file: IO[bytes], columns: Columns) -> None:
    step = max(1, BLOCK_CELLS // len(columns))
    for start in range(0, len(columns[0][1]), step):
        block = [(name, cells[start : start + step]) for name, cells in columns]
        _write_lines(file, json_rows(block))
    file.flush()


def _for_terminal(texts: list[str]) -> list[str]:
    return [csv_cell(shown(as_text(text))) for text in texts]


class _CsvWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._rule = _for_terminal if file.isatty() else csv_cells
        self._has_header = False

    def __call__(self, columns: Columns) -> None:
        if not self._has_header:
            self._has_header = True
            _write_lines(self._file, [",".join(self._rule([name for name, _ in columns]))])
        for texts in each_block(columns, self._rule, str, ""):
            if len(texts) > 1:
                _write_lines(self._file, map(",".join, zip(*texts, strict=True)))
            else:  # Most readers would pass over an empty line.
                _write_lines(self._file, [text or '""' for text in texts[0]])
        self._file.flush()


def print_columns(parts: Iterable[Columns], as_json: bool) -> None:
    if not as_json:
        write_table(None, parts)
        return
    whole: dict[str, list[Any]] = {}
    for columns in parts:
        for name, cells in columns:
            whole.setdefault(name, []).extend(np.ma.asarray(cells, object).tolist())
    print(json.dumps({"samples": len(next(iter(whole.values()))), **whole}))
