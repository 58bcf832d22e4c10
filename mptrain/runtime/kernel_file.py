"""A kernel's file in the cache: a line with a checksum, then what `Compiled` takes.

The checksum finds accidents. Against other users, who could forge it, the file's owner is checked.
"""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

from mptrain.errors import RunError
from mptrain.runtime.files import write_whole

ROOT_USER = 0
MODE = 0o644
MAX_BYTES = 2**24
JOB_BYTES = 2  # Of the number by which a compiler is told which file to write next.


def _checksum(path: Path, content: bytes) -> bytes:
    """A digest of the content, the cache key and the name, so a file is valid in one place only."""
    digest = hashlib.sha256(f"{path.parent.name}/{path.name}\n".encode())
    digest.update(content)
    return digest.hexdigest().encode()


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user or root can change a file. An image's cache belongs to root."""
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), ROOT_USER) and not others_can_write


def read_kernel(path: Path) -> bytes | None:
    """The content, or None if the file is missing, damaged, or not this user's own."""
    try:
        # Opening a pipe would otherwise wait for a writer.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not _is_trusted(status):
                return None
            stored = file.read(min(status.st_size, MAX_BYTES))
    except OSError:
        return None
    checksum, _, content = stored.partition(b"\n")
    return content if checksum == _checksum(path, content) else None


def write_kernel(path: Path, content: bytes) -> None:
    try:
        path.unlink(missing_ok=True)  # If it is a link, what it leads to must stay as it is.
    except OSError as error:
        raise RunError(f"cannot replace {path}: {error.strerror}") from None
    with write_whole(path) as file:
        with contextlib.suppress(OSError):  # `read_kernel` checks the result.
            os.fchmod(file.fileno(), MODE)
        file.write(_checksum(path, content) + b"\n" + content)
