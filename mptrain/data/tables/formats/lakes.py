"""Leaves out the files of a data lake that hold deleted or superseded rows."""

import functools
import json
from pathlib import Path
from urllib.parse import unquote

from mptrain.errors import InputError

REMEDY = "export its current rows as Parquet"


def current_files(paths: list[Path]) -> list[Path]:
    """Those of the files that no Delta Lake's log leaves out. Iceberg and Hudi are refused."""
    listed_in = functools.cache(_listed_files)
    current = []
    for path in paths:
        whole = path.absolute()
        root = next(folder for folder in whole.parents if "=" not in folder.name)
        files = listed_in(root)
        if files is None or whole in files:
            current.append(path)
    return current


def _listed_files(root: Path) -> set[Path] | None:
    """The files that a Delta Lake has now, or None for a plain folder."""
    is_iceberg = root.name == "data" and any(root.parent.glob("metadata/*.metadata.json"))
    if is_iceberg or (root / ".hoodie").is_dir():
        name = "an Iceberg" if is_iceberg else "a Hudi"
        raise InputError(f"{root} belongs to {name} table, which keeps old rows too: {REMEDY}")
    if not (root / "_delta_log").is_dir():
        return None
    commits = sorted(root.glob(f"_delta_log/{'[0-9]' * 20}.json"))
    try:
        if not commits or int(commits[-1].stem) != len(commits) - 1:
            raise ValueError("its first commits are gone")
        files = _replayed(commits, root)
    except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
        raise InputError(f"cannot read the Delta Lake {root} ({error}): {REMEDY}") from None
    return files


def _replayed(commits: list[Path], root: Path) -> set[Path]:
    files = set()
    for commit in commits:
        for action in map(json.loads, commit.read_bytes().splitlines()):
            settings = action.get("metaData", {}).get("configuration") or {}
            if settings.get("delta.columnMapping.mode", "none") != "none":
                raise ValueError("it maps its columns' names")
            if added := action.get("add"):
                if added.get("deletionVector"):
                    raise ValueError("it has deletion vectors")
                files.add(root / unquote(added["path"]))
            if removed := action.get("remove"):
                files.discard(root / unquote(removed["path"]))
    return files
