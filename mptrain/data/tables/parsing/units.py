"""Finds the cells whose currency or percent sign is not that of their column."""

from collections import Counter

import numpy as np

from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.raw import Texts


def stray_units(
    units: dict[int, str], texts: Texts, examples: dict[str, str], trained: str | None
) -> list[int]:
    """Return the places of those distinct texts, of which `units` has each one's unit.

    `examples` has a cell for each unit of the earlier rows, and gains the others that agree. In
    the first rows, the column's unit is the `trained` one, or else that of most rows.
    """
    sizes = np.bincount(texts.codes).tolist()
    rows: Counter[str] = Counter()
    found: dict[str, str] = {}
    for place, unit in units.items():
        rows[unit] += sizes[place]
        found.setdefault(unit, texts.distinct[place])
    for unit in sorted(rows, key=lambda own: (not spelling.same_unit(own, trained), -rows[own])):
        if len(spelling.differing_units(examples | {unit: found[unit]})) < 2:
            examples.setdefault(unit, found[unit])
    return [place for place, unit in units.items() if unit not in examples]
