"""Predictions as a .npy file, written piece by piece so that memory is flat."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from mptrain.api.predictor import check_one_size
from mptrain.inference.batches import PredictionBatch
from mptrain.runtime.files import write_whole


def write_array(path: Path, batches: Iterable[PredictionBatch]) -> int:
    """The header is written again for each batch: NumPy leaves room in it for the count to grow."""
    count = 0
    first = None
    with write_whole(path) as file:
        for batch in batches:
            if first is None:
                first = batch
            check_one_size(first, batch)
            count += len(batch)
            sides = batch.shape[3:] if batch.shape[1:3] == (1, 1) else batch.shape[1:]
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, *sides)}
            file.seek(0)
            npy.write_array_header_1_0(file, header)
            file.seek(0, io.SEEK_END)
            for piece in batch.output_pieces():
                file.write(np.ascontiguousarray(piece, "<f4").data)
    return count
