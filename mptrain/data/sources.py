"""Finds the readers, so that a new one needs only a new file, and picks the one for a source."""

import functools
import importlib
import os
import pkgutil
from contextlib import suppress
from pathlib import Path

from mptrain.data import readers
from mptrain.data.paths import Source
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import Reader
from mptrain.errors import InputError
from mptrain.runtime.guard import NamedPath


@functools.cache
def all_readers() -> dict[str, Reader]:
    """Return the `READER` of each module of `readers`, by the module's name."""
    names = sorted(module.name for module in pkgutil.iter_modules(readers.__path__))
    return {name: importlib.import_module(f"{readers.__name__}.{name}").READER for name in names}


def reader_of(source: Source, read_options: ReadOptions) -> Reader:
    return max(all_readers().values(), key=lambda reader: reader.matches(source, read_options))


def is_table(source: Source, expected: bool) -> bool:
    """Return whether the source is a table. Where one is `expected`, a dict or any file may be."""
    return reader_of(source, ReadOptions(expects_table=expected)) is all_readers()["tables"]


def is_photos(source: Source) -> bool:
    return reader_of(source, ReadOptions()) is all_readers()["photos"]


def files_of(flag: str, source: str | os.PathLike[str] | None) -> list[NamedPath]:
    """Return every file that reading a path may open, for `check_outputs`."""
    if source is None:
        return []
    path = Path(source)
    # What cannot be read is refused later, by its reader.
    with suppress(InputError, OSError):
        return [(flag, file) for file in reader_of(path, ReadOptions()).files(path)]
    return [(flag, path)]
