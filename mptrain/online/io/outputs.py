"""The files that a run writes as it goes, and the checks on all of its paths."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mptrain.errors import InputError, RunError
from mptrain.online.options import STANDARD_OUTPUT
from mptrain.runtime.files import write_whole


def check_paths(inputs: Sequence[str | None], outputs: Sequence[str | None]) -> None:
    """Refuse, before any learning, an output that cannot be written or that would destroy data."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in outputs:
        if not path or path in STANDARD_OUTPUT:
            continue
        target = Path(os.path.realpath(path))
        if target.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if os.path.exists(path) and not os.path.isfile(path):
            continue
        if not target.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {target.parent}")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"cannot write {path}: its folder is read-only")
        if str(target) in taken:
            raise InputError(f"cannot write {path}: another flag names the same file")
        taken.add(str(target))


class Sink:
    """Every write is flushed, as a program at the other end may be waiting for it."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name

    def write(self, *parts: bytes | memoryview) -> None:
        try:
            self._file.writelines(parts)
            self._file.flush()
        except BrokenPipeError:
            raise ReaderGone from None
        except OSError as error:
            raise RunError(f"cannot write {self._name}: {error.strerror}") from None


class ReaderGone(Exception):
    """The pipe that output went to was closed."""


@contextmanager
def closing_quietly(file: BinaryIO) -> Iterator[BinaryIO]:
    """For a `Sink`'s file: only a write that was already reported can fail again on closing."""
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


@contextmanager
def open_sink(path: str, live: bool = False) -> Iterator[Sink]:
    """A file appears whole at the end, unless it is `live`: then it can be read as it grows."""
    if path in STANDARD_OUTPUT:
        if sys.__stdout__ is None:  # Descriptor 1 is then some other file of ours.
            raise InputError("stdout is closed: name a file to write to")
        sys.stdout.flush()
        with closing_quietly(open(os.dup(1), "wb")) as file:
            yield Sink(file, "stdout")
    elif live or (os.path.exists(path) and not os.path.isfile(path)):
        with closing_quietly(open(path, "wb")) as file:
            yield Sink(file, path)
    else:
        with write_whole(path) as file:
            yield Sink(file, path)
