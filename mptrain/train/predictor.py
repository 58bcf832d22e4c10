"""A trained model at work: its predictions, its layers' features, its quality on data."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mptrain.data.load import load_like
from mptrain.data.preparation import Label, Reading
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.net.model import read_model
from mptrain.train.pictures import Made, load_parts, make
from mptrain.train.report import Asked, report
from mptrain.train.runner import Runner
from mptrain.train.scoring import views_for
from mptrain.train.settings import checked
from mptrain.train.tiles import can_tile

# The settings that say how to read more data, for `predict` and for `eval`.
INPUT_SETTINGS = ("skip_bad", "missing", "decimal", "date_order")
TARGET_SETTINGS = ("labels", "targets")


def reading_from(given: Mapping[str, Any], allowed: tuple[str, ...], **more: Any) -> Reading:
    if unknown := given.keys() - set(allowed):
        raise InputError(f"{min(unknown)!r} is no option here: they are {', '.join(allowed)}")
    return Reading(**checked(given), **more)


def predict(
    runner: Runner,
    source: Source,
    reading: Reading,
    layer: str | None = None,
    crops: int = 1,
    full_size: bool | None = None,
) -> Iterator[Made]:
    """The predictions, or a layer's values, in parts: N×values, or N×H×W×C."""
    model, graph = runner.model, runner.model.graph
    views_for(model, crops)
    if layer is not None and (layer not in graph.layers or layer in graph.costs):
        names = ", ".join(name for name in graph.layers if name not in graph.costs)
        raise InputError(f"the model has no layer {layer!r} with values, only: {names}")
    reading = reading.wanting(model.arrays_for(layer or graph.output))
    if model.makes_images and not layer:
        # A photograph that is to be improved is wanted at its own size, however training went.
        if full_size is None and not model.reconstructs:
            full_size = can_tile(model)
        yield from make(runner, load_parts(model, source, reading, full_size), compare=False)
        return
    if full_size:
        raise InputError("--full-size is for the images that a network makes")
    data, start = load_like(source, model.preparation, reading), 0
    parts = runner.outputs(data, layer, crops)
    if data.groups is not None and data.files:
        # A photograph gets the mean of its patches.
        values, firsts = np.concatenate(list(parts)), np.unique(data.groups, return_index=True)[1]
        means = [own.mean(0) for own in np.split(values, firsts[1:])]
        yield Made([data.files[row] for row in firsts], np.stack(means))
        return
    for values in parts:
        yield Made(data.files and data.files[start : start + len(values)], values)
        start += len(values)


def check_one_size(first: np.ndarray, other: np.ndarray) -> None:
    if first.shape[1:] != other.shape[1:]:
        raise InputError(
            "the images differ in size, so they do not fit one array: take them one at a time"
        )


class Predictor:
    """What `mptrain.load` returns.

    Data is a path, an array, a pair `(x, y)`, arrays by name, or a table's columns by name.
    `options` are the commands' flags that say how to read it, such as `decimal="comma"`.
    """

    def __init__(self, path: str | Path, workers: int | None = None) -> None:
        self._runner = Runner(read_model(path), workers)

    @property
    def classes(self) -> tuple[Label, ...]:
        """A classifier's labels, in the order of its probabilities; otherwise empty."""
        return self._runner.model.classes

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """A table model's input columns, in an array's order, each with its categories if any."""
        table = self._runner.model.preparation.table
        return {column.name: column.categories for column in table.columns} if table else {}

    def predict(
        self, data: Source, *, layer: str | None = None, crops: int = 1, **options: Any
    ) -> np.ndarray:
        """Float32 class probabilities, values or N×H×W×C images; or the values at `layer`."""
        reading, parts = reading_from(options, INPUT_SETTINGS), []
        for made in predict(self._runner, data, reading, layer, crops):
            parts.append(made.outputs)
            check_one_size(parts[0], parts[-1])
        return np.concatenate(parts)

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
        reading = reading_from(options, INPUT_SETTINGS + TARGET_SETTINGS)
        return report(self._runner, data, reading, Asked(crops, top_k, confusion, threshold))
