"""What the commands that take a model must leave alone, and how they know their own outputs."""

import argparse
import csv
import io
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from mptrain.api.tasks import all_tasks
from mptrain.cli.writers import form_of
from mptrain.data.pipes import Pipe
from mptrain.data.sources import files_of
from mptrain.data.spreadsheet import as_text
from mptrain.runs.ownership import inputs_of_runs, model_files
from mptrain.runtime.guard import NamedPath, check_outputs, check_replaceable
from mptrain.tasks.online.task import Choose

# Of a table, so much is looked at.
HEAD_CHARACTERS = 2**20
# Joins a header's names, so that a regular expression can describe them.
JOINT = "\0"
FLOAT_COLUMNS = re.compile("(probability|prediction|lower|upper)_.*|.*_[0-9]+|score|(peak_)?error")
REASONS_HEADER = (
    "prediction(\0class\0probability)?\0typical(\0reason_[0-9]+\0value_[0-9]+\0effect_[0-9]+)+"
)
IMPORTANCE_HEADER = ["column", "importance", "spread"]


def check_inputs_kept(flags: argparse.Namespace, outputs: Sequence[NamedPath]) -> None:
    """Refuse to write the command's inputs, or those of the run that its model came from."""
    inputs: list[NamedPath] = []
    # A new file is no input, and listing a large folder of images takes time.
    if any(path and os.path.isfile(path) for _, path in outputs):
        inputs += inputs_of_runs([flags.model]) + model_files(flags.model)
        for key in ("data", "background"):
            inputs += source_files(f"--{key}", getattr(flags, key, None))
    check_outputs(inputs, outputs)


def source_files(flag: str, source: Pipe | str | None) -> list[NamedPath]:
    """The files that a source may read. A shell may have opened one as stdin."""
    if isinstance(source, Pipe):
        return [(flag, f"/dev/fd/{source.descriptor}")]
    return files_of(flag, source)


def check_out(flags: argparse.Namespace, is_own: Callable[[Path], bool]) -> None:
    """Refuse a file in --out that is not the command's own, unless --overwrite is given."""
    check_replaceable("--out", [flags.out], is_own, flags.overwrite)


def is_prediction_table(path: Path, ids: Collection[str], layers: Iterable[str]) -> bool:
    """Whether `predict` could have written a table, with those --id columns and layers."""
    header, *rows = head_rows(path) or [[]]
    patterns = {pattern for task in (*all_tasks(), Choose()) for pattern in task.headers}
    headers = [pattern.replace(",", JOINT).replace(".*", f"[^{JOINT}]*") for pattern in patterns]
    for layer in layers:
        name = re.escape(layer)
        headers.append(f"{name}|{name}_0(\0{name}_[0-9]+)+")
    start = _first_result(header, ids, headers)
    if start is None or not rows:
        return start is not None and form_of(path) == "parquet"
    results = header[start:]
    # Probabilities and errors are floats. A prediction that stands alone is one too.
    is_alone = set(results) <= {"prediction", "lower", "upper"}
    floats = [name for name in results if is_alone or FLOAT_COLUMNS.fullmatch(name)]
    places = [start + results.index(name) for name in floats]
    # A rejected row has no results.
    filled = [row for row in rows if any(row[start:])]
    return all(_is_float32(row[place]) for row in filled for place in places)


def is_explanation(path: Path, ids: Collection[str]) -> bool:
    """Whether `explain` could have written a CSV file, with those --id columns."""
    header, *rows = head_rows(path) or [[]]
    if header == IMPORTANCE_HEADER:
        return all(_is_float32(cell) for row in rows for cell in row[1:])
    return _first_result(header, ids, [REASONS_HEADER]) is not None


def head_rows(path: Path) -> list[list[str]]:
    """A file's header and first rows, or none if it is not laid out as `write_table` does it.

    Parquet has a mark in its metadata, and gives only its header.
    """
    if form_of(path) == "parquet":
        from mptrain.cli.parquet_writer import own_header  # Loads DuckDB.

        return [header] if (header := own_header(path)) else []
    return _json_rows(path) if form_of(path) == "jsonl" else _csv_rows(path)


def _json_rows(path: Path) -> list[list[str]]:
    with open(path, "rb") as file:
        lines = [file.readline(64 * HEAD_CHARACTERS), *file.read(HEAD_CHARACTERS).split(b"\n")[:-1]]
    try:
        rows = [json.loads(line, parse_float=str, parse_int=str) for line in lines]
    except (ValueError, RecursionError):
        return []
    if not all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        return []
    cells = [["" if cell is None else str(cell) for cell in row.values()] for row in rows]
    return [list(map(as_text, rows[0])), *cells]


def _csv_rows(path: Path) -> list[list[str]]:
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
        header = file.readline(64 * HEAD_CHARACTERS)
        body = file.read(HEAD_CHARACTERS)
    # A spreadsheet that saves the file again adds a byte order mark, or carriage returns.
    if header.startswith("\ufeff") or header.endswith("\r\n"):
        return []
    try:
        rows = list(csv.reader(io.StringIO(header + body, newline="")))
    except csv.Error:
        return []
    if len(body) == HEAD_CHARACTERS:
        rows.pop()  # It may have been cut short.
    return rows if all(len(row) == len(rows[0]) for row in rows) else []


def _first_result(header: list[str], ids: Collection[str], patterns: list[str]) -> int | None:
    """The place from which a header matches one of the patterns, if any.

    Before it there may be only `file` or `ids`. A user's own table, with a prediction beside its
    data or beside a key, looks just like one with other ids.
    """
    known = {"file", *map(as_text, ids)}
    for start in range(len(known) + 1):
        if not known.issuperset(header[:start]):
            break
        rest = JOINT.join(header[start:])
        if any(re.fullmatch(pattern, rest) for pattern in patterns):
            return start
    return None


def _is_float32(cell: str) -> bool:
    """Whether a cell is a float32's shortest spelling, which `1` and most doubles are not."""
    try:
        with np.errstate(over="ignore"):
            return str(np.float32(cell)) == cell
    except ValueError:
        return False
