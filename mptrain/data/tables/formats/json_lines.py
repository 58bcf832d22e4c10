"""JSON files: an object on each line, an array of objects, or an object around the table."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mptrain.data.arrays.access import open_input
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.formats.nested import MAX_DEPTH, record_columns, too_deep
from mptrain.data.tables.formats.text_file import read_within
from mptrain.data.tables.raw import MemoryTable, NoRows, RawTable, folded, listed
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

SPACE = re.compile(r"\s*")
# No line of JSON can begin so, since its strings hold no line ends.
FENCE = re.compile(r"^[ \t]*+(?:```|~~~).*", re.MULTILINE)
# A line of JSON lines, or else a flat object, is refused past this size before it is parsed.
MAX_OBJECT_BYTES = 32_000_000
# An object around the table is parsed whole, at some hundred bytes for each row.
MAX_WRAPPED_ROWS = 2_000_000
NEXT_OBJECT = re.compile(r"}\s*{")
DECODER = json.JSONDecoder()

Record = dict[str, Any]

log = logging.getLogger("mptrain")


def read_json(path: Path, wanted: Sequence[str], read_options: ReadOptions) -> RawTable:
    """The table of a JSON file. The names in `wanted` tell a single row from a whole table."""
    text = _unfenced(_read_text(path, read_options.encoding), path)
    names = {folded(name) for own in wanted for name in (own, *own.split(","))}
    try:
        columns = record_columns(_records(text, path, names, read_options.sheet), path)
    except RecursionError:
        raise too_deep(path) from None
    if not columns:
        raise NoRows(f"{path} has no rows")
    table = MemoryTable(columns, str(path))
    table.omits_empty = True
    return table


def _read_text(path: Path, encoding: str | None) -> str:
    open_input(path).close()
    text = bytearray()
    last_end = 0
    for piece in read_within(path, encoding, usable_memory() // 8):
        text += piece
        is_lines = ".json" not in path.suffixes and not text[:100].lstrip().startswith(b"[")
        if (b"\n" if is_lines else b"}") in piece:
            last_end = len(text)
        if len(text) - last_end > MAX_OBJECT_BYTES:
            raise InputError(f"{path} has an object past the limit of {MAX_OBJECT_BYTES:,} bytes")
    return text.decode()


def _unfenced(text: str, path: Path) -> str:
    """The text inside Markdown's fences, if there are any, on the same lines as before."""
    if "```" not in text and "~~~" not in text:
        return text
    parts = FENCE.split(text)
    if len(parts) == 1:
        return text
    outside = parts[::2]
    fences = len(parts) - 1
    lines = [line.strip() for part in outside for line in part.split("\n") if line.strip()]
    if any(line.startswith('{"') for line in lines):
        raise InputError(f"{path} has rows outside its Markdown fences: take the fences out")
    log.warning(
        f"skipped {fences + len(lines):,} of the lines of {path}: "
        "Markdown's fences and all outside them"
    )
    parts[::2] = ["\n" * part.count("\n") for part in outside]
    return "".join(parts)


def _records(text: str, path: Path, names: set[str], key: str | None) -> Iterator[Record | None]:
    """The rows, with None for a null. Values may also span lines, as `jq` prints them."""
    is_first = True
    is_paged = False
    for value, position, is_last, is_item in _values(text, path):
        if is_item:
            value = [value]
        elif isinstance(value, dict):
            is_alone = is_first and is_last
            if is_first and not is_alone:
                # A web service's answers, one after another.
                is_paged = not _has_any(value, names) and any(
                    _has_any(rows[0], names) for rows in _arrays(value).values()
                )
            value = _unwrapped(value, names, key, path) if is_alone or is_paged else [value]
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict | None):
                line = text.count("\n", 0, position) + 1
                raise InputError(
                    f"cannot read {path}: line {line} has {json.dumps(record)[:40]}, "
                    'but a row is an object such as {"size": 3}'
                )
            yield record
        is_first = False


def _values(text: str, path: Path) -> Iterator[tuple[Any, int, bool, bool]]:
    """Each value, its place, whether the text ends after it, and whether it is an array's item.

    An outer array gives its items one by one: parsed whole, it takes up to 30 times its size.
    """
    position = _skip_space(text, 0)
    _check_first_object(text, position, path)
    while position < len(text):
        if text[position] != "[":
            value, end = _decoded(text, position, path, text.startswith("{\n", position))
            yield value, position, end == len(text), False
            position = end
            continue
        position = _skip_space(text, position + 1)
        has_more = not text.startswith("]", position)
        while has_more:
            value, end = _decoded(text, position, path, spans_lines=True)
            yield value, position, False, True
            has_more = text.startswith(",", end)
            position = _skip_space(text, end + has_more)
        if not text.startswith("]", position):
            raise _not_json(path, text.count("\n", 0, position) + 1, "Expecting ',' delimiter")
        position = _skip_space(text, position + 1)


def _check_first_object(text: str, position: int, path: Path) -> None:
    """Refuse an object around more rows than can be parsed at once."""
    if not text.startswith("{", position) or NEXT_OBJECT.search(text, position):
        return
    if text.count("{") + text.count("[") > MAX_WRAPPED_ROWS:
        raise InputError(
            f"{path} has more than the limit of {MAX_WRAPPED_ROWS:,} objects and lists inside one "
            "object: save the rows as JSON lines, or as one array"
        )


def _decoded(text: str, position: int, path: Path, spans_lines: bool) -> tuple[Any, int]:
    """The value that begins there, and the place of what follows it."""
    try:
        value, end = DECODER.raw_decode(text, position)
    except ValueError as error:
        line = text.count("\n", 0, position) + 1
        if spans_lines:
            line = getattr(error, "lineno", line)
        raise _not_json(path, line, getattr(error, "msg", "A number is too long")) from None
    return value, _skip_space(text, end)


def _not_json(path: Path, line: int, cause: str) -> InputError:
    cause = cause[0].lower() + cause[1:]
    return InputError(f"cannot read {path}: line {line} is not JSON ({cause})")


def _skip_space(text: str, position: int) -> int:
    match = SPACE.match(text, position)
    assert match
    return match.end()


def _has_any(record: Record, names: set[str]) -> bool:
    """Whether one of those names is a key of the record, or lies under one."""
    return not {name.partition(".")[0] for name in names}.isdisjoint(
        folded(key).partition(".")[0] for key in record
    )


def _arrays(record: Record, prefix: str = "", depth: int = 1) -> dict[str, list[Record]]:
    """The arrays of objects in a record, by their dotted keys."""
    found = {}
    for key, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            found[prefix + key] = value
        elif isinstance(value, dict) and depth < MAX_DEPTH:
            found |= _arrays(value, f"{prefix}{key}.", depth + 1)
    return found


def _unwrapped(whole: Record, names: set[str], key: str | None, path: Path) -> list[Any]:
    """The rows in an object that is a whole file, which may also be a single row."""
    arrays = _arrays(whole)
    if key and key in arrays:
        return arrays[key]
    plain = {name: cell for name, cell in whole.items() if not isinstance(cell, dict | list)}
    fitting = [name for name, rows in arrays.items() if _has_any(rows[0], names)]
    if not fitting and (_has_any(plain, names) or _has_dotted(whole, names)):
        return [whole]
    if len(keys := fitting or list(arrays)) > 1 or (key and keys):
        raise InputError(f"{path} has rows under {listed(keys)}: choose with --sheet {keys[0]}")
    if keys:
        log.info(f"took the rows under {keys[0]!r} of {path}")
        return arrays[keys[0]]
    try:
        return _rows_of_columns(whole, names) or [whole]
    except (TypeError, ValueError):
        raise InputError(f"{path} has rows or columns of different lengths") from None


def _has_dotted(whole: Record, names: set[str]) -> bool:
    """Whether a wanted name such as `v.0` lies under one of the record's keys."""
    dotted = {name for name in names if "." in name} - set(map(folded, whole))
    return _has_any(whole, dotted)


def _rows_of_columns(whole: Record, names: set[str]) -> list[Record] | None:
    """The rows of a table in one of pandas' orients other than `records`, or of lists by name."""
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return [dict(zip(whole["columns"], row, strict=True)) for row in whole["data"]]
    values = list(whole.values())
    if all(isinstance(own, list) for own in values):
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if not all(isinstance(own, dict) for own in values):
        return None
    are_rows = _has_any(values[0], names) if names else all(map(str.isdigit, whole))
    if are_rows and not _has_any(whole, names):
        return values
    rows: dict[str, Record] = {}
    for name, column in whole.items():
        for label, cell in column.items():
            rows.setdefault(label, {})[name] = cell
    return list(rows.values())
