"""JSON files: an object on each line, or one array of objects."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mptrain.data.arrays.access import open_input
from mptrain.data.tables.formats.text_file import read_within
from mptrain.data.tables.raw import NoRows, Numbers, RawTable, Texts, check_width, typed_numbers
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

SPACE = re.compile(r"\s*")
# No line of JSON can begin so, since its strings hold no line ends.
FENCE = re.compile(r"^[ \t]*+(?:```|~~~).*", re.MULTILINE)

log = logging.getLogger("mptrain")


class JsonTable(RawTable):
    """A key that an object lacks is a missing cell. {"a": {"b": 1}} has the column a.b."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        open_input(path).close()
        text = b"".join(read_within(path, encoding, usable_memory() // 8)).decode()
        columns: dict[str, list[Any]] = {}
        rows = 0
        try:
            for record in _records(_unfenced(text, path), path):
                for name, cell in _cells(record, ""):
                    if name not in columns:
                        columns[name] = []
                        check_width(columns, path)
                    column = columns[name]
                    column += [None] * (rows - len(column))
                    column[rows:] = [cell]
                rows += 1
        except RecursionError:
            raise InputError(f"cannot read {path}: it is nested too deeply") from None
        if not columns:
            raise NoRows(f"{path} has no rows")
        self._columns = [own + [None] * (rows - len(own)) for own in columns.values()]
        super().__init__(str(path), list(map(_encodable, columns)), rows)

    def numbers(self, index: int) -> Numbers | None:
        return typed_numbers(self._columns[index])

    def is_boolean(self, index: int) -> bool:
        return bool in map(type, self._columns[index])

    def texts(self, index: int) -> Texts:
        return Texts.of(map(_text, self._columns[index])).map(_encodable)


def _unfenced(text: str, path: Path) -> str:
    """What is inside Markdown's fences, if there are any, on the same lines as before."""
    if "```" not in text and "~~~" not in text:
        return text
    parts = FENCE.split(text)
    if len(parts) == 1:
        return text
    outside = parts[::2]
    fences = len(parts) - 1
    skipped = fences + sum(1 for part in outside for line in part.split("\n") if line.strip())
    log.warning(
        f"skipped {skipped:,} of the lines of {path}: Markdown's fences and all outside them"
    )
    parts[::2] = ["\n" * part.count("\n") for part in outside]
    return "".join(parts)


def _records(text: str, path: Path) -> Iterator[dict[str, Any]]:
    """Values may also span lines, as `jq` prints them."""
    decoder = json.JSONDecoder()
    start = _skip_space(text, 0)
    position = start
    while position < len(text):
        try:
            value, end = decoder.raw_decode(text, position)
        except ValueError as error:
            line = text.count("\n", 0, position) + 1
            cause = getattr(error, "msg", "A number is too long")
            spans = text[position] == "["
            raise InputError(
                f"cannot read {path}: line {getattr(error, 'lineno', line) if spans else line} "
                f"is not JSON ({cause[0].lower()}{cause[1:]})"
            ) from None
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                line = text.count("\n", 0, position) + 1
                raise InputError(
                    f"cannot read {path}: line {line} has {json.dumps(record)[:40]}, "
                    'but a row is an object such as {"size": 3}'
                )
            yield record
        whole_file = position == start and _skip_space(text, end) == len(text)
        if whole_file and isinstance(value, dict) and _holds_whole_table(value):
            raise InputError(
                f"{path} is one JSON object: save an object for each row, "
                "as pandas does with orient='records'"
            )
        position = _skip_space(text, end)


def _skip_space(text: str, position: int) -> int:
    match = SPACE.match(text, position)
    assert match
    return match.end()


def _holds_whole_table(record: dict[str, Any]) -> bool:
    """Whether it holds the columns, or wraps the rows, and so is not itself a row."""
    nested = [cell for cell in record.values() if isinstance(cell, dict | list) and cell]
    wraps = any(isinstance(cell, list) and isinstance(cell[0], dict) for cell in nested)
    return wraps or 0 < len(nested) == len(record)


def _cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, cell in record.items():
        if isinstance(cell, dict):
            yield from _cells(cell, f"{prefix}{key}.")
        else:
            yield prefix + key, cell


def _text(cell: Any) -> str:
    if isinstance(cell, list):
        return ", ".join(map(_text, cell))
    return "" if cell is None else str(cell)


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, and NUL, which no other table can hold."""
    return text.encode("utf-8", "replace").decode().replace("\0", " ")
