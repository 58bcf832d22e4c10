"""From scikit-learn's X to a table's columns by name."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import validate_data

from mptrain.data.tables.raw import folded, tidy

CATEGORY_TYPES = ("category", "Categorical", "Enum")


class Frame(NamedTuple):
    columns: list[np.ndarray]
    categorical: list[int]  # The columns whose own type says so.


def read_frame(estimator: Any, x: Any, reset: bool) -> Frame:
    """Also records the number and the names of the columns, or checks them unless `reset`."""
    if hasattr(x, "iloc") and x.ndim == 2:
        series = [x.iloc[:, place] for place in range(x.shape[1])]
    elif hasattr(x, "get_columns"):
        series = x.get_columns()
    else:
        return Frame(list(_read_array(estimator, x, reset).T), [])
    validate_data(estimator, x, reset=reset, skip_check_array=True)
    if 0 in x.shape:
        raise ValueError(f"X is empty: its shape is {x.shape}")
    categorical = [n for n, own in enumerate(series) if str(own.dtype).startswith(CATEGORY_TYPES)]
    return Frame([np.asarray(own) for own in series], categorical)


def _read_array(estimator: Any, x: Any, reset: bool) -> np.ndarray:
    if hasattr(x, "toarray"):
        x = x.toarray()
    array = validate_data(estimator, x, reset=reset, dtype=None, ensure_all_finite=False)
    if array.dtype == object and not any(isinstance(cell, str) for cell in array.flat):
        with suppress(TypeError, ValueError):
            return array.astype(np.float64)
    return array.astype(np.float64) if array.dtype.kind == "b" else array


def new_name(name: object, usual: str, taken: Iterable[str]) -> str:
    """A column's name that a table can tell from those that are taken."""
    chosen = tidy(name) if isinstance(name, str) and folded(name) else usual
    known = set(map(folded, taken))
    while folded(chosen) in known:
        chosen += "'"
    return chosen


def column_names(estimator: Any) -> list[str]:
    given = getattr(estimator, "feature_names_in_", None)
    if given is None:
        return [f"x{place}" for place in range(estimator.n_features_in_)]
    names: dict[str, None] = {}
    for place, name in enumerate(map(tidy, given)):
        is_usable = name and name not in names
        names[name if is_usable else new_name(None, f"x{place}", given)] = None
    return list(names)
