"""What the commands that take a model must leave alone, and how they know their own outputs."""

import argparse
import csv
import io
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from mptrain.api.tasks import all_tasks
from mptrain.data.sources import files_of
from mptrain.data.spreadsheet import as_text
from mptrain.runs.ownership import inputs_of_runs, model_files
from mptrain.runtime.guard import NamedPath, check_outputs, check_replaceable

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
            inputs += files_of(f"--{key}", getattr(flags, key, None))
    check_outputs(inputs, outputs)


def check_out(flags: argparse.Namespace, is_own: Callable[[Path], bool]) -> None:
    """Refuse a file in --out that is not the command's own, unless --overwrite is given."""
    check_replaceable("--out", [flags.out], is_own, flags.overwrite)


def is_prediction_table(path: Path, ids: Collection[str], layers: Iterable[str]) -> bool:
    """Whether `predict` could have written a CSV file, with those --id columns and layers."""
    header, *rows = _head_rows(path) or [[]]
    patterns = {pattern for task in all_tasks() for pattern in task.headers}
    headers = [pattern.replace(",", JOINT).replace(".*", f"[^{JOINT}]*") for pattern in patterns]
    for layer in layers:
        name = re.escape(layer)
        headers.append(f"{name}|{name}_0(\0{name}_[0-9]+)+")
    start = _first_result(header, ids, headers)
    if start is None or not rows:
        return False
    results = header[start:]
    # Probabilities and errors are floats. A prediction that stands alone is one too.
    is_alone = set(results) <= {"prediction", "lower", "upper"}
    floats = [name for name in results if is_alone or FLOAT_COLUMNS.fullmatch(name)]
    places = [start + results.index(name) for name in floats]
    return all(_is_float32(row[place]) for row in rows for place in places)


def is_explanation(path: Path, ids: Collection[str]) -> bool:
    """Whether `explain` could have written a CSV file, with those --id columns."""
    header, *rows = _head_rows(path) or [[]]
    if header == IMPORTANCE_HEADER:
        return all(_is_float32(cell) for row in rows for cell in row[1:])
    return _first_result(header, ids, [REASONS_HEADER]) is not None


def _head_rows(path: Path) -> list[list[str]]:
    """A file's header and first rows, or none if it is not laid out as `write_csv` does it."""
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
