"""The keys and the units of a table that is only scored, as that of --val is."""

from collections.abc import Sequence

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.splits import Splitter
from mptrain.data.tables.columns import Table
from mptrain.data.tables.dependence.evidence import groups_of, unread_column
from mptrain.data.tables.dependence.keys import row_keys
from mptrain.data.tables.parsing.cells import Cells


def given_splitter(
    cells: Cells,
    table: Table,
    values: Sequence[np.ndarray],
    rows: np.ndarray,
    read_options: ReadOptions,
) -> Splitter:
    """Return the splitter of those rows, with groups or times if the table has their column."""
    splitter = Splitter(rows, keys=row_keys(cells, table.columns, values, rows))
    name = read_options.split_by or read_options.split_time
    # Groups and times are part of a fingerprint, which a stored run's must keep.
    if read_options.split == "random" or not (name and cells.raw_table.has(name)):
        return splitter
    column = unread_column(cells, cells.raw_table.find(name, "to split by"), rows)
    if read_options.split_by:
        return splitter._replace(groups=groups_of(column.values), kind="groups", column=name)
    features = {own.name: each for own, each in zip(table.columns, values, strict=True)}
    times = features.get(name, column.values if column.is_ordered else None)
    if times is None or times.dtype == object:
        return splitter
    return splitter._replace(times=np.nan_to_num(times, nan=-np.inf), kind="time", column=name)
