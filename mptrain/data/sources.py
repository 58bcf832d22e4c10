"""Picks the reader for a path, or takes arrays as they are."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mptrain.data.arrays.binary import cifar_files, read_cifar, read_raw
from mptrain.data.arrays.idx import is_idx, labels_beside, read_idx
from mptrain.data.arrays.numpy_files import read_npy, read_npz
from mptrain.data.dataset import RawData
from mptrain.data.images.listing import is_pattern, list_images
from mptrain.data.images.masks import read_with_masks
from mptrain.data.preprocessing import IMAGE_SUFFIXES, ReadOptions
from mptrain.data.signals import as_signals
from mptrain.data.tables.formats.parts import (
    has_table_suffix,
    is_label_table,
    is_several,
    list_parts,
)
from mptrain.data.tables.raw import RawTable
from mptrain.errors import InputError
from mptrain.runtime.guard import NamedPath

OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")

# A path; an array `x`, a pair `(x, y)` or arrays by name; or a table's columns by name.
Source = Any


def path_of(source: Source) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    if is_pattern(source):
        suffix = Path(source).suffix.lower()
        if has_table_suffix(source) and not list_parts(Path(source)):
            raise InputError(f"{source} matches no file")
        if suffix[1:].isalnum() and suffix not in IMAGE_SUFFIXES and not list_parts(Path(source)):
            raise InputError(f"{source} does not exist; a pattern can only name images or tables")
        return Path(source)
    if not os.path.exists(source):
        raise InputError(f"{source} does not exist")
    if (path := Path(source)).suffix.lower() in OTHER_WORKBOOKS:
        raise InputError(f"{source} is a workbook of a kind that is not read: save it as .xlsx")
    return path


def name_of(source: Source) -> str:
    return str(path_of(source) or "the data")


def is_table(source: Source, expected: bool) -> bool:
    """Where a table is `expected`, so is a dict, or a file whose name says nothing else."""
    if isinstance(source, RawTable):
        return True
    if not (path := path_of(source)):
        if hasattr(source, "get_columns"):  # A Polars frame.
            return expected
        return hasattr(source, "keys") and (expected or not isinstance(source, Mapping))
    if is_several(path):
        return bool(list_parts(path))
    other = path.suffix.lower() in (".npy", ".npz", *IMAGE_SUFFIXES)
    return not other and (expected or has_table_suffix(path))


def is_photos(source: Source) -> bool:
    if not (path := path_of(source)):
        return False
    if list_parts(path):
        return False
    if path.is_dir():
        return not cifar_files(path, None)
    return path.suffix.lower() in IMAGE_SUFFIXES or is_pattern(path)


def files_of(flag: str, source: str | os.PathLike[str] | None) -> list[NamedPath]:
    """Every file that reading a path may open, for `check_outputs`."""
    if source is None:
        return []
    path = Path(source)
    files: list[Path | None] = [path]
    # What cannot be read is refused later, by its reader.
    with suppress(InputError, OSError):
        if is_photos(path):
            listing = list_images(path)
            return [(flag, f"{listing.folder}/{name}") for name in listing.images]
        if parts := list_parts(path):
            files += parts
        elif path.is_dir():
            files += cifar_files(path, None)
        elif is_idx(path):
            files.append(labels_beside(path))
    return [(flag, file) for file in files]


def read_arrays(source: Source, read_options: ReadOptions) -> RawData:
    """From any source but a table."""
    if read_options.targets and not is_photos(source):
        raise InputError("--targets needs a folder of images as the data")
    in_table = is_label_table(read_options.labels)
    if in_table and not is_photos(source):
        raise InputError("--labels takes a table only for a folder of images")
    path = path_of(source)
    raw_data = _read_path(path, read_options) if path else _given(source)
    if read_options.signals and "x" in raw_data.arrays:
        raw_data.arrays["x"] = as_signals(raw_data.arrays["x"], read_options.shape, name_of(source))
    if read_options.labels and "y" in read_options.wanted and not in_table:
        path = Path(read_options.labels)
        labels = read_npy(path) if path.suffix.lower() == ".npy" else read_idx(path)
        raw_data.arrays["y"] = labels
    return raw_data


def _given(source: Source) -> RawData:
    if isinstance(source, tuple) and len(source) > 2:
        raise InputError(f"the data is a tuple of {len(source)}: give an array, or a pair (x, y)")
    if isinstance(source, tuple):
        source = dict(zip(("x", "y"), source, strict=False))
    elif not isinstance(source, Mapping):
        source = {"x": source}
    try:
        return RawData({k: np.asarray(v) for k, v in source.items() if v is not None})
    except (ValueError, TypeError) as error:
        raise InputError(f"the data is not a regular array: {error}") from None


def _read_path(path: Path, read_options: ReadOptions) -> RawData:
    suffix = path.suffix.lower()
    if is_photos(path):
        from mptrain.data.images import (
            folders,  # Loads Pillow.
            pairs,  # Loads Pillow.
        )

        if read_options.target_kind == "masks" and "y" in read_options.wanted:
            return read_with_masks(path, read_options)
        if read_options.targets:
            return pairs.read_pairs(path, read_options)
        return folders.read_folder(path, read_options)
    if files := cifar_files(path, read_options.shape):
        return read_cifar(path, files)
    if suffix == ".npz":
        return RawData(read_npz(path, read_options.wanted))
    if suffix == ".npy":
        return RawData({"x": read_npy(path)})
    if is_idx(path):
        arrays = {"x": read_idx(path)}
        needs_labels = "y" in read_options.wanted and not read_options.labels
        if needs_labels and (labels := labels_beside(path)):
            arrays["y"] = read_idx(labels)
        return RawData(arrays)
    return read_raw(path, read_options.shape)
