"""Reads a table as a model's own was read, matching columns and categories by name."""

import logging
from collections.abc import Sequence

import numpy as np

from mptrain.data.dataset import RawData
from mptrain.data.preprocessing import Label, Preprocessing, ReadOptions
from mptrain.data.tables import spelling
from mptrain.data.tables.cells import Cells
from mptrain.data.tables.columns import Table
from mptrain.data.tables.raw import RawTable, Texts, folded, listed
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

log = logging.getLogger("mptrain")


def apply_table(raw_table: RawTable, record: Preprocessing, read_options: ReadOptions) -> RawData:
    """With targets, rows that lack one are left out; without, every row is kept."""
    table, cells, arrays, rows = (
        record.table,
        Cells(raw_table, read_options),
        {},
        np.arange(raw_table.rows),
    )
    assert table is not None
    if (
        len(absent := [column.name for column in table.columns if not raw_table.has(column.name)])
        > 1
    ):
        raise InputError(f"{raw_table.where} lacks columns that the model needs: {listed(absent)}")
    indexes = [raw_table.find(column.name, "for the model") for column in table.columns]
    if table.target and "y" in read_options.wanted:
        goal = raw_table.find(table.target.name, "with the targets")
        rows, arrays["y"] = _targets(cells, goal, record.labels.get("y"))
    values = []
    for column, index in zip(table.columns, indexes, strict=True):
        if column.kind != "category":
            values.append(cells.values(index, column.kind)[rows])
            continue
        texts = cells.texts(index)
        values.append(places_among(texts, column.categories)[rows])
        if len(unseen := texts.codes[rows][values[-1] < 0]):
            log.warning(
                f"{column.name!r} has an unseen category in {len(unseen):,} of {len(rows):,} rows: "
                + listed(texts.distinct[code] for code in np.unique(unseen))
            )
    if gaps := sum(int(np.isnan(own).sum()) for own in values):
        log.info(f"filled {gaps:,} missing cells in {raw_table.where}")
    names = None
    if read_options.id_column:
        distinct, codes = raw_table.texts(raw_table.find(read_options.id_column, "for --id"))
        names = [distinct[code] for code in codes[rows]]
    return RawData({"x": encoded(table, values, raw_table.where), **arrays}, files=names)


def _targets(cells: Cells, index: int, classes: tuple[Label, ...] | None) -> tuple[np.ndarray, ...]:
    if classes is None or isinstance(classes[0], int):
        values = cells.values(index, "number")
        rows = known_rows(cells, index, ~np.isnan(values))
        return rows, values[rows]
    texts = cells.texts(index)
    places = places_among(texts, [str(label) for label in classes])
    rows = known_rows(cells, index, ~np.isnan(places))
    # A label that matches no class stays as it is, to be refused by name.
    own = np.array(texts.distinct, object)[texts.codes[rows]]
    matched = np.array(classes, object)[places[rows].astype(int)]
    return rows, np.where(places[rows] < 0, own, matched)


def known_rows(cells: Cells, index: int, known: np.ndarray) -> np.ndarray:
    name, where = cells.raw_table.names[index], cells.raw_table.where
    if not known.any():
        raise InputError(f"the target {name!r} is empty in every row of {where}")
    if gaps := int((~known).sum()):
        log.warning(
            f"left out {gaps:,} of the {len(known):,} rows of {where}: they have no {name!r}"
        )
    return np.flatnonzero(known)


def places_among(texts: Texts, known: Sequence[str]) -> np.ndarray:
    """Each row's value as a category. Failing an exact match, one that is spelt alike will do."""

    def key(text: str) -> str | float:
        value = spelling.number(text, ".")
        return value if value is not None and abs(value) < 2**53 else folded(text).rstrip(".")

    exact = {"": np.nan} | {text: place for place, text in enumerate(known)}
    near = {key(text): place for place, text in enumerate(known)}
    places = [exact[t] if t in exact else near.get(key(t), -1) for t in texts.distinct]
    return np.array(places, float)[texts.codes]


def encoded(table: Table, values: Sequence[np.ndarray], where: str) -> np.ndarray:
    """The features, from the values of each column."""
    if 2 * (size := 4 * len(values[0]) * table.width) > usable_memory():
        raise InputError(f"the features of {where} need {size:,} bytes, too many for this memory")
    return table.encode(np.asarray(values).T)
