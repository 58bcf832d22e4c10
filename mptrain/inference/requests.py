"""What `predict` and `eval` ask of a task, and the forms in which it answers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.preprocessing import ID_SEPARATOR, ReadOptions
from mptrain.data.sources import Source

# Some rows of a table, as each column's name and cells.
Columns = list[tuple[str, Sequence[Any] | np.ndarray]]


class Request(NamedTuple):
    """The data to run a model on, and the flags that say what is wanted of it."""

    source: Source
    read_options: ReadOptions
    layer: str | None = None  # Whose values are wanted in place of predictions.
    crops: int = 1
    full_size: bool | None = None
    threshold: float | None = None
    recall: float | None = None
    precision: float | None = None
    interval: float | None = None
    top_k: int | None = None
    confusion: bool = False

    @property
    def options(self) -> list[str]:
        """The names of the fields that are set, of those that a task may refuse."""
        defaults = self._field_defaults
        names = [name for name in defaults if getattr(self, name) != defaults[name]]
        # Only --full-size itself sets a true value there.
        return [name for name in names if name != "layer" and getattr(self, name) is not False]

    def name_columns(self, names: Sequence[str] | None) -> Columns:
        """The columns that name each row: those of --id, or else its file, if it has one."""
        return name_columns(names, self.read_options.id_columns)


def name_columns(names: Sequence[str] | None, ids: tuple[str, ...]) -> Columns:
    """Those --id columns, whose cells `names` holds, or else a column of files."""
    if not names:
        return []
    if not ids:
        return [("file", names)]
    if len(ids) == 1:
        return [(ids[0], names)]
    rows = [name.split(ID_SEPARATOR, len(ids) - 1) for name in names]
    return [(name, [row[place] for row in rows]) for place, name in enumerate(ids)]


class Products(NamedTuple):
    """What a task's `predict` gives."""

    rows: bool = True
    images: str | None = None  # What its pictures for --out are called, such as "masks".
    maps: bool = False  # Whether it has pictures for --error-maps.
    exact: bool = False  # Whether a lossy format would spoil the pictures.
    keys: tuple[str, ...] = ()  # The columns that begin each row unasked, as those of --id do.


class Picture(NamedTuple):
    """An image to be written, strip by strip."""

    name: str | None  # Of the input's file.
    strips: Iterable[np.ndarray]  # Each is rows × width × channels of bytes.
    height: int
    palette: np.ndarray | None = None


class Writers(NamedTuple):
    """Where pictures go. Each is None unless its pictures were asked for."""

    image: Callable[[Picture], None] | None = None
    map: Callable[[Picture], None] | None = None
