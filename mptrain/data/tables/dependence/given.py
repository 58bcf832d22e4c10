"""The keys and the units of a table that is only scored, as that of --val is."""

from collections.abc import Sequence

import numpy as np

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.splits import Splitter
from mptrain.data.tables.columns import Table
from mptrain.data.tables.dependence.copies import find_copies
from mptrain.data.tables.dependence.evidence import Evidence, codes_of, groups_of, unread_column
from mptrain.data.tables.dependence.keys import group_keys, row_keys
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import Texts


def given_splitter(
    cells: Cells,
    table: Table,
    values: Sequence[np.ndarray],
    targets: np.ndarray | None,
    rows: np.ndarray,
    read_options: ReadOptions,
    is_first: bool = True,
) -> Splitter:
    """Return the splitter of those rows: by training's column if they have it, or by copies.

    Of several chunks, only the first is searched for copies, and their groups are `group_keys`.
    """
    splitter = Splitter(rows, keys=row_keys(cells, table.columns, values, rows))
    # Groups and times are part of a fingerprint, which a stored run's must keep.
    if read_options.split == "random":
        return splitter
    columns = []
    for place, (column, own) in enumerate(zip(table.columns, values, strict=True)):
        numbers = codes_of(Texts.of(own)) if column.kind == "text" else own
        columns.append(Evidence(place, column.name, column.kind, numbers))
    raw_table = cells.raw_table
    name = table.split_by or table.split_time
    if name and raw_table.has(name):
        index = raw_table.find(name, "to split by")
        if table.split_by and not raw_table.is_whole:
            return splitter._replace(groups=group_keys(cells, index)[rows], kind="groups")
        named = unread_column(cells, index, rows)
        if table.split_by:
            return splitter._replace(groups=groups_of(named.values), kind="groups", column=name)
        named = next((own for own in columns if own.name == name), named)
        if named.is_ordered:
            times = np.nan_to_num(named.values, nan=-np.inf)
            return splitter._replace(times=times, kind="time", column=name)
    each = () if targets is None else targets.reshape(len(rows), -1).T.astype(float)
    wanted = [
        Evidence(len(columns) + number, column.name, column.kind, own)
        for number, (column, own) in enumerate(zip(table.targets, each, strict=False))
    ]
    copies = find_copies(columns, wanted) if is_first else None
    if copies is None:
        return splitter
    return splitter._replace(groups=copies, copies=copies, kind="copies")
