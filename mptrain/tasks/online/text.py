"""Opens Vowpal Wabbit's text for a model: a file, a pipe, one line, or a list of lines."""

import os
import re
import threading
from contextlib import ExitStack

from mptrain.data.paths import Source, file_of, name_of
from mptrain.data.pipes import Pipe
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from mptrain.online.io.source import Stream, Text
from mptrain.online.learner import as_text

TAG = "tag"
# The starts of Parquet and of a workbook.
TABLE_STARTS = (b"PAR1", b"PK\x03\x04")
WANTED = "the model was learned from lines in Vowpal Wabbit's format, such as '1 |words good film'"


def is_in_memory(source: Source) -> bool:
    if isinstance(source, str):
        return "|" in source and not os.path.exists(source)
    return not isinstance(source, Pipe | os.PathLike)


def where_of(source: Source) -> str:
    return "the data" if is_in_memory(source) else name_of(source)


def wants_tags(read_options: ReadOptions) -> bool:
    ids = read_options.id_columns
    if wrong := set(ids) - {TAG}:
        raise InputError(f"--id {min(wrong)!r} is no part of a line: --id tag copies its tag")
    return bool(ids)


def opened(source: Source, files: ExitStack, by_event: bool = False) -> Text:
    if is_in_memory(source):
        return _of_lines(source)
    if isinstance(source, Pipe):
        stream = Stream(os.dup(source.descriptor), threading.Event())
        stream.name = str(source)
    elif file_of(source):
        stream = Stream(os.fspath(source), threading.Event())
    else:
        raise InputError(f"{source} is not one file, but {WANTED}")
    files.enter_context(stream)
    if stream.starts_with(*TABLE_STARTS):
        raise InputError(f"{stream.name} is a table, but {WANTED}")
    return Text(stream, by_event)


def _of_lines(source: Source) -> Text:
    if hasattr(source, "keys") or hasattr(source, "columns"):
        raise InputError(f"the data is a table, but {WANTED}")
    text = as_text([source] if isinstance(source, str | bytes) else source)
    if blank := re.search(rb"(?m)^[ \t]*\n", text.getvalue()):
        number = text.getvalue().count(b"\n", 0, blank.end())
        raise InputError(f"line {number:,} of the data is empty: '|' is one without features")
    return Text(text)
