"""Predictions as CSV, JSON, an array or image files. All come in parts, so that memory is flat."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.data.spreadsheet import as_text
from mptrain.errors import InputError
from mptrain.inference.predictor import check_one_size
from mptrain.runtime.files import write_whole

Columns = list[tuple[str, Sequence[Any] | np.ndarray]]


def write_csv(path: Path, parts: Iterable[Columns]) -> int:
    with write_whole(path) as file:
        return _write_rows(file, parts)


def _write_rows(file: BinaryIO, parts: Iterable[Columns]) -> int:
    text, count, header = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline=""), 0, None
    try:
        writer = csv.writer(text, lineterminator="\n")
        for columns in parts:
            names = [as_text(name) for name, _ in columns]
            if header is None:
                writer.writerow(header := names)
            if names != header:
                raise InputError("the images differ in size, so they do not fit one table")
            cells = (c if isinstance(c, np.ndarray) else map(as_text, c) for _, c in columns)
            writer.writerows(zip(*cells, strict=True))
            count += len(columns[0][1])
    finally:
        text.detach()
    return count


def print_columns(parts: Iterable[Columns], as_json: bool) -> None:
    if not as_json:
        _write_rows(sys.stdout.buffer, parts)
        return
    whole: dict[str, list[Any]] = {}
    for columns in parts:
        for name, cells in columns:
            whole.setdefault(name, []).extend(np.asarray(cells, object).tolist())
    print(json.dumps({"samples": len(next(iter(whole.values()))), **whole}))


def write_npy(path: Path, parts: Iterable[np.ndarray]) -> int:
    """The header is written again at the end: NumPy leaves room in it for the count to grow."""
    count, first = 0, None
    with write_whole(path) as file:
        for part in parts:
            first = part if first is None else first
            check_one_size(first, part)
            header = {"descr": "<f4", "fortran_order": False}
            count += len(part)
            file.seek(0)
            npy.write_array_header_1_0(file, header | {"shape": (count, *part.shape[1:])})
            file.seek(0, io.SEEK_END)
            file.write(np.ascontiguousarray(part, "<f4").data)
    return count


class ImageWriter:
    """Writes PNG files named after the inputs into a folder, or one image to a file."""

    def __init__(self, out: Path) -> None:
        self.out, self.count = out, 0
        self.taken: set[str] = set()

    @staticmethod
    def check(*outs: Path, source: Path) -> None:
        """Nothing may land on the user's own images, or where it would be read as one next time."""
        if len({out.resolve() for out in outs}) < len(outs):
            raise InputError("--out and --error-maps must be different folders")
        for out in outs:
            if out.suffix.lower() in IMAGE_SUFFIXES:
                if source.suffix.lower() not in IMAGE_SUFFIXES or out.resolve() == source.resolve():
                    raise InputError(f"{out} can hold one new image: name a folder for these")
            elif out.exists() and not out.is_dir():
                raise InputError(f"{out} is not a folder")
            elif out.resolve().is_relative_to(source.resolve()) or (
                source.suffix.lower() in IMAGE_SUFFIXES and out.resolve() == source.resolve().parent
            ):
                raise InputError(f"{out} is among the input images: name another folder")

    def write(self, names: Sequence[str] | None, images: np.ndarray) -> None:
        from mptrain.data.images import to_bytes, write_image  # Loads Pillow.

        for index, pixels in enumerate(to_bytes(images)):
            stem = names[index].rpartition(".")[0] if names else f"{self.count:06}"
            while stem.lower() in self.taken:  # As from a.jpg and a.png.
                stem += "_"
            self.taken.add(stem.lower())
            single = self.out.suffix.lower() in IMAGE_SUFFIXES
            path = self.out if single else self.out / f"{stem}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_image(path, pixels)
            self.count += 1
