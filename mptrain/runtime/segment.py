"""Shared memory that nothing can leave behind, and NumPy arrays inside it."""

import contextlib
import itertools
import math
import mmap
import os
import resource
import sys
import weakref
from typing import Self, cast

import numpy as np
from numpy.typing import DTypeLike

from mptrain.errors import InputError
from mptrain.runtime import pages
from mptrain.runtime.cpus import usable_memory
from mptrain.runtime.launch import TERMINAL_SIGNALS, signals_blocked

# Kernels load whole vectors, so they may read this many bytes past the end of an array.
SLACK = 64
_serials = itertools.count()


class NoSharedMemory(InputError):
    """The system would not give a segment of that size."""


def _open_nameless(size: int) -> int:
    """A descriptor of new shared memory. On Linux it never has a name, so no kill can leave it
    behind; elsewhere it has one for an instant."""
    if hasattr(os, "O_TMPFILE"):
        with contextlib.suppress(OSError):  # Some sandboxes lack it.
            descriptor = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
            os.ftruncate(descriptor, size)
            return descriptor
    from multiprocessing.shared_memory import SharedMemory

    options = {"track": False} if sys.version_info >= (3, 13) else {}
    with signals_blocked(TERMINAL_SIGNALS):  # It may start Python's resource tracker.
        named = SharedMemory(None, True, size, **options)
    named.unlink()
    with contextlib.closing(named):
        return os.dup(named._fd)  # type: ignore[attr-defined]


class Segment(mmap.mmap):
    """A mapping of nameless shared memory, which other processes get by its descriptor.

    It is never closed by hand: it lives as long as any array that views it.
    """

    descriptor: int
    serial: int

    @classmethod
    def create(cls, size: int) -> Self:
        """New zeroed memory, with all its pages reserved."""
        size = pages.rounded(size)
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if limit != resource.RLIM_INFINITY and size > limit:
            raise NoSharedMemory(
                f"cannot reserve {size:,} bytes of shared memory, which is a file in /dev/shm: "
                f"the limit on a file's size is {limit:,} bytes; raise it with ulimit -f"
            )
        descriptor = _open_nameless(size)
        segment = cls.adopt(descriptor, size)
        try:
            pages.reserve(segment, descriptor)
        except OSError as error:
            del segment  # The error would keep it, and its pages, alive.
            raise NoSharedMemory(
                f"cannot reserve {size:,} bytes of shared memory ({error.strerror}): "
                "enlarge /dev/shm, in Docker with --shm-size"
            ) from None
        return segment

    @classmethod
    def adopt(cls, descriptor: int, size: int) -> Self:
        """Map another process's segment, and take over the descriptor."""
        segment = pages.map_shared(cls, descriptor, size)
        segment.descriptor = descriptor
        segment.serial = next(_serials)
        weakref.finalize(segment, os.close, descriptor)
        return segment


def new_array(
    shape: tuple[int, ...], dtype: DTypeLike, what: str, shared: bool = True
) -> np.ndarray:
    """A zeroed, page-aligned array that kernels can use; `what` names it if it is too big."""
    size = math.prod(shape) * np.dtype(dtype).itemsize + SLACK
    free = usable_memory()
    if size > free:
        raise NoSharedMemory(f"{what} needs {size:,} bytes of memory, and {free:,} are free")
    memory = Segment.create(size) if shared else mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    return np.ndarray(shape, dtype, buffer=memory)


def prefer_huge_pages(array: np.ndarray) -> None:
    """Ask for huge pages for an array of `new_array`. Each write may then claim 2 MiB."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # Linux can be built without them.
            cast(mmap.mmap, array.base).madvise(mmap.MADV_HUGEPAGE)


def move_to_huge_pages(array: np.ndarray) -> None:
    """Do as `prefer_huge_pages`, and also copy the small pages that it has already."""
    prefer_huge_pages(array)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # Old kernels refuse, and copy them by and by.
            cast(mmap.mmap, array.base).madvise(pages.MADV_COLLAPSE)


def segment_of(array: np.ndarray) -> Segment | None:
    """The segment that holds a contiguous array, if one does."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, Segment) and array.flags.c_contiguous else None


def as_shared(array: np.ndarray, what: str, shared: bool = True) -> np.ndarray:
    """The array itself if it is in a segment, else a copy made by `new_array`."""
    if segment_of(array) is not None:
        return array
    copy = new_array(array.shape, array.dtype, what, shared)
    copy[...] = array
    return copy
