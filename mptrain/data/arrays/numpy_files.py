"""NumPy's .npy and .npz files. Pickled objects in them are never loaded."""

import math
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from mptrain.data.arrays.access import Array, FileArray, open_input
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # NumPy and zipfile raise a dozen kinds for a damaged file.
        raise InputError(f"{path} is not a sound {path.suffix} file: {error}") from None


def _header(file: IO[bytes], length: int, what: object) -> tuple[tuple[int, ...], bool, np.dtype]:
    if npy.read_magic(file) == (1, 0):
        shape, by_column, dtype = npy.read_array_header_1_0(file)
    else:
        shape, by_column, dtype = npy.read_array_header_2_0(file)
    if dtype.hasobject:
        raise InputError(f"{what} holds Python objects: save it as numbers or as text")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > length - file.tell():
        raise InputError(f"{what} is shorter than its header declares")
    return shape, by_column, dtype


def _whole(file: IO[bytes], length: int, what: object) -> np.ndarray:
    if 2 * length > usable_memory():
        raise InputError(
            f"{what} has {length:,} bytes, too many for this memory; "
            "a raw file, or a .npy file of uint8 or float32, can be of any size"
        )
    file.seek(0)
    return npy.read_array(file)


def read_npy(path: Path) -> Array:
    with open_input(path) as file, _parsing(path):
        length = path.stat().st_size
        shape, by_column, dtype = _header(file, length, path)
        if dtype in (np.uint8, np.float32) and len(shape) > 1 and not by_column:
            return FileArray(file, shape, dtype, file.tell())
        return _whole(file, length, path)


def read_npz(path: Path, names: Iterable[str]) -> dict[str, Array]:
    """Return those of the named arrays that the file has, in any letter case."""
    arrays: dict[str, Array] = {}
    with open_input(path) as file, _parsing(path), zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        folded = {name.lower(): member for name, member in members.items()}
        for name in names:
            if member := members.get(name) or folded.get(name.lower()):
                with archive.open(member) as stream:
                    _header(stream, member.file_size, f"{name} in {path}")
                    arrays[name] = _whole(stream, member.file_size, f"{name} in {path}")
            elif name != "y":
                raise InputError(f"{path} has no array named {name}, only: {', '.join(members)}")
    return arrays
