"""What a command may replace. It calls both checks before any work.

1. `check_outputs`: no output replaces an input or another output, even with --overwrite.
2. `check_replaceable`: an empty file is replaced, and so is one that the command could have
   written, so that a script can run again. Any other file needs --overwrite.
"""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from mptrain.errors import InputError

# The flag that names a path, such as `--data`, and the path; None if the flag was not given.
NamedPath = tuple[str, str | os.PathLike[str] | None]


def identity(path: str | os.PathLike[str]) -> tuple[int, int] | str:
    """A key that is equal for all paths and links to one file, even before it exists."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_outputs(inputs: Iterable[NamedPath], outputs: Iterable[NamedPath]) -> None:
    """Refuse to write an input. For a folder, give each file that will be written or removed."""
    taken = {identity(path): (flag, path) for flag, path in inputs if path}
    for flag, path in outputs:
        # Devices and pipes lose nothing by being written to.
        if not path or (os.path.exists(path) and not os.path.isfile(path)):
            continue
        if clash := taken.get(identity(path)):
            raise InputError(
                f"{flag} would write {path}, which is the file of {clash[0]}: name another place"
            )
        taken[identity(path)] = flag, path


def check_replaceable(
    flag: str,
    paths: Iterable[str | os.PathLike[str] | None],
    is_own: Callable[[Path], bool],
    overwrite: bool = False,
    remedy: str = "give --overwrite",
) -> None:
    """Refuse to replace a file of the user's. A link counts as the file that it leads to.

    `is_own` says whether this command could have written a file, which is regular and not empty.
    """
    for path in map(Path, filter(None, paths)):
        if os.path.isdir(path):
            raise InputError(f"{flag} would replace {path}, which is a folder: name another place")
        if not overwrite and _is_foreign(path, is_own):
            raise InputError(
                f"{flag} would replace {path}, which mptrain did not write as such an output: "
                f"{remedy}, or name another place"
            )


def _is_foreign(path: Path, is_own: Callable[[Path], bool]) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        return path.stat().st_size > 0 and not is_own(path)
    except OSError:
        return True


def is_number_file(path: Path) -> bool:
    """Return whether a file holds only a port or a process id."""
    return path.stat().st_size < 12 and bool(re.fullmatch(rb"\d+\n?", path.read_bytes()))
