"""The groups of photos, such as patients, that a table of labels names."""

import re

import numpy as np

from mptrain.data.images.labels.rows import cells_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.splits import Splitter
from mptrain.data.tables.raw import RawTable, name_words
from mptrain.errors import InputError

GROUP_NAME = re.compile(
    r"(patient|subject|participant|person|individual|animal|donor|case|study|session|visit"
    r"|lesion|specimen|slide|plant|video|clip|sequence|burst|group) ?(id|no|nr|number|name)?"
)
# Fewer groups than this are too few to be scored on unasked.
MIN_GROUPS = 5


def splitter_of(
    table: RawTable, rows: list[int], others: list[int], classes: int, read_options: ReadOptions
) -> Splitter | None:
    """Return what keeps groups together, if the table names any. `rows` has each photo's row.

    `others` are the columns that hold neither the files nor the labels.
    """
    is_training = not read_options.trained
    if read_options.split_by and (is_training or table.has(read_options.split_by)):
        column = table.find(read_options.split_by, "for --split-by")
        if column not in others:
            raise InputError(
                f"--split-by must name a column beside {table.where}'s files and labels"
            )
        groups = _groups(table, column, rows)
        if is_training and not groups.any():
            raise InputError(f"--split-by needs two groups, but {table.names[column]!r} has one")
        why = "as --split-by asks"
    else:
        if read_options.split == "random":
            return None
        named = {n: _groups(table, n, rows) for n in others if _names_groups(table.names[n])}
        # A column with about one value for each class is another name for the label.
        fewest = max(MIN_GROUPS, 2 * classes)
        usable = [n for n, own in named.items() if fewest <= own.max() + 1 < len(rows)]
        if not usable:
            return None
        # A patient has several sessions, and is what must not be on both sides.
        column = min(usable, key=lambda n: named[n].max())
        groups = named[column]
        why = "as the labels name them (--split random overrides it)"
    name = table.names[column]
    return Splitter(
        np.arange(len(rows)),
        groups=groups,
        kind="groups",
        column=name,
        reason=f"whole groups of {name!r}, {why}",
        evens_classes=True,
    )


def _names_groups(name: str) -> bool:
    return bool(GROUP_NAME.fullmatch(name_words(name)))


def _groups(table: RawTable, column: int, rows: list[int]) -> np.ndarray:
    """Return each photo's group, from 0. A photo with an empty cell is a group of its own."""
    cells = cells_of(table, column)
    numbers: dict[str | int, int] = {}
    return np.array(
        [numbers.setdefault(cells[row].casefold() or row, len(numbers)) for row in rows]
    )
