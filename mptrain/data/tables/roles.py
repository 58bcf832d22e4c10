"""Reads the columns that say how a row is used: its weight, its group and its time."""

import logging

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.splits import Splitter
from mptrain.data.tables.categories import merged_texts
from mptrain.data.tables.columns import Spelling
from mptrain.data.tables.parsing.cells import Cells, Values
from mptrain.data.tables.parsing.forms import form_of
from mptrain.data.tables.raw import RawTable
from mptrain.data.tables.selection import Selection
from mptrain.data.tables.targets import Targets
from mptrain.errors import InputError

log = logging.getLogger("mptrain")


def read_weights(cells: Cells, index: int, trained: Spelling | None = None) -> Values:
    raw_table = cells.raw_table
    found = cells.values(index, "number", trained)
    subject = f"the weight {raw_table.names[index]!r}"
    if len(bad := np.flatnonzero(~(found.values >= 0))):
        value = found.values[bad[0]]
        cause = "is missing" if np.isnan(value) else f"is negative ({value:g})"
        row = raw_table.row_name(int(bad[0]))
        message = f"{subject} {cause} in {row} of {raw_table.where}: a weight is 0 or more"
        cells.refuse(index, ~(found.values >= 0), "is no weight, which is 0 or more", message)
    if raw_table.is_whole and not found.values.any():
        raise InputError(f"{subject} is zero in every row of {raw_table.where}")
    return found


def without_weightless(raw_table: RawTable, read_options: ReadOptions) -> RawTable:
    if not read_options.weight:
        return raw_table
    index = raw_table.find(read_options.weight, "for --weight")
    rows = np.flatnonzero(read_weights(Cells(raw_table, read_options), index).values)
    if len(rows) == raw_table.rows:
        return raw_table
    log.info(
        f"left out {raw_table.rows - len(rows):,} of the {raw_table.rows:,} rows of "
        f"{raw_table.where}: their {raw_table.names[index]!r} is 0"
    )
    return Selection(raw_table, rows)


def told_splitter(
    cells: Cells, read_options: ReadOptions, rows: np.ndarray, targets: Targets | None
) -> Splitter:
    """The splitter of those rows, with the groups or the times that a flag names."""
    raw_table = cells.raw_table
    places = raw_table.places[rows] if isinstance(raw_table, Selection) else rows
    splitter = Splitter(places, targets.values if targets and targets.classes else None)
    if name := read_options.split_by:
        splitter = splitter._replace(groups=read_groups(cells, name, rows))
    elif name := read_options.split_time:
        splitter = splitter._replace(times=read_times(cells, name, rows))
    return splitter._replace(column=name and raw_table.names[raw_table.find(name, "")])


def read_groups(cells: Cells, name: str, rows: np.ndarray) -> np.ndarray:
    """A group's number for each of those rows. Rows with an empty cell are one group."""
    index = cells.raw_table.find(name, "for --split-by")
    name = cells.raw_table.names[index]
    numbers = cells.plain(index)
    if numbers and not numbers.padded and not (abs(numbers.values) >= 2**53).any():
        keys = numbers.values[rows]
        empty = np.isnan(keys)
    else:
        texts = merged_texts(cells, index, exact=False)
        keys = texts.codes[rows]
        empty = ~texts.filled[rows]
    # In the order of their first rows, however they are written.
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        raise InputError(f"--split-by needs two groups or more, but {name!r} has a single one")
    if empty.any():
        log.warning(f"{int(empty.sum()):,} rows have no {name!r}: they count as one group")
    return np.argsort(np.argsort(firsts))[places]


def read_times(cells: Cells, name: str, rows: np.ndarray) -> np.ndarray:
    """Those rows' times. A row without one is the earliest, so it is never validated on."""
    index = cells.raw_table.find(name, "for --split-time")
    name = cells.raw_table.names[index]
    form = form_of(cells, index, "give another --split-time", "--numeric overrides it")
    if form is None:
        raise InputError(f"--split-time needs dates or numbers, but {name!r} holds text")
    times = cells.values(index, form).values[rows]
    unknown = np.isnan(times)
    if len(np.unique(times[~unknown])) < 2:
        raise InputError(f"--split-time needs two times or more, but {name!r} has a single one")
    if unknown.any():
        log.warning(f"{int(unknown.sum()):,} rows have no {name!r}: they count as the earliest")
    return np.where(unknown, -np.inf, times)
