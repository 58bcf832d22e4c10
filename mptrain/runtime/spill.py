"""Keeps on the disk what is too long for memory. The files have no names, so none is left."""

import ctypes
import mmap
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, Generic, TypeVar, cast

import numpy as np

from mptrain.errors import RunError
from mptrain.runtime.files import cache_folder

Item = TypeVar("Item")

_mappings: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


def scratch_file() -> BinaryIO:
    """Return a new file in the cache folder. The system's folder for such files may be memory."""
    with writing_scratch():
        return cast(BinaryIO, tempfile.TemporaryFile(dir=cache_folder()))


@contextmanager
def writing_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot write a temporary file in {cache_folder()} ({error.strerror}): "
            "set MPTRAIN_CACHE to a folder with more room"
        ) from None


def on_disk(array: np.ndarray) -> np.ndarray:
    """Return a copy that cannot be changed, and whose memory the system may take back."""
    with scratch_file() as file, writing_scratch():
        file.write(np.ascontiguousarray(array).data)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings.add(mapping)
    return np.ndarray(array.shape, array.dtype, mapping)


def release_memory() -> None:
    """Give back the pages of the arrays `on_disk`, and those that glibc keeps after their use."""
    for mapping in list(_mappings):
        mapping.madvise(mmap.MADV_DONTNEED)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class Spill(Generic[Item]):
    """A list to which all items are added, before it is read from its start any number of times."""

    def __init__(self) -> None:
        self._file = scratch_file()
        self._count = 0
        self.close = weakref.finalize(self, self._file.close)

    def add(self, item: Item) -> None:
        with writing_scratch():
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        self._count += 1

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)
