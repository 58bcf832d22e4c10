"""The IDX files of MNIST and its relatives, gzipped or not."""

import gzip
import io
import math
import re
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mptrain.data.arrays.access import PIECE_BYTES, Array, FileArray, open_input
from mptrain.data.images.decoded import Facts, decoded
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# Deflate cannot shrink anything by more than this.
MAX_COMPRESSION = 1032


def is_idx(path: Path) -> bool:
    return bool(re.search(r"([-._]idx\d?([-._]\w+)?|ubyte)(\.gz)?$", path.name, re.IGNORECASE))


def labels_beside(path: Path) -> Path | None:
    """Return the file of labels whose name goes with that of the images."""
    if "images" not in path.name.lower():
        return None
    name = path.name.lower().replace("images", "labels").removesuffix(".gz")
    pattern = re.sub(r"\\[-.]idx\d", lambda _: "[-.]idx1", re.escape(name)) + r"(\.gz)?"
    found = (other for other in sorted(path.parent.iterdir()) if "labels" in other.name.lower())
    matches = (other for other in found if re.fullmatch(pattern, other.name.lower()))
    return next(matches, None)


def read_idx(path: Path) -> Array:
    with open_input(path) as file:
        packed = file.read(2) == b"\x1f\x8b"
        length = file.seek(0, io.SEEK_END)
        file.seek(0)
        stream = gzip.GzipFile(fileobj=file) if packed else file
        try:
            shape, dtype = _header(stream, path)
            size = math.prod(shape) * dtype.itemsize
            fits = size <= length * MAX_COMPRESSION if packed else size == length - file.tell()
            if not fits:
                raise _wrong_size(path, size)

            def copy(out: BinaryIO) -> Facts:
                left = size
                while left >= 0 and (piece := _read(stream, path, PIECE_BYTES)):
                    left -= out.write(piece)
                if left:
                    raise _wrong_size(path, size)
                return {"shape": shape}

            if dtype == np.uint8 and len(shape) > 1:
                if packed:
                    return decoded(path, [str(path)], "idx", copy)[0]
                return FileArray(file, shape, offset=file.tell())
            if 3 * size > usable_memory():
                raise InputError(f"{path} declares {size:,} bytes, too many for this memory")
            whole = io.BytesIO()
            copy(whole)
            return np.frombuffer(whole.getbuffer(), dtype).reshape(shape)
        finally:
            stream.close()


def _read(stream: BinaryIO | gzip.GzipFile, path: Path, count: int) -> bytes:
    try:
        return stream.read(count)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}") from None


def _header(stream: BinaryIO | gzip.GzipFile, path: Path) -> tuple[tuple[int, ...], np.dtype]:
    magic = _read(stream, path, 4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in TYPES or not 1 <= magic[3] <= 4:
        if b"<" in magic + _read(stream, path, 60).lstrip()[:1]:
            raise InputError(f"{path} is an HTML page, not IDX data: download it again")
        raise InputError(f"{path} is not an IDX file of 1 to 4 dimensions")
    sides = _read(stream, path, 4 * magic[3])
    if len(sides) < 4 * magic[3]:
        raise InputError(f"{path} ends inside its header")
    shape = struct.unpack(f">{magic[3]}I", sides)
    if 0 in shape:
        raise InputError(f"{path} has no samples")
    return shape, np.dtype(TYPES[magic[2]])


def _wrong_size(path: Path, size: int) -> InputError:
    return InputError(f"{path} does not hold the {size:,} bytes that its header declares")
