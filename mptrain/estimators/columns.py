"""From scikit-learn's ways of choosing columns to their names."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mptrain.errors import InputError


def chosen_names(key: str, chosen: Any, names: list[str]) -> list[str]:
    """The names for a parameter's names, places, slice of places or boolean mask."""
    if isinstance(chosen, slice):
        chosen = _places_of(key, chosen, len(names))
    is_several = isinstance(chosen, Iterable) and not isinstance(chosen, str)
    items = list(chosen) if is_several else [chosen]
    if is_several and items and all(map(_is_boolean, items)):
        if len(items) != len(names):
            raise InputError(f"{key} is a mask of {len(items)} columns, but X has {len(names)}")
        return [name for name, is_chosen in zip(names, items, strict=True) if is_chosen]
    return [_name_of(key, item, names) for item in items]


def _is_boolean(item: object) -> bool:
    return isinstance(item, bool | np.bool_)


def _places_of(key: str, chosen: slice, count: int) -> range:
    try:
        return range(count)[chosen]
    except TypeError:
        raise InputError(f"{key} is {chosen!r}, but a slice takes places, not names") from None


def _name_of(key: str, item: Any, names: list[str]) -> str:
    if isinstance(item, str):
        return item
    is_place = isinstance(item, int | np.integer) and not _is_boolean(item)
    if not (is_place and -len(names) <= item < len(names)):
        raise InputError(f"{key} has {item!r}, which is no column's name or place")
    return names[item]
