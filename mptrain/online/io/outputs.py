"""The files that a run writes as it goes."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from mptrain.errors import InputError, RunError
from mptrain.online.flags import STANDARD_OUTPUT
from mptrain.runtime.files import write_whole


class Sink:
    """An output that flushes every write, as a program at the other end may be waiting."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._name = name
        self._is_terminal = file.isatty()

    def write(self, *parts: bytes | memoryview) -> None:
        try:
            self._file.writelines(parts)
            self._file.flush()
        except OSError as error:
            hung_up = self._is_terminal and error.errno == errno.EIO
            if hung_up or isinstance(error, BrokenPipeError):
                raise ReaderGone from None
            raise RunError(f"cannot write {self._name}: {error.strerror}") from None


class ReaderGone(Exception):
    """The pipe or terminal that output went to was closed."""


@contextmanager
def closing_quietly(file: BinaryIO) -> Iterator[BinaryIO]:
    """Close a `Sink`'s file, ignoring errors: they can only repeat that of a reported write."""
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


@contextmanager
def open_sink(path: str, live: bool = False) -> Iterator[Sink]:
    """Open an output. It appears whole at the end, or if it is `live`, as it grows."""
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
