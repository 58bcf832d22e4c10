"""What may be given as data, and the path of a source that has one."""

import os
import re
from pathlib import Path
from typing import Any

from mptrain.data.pipes import Pipe
from mptrain.errors import InputError

OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")

# A path; a `Pipe`; an array `x`, a pair `(x, y)` or arrays by name; or a table's columns by name.
Source = Any


def path_of(source: Source) -> Path | None:
    """Return the file, folder or pattern that a source names, or None for data in memory."""
    if not isinstance(source, str | os.PathLike):
        return None
    if is_pattern(source):
        return Path(source)
    if not os.path.exists(source):
        raise InputError(f"{source} does not exist")
    if (path := Path(source)).suffix.lower() in OTHER_WORKBOOKS:
        raise InputError(f"{source} is a workbook of a kind that is not read: save it as .xlsx")
    return path


def file_of(source: Source) -> Path | None:
    """Return the one file that a source names, or None for a folder, a pattern or an array."""
    path = path_of(source)
    return path if path and path.exists() and not path.is_dir() else None


def name_of(source: Source) -> str:
    """Return what messages call a source."""
    return str(source if isinstance(source, Pipe) else path_of(source) or "the data")


def is_pattern(path: str | os.PathLike[str]) -> bool:
    """Return whether a path is a pattern. One that exists never is, whatever its name."""
    return not os.path.exists(path) and bool(re.search(r"[*?[]", split_pattern(path)[1]))


def split_pattern(path: str | os.PathLike[str]) -> tuple[Path, str]:
    """Return the deepest folder of the path that exists, and the rest."""
    whole = Path(path)
    folder = next((parent for parent in whole.parents if os.path.isdir(parent)), Path())
    return folder, str(whole.relative_to(folder))
