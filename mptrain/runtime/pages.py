"""Shared memory in huge pages, where Linux has them.

Shuffled samples and hashed weights are read at random, and with small pages nearly every read
first waits for its address to be translated. Workers import this, so it must stay light.
"""

import contextlib
import ctypes
import mmap
import os
import sys
from typing import TypeVar

from mptrain.runtime.integers import round_up

Mapping = TypeVar("Mapping", bound=mmap.mmap)

HUGE_PAGE = 2**21
MAP_FIXED = 0x10
MADV_COLLAPSE = 25


def rounded(size: int) -> int:
    """The size to ask for: whole huge pages, unless less than one is needed."""
    return size if size < HUGE_PAGE else round_up(size, HUGE_PAGE)


def map_shared(kind: type[Mapping], descriptor: int, size: int) -> Mapping:
    """Map a file over an anonymous mapping, the only kind that Linux aligns to huge pages."""
    if sys.platform != "linux" or size % HUGE_PAGE:
        return kind(descriptor, size)
    mapping = kind(-1, size, mmap.MAP_PRIVATE)
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [
        ctypes.c_void_p,  # address
        ctypes.c_size_t,  # length
        ctypes.c_int,  # access
        ctypes.c_int,  # flags
        ctypes.c_int,  # descriptor
        ctypes.c_long,  # offset
    ]
    access = mmap.PROT_READ | mmap.PROT_WRITE
    flags = mmap.MAP_SHARED | MAP_FIXED
    if libc.mmap(address_of(mapping), size, access, flags, descriptor, 0) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapping


def reserve(mapping: mmap.mmap, descriptor: int) -> None:
    """Give a new file its pages now, so that no later write gets SIGBUS."""
    if not hasattr(os, "posix_fallocate"):
        return
    if len(mapping) % HUGE_PAGE == 0 and sys.platform == "linux":
        # Only a stretch that has a page is made huge. Old kernels refuse, and keep small pages.
        for start in range(0, len(mapping), HUGE_PAGE):
            os.posix_fallocate(descriptor, start, 1)
        with contextlib.suppress(OSError):
            mapping.madvise(MADV_COLLAPSE)
    os.posix_fallocate(descriptor, 0, len(mapping))


def address_of(mapping: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))
