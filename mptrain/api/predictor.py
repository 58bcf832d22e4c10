"""A trained model at work: its predictions, its layers' features, its quality on data."""

from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import numpy as np

from mptrain.data.load import load_like
from mptrain.data.preprocessing import Label, ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.evaluation import EvalOptions, report
from mptrain.inference.forks import gate
from mptrain.inference.images import load_parts, make
from mptrain.inference.quick import QuickPredictor
from mptrain.inference.scoring import eval_crops_for
from mptrain.inference.session import InferenceSession
from mptrain.inference.tiles import can_tile
from mptrain.net.model import Model, read_model
from mptrain.settings.schema import INPUT_SETTINGS, TARGET_SETTINGS, checked
from mptrain.tasks.table.intervals import check_interval, interval_ends


def read_options_from(
    given: Mapping[str, Any], allowed: tuple[str, ...], **more: Any
) -> ReadOptions:
    if unknown := given.keys() - set(allowed):
        raise InputError(f"{min(unknown)!r} is no option here: they are {', '.join(allowed)}")
    return ReadOptions(**checked(given), **more)


def predict(
    session: InferenceSession,
    source: Source,
    read_options: ReadOptions,
    layer: str | None = None,
    crops: int = 1,
    full_size: bool | None = None,
    interval: float | None = None,
) -> Generator[PredictionBatch, None, None]:
    """The predictions, or a layer's values, in parts: N×values, or N×H×W×C."""
    model = session.model
    graph = model.graph
    eval_crops_for(model, crops)
    if layer is not None and (layer not in graph.layers or layer in graph.loss_layers):
        listed = ", ".join(name for name in graph.layers if name not in graph.loss_layers)
        raise InputError(f"the model has no layer {layer!r} with values, only: {listed}")
    if interval is not None:
        check_interval(model, interval)
    read_options = read_options.wanting(model.arrays_for(layer or graph.output))
    if model.makes_images and not layer:
        # A photograph that is to be improved is wanted at its own size, however training went.
        if full_size is None and not model.reconstructs:
            full_size = can_tile(model)
        yield from make(session, load_parts(model, source, read_options, full_size), compare=False)
        return
    if full_size:
        raise InputError("--full-size is for the images that a network makes")
    data = load_like(source, model.preprocessing, read_options)
    parts = session.outputs(data, layer, crops)
    if data.groups is not None and data.files:
        # A photograph gets the mean of its patches.
        values = np.concatenate(list(parts))
        _, firsts = np.unique(data.groups, return_index=True)
        means = [own.mean(0) for own in np.split(values, firsts[1:])]
        yield PredictionBatch([data.files[row] for row in firsts], np.stack(means))
        return
    start = 0
    with closing(parts):
        for values in parts:
            names = data.files[start : start + len(values)] if data.files else None
            batch = PredictionBatch(names, values, start=start)
            if interval is not None:
                batch.ends = interval_ends(model, data, start, values, interval)
            yield batch
            start += len(values)


def check_one_size(
    first: np.ndarray | PredictionBatch, other: np.ndarray | PredictionBatch
) -> None:
    if first.shape[1:] != other.shape[1:]:
        raise InputError(
            "the images differ in size, so they do not fit one array: take them one at a time"
        )


def _as_columns(data: Source, model: Model) -> Source:
    """A table model also takes one row as a dict of cells, or several as a list of them."""
    if not model.preprocessing.table:
        return data
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return {name: [row.get(name) for row in data] for name in names}
    if isinstance(data, dict) and data and all(map(_is_cell, data.values())):
        return {name: [cell] for name, cell in data.items()}
    return data


def _is_cell(value: object) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__")


class Predictor:
    """What `mptrain.load` returns.

    Data is a path, an array, a pair `(x, y)`, arrays by name, or a table's columns by name.
    `options` are the commands' flags that say how to read it, such as `decimal="comma"`.
    """

    def __init__(self, path: str | Path, workers: int | None = None) -> None:
        self._open(read_model(path), workers)

    def _open(self, model: Model, workers: int | None) -> None:
        self._session = InferenceSession(model, workers, keeps_workers=bool(workers))
        self._quick = QuickPredictor(self._session)

    def close(self) -> None:
        """End the workers, threads or processes. A later call starts them again."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @classmethod
    def _of(cls, model: Model) -> "Predictor":
        predictor = cls.__new__(cls)
        predictor._open(model, None)
        return predictor

    @property
    def classes(self) -> tuple[Label, ...]:
        """A classifier's labels, in the order of its probabilities; otherwise empty."""
        return self._session.model.classes

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """A table model's input columns, in an array's order, each with its categories if any."""
        table = self._session.model.preprocessing.table
        return {column.name: column.categories for column in table.columns} if table else {}

    def predict(
        self, data: Source, *, layer: str | None = None, crops: int = 1, **options: Any
    ) -> np.ndarray:
        """Float32 class probabilities, values or N×H×W×C images; or the values at `layer`."""
        data = _as_columns(data, self._session.model)
        is_plain = layer is None and crops == 1 and not options
        if is_plain and (predictions := self._quick.predict(data)) is not None:
            return predictions
        read_options = read_options_from(options, INPUT_SETTINGS)
        parts = []
        batches = predict(self._session, data, read_options, layer, crops)
        with gate.predicting(), closing(batches):
            for batch in batches:
                parts.append(batch.outputs)
                check_one_size(parts[0], parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def predict_interval(
        self, data: Source, level: float = 0.9, **options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper ends of a regression's intervals, each shaped as `predict`'s."""
        read_options = read_options_from(options, INPUT_SETTINGS)
        data = _as_columns(data, self._session.model)
        batches = predict(self._session, data, read_options, interval=level)
        with gate.predicting(), closing(batches):
            lower, upper = np.concatenate([batch.ends or () for batch in batches], 1)
        return lower, upper

    def evaluate(
        self,
        data: Source,
        *,
        crops: int = 1,
        top_k: int | None = None,
        confusion: bool = False,
        threshold: float | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """What `mptrain eval --print-json` prints."""
        read_options = read_options_from(options, INPUT_SETTINGS + TARGET_SETTINGS)
        eval_options = EvalOptions(crops, top_k, confusion, threshold)
        with gate.predicting():
            return report(self._session, data, read_options, eval_options)


def load(path: str | Path, *, workers: int | None = None) -> Predictor:
    """The model in a file, or the best one of a run folder.

    It uses a thread for each core where the work repays that, or else so many `workers`, which
    are processes. Both are kept until the model is closed or dropped.
    """
    return Predictor(path, workers)
