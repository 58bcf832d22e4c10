"""Runs a network over a whole data set, for its outputs or its quality."""

from collections.abc import Iterator

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.prefetcher import Prefetcher
from mptrain.engines.engine import Engine, ProgressCallback, Samples, Scores
from mptrain.errors import InputError
from mptrain.inference.metrics import Classified, Metrics, RunningMetrics, class_scores
from mptrain.net.model import Model
from mptrain.net.rng import CENTRE, EvalCrop
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.groups import Crops
from mptrain.settings.schema import choices

OUTPUT_VALUES = 2**23  # In one load's outputs.
CORNERS = [EvalCrop(down, across) for down in (0, 2) for across in (0, 2)]


def eval_crops_for(model: Model, crops: int) -> list[EvalCrop]:
    """The crops to average: the centre; with 5 or 10 the corners too; with 2 or 10 mirrored too."""
    if crops not in choices(Crops):
        raise InputError(f"--crops is 1, 2, 5 or 10, not {crops}")
    layers = model.graph.data_layers.values()
    if crops > 1 and not (model.link == "softmax" and model.target):
        raise InputError("only a classifier can be run on several crops")
    if crops > 2 and not any(layer.crop or layer.shift for layer in layers):
        raise InputError(f"{crops} crops need a model trained with --augment crop or shift")
    if crops % 2 == 0 and not any(layer.flip for layer in layers):
        raise InputError(f"{crops} crops need a model trained with --augment flip")
    eval_crops = [CENTRE, *CORNERS] if crops > 2 else [CENTRE]
    if crops % 2 == 0:
        eval_crops += [eval_crop._replace(mirrored=True) for eval_crop in eval_crops]
    return eval_crops


def output_prefetcher(
    model: Model, data: Dataset, pool: WorkerPool, layer: str | None = None
) -> Prefetcher:
    """A prefetcher whose loads are small enough for a layer's values to be held."""
    most = OUTPUT_VALUES // model.graph.shapes[layer or model.graph.output].size
    return Prefetcher(data, pool.shared, 1, min(len(data), most))


def predictions(
    engine: Engine, model: Model, samples: Samples, eval_crops: list[EvalCrop]
) -> np.ndarray:
    """The predictions as N×H×W×C, averaged over the crops."""
    output = model.graph.output
    each = (
        engine.infer(samples, [output], False, eval_crop).outputs[output]
        for eval_crop in eval_crops
    )
    with np.errstate(all="ignore"):  # Callers check the result.
        return np.mean([model.predictions(values) for values in each], 0)


def measure(
    engine: Engine,
    model: Model,
    loads: Iterator[Samples],
    on_progress: ProgressCallback | None = None,
    weights: np.ndarray | None = None,
) -> Metrics | None:
    """The mean scores, or None if `on_progress` stopped it. `weights` have a mean of 1."""
    scores = each_score(engine, loads, on_progress)
    return None if scores is None else mean_scores(scores, model, weights)


def each_score(
    engine: Engine, loads: Iterator[Samples], on_progress: ProgressCallback | None = None
) -> Scores | None:
    """Every sample's loss and error, or None if `on_progress` stopped it."""
    parts = []
    for samples in loads:
        parts.append(engine.infer(samples, on_progress=on_progress).scores)
        if len(parts[-1].losses) < len(samples.rows):
            return None
    return Scores(*(np.concatenate(own) for own in zip(*parts, strict=True)))


def mean_scores(scores: Scores, model: Model, weights: np.ndarray | None) -> Metrics:
    running = RunningMetrics()
    running.add(scores, weights)
    return running.metrics(model.graph.main_loss.reports_rmse)


def with_floored_errors(
    model: Model, scores: Scores, outputs: np.ndarray, targets: np.ndarray
) -> Scores:
    """The engine's scores, with the errors of those predictions that their floor has raised."""
    with np.errstate(all="ignore"):  # Callers check the result.
        predicted = model.predictions(outputs)
        squares = np.square(predicted - targets).mean((1, 2, 3))
    is_raised = (predicted > outputs).any((1, 2, 3))
    return scores._replace(errors=np.where(is_raised, squares, scores.errors))


def class_results(
    engine: Engine, model: Model, prefetcher: Prefetcher, crops: int = 1
) -> Classified:
    eval_crops = eval_crops_for(model, crops)
    output = model.graph.output
    loss_layer = model.graph.main_loss
    parts = []
    chances = []
    truths = []
    assert model.target is not None
    for arrays, rows in prefetcher.in_order():
        truth = arrays[model.target.array][rows]
        truths.append(truth if truth.ndim == 1 else truth.reshape(len(rows), -1).argmax(1))
        if crops == 1:
            scores, outputs = engine.infer(Samples(arrays, rows), [output])
            with np.errstate(all="ignore"):  # Callers check the result.
                chances.append(model.predictions(outputs[output])[:, 0, 0])
        else:
            chances.append(predictions(engine, model, Samples(arrays, rows), eval_crops)[:, 0, 0])
            scores = class_scores(chances[-1], truths[-1], loss_layer.accepted_ranks)
        parts.append(scores)
    scores = Scores(*(np.concatenate(own) for own in zip(*parts, strict=True)))
    weights = prefetcher.dataset.sample_weights
    metrics = mean_scores(scores, model, weights)
    return Classified(metrics, np.concatenate(chances), np.concatenate(truths), weights, scores)
