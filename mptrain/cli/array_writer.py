"""Predictions as a .npy file, written piece by piece so that memory is flat."""

import io
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from mptrain.api.predictor import check_one_size
from mptrain.inference.batches import PredictionBatch
from mptrain.runtime.files import write_whole

# NumPy pads such a header to 128 bytes. More is just as valid, and marks the file as ours.
HEADER_BYTES = 320


def write_array(path: Path, batches: Iterable[PredictionBatch]) -> int:
    """Returns the number of samples. The header is written again for each batch."""
    count = 0
    first = None
    with write_whole(path) as file:
        for batch in batches:
            if first is None:
                first = batch
            check_one_size(first, batch)
            count += len(batch)
            file.seek(0)
            file.write(_header((count, *_sides(batch.shape[1:]))))
            file.seek(0, io.SEEK_END)
            for piece in batch.output_pieces():
                file.write(np.ascontiguousarray(piece, "<f4").data)
    return count


def is_prediction_array(path: Path) -> bool:
    """Whether `write_array` wrote a file."""
    with open(path, "rb") as file:
        try:
            if npy.read_magic(file) != (1, 0):
                return False
            _, fortran_order, dtype = npy.read_array_header_1_0(file)
        except ValueError:
            return False
        return not fortran_order and dtype == "<f4" and file.tell() == HEADER_BYTES


def _sides(sample_shape: Sequence[int]) -> tuple[int, ...]:
    """A sample's shape in the file, where 1×1×C is C."""
    sides = tuple(map(int, sample_shape))
    return sides[2:] if sides[:2] == (1, 1) else sides


def _header(shape: tuple[int, ...]) -> bytes:
    magic = npy.magic(1, 0)
    length = HEADER_BYTES - len(magic) - 2
    text = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}"
    return magic + struct.pack("<H", length) + text.ljust(length - 1).encode() + b"\n"
