"""A trained model at work: its predictions, its layers' features, its quality on data."""

import math
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import numpy as np

from mptrain.api.models import read_any_model
from mptrain.api.tasks import task_of_model
from mptrain.data.preprocessing import Label, ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.batches import TOO_LARGE, PredictionBatch
from mptrain.inference.forks import gate
from mptrain.inference.metrics import decisions
from mptrain.inference.outputs import each_batch
from mptrain.inference.quick import QuickPredictor
from mptrain.inference.requests import Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.settings.groups import INPUT_SETTINGS, TARGET_SETTINGS
from mptrain.settings.schema import flag
from mptrain.settings.settings import checked
from mptrain.tasks.base import Task
from mptrain.tasks.supervised.evaluation import threshold_for


def read_options_from(
    given: Mapping[str, Any], allowed: tuple[str, ...], **more: Any
) -> ReadOptions:
    if unknown := given.keys() - set(allowed):
        raise InputError(f"{min(unknown)!r} is no option here: they are {', '.join(allowed)}")
    return ReadOptions(**checked(given), **more)


def task_for(model: Model, request: Request) -> Task:
    """The model's task, once it is known to take the request's options."""
    task = task_of_model(model)
    graph = model.graph
    layer = request.layer
    if layer is not None:
        task.check_use("--layer")
    if layer is not None and (layer not in graph.layers or layer in graph.loss_layers):
        listed = ", ".join(name for name in graph.layers if name not in graph.loss_layers)
        raise InputError(f"the model has no layer {layer!r} with values, only: {listed}")
    for option in request.options:
        if layer:
            raise InputError(f"--layer and {flag(option)} cannot go together")
        if option not in task.request_options:
            words = task.describe(model.preprocessing)
            raise InputError(f"{flag(option)} does not apply: the model's task is {words}")
    if request.threshold is not None and math.isnan(request.threshold):
        raise InputError("--threshold takes a number")
    return task


def check_source(task: Task, source: Source) -> None:
    if source is None and not task.keeps_data:
        raise InputError("--data is needed")


def predict(session: InferenceSession, request: Request) -> Generator[PredictionBatch, None, None]:
    """The predictions, or a layer's values, in parts: N×values, or N×H×W×C."""
    task = task_for(session.model, request)
    check_source(task, request.source)
    return each_batch(session, request) if request.layer else task.outputs(session, request)


def report(session: InferenceSession, request: Request) -> dict[str, Any]:
    """The model's scores on the request's data."""
    facts = task_for(session.model, request).report(session, request)
    if not all(math.isfinite(facts.get(key, 0)) for key in ("error", "loss")):
        raise InputError(f"the loss on this data is NaN or infinite: {TOO_LARGE}")
    return facts


def check_one_size(
    first: np.ndarray | PredictionBatch, other: np.ndarray | PredictionBatch
) -> None:
    if first.shape[1:] != other.shape[1:]:
        raise InputError(
            "the images differ in size, so they do not fit one array: take them one at a time"
        )


def _as_columns(data: Source) -> Source:
    """The data as columns, if it is a table's row as a dict of cells, or a list of such rows."""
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

    def __init__(self, path: str | Path, workers: int | None = None, int8: bool = False) -> None:
        self._open(read_any_model(path), workers, int8)

    def _open(self, model: Model, workers: int | None, int8: bool = False) -> None:
        self._reads_tables = task_of_model(model).reads_tables(model)
        self._session = InferenceSession(model, workers, keeps_workers=bool(workers), int8=int8)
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
        columns = self._session.model.preprocessing.columns
        return {column.name: column.categories for column in columns}

    @property
    def positive(self) -> Label | None:
        """The class whose probability a threshold applies to, if there is one."""
        model = self._session.model
        return None if model.positive is None else model.classes[model.positive]

    @property
    def threshold(self) -> float | None:
        """The probability from which `positive` is chosen, or the score above which a photo is an
        anomaly. None if the model gives the likeliest class, or no class."""
        model = self._session.model
        return task_of_model(model).facts(model).get("threshold")

    def threshold_for(
        self, *, recall: float | None = None, precision: float | None = None
    ) -> float | None:
        """The threshold that had that recall or that precision on the held-out samples."""
        return threshold_for(self._session.model, None, recall, precision)

    def predict_classes(
        self,
        data: Source,
        *,
        threshold: float | None = None,
        recall: float | None = None,
        precision: float | None = None,
        **options: Any,
    ) -> np.ndarray:
        """A classifier's verdicts, as in the column `prediction` of `mptrain predict`."""
        model = self._session.model
        if not model.classes or model.makes_images:
            raise InputError("predict_classes needs a classifier")
        threshold = threshold_for(model, threshold, recall, precision)
        chosen = decisions(self.predict(data, **options), model.positive, threshold)
        return np.array(model.classes)[chosen]

    def predict(
        self, data: Source = None, *, layer: str | None = None, crops: int = 1, **options: Any
    ) -> np.ndarray:
        """Float32 class probabilities, values or N×H×W×C images; or the values at `layer`."""
        data = self._source(data)
        is_plain = layer is None and crops == 1 and not options
        if is_plain and (predictions := self._quick.predict(data)) is not None:
            return predictions
        read_options = read_options_from(options, INPUT_SETTINGS)
        parts = []
        batches = predict(self._session, Request(data, read_options, layer, crops))
        with gate.predicting(), closing(batches):
            for batch in batches:
                parts.append(batch.outputs)
                check_one_size(parts[0], parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def predict_interval(
        self, data: Source = None, level: float = 0.9, **options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper ends of a regression's intervals, each shaped as `predict`'s."""
        read_options = read_options_from(options, INPUT_SETTINGS)
        batches = predict(self._session, Request(self._source(data), read_options, interval=level))
        with gate.predicting(), closing(batches):
            lower, upper = np.concatenate([batch.ends or () for batch in batches], 1)
        return lower, upper

    def predict_table(
        self, data: Source = None, *, interval: float | None = None, **options: Any
    ) -> dict[str, np.ndarray]:
        """The columns that `mptrain predict` writes, by name: `pandas.DataFrame` takes them."""
        read_options = read_options_from(options, INPUT_SETTINGS)
        request = Request(self._source(data), read_options, interval=interval)
        task = task_for(self._session.model, request)
        check_source(task, data)
        if not task.products(self._session.model).rows:
            raise InputError("this model makes images, and no table: use predict")
        with gate.predicting():
            parts = [dict(own) for own in task.predict(self._session, request, Writers())]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _source(self, data: Source) -> Source:
        return _as_columns(data) if self._reads_tables else data

    def evaluate(
        self,
        data: Source,
        *,
        crops: int = 1,
        top_k: int | None = None,
        confusion: bool = False,
        threshold: float | None = None,
        recall: float | None = None,
        precision: float | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """What `mptrain eval --print-json` prints."""
        read_options = read_options_from(options, INPUT_SETTINGS + TARGET_SETTINGS)
        request = Request(data, read_options, crops=crops, top_k=top_k, confusion=confusion)
        request = request._replace(threshold=threshold, recall=recall, precision=precision)
        with gate.predicting():
            return report(self._session, request)


def load(path: str | Path, *, workers: int | None = None, int8: bool = False) -> Predictor:
    """The model in a file, also of `mptrain online`, or the best one of a run folder.

    It uses a thread for each core where the work repays that, or else so many `workers`, which
    are processes. Both are kept until the model is closed or dropped. With `int8`, transformer
    blocks multiply in 8 bits.
    """
    return Predictor(path, workers, int8)
