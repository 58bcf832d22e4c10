"""Safetensors files with a checksum, written straight from the arrays.

The library's own writer first makes two copies of them all, which were a third of a large
network's peak memory and half the time of its save.
"""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

ALIGNMENT = 8
METADATA = "__metadata__"
CHECKSUM = "checksum"
READ_BYTES = 2**20


@dataclass
class TensorSummary:
    """What a file's header needs to know of a tensor of integers or floats."""

    dtype: np.dtype
    shape: tuple[int, ...]
    crc: int = 0

    @classmethod
    def of(cls, tensor: np.ndarray) -> "TensorSummary":
        return cls(tensor.dtype, tensor.shape, zlib.crc32(np.ascontiguousarray(tensor).data))

    def append(self, rows: np.ndarray) -> None:
        """Account for further rows of a tensor that is never in memory whole."""
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])
        self.crc = zlib.crc32(np.ascontiguousarray(rows).data, self.crc)


def _checksum(notes: dict[str, str], entries: dict[str, Any], crcs: dict[str, int]) -> str:
    """Return a CRC-32 of the content. It does not depend on how a writer lays the file out."""
    tensors = {
        name: (entry["dtype"], entry["shape"], crcs[name]) for name, entry in entries.items()
    }
    text = json.dumps([notes, tensors], sort_keys=True)
    return f"{zlib.crc32(text.encode()):08x}"


def encode_header(summaries: Mapping[str, TensorSummary], notes: dict[str, str]) -> bytes:
    """Return the start of a file whose tensors follow in this order."""
    entries = {}
    start = 0
    for name, summary in summaries.items():
        kind = f"{summary.dtype.kind.upper()}{8 * summary.dtype.itemsize}"
        end = start + math.prod(summary.shape) * summary.dtype.itemsize
        entries[name] = {"dtype": kind, "shape": summary.shape, "data_offsets": (start, end)}
        start = end
    crcs = {name: summary.crc for name, summary in summaries.items()}
    metadata = notes | {CHECKSUM: _checksum(notes, entries, crcs)}
    text = json.dumps({METADATA: metadata} | entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def write_tensors(file: BinaryIO, tensors: Mapping[str, np.ndarray], notes: dict[str, str]) -> None:
    """Write a whole file. The widest tensors come first, so that all are aligned."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    file.write(encode_header({name: TensorSummary.of(tensors[name]) for name in names}, notes))
    for name in names:
        file.write(np.ascontiguousarray(tensors[name]).data)


def _crc_of_range(file: BinaryIO, start: int, end: int) -> int:
    file.seek(start)
    crc = 0
    for position in range(start, end, READ_BYTES):
        crc = zlib.crc32(file.read(min(READ_BYTES, end - position)), crc)
    return crc


def verify_checksum(path: str | Path) -> None:
    """Raise `ValueError` if a file has a checksum that its content does not match.

    Call it after `safe_open`, which checks that the header is well formed.
    """
    with open(path, "rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        entries = json.loads(file.read(header_bytes))
        notes = entries.pop(METADATA, None) or {}
        expected = notes.pop(CHECKSUM, None)
        if expected is None:
            return
        first = file.tell()
        crcs = {}
        for name, entry in entries.items():
            start, end = entry["data_offsets"]
            crcs[name] = _crc_of_range(file, first + start, first + end)
    if _checksum(notes, entries, crcs) != expected:
        raise ValueError("its content does not match its checksum")
