"""The cache folder, file locks, and files that appear whole or not at all."""

import fcntl
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from mptrain.errors import InputError, RunError

# A killed process keeps its locks until the system has finished clearing it away.
LOCK_GRACE_SECONDS = 1.0


def cache_folder(*parts: str) -> Path:
    """A folder under `MPTRAIN_CACHE` or the user's cache folder, created if need be."""
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    user = Path(os.environ.get("XDG_CACHE_HOME") or default, "mptrain")
    folder = Path(os.environ.get("MPTRAIN_CACHE") or user).expanduser().absolute().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(
            f"cannot create the cache folder {folder} ({error.strerror}): "
            "set MPTRAIN_CACHE to a folder that you can write"
        ) from None
    return folder


def private_cache_folder(name: str) -> Path:
    """A folder of the cache that only its owner may enter, for what is made of the user's data."""
    folder = cache_folder(name)
    try:
        folder.chmod(0o700)
    except OSError as error:
        if folder.stat().st_uid != os.getuid():  # Else the file system has no modes.
            raise RunError(
                f"cannot make the cache folder {folder} private ({error.strerror}): "
                "set MPTRAIN_CACHE to a folder of your own"
            ) from None
    return folder


@contextmanager
def write_whole(path: str | Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once all of it is on the disk.

    It has the permissions of the file that it replaces, from its first byte on.
    """
    path = Path(path)
    if path.exists() and not path.is_file():  # Renaming would replace a pipe or a device.
        with open(path, "wb") as file:
            yield file
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with _create_like(draft, target) as file:
            with suppress(OSError):  # The lock only tells `remove_stale_drafts` to keep away.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if draft.exists():
            draft.unlink()


def _create_like(draft: Path, old: Path) -> BinaryIO:
    """Open a new file that nobody can read who could not read `old`."""
    draft.unlink(missing_ok=True)  # A killed process may have had the same id.
    if not old.exists():
        return open(draft, "xb")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    set_permissions(draft, old.stat())
    return open(draft, "wb", opener=lambda *_: descriptor)


def set_permissions(path: Path, status: os.stat_result) -> None:
    """Give a file the owner, group and mode that another had."""
    mode = stat.S_IMODE(status.st_mode)
    try:
        os.chown(path, -1, status.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # These rights were meant for another group.
    with suppress(OSError):  # Only root may give a file away.
        os.chown(path, status.st_uid, -1)
    with suppress(OSError):  # Some file systems have no modes.
        os.chmod(path, mode)


def remove_stale_drafts(path: str | Path) -> None:
    """Remove what `write_whole` left of `path` in processes that were killed.

    A writer on this machine is known by its process id, and one on another by its lock.
    """
    target = Path(path).resolve()
    pattern = re.compile(rf"\.{re.escape(target.name)}\.(\d{{1,9}})\.tmp")
    with suppress(OSError):
        for name in os.listdir(target.parent):
            match = pattern.fullmatch(name)
            if match and not psutil.pid_exists(int(match[1])):
                with suppress(OSError), open(target.with_name(name), "r+b") as draft:
                    fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(draft.name)


@contextmanager
def locked(
    path: Path,
    busy: str | None = None,
    shared: bool = False,
    advice: str = "use a folder on another disk",
) -> Iterator[None]:
    """Hold a lock that dies with its process. Wait for it, or refuse with the message `busy`.

    `advice` ends the message if the folder cannot hold a lock.
    """
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise RunError(f"cannot write in {path.parent}: {error.strerror}; {advice}") from None
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if busy:
        mode |= fcntl.LOCK_NB
    try:
        deadline = time.monotonic() + LOCK_GRACE_SECONDS
        while True:
            try:
                fcntl.flock(descriptor, mode)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InputError(busy) from None
                time.sleep(0.02)
            except OSError as error:
                raise RunError(
                    f"cannot lock {path} ({error.strerror}): mount its file system with flock, "
                    f"or {advice}"
                ) from None
        yield
    finally:
        with suppress(OSError):  # A child that was forked meanwhile would keep the lock.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
