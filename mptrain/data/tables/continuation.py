"""Gives a table the rich features of the model that training goes on from."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.tables.categories import places_among
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.features.encode import FIRST_CATEGORY_ID
from mptrain.data.tables.features.spec import ColumnFeatures
from mptrain.data.tables.learn import TableValues
from mptrain.data.tables.new_columns import column_values
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import Texts, folded

# Numbers are in another unit if their spread has changed by more than this factor, or if their
# centre has moved by more than so many spreads.
MAX_CHANGE = 5.0
# A column keeps a feature for each category, and the weights learnt for them, up to so many.
MAX_GROWN_ONE_HOT = 64


class _Part(NamedTuple):
    """One column with its features and its values."""

    column: Column
    features: ColumnFeatures
    values: np.ndarray


def column_key(column: Column) -> tuple[object, ...]:
    """What two tables' columns must share to count as the same one."""
    return folded(column.name), column.kind, column.hashed


def is_other_unit(old: tuple[float, float], new: tuple[float, float]) -> bool:
    """Whether a column's new centre and spread are of another unit than its old ones."""
    old_centre, old_spread = old
    new_centre, new_spread = new
    if abs(new_centre - old_centre) > MAX_CHANGE * max(old_spread, new_spread):
        return True
    if new_spread * MAX_CHANGE < old_spread:
        # In a smaller unit the centre shrinks with the spread; in a narrow choice of rows, not.
        expected = old_centre / old_spread
        return abs(new_centre / new_spread - expected) < 1 + abs(expected) / 2
    return new_spread > MAX_CHANGE * old_spread


def conversion(source: Column, target: Column) -> tuple[float, float]:
    """The factor and the offset that turn one's standardised values into the other's."""
    one = source.mean, source.deviation
    other = target.mean, target.deviation
    if is_other_unit(one, other) and is_other_unit(other, one):
        return 1.0, 0.0
    return source.deviation / target.deviation, (source.mean - target.mean) / target.deviation


def spelt_as(table: Table, earlier: Table) -> Table:
    """The table with each category that the earlier one knows written as it is there."""
    known = {column_key(column): column.categories for column in earlier.columns}
    columns = []
    for column in table.columns:
        theirs = known.get(column_key(column), ())
        places = places_among(Texts.of(column.categories), theirs)
        pairs = zip(column.categories, places, strict=True)
        categories = tuple(theirs[int(place)] if place >= 0 else own for own, place in pairs)
        columns.append(replace(column, categories=categories))
    return replace(table, columns=tuple(columns))


def continued(found: TableValues, earlier: Table) -> TableValues:
    """The table with the earlier one's quantiles, categories and scales of targets, for which the
    weights were learnt. New columns and categories follow the earlier ones."""
    table = found.table
    assert table.features and earlier.features
    own = map(_Part, table.columns, table.features.columns, found.values)
    remaining = {column_key(part.column): part for part in own}
    parts = []
    for column, features in zip(earlier.columns, earlier.features.columns, strict=True):
        if part := remaining.pop(column_key(column), None):
            parts.append(_continued_part(part, column, features))
    if not parts:
        return found
    parts += remaining.values()
    # The earlier number of rows keeps the default network's size.
    fitted = tuple(part.features for part in parts)
    rich = replace(table.features, columns=fitted, rows=earlier.features.rows)
    table = replace(table, columns=tuple(part.column for part in parts), features=rich)
    if table.targets:
        first, *rest = (_continued_target(target, earlier) for target in table.targets)
        table = replace(table, target=first, more_targets=tuple(rest))
    return found._replace(table=table, values=[part.values for part in parts])


def resumed(found: TableValues, own: Table, cells: Cells) -> TableValues:
    """The table with exactly the columns, features and scales that its run has had from the start.

    The release that began the run may have read a column otherwise, such as a code as a number.
    """
    table = found.table
    raw_table = cells.raw_table
    has_columns = all(raw_table.has(old.name) for old in own.columns)
    if not has_columns or _outline(table) != _outline(own):
        return found  # The checkpoint refuses it as other data, or other settings.
    assert found.splitter
    known = {(*column_key(column), column.codes): n for n, column in enumerate(table.columns)}
    values = []
    for old in own.columns:
        place = known.get((*column_key(old), old.codes))
        if place is None:
            index = raw_table.find(old.name, "for the run")
            values.append(column_values(cells, index, old, found.splitter.rows))
            continue
        places = places_among(Texts.of(table.columns[place].categories), old.categories)
        values.append(_recoded(found.values[place], places) if len(places) else found.values[place])
    return found._replace(table=own, values=values)


def _outline(table: Table) -> tuple[object, ...]:
    return bool(table.features), table.bagged, list(map(column_key, table.targets))


def _recoded(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A column's values, with each listed category at its new place."""
    recoded = values.copy()
    is_listed = values >= 0
    recoded[is_listed] = places[values[is_listed].astype(int)]
    return recoded


def _continued_target(target: Column, earlier: Table) -> Column:
    for old in earlier.targets:
        scales = (old.mean, old.deviation), (target.mean, target.deviation)
        if column_key(old) == column_key(target) and not is_other_unit(*scales):
            return replace(target, mean=old.mean, deviation=old.deviation)
    return target


def _continued_part(new: _Part, old: Column, features: ColumnFeatures) -> _Part:
    if old.kind == "text":
        # A text that has gained an encoder starts afresh.
        is_alike = bool(features.vector) == bool(new.features.vector)
        return new._replace(features=features) if is_alike else new
    column = replace(new.column, marked=old.marked or new.column.marked)
    if old.kind == "category":
        return _with_categories(new._replace(column=column), old, features)
    was = features.quantities[0]
    now = new.features.quantities[0]
    if is_other_unit((was.centre, was.spread), (now.centre, now.spread)):
        features = new.features
    elif features.limits and new.features.limits:
        dates = (*features.limits, *new.features.limits)
        features = replace(features, limits=(min(dates), max(dates)))
    return _Part(column, replace(features, flags_missing=column.marked), new.values)


def _with_categories(new: _Part, old: Column, features: ColumnFeatures) -> _Part:
    """The column with the earlier categories in their places, and then its new ones."""
    places = places_among(Texts.of(new.column.categories), old.categories)
    unseen = np.flatnonzero(places < 0)
    places[unseen] = len(old.categories) + np.arange(len(unseen))
    categories = (*old.categories, *(new.column.categories[place] for place in unseen))
    if features.ids or len(categories) > MAX_GROWN_ONE_HOT:
        features = ColumnFeatures(ids=FIRST_CATEGORY_ID + len(categories))
    else:
        features = ColumnFeatures(one_hot=len(categories), flags_missing=new.column.marked)
    return _Part(replace(new.column, categories=categories), features, _recoded(new.values, places))
