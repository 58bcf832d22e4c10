"""Gives a table the rich features of the model that training goes on from."""

import logging

import numpy as np
from msgspec.structs import replace

from mptrain.data.tables.categories import places_among
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.learn import TableValues
from mptrain.data.tables.raw import Texts, folded, listed

log = logging.getLogger("mptrain")


def _key(column: Column) -> tuple[str, str]:
    return folded(column.name), column.kind


def continued(found: TableValues, earlier: Table) -> TableValues:
    """Its weights were learnt for its own quantiles, categories and scale of the target, so those
    are kept. With other columns, the table keeps its own features."""
    table = found.table
    assert table.features and earlier.features
    pairs = zip(table.columns, found.values, strict=True)
    known = {_key(column): (column, values) for column, values in pairs}
    if known.keys() != set(map(_key, earlier.columns)):
        log.warning("--init-from learnt from other columns, so it may start badly")
        return found
    columns = []
    values = []
    for old in earlier.columns:
        new, own = known[_key(old)]
        columns.append(replace(new, categories=old.categories, marked=old.marked))
        values.append(_recoded(own, new, old) if old.kind == "category" else own)
    features = replace(earlier.features, bagged=table.bagged)
    table = replace(table, columns=tuple(columns), features=features)
    if list(map(_key, table.targets)) == list(map(_key, earlier.targets)):
        both = zip(table.targets, earlier.targets, strict=True)
        first, *rest = (replace(new, mean=old.mean, deviation=old.deviation) for new, old in both)
        table = replace(table, target=first, more_targets=tuple(rest))
    return found._replace(table=table, values=values)


def _recoded(values: np.ndarray, new: Column, old: Column) -> np.ndarray:
    places = places_among(Texts.of(new.categories), old.categories)
    if unseen := [new.categories[place] for place in np.flatnonzero(places < 0)]:
        log.warning(f"--init-from never saw {listed(unseen)} in {new.name!r}: they count as other")
    listed_here = values >= 0
    recoded = values.copy()
    recoded[listed_here] = places[values[listed_here].astype(int)]
    return recoded
