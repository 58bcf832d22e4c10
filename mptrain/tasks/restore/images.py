"""Runs a network that makes images, at its own size or tile by tile, and scores what it makes."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from mptrain.data import load
from mptrain.data.arrays.access import Array, take
from mptrain.data.dataset import Dataset
from mptrain.data.images.depth import row_strips
from mptrain.data.load import load_like, load_own_size
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, is_photos
from mptrain.engines.engine import Scores
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch, in_units
from mptrain.inference.mistakes import largest_errors
from mptrain.inference.outputs import each_whole_batch, error_and_loss, with_copies_found
from mptrain.inference.requests import Picture, Request, Writers
from mptrain.inference.scored import Scored
from mptrain.inference.session import InferenceSession
from mptrain.inference.summary import summarize
from mptrain.net.model import Model
from mptrain.tasks.restore.tiled_photo import TiledPhoto
from mptrain.tasks.restore.tiles import Tiler, can_tile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PERCENTILES = (50, 90, 95, 99, 100)
NO_BACKBONE = "--backbone is for classes, numbers, masks and anomalies, not for images"


def load_parts(
    model: Model, source: Source, read_options: ReadOptions, full_size: bool | None
) -> Iterable[Dataset]:
    """A sample for each image, in parts of one size.

    Each is at its own size if the network allows, unless training resized the images or
    `full_size` says otherwise.
    """
    preprocessing = model.preprocessing
    if full_size and not can_tile(model):
        raise InputError("--full-size needs a network that makes images, without dense layers")
    if full_size is None:
        full_size = not (preprocessing.resized and is_photos(source))
    if full_size and can_tile(model):
        return load_own_size(source, preprocessing, read_options)
    return load.load_parts(source, replace(preprocessing, patches=False), read_options)


def made_from(
    session: InferenceSession, request: Request
) -> Generator[PredictionBatch, None, None]:
    """The images that the network makes of the request's data, which needs no targets."""
    model = session.model
    read_options = request.read_options.wanting(model.arrays_for(model.graph.output))
    parts = load_parts(model, request.source, read_options, request.full_size)
    yield from make(session, parts, compare=False)


def make(
    session: InferenceSession, parts: Iterable[Dataset], compare: bool
) -> Generator[PredictionBatch, None, None]:
    """The network's images. With `compare`, the parts and the batches hold the targets too."""
    shapes = session.model.preprocessing.shapes
    with closing(Tiler(session)) as tiler:
        for data in parts:
            if all(array.shape[1:] in ((), shapes[name]) for name, array in data.arrays.items()):
                yield from each_whole_batch(session, data, compare)
            else:
                yield from _tiled(tiler, data, compare)
            del data  # Or two photographs would be held while the next is read.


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
    """One sample as a batch, without a copy if it is in memory."""
    return array[row : row + 1] if isinstance(array, np.ndarray) else take(array, np.array([row]))


def write_pictures(batch: PredictionBatch, writers: Writers) -> None:
    """Hands the batch's images and maps of errors to those writers that there are."""
    names: Sequence[str | None] = batch.names or [None] * len(batch)
    for write, pictures in (
        (writers.image, batch.output_images),
        (writers.map, batch.error_images),
    ):
        if write:
            for name, strips in zip(names, pictures(), strict=True):
                write(Picture(name, strips, batch.shape[1]))


def report(session: InferenceSession, request: Request, reconstructs: bool) -> dict[str, Any]:
    """The RMSE and the PSNR; for an autoencoder, also the percentiles of the samples' errors."""
    model = session.model
    source = request.source
    if not model.graph.main_loss.reports_rmse:
        if request.full_size:
            raise InputError("--full-size needs a network that makes images, with a squared error")
        return error_and_loss(session, load_like(source, model.preprocessing, request.read_options))
    if model.preprocessing.table and len(model.graph.loss_layers) == 1 and not request.full_size:
        # Slow to import.
        from mptrain.inference.long.tally import scored_parts
        from mptrain.tasks.restore import long_table

        found = scored_parts(model, request)
        if isinstance(found, Dataset):
            return _of_pictures(session, [found], reconstructs)
        return long_table.report(session, found, PERCENTILES)
    if len(model.graph.loss_layers) == 1:
        parts = load_parts(model, source, request.read_options, request.full_size)
        return _of_pictures(session, parts, reconstructs)
    # Only the engine knows the other losses, and only at the model's own size.
    data = load_like(source, replace(model.preprocessing, patches=False), request.read_options)
    return _of_pictures(session, [data], reconstructs) | error_and_loss(session, data)


def _of_pictures(
    session: InferenceSession, parts: Iterable[Dataset], reconstructs: bool
) -> dict[str, Any]:
    """The scores, in which every image counts alike, whatever its size."""
    model = session.model
    batch_errors = []
    input_errors = []
    moments: list[np.ndarray] = []
    units: list[int] = []
    with closing(make(session, _noting_units(parts, units), compare=True)) as batches:
        for batch in batches:
            assert batch.targets is not None
            moments += map(_moments, batch.targets)
            batch_errors.append(np.stack(batch.errors(model)))
            if not reconstructs and (before := batch.input_errors(model)) is not None:
                input_errors.append(before)
    errors, peaks = np.concatenate(batch_errors, 1).astype(np.float64)
    means, variances = np.stack(moments, 1)
    of_mean = (variances + np.square(means - means.mean(0))).mean(1)
    squares = np.square(errors)
    factor = model.graph.main_loss.coefficient
    scored = Scored(np.arange(len(errors)), np.array(units), squares, factor * squares, True)
    scored.trivial = Scores(factor * of_mean, of_mean)
    facts = summarize(scored, model) | {"samples": len(errors)}
    if model.makes_images:
        facts["psnr"] = _psnr(errors)
    if input_errors:
        facts["input_psnr"] = _psnr(np.concatenate(input_errors))
    if reconstructs:
        levels = {"error": errors, "peak_error": peaks}
        facts["percentiles"] = {
            str(share): {key: float(np.percentile(own, share)) for key, own in levels.items()}
            for share in PERCENTILES
        }
    return facts


def _noting_units(parts: Iterable[Dataset], units: list[int]) -> Iterator[Dataset]:
    """Passes the parts on, and adds their samples' units to the list."""
    for data in parts:
        units += (len(units) + with_copies_found(data).units()).tolist()
        yield data
        del data  # Or two photographs would be held while the next is read.


def _moments(image: np.ndarray) -> np.ndarray:
    """Each channel's mean and variance."""
    sums = np.zeros((2, image.shape[2]))
    for rows in row_strips(len(image), image[0].size):
        strip = in_units(image[rows]).astype(np.float64)
        sums += [strip.sum((0, 1)), np.square(strip).sum((0, 1))]
    mean, square = sums / math.prod(image.shape[:2])
    return np.array([mean, np.maximum(square - mean**2, 0)])


def _psnr(errors: np.ndarray) -> float:
    square = float(np.square(errors, dtype=np.float64).mean())
    return -10 * math.log10(square) if square else math.inf


def plot_mistakes(session: InferenceSession, data: Dataset) -> "Figure":
    from mptrain.plots import pictures

    return pictures.mistakes(*largest_errors(session, data))
