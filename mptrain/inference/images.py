"""What a network makes of each sample, beside what it should have made."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.load import load_like, load_own_size
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, is_photos
from mptrain.errors import InputError
from mptrain.inference.session import InferenceSession
from mptrain.inference.tiles import Tiler, can_tile
from mptrain.net.model import Model


class PredictionBatch(NamedTuple):
    """Some samples of one size, N×H×W×C."""

    names: Sequence[str] | None
    outputs: np.ndarray
    targets: np.ndarray | None = None
    inputs: np.ndarray | None = None

    def error_maps(self, border: int = 0) -> np.ndarray:
        """N×H×W: each pixel's RMSE over its channels. For vectors, each value's distance."""
        squares = np.square(self.outputs - self.targets)
        if squares.shape[1:3] == (1, 1):
            return np.sqrt(squares[:, 0])
        height, width = squares.shape[1:3]
        if 2 * border >= min(height, width):
            raise InputError(f"the loss's border of {border} leaves nothing of {height}x{width}")
        return np.sqrt(squares[:, border : height - border, border : width - border].mean(3))

    def errors(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's RMSE and peak error, without any border that the loss leaves out."""
        maps = self.error_maps(model.graph.main_loss.ignored_border)
        return np.sqrt(np.square(maps).mean((1, 2))), maps.max((1, 2))


def load_parts(
    model: Model, source: Source, read_options: ReadOptions, full_size: bool | None
) -> Iterable[Dataset]:
    """A sample for each image: at its own size if the network allows, unless training resized
    the images or `full_size` says otherwise."""
    record = model.preprocessing
    if full_size and not can_tile(model):
        raise InputError("--full-size needs a network that makes images, without dense layers")
    if full_size is None:
        full_size = not (record.resized and is_photos(source))
    if full_size and can_tile(model):
        return load_own_size(source, record, read_options)
    return [load_like(source, replace(record, patches=False), read_options)]


def make(
    session: InferenceSession, parts: Iterable[Dataset], compare: bool
) -> Iterator[PredictionBatch]:
    """With `compare`, the parts hold the targets too."""
    model, graph = session.model, session.model.graph
    layers = graph.main_loss.inputs[: 1 + compare]
    with closing(Tiler(session)) as tiler:
        for data in parts:
            shapes = model.preprocessing.shapes
            if any(a.shape[1:] not in ((), shapes[name]) for name, a in data.arrays.items()):
                yield from _tiled(tiler, data, compare)
                continue
            start = 0
            for outputs, *targets in session.values(data, *layers):
                places = np.arange(start, start := start + len(outputs))
                names = data.files and [data.files[row] for row in data.ids(places)]
                paired = compare and model.makes_images and "x" in data.arrays
                inputs = _in_units(data.take(places)["x"]) if paired else None
                yield PredictionBatch(
                    names, model.predictions(outputs), next(iter(targets), None), inputs
                )


def _tiled(tiler: Tiler, data: Dataset, compare: bool) -> Iterator[PredictionBatch]:
    target = tiler.model.target
    for place in range(len(data)):
        arrays = data.take(np.array([place]))
        names, outputs = data.files and [data.files[place]], tiler(arrays["x"][0])[None]
        if not (compare and target):
            yield PredictionBatch(names, outputs)
        elif (truth := arrays[target.array]).shape != outputs.shape:
            made, true = ("x".join(map(str, a.shape[1:])) for a in (outputs, truth))
            raise InputError(f"the network makes an image of {made}, but its target is {true}")
        else:
            yield PredictionBatch(names, outputs, _in_units(truth), _in_units(arrays["x"]))


def _in_units(images: np.ndarray) -> np.ndarray:
    return images / np.float32(255) if images.dtype == np.uint8 else images
