"""What a network makes of each sample, beside what it should have made."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from mptrain.data.arrays.access import Array, take
from mptrain.data.dataset import Dataset
from mptrain.data.load import load_like, load_own_size
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, is_photos
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch, TiledPhoto
from mptrain.inference.session import InferenceSession
from mptrain.inference.tiles import Tiler, can_tile
from mptrain.net.model import Model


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
) -> Generator[PredictionBatch, None, None]:
    """With `compare`, the parts hold the targets too."""
    shapes = session.model.preprocessing.shapes
    with closing(Tiler(session)) as tiler:
        for data in parts:
            if all(array.shape[1:] in ((), shapes[name]) for name, array in data.arrays.items()):
                yield from _untiled(session, data, compare)
            else:
                yield from _tiled(tiler, data, compare)
            del data  # Or two photographs would be held while the next is read.


def _untiled(session: InferenceSession, data: Dataset, compare: bool) -> Iterator[PredictionBatch]:
    model = session.model
    layers = [model.graph.output]
    if compare:
        layers.append(model.graph.main_loss.target)
    start = 0
    with closing(session.values(data, *layers)) as parts:
        for values in parts:
            outputs = session.predictions(values[0])
            targets = values[1] if compare else None
            places = np.arange(start, start + len(outputs))
            names = [data.files[row] for row in data.ids(places)] if data.files else None
            inputs = None
            if compare and model.makes_images and "x" in data.arrays:
                inputs = take(data.arrays["x"], data.ids(places))
            yield PredictionBatch(names, outputs, targets, inputs, start)
            start += len(outputs)


def _tiled(tiler: Tiler, data: Dataset, compare: bool) -> Iterator[PredictionBatch]:
    target = tiler.model.target
    for place, row in enumerate(data.ids(np.arange(len(data))).tolist()):
        names = [data.files[row]] if data.files else None
        inputs = _one_sample(data.arrays["x"], row)
        targets = _one_sample(data.arrays[target.array], row) if compare and target else None
        photo = TiledPhoto(tiler, names, inputs, targets, place)
        yield photo
        photo.release()


def _one_sample(array: Array, row: int) -> np.ndarray:
    """As a batch, and without a copy if it is in memory."""
    return array[row : row + 1] if isinstance(array, np.ndarray) else take(array, np.array([row]))
