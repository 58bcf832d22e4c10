"""From scikit-learn's X to a table's columns by name."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import validate_data

from mptrain.data.tables.raw import check_width, folded, tidy
from mptrain.data.tables.typed import column_array
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

CATEGORY_TYPES = ("category", "Categorical", "Enum", "dictionary")


class Frame(NamedTuple):
    columns: list[np.ndarray]
    categorical: list[int]  # The columns whose own type says so.


def read_frame(estimator: Any, x: Any, reset: bool) -> Frame:
    """The columns of X. With `reset` their number and names are recorded, and else checked."""
    if hasattr(x, "iloc") and x.ndim == 2:
        series = [x.iloc[:, place] for place in range(x.shape[1])]
    elif hasattr(x, "get_columns"):
        series = x.get_columns()
    elif hasattr(x, "column_names") and hasattr(x, "schema"):  # An Arrow table.
        series = x.columns
    else:
        return Frame(list(_read_array(estimator, x, reset).T), [])
    validate_data(estimator, x, reset=reset, skip_check_array=True)
    if 0 in x.shape:
        raise ValueError(f"X is empty: its shape is {x.shape}")
    types = [str(own.dtype if hasattr(own, "dtype") else own.type) for own in series]
    categorical = [n for n, own in enumerate(types) if own.startswith(CATEGORY_TYPES)]
    return Frame(list(map(_column, series)), categorical)


def _column(series: Any) -> np.ndarray:
    """A column's cells. Whole numbers with gaps become floats, to count as numbers."""
    own_type = str(getattr(series, "dtype", "")).lower()
    is_whole = own_type.startswith(("int", "uint")) and not own_type.startswith("interval")
    return np.asarray(series) if is_whole else column_array(series)


def _read_array(estimator: Any, x: Any, reset: bool) -> np.ndarray:
    if hasattr(x, "toarray"):
        _check_sparse(x)
        x = x.toarray()
    array = validate_data(estimator, x, reset=reset, dtype=None, ensure_all_finite=False)
    if array.dtype == object and not any(isinstance(cell, str) for cell in array.flat):
        with suppress(TypeError, ValueError):
            return array.astype(np.float64)
    return array.astype(np.float64) if array.dtype.kind == "b" else array


def _check_sparse(matrix: Any) -> None:
    """Refuse a sparse matrix that is past a limit, before it is made dense."""
    check_width(range(matrix.shape[-1]), "X")
    size = 8 * math.prod(matrix.shape)
    if size > (room := usable_memory() // 2):
        raise InputError(
            f"X takes {size:,} bytes when it is dense; this memory's limit is {room:,}"
        )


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
