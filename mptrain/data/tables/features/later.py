"""Gives a backtest's latest rows the features that they would have had if they came later."""

from collections.abc import Iterable

import numpy as np

from mptrain.data.tables.features.encode import FIRST_CATEGORY_ID, OTHER_ID
from mptrain.data.tables.features.spec import RichFeatures


def as_later(features: RichFeatures, earlier: Iterable[np.ndarray], rows: np.ndarray) -> None:
    """Change the features of those N × width rows to what the earlier pieces alone would give.

    Features that are fitted on all rows reach to the latest. Truly new rows get no such help:
    their dates and ranks stay level past the end of training, and their new categories are others.
    """
    layout = features.layout
    levelled = [*layout.ranks, *_trends(features)]
    lowest = np.full(len(levelled), np.inf)
    highest = -lowest
    is_seen = np.zeros(features.id_count, bool)
    for piece in earlier:
        lowest = np.minimum(lowest, piece[:, levelled].min(0))
        highest = np.maximum(highest, piece[:, levelled].max(0))
        is_seen[piece[:, layout.ids].astype(np.int64)] = True
    rows[:, levelled] = rows[:, levelled].clip(lowest, highest)
    first = 0
    sizes = [column.ids for column in features.columns if column.ids]
    for place, size in zip(layout.ids, sizes, strict=True):
        ids = rows[:, place].astype(np.int64)
        rows[~is_seen[ids] & (ids >= first + FIRST_CATEGORY_ID), place] = first + OTHER_ID
        first += size


def _trends(features: RichFeatures) -> list[int]:
    """Return the place of each date's scaled value, which is the first of its dense features."""
    places = []
    place = features.layout.dense.start
    for column in features.columns:
        if column.limits:
            places.append(place)
        place += column.dense_count
    return places
