"""The one rule for every command: no output may replace an input, or another output."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from mptrain.errors import InputError

# The flag that names a path, such as `--data`, and the path; None if the flag was not given.
NamedPath = tuple[str, str | os.PathLike[str] | None]


def identity(path: str | os.PathLike[str]) -> tuple[int, int] | str:
    """Equal for all paths and links that lead to one file, whether or not it exists yet."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_outputs(inputs: Iterable[NamedPath], outputs: Iterable[NamedPath]) -> None:
    """Call it before any work. For a folder, give each file that will be written or removed."""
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


def check_own(flag: str, paths: Iterable[Path], is_own: Callable[[Path], bool]) -> None:
    """Refuse to replace or remove a file inside an output folder, unless mptrain wrote it."""
    for path in paths:
        if os.path.isdir(path) or (os.path.isfile(path) and not is_own(path)):
            raise InputError(
                f"{flag} would replace {path}, which mptrain did not write: "
                "move it, or name another folder"
            )
