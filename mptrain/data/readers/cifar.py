"""The binary format of CIFAR-10 and CIFAR-100: one file, or the folder of training batches."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mptrain.data.arrays.access import open_input
from mptrain.data.dataset import RawData
from mptrain.data.images.decoded import Facts, decoded
from mptrain.data.paths import Source, path_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import Match, Reader
from mptrain.errors import InputError

CIFAR_PIXELS = 3 * 32 * 32
# The classes of CIFAR-10, and of CIFAR-100, whose second byte is the label used.
CIFAR_CLASSES = {1: 10, 2: 100}


class Cifar(Reader):
    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        path = path_of(source)
        found = path and path.exists() and _files(path, read_options.shape)
        return Match.WEAK if found else Match.NO

    def files(self, path: Path) -> Iterable[Path]:
        return [path, *_files(path, None)]

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        return _read(Path(source), _files(Path(source), None))


def _files(path: Path, shape: tuple[int, ...] | None) -> list[Path]:
    """Return the CIFAR files that a path stands for, if any: of a folder, the training batches."""
    if path.is_dir():
        return sorted(path.glob("data_batch_*.bin"))
    named = re.fullmatch(r"(data_batch_\d+|test_batch)\.bin", path.name.lower())
    could_be_raw = shape is not None and path.stat().st_size % math.prod(shape) == 0
    return [path] if named or (path.suffix.lower() == ".bin" and not could_be_raw) else []


def _read(source: Path, files: list[Path]) -> RawData:
    """Read records of one or two label bytes, then a red, a green and a blue 32×32 plane."""

    def decode(out: BinaryIO) -> Facts:
        labels: list[int] = []
        for path in files:
            with open_input(path) as file:
                size = path.stat().st_size
                head = next((n for n in CIFAR_CLASSES if size % (n + CIFAR_PIXELS) == 0), None)
                if head is None:
                    raise InputError(
                        f"{path} is not a whole number of CIFAR records; "
                        "if it is raw bytes, give the --shape of its images"
                    )
                while piece := file.read(1024 * (head + CIFAR_PIXELS)):
                    records = np.frombuffer(piece, np.uint8).reshape(-1, head + CIFAR_PIXELS)
                    if (largest := records[:, head - 1].max()) >= CIFAR_CLASSES[head]:
                        raise InputError(f"{path} is not CIFAR data: it has the label {largest}")
                    labels += records[:, head - 1].tolist()
                    out.write(records[:, head:].reshape(-1, 3, 1024).transpose(0, 2, 1).tobytes())
        return {"shape": (len(labels), 32, 32, 3), "labels": labels}

    images, facts = decoded(source, list(map(str, files)), "cifar", decode)
    return RawData({"x": images, "y": np.array(facts["labels"])}, kinds={"x": "image"})


READER = Cifar()
