"""A pretrained network's weights, with what its publisher says of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import safetensors

from mptrain.errors import InputError
from mptrain.net.backbones import hub
from mptrain.net.model import Origin

Config = Mapping[str, Any]
FLOAT_TYPES = ("F16", "F32", "F64")
PIECE_ROWS = 1024


class Checkpoint(NamedTuple):
    path: Path
    origin: Origin
    config: Config  # Empty if the weights came alone.
    shapes: dict[str, tuple[int, ...]]

    def read(self, name: str, rows: slice | None = None) -> np.ndarray:
        """One tensor or some of its rows, as finite float32 values."""
        # A mapped file's pages count as memory too, beside their copy. But pread reads all rows.
        with safetensors.safe_open(self.path, "np", backend="mmap" if rows else "pread") as stored:
            kind = stored.get_slice(name).get_dtype()
            if kind not in FLOAT_TYPES:
                raise InputError(f"{self.origin.name} holds {kind} values: save it as float32")
            values = stored.get_slice(name)[rows] if rows else stored.get_tensor(name)
            values = values.astype(np.float32, copy=False)
        if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
            raise InputError(f"{name} in {self.origin.name} has a NaN or infinite value")
        return values

    def read_in_pieces(self, name: str) -> Iterator[np.ndarray]:
        rows = self.shapes[name][0]
        for start in range(0, rows, PIECE_ROWS):
            yield self.read(name, slice(start, min(start + PIECE_ROWS, rows)))

    def beside(self, file: str) -> Path | None:
        """The path of one of the family's `files`, if the checkpoint has it."""
        path = self.path.parent / file
        return path if self.path.name == hub.WEIGHTS and path.is_file() else None

    def settings(self, file: str) -> Config:
        """The JSON object in one of the family's `files`, which is empty if it is absent."""
        path = self.beside(file)
        return read_config(path, self.origin.name) if path else {}


class LazyTensors(Mapping[str, np.ndarray]):
    """Tensors that are read when they are asked for, so that they need never all be in memory."""

    def __init__(
        self,
        readers: Mapping[str, Callable[[], np.ndarray]],
        tables: Mapping[str, Callable[[], Iterator[np.ndarray]]] | None = None,
    ) -> None:
        """`tables` read the largest of them again, a few rows at a time."""
        self._readers = readers
        self.tables = tables or {}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def pieces(tensors: Mapping[str, np.ndarray], name: str) -> Iterable[np.ndarray]:
    """A tensor's rows in order: a few at a time if it can be read so, and else all at once."""
    if isinstance(tensors, LazyTensors) and name in tensors.tables:
        return tensors.tables[name]()
    return [tensors[name]]


def read_checkpoint(weights: Path, name: str) -> Checkpoint:
    """The shapes in a safetensors file, with the config and the licence that lie beside it."""
    try:
        with safetensors.safe_open(weights, "np") as stored:
            keys = stored.keys()
            shapes = {key: tuple(stored.get_slice(key).get_shape()) for key in keys}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{weights} is damaged or not a safetensors file ({error})") from None
    # Beside a file of another name, a config and a card may well be about something else.
    if weights.name != hub.WEIGHTS:
        return Checkpoint(weights, Origin(name), {}, shapes)
    origin = Origin(name, hub.licence_of(name, weights.with_name(hub.CARD)))
    return Checkpoint(weights, origin, read_config(weights.with_name(hub.CONFIG), name), shapes)


def read_config(path: Path, name: str) -> Config:
    """The contents of a file such as `config.json`, which are empty if there is no such file."""
    if not path.is_file():
        return {}
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except msgspec.MsgspecError as error:
        raise InputError(f"cannot read the {path.name} of {name}: {error}") from None
