"""Turns the typed values of frames, Parquet, JSON and workbooks into the cells of a CSV file."""

import datetime
import zoneinfo
from collections.abc import Sequence
from typing import Any

import numpy as np

NESTED = (list, tuple, np.ndarray, dict)
# The types of pandas' own missing values.
MISSING_TYPES = ("NAType", "NaTType")


def cell_text(cell: Any) -> str:
    """The text of one value, as in CSV. It is empty for a missing value."""
    if type(cell) is str:
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    if is_missing(cell):
        return ""
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, datetime.timedelta):
        return str(datetime.timedelta(cell.days, cell.seconds, cell.microseconds))
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, np.ndarray):
        return cell_text(cell.tolist())
    if isinstance(cell, list | tuple):
        return ", ".join(map(cell_text, cell))
    return str(cell)


def is_missing(cell: Any) -> bool:
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in MISSING_TYPES


def objects(cells: Sequence[Any]) -> np.ndarray:
    """An array of those very values. `np.array` would rewrite mixed ones, and unpack lists."""
    return np.fromiter(cells, object, len(cells))


def local_times(moments: np.ndarray, zone_name: str) -> np.ndarray:
    """Moments that are stored in UTC, as times in that zone."""
    zone = _zone(zone_name)
    return objects([own and _local(own, zone) for own in moments.astype("datetime64[us]").tolist()])


def _zone(name: str) -> datetime.tzinfo | None:
    if name.startswith(("+", "-")):
        return datetime.datetime.strptime(name, "%z").tzinfo
    return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)


def _local(moment: Any, zone: datetime.tzinfo | None) -> datetime.datetime:
    if not isinstance(moment, datetime.datetime):
        raise ValueError("a time is outside the years 1 to 9999")
    return moment.replace(tzinfo=datetime.UTC).astimezone(zone)


def column_array(column: Any) -> np.ndarray:
    """A column of NumPy, pandas, Polars, Arrow or plain Python as an array that loses nothing.

    `np.asarray` alone drops the zone of a time, the names of a struct's fields and the nulls of
    Arrow's categories, and rounds whole numbers if some are missing.
    """
    if isinstance(column, list | tuple):
        return objects(column)
    listed = getattr(column, "to_list", None) or getattr(column, "to_pylist", None)
    if listed is None:
        array = np.asarray(column, None if hasattr(column, "dtype") else object)
        return objects(list(array)) if array.ndim > 1 else array
    own_type = str(column.dtype if hasattr(column, "dtype") else column.type).lower()
    if own_type.startswith(("struct", "list", "array", "dictionary", "int128", "uint128")):
        return objects(listed())
    array = np.asarray(column)
    zoned = array.dtype.kind == "M" and ("tz=" in own_type or "time_zone='" in own_type)
    rounded = array.dtype.kind == "f" and not own_type.startswith(("float", "double"))
    return objects(listed()) if zoned or rounded else array


def joined_names(levels: Sequence[Sequence[str]]) -> tuple[list[str], list[list[str]]]:
    """The columns' names from the rows of a header, and other names that each column answers to.

    The first row gives the names if it tells the columns apart; the others then hold units or
    descriptions. Otherwise `Soil` above `ph` makes `Soil.ph`.
    """
    paths = [list(dict.fromkeys(filter(None, cells))) for cells in zip(*levels, strict=True)]
    dotted = [".".join(path) for path in paths]
    tops = [top for top, path in zip(levels[0], paths, strict=True) if path]
    is_enough = all(tops) and len(set(tops)) == len(tops)
    aliases = [[name, *path] for name, path in zip(dotted, paths, strict=True)]
    return list(levels[0]) if is_enough else dotted, aliases
