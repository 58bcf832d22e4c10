"""Writes the safetensors format straight from the arrays.

The library's own writer first makes two copies of them all, which were a third of a large
network's peak memory and half the time of its save.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

ALIGNMENT = 8


def encode_header(
    shapes: Mapping[str, tuple[np.dtype, tuple[int, ...]]], notes: dict[str, str], compact: bool
) -> bytes:
    """For integers or floats that follow in this order. The library's own JSON is `compact`."""
    header: dict[str, Any] = {"__metadata__": notes}
    start = 0
    for name, (dtype, shape) in shapes.items():
        kind = f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        end = start + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": (start, end)}
        start = end
    text = json.dumps(header, separators=(",", ":") if compact else None).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def write_tensors(file: BinaryIO, tensors: Mapping[str, np.ndarray], notes: dict[str, str]) -> None:
    """The widest come first, so that all are aligned."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    shapes = {name: (tensors[name].dtype, tensors[name].shape) for name in names}
    file.write(encode_header(shapes, notes, compact=True))
    for name in names:
        file.write(np.ascontiguousarray(tensors[name]).data)
