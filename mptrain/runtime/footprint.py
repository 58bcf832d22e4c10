"""Gives back the memory that loading kernels leaves in use."""

import ctypes
import mmap
import sys

import psutil

LIBRARY = "libllvmlite"


def release_llvm() -> None:
    """Have Linux drop this process's unchanged pages of LLVM, which are up to 45 MB.

    LLVM is needed only while a kernel is loaded. Whatever is used again comes back from the file.
    """
    if sys.platform != "linux":
        return
    madvise = ctypes.CDLL(None).madvise
    for area in psutil.Process().memory_maps(grouped=False):
        is_unchanged = "w" not in area.perms and not (area.anonymous or area.swap)
        if LIBRARY in area.path and is_unchanged:
            start, end = (int(address, 16) for address in area.addr.split("-"))
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
