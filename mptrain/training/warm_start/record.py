"""Hashes a run's samples, and makes the record of them that its model keeps."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data import learnt
from mptrain.data.arrays.access import pieces, sample_bytes
from mptrain.data.arrays.copies import inputs_of
from mptrain.data.dataset import Dataset
from mptrain.data.images.listing import folder_of
from mptrain.data.learnt import NO_MEMBER, Learnt
from mptrain.net.graph import Graph
from mptrain.net.layers.ensemble import ensemble_layers
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.spill import release_memory

# Larger data is not hashed, since that would be one more pass over all of it.
MAX_ARRAY_BYTES = 2**31
MAX_PHOTOS = 2**17
PART_ROWS = 2**20
# So much is read of the middle of a photo's file.
PHOTO_BYTES = 2**16
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Hashes(NamedTuple):
    """Two uint32 for each stored sample, which differ only for the repeats of an earlier one."""

    plain: np.ndarray
    # Rows of few values coincide, and then each stands for the one of the same turn in other data.
    by_turn: np.ndarray


def hashes_of(data: Dataset, path: str | None) -> Hashes | None:
    """The hashes of the samples' inputs, or None if they cannot be had. `path` is the data's."""
    is_photos = bool(data.files) and not data.preprocessing.table
    if data.preprocessing.table:
        keys = data.any_splitter().keys
    else:
        keys = _of_photos(data, path) if is_photos else _of_array(data)
    if keys is None:
        return None
    if is_photos:
        return Hashes(_short(keys), _short(keys))
    found = Hashes(*np.empty((2, len(keys)), np.uint32))
    # Equal keys are in one part, and a part takes little memory.
    parts = keys.astype(np.uint8) % min(ceil_div(len(keys), PART_ROWS), 255)
    for part in range(int(parts.max()) + 1):
        rows = np.flatnonzero(parts == part)
        own = keys[rows]
        found.plain[rows] = _short(own)
        found.by_turn[rows] = _short(own + _turns(own) * GOLDEN_RATIO)
    if data.in_runs:
        release_memory()
    return found


def hashed_columns(data: Dataset, earlier: Learnt | None) -> tuple[str, ...]:
    """The columns that a table's keys cover: those that the earlier record's do, if it has any."""
    table = data.preprocessing.table
    if not table:
        return ()
    from mptrain.data.tables.dependence.keys import key_name, keyed_columns

    keyed = keyed_columns(table.columns, earlier.columns if earlier else ())
    return tuple(sorted(map(key_name, keyed)))


def record_of(data: Dataset, hashes: Hashes | None, graph: Graph, earlier: Learnt) -> Learnt:
    """The record of a network that had that one, once it has learnt the data."""
    earlier = replace(earlier, columns=hashed_columns(data, earlier))
    if hashes is None:
        return replace(earlier, is_complete=False)
    ids = _lowest(hashes.by_turn, data.subset)
    members = np.full(len(ids), NO_MEMBER)
    table = data.preprocessing.table
    if table and table.bagged:
        last = list(ensemble_layers(graph.layers))[-1]
        members = folds_of(data)[ids].astype(np.int64) % graph.input_shapes(last)[0].width
    return earlier.extended(hashes.by_turn[ids], members)


def _lowest(hashes: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    """Those of the rows whose hashes a record may keep, with room for hashes that are equal."""
    own = hashes if rows is None else hashes[rows]
    place = min(len(own) - 1, 2 * learnt.MAX_SAMPLES)
    places = np.flatnonzero(own <= np.partition(own, place)[place])
    return places if rows is None else rows[places]


def folds_of(data: Dataset) -> np.ndarray:
    """The array that holds the folds of a bagged table's rows. It is no copy."""
    features = data.arrays["x"]
    if isinstance(features, np.ndarray):
        return features[:, 0, 0, -1]
    return features.folds  # type: ignore[attr-defined]


def _of_array(data: Dataset) -> np.ndarray | None:
    array = inputs_of(data)
    if len(array) * sample_bytes(array) > MAX_ARRAY_BYTES:
        return None
    samples = (sample for piece in pieces(array) for sample in piece)
    return np.fromiter(map(zlib.crc32, samples), np.uint64, len(array))


def _of_photos(data: Dataset, path: str | None) -> np.ndarray | None:
    """From each file's bytes, so that neither its name nor --shape matters."""
    assert data.files
    names = set(data.files)
    if path is None or len(names) > MAX_PHOTOS:
        return None
    folder = folder_of(Path(path))
    try:
        keys = {name: _of_file(os.path.join(folder, name)) for name in names}
    except OSError:  # A file has gone since it was decoded.
        return None
    return np.array([keys[name] for name in data.files], np.uint64)


def _of_file(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        middle = os.pread(file.fileno(), PHOTO_BYTES, max(0, size - PHOTO_BYTES) // 2)
    return size % 2**32 << 32 | zlib.crc32(middle)


def _turns(keys: np.ndarray) -> np.ndarray:
    """How often each key has occurred before."""
    turns = np.zeros(len(keys), np.uint64)
    if np.diff(np.sort(keys)).all():
        return turns
    order = np.argsort(keys, kind="stable")
    rising = keys[order]
    turns[order] = np.arange(len(keys)) - np.searchsorted(rising, rising)
    return turns


def _short(keys: np.ndarray) -> np.ndarray:
    return (keys * GOLDEN_RATIO >> np.uint64(32)).astype(np.uint32)
