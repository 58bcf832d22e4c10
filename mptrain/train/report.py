"""What `eval` says of a model on data."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.load import load_like
from mptrain.data.preparation import Reading
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.net.model import Model
from mptrain.train import metrics, scoring
from mptrain.train.pictures import load_parts, make
from mptrain.train.runner import Runner

PERCENTILES = (50, 90, 95, 99, 100)
MOST_CONFUSED_CLASSES = 4096
# Past this many probabilities, a classifier gets only its error and its loss unless asked.
MOST_CHANCES = 2**27


class Asked(NamedTuple):
    crops: int = 1
    top_k: int | None = None
    confusion: bool = False
    threshold: float | None = None
    full_size: bool | None = None


def report(runner: Runner, source: Source, reading: Reading, asked: Asked) -> dict[str, Any]:
    model = runner.model
    _check(model, asked)
    if model.graph.main_cost.rooted and (model.makes_images or model.reconstructs):
        # Only the engine knows any other costs, and only at the model's own size.
        if len(model.graph.costs) == 1:
            return _of_pictures(runner, load_parts(model, source, reading, asked.full_size))
        [data] = load_parts(model, source, reading, full_size=False)
        return _of_pictures(runner, [data]) | _quality(runner, data)
    if asked.full_size:
        raise InputError("--full-size needs a network that makes images, with a squared error")
    data = load_like(source, model.preparation, reading)
    light = len(data) * len(model.classes) <= MOST_CHANCES
    if not (model.classes and model.target and (light or asked != Asked())):
        return _quality(runner, data)
    with runner.engine(len(data) * asked.crops) as (engine, team):
        feeder = scoring.output_feeder(model, data, team)
        results = scoring.class_results(engine, model, feeder, asked.crops)
    return _of_classes(model, results, asked)


def check_threshold(model: Model, threshold: float | None) -> None:
    if threshold is not None and not (model.classes and model.target):
        raise InputError("--threshold needs a classifier")
    if threshold is not None and model.positive is None:
        raise InputError("--threshold needs --positive CLASS, unless there are two classes")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a probability from 0 to 1, not {threshold}")


def _check(model: Model, asked: Asked) -> None:
    scoring.views_for(model, asked.crops)
    check_threshold(model, asked.threshold)
    if (asked.top_k is not None or asked.confusion) and not (model.classes and model.target):
        raise InputError("--top-k and --confusion need a classifier")
    if asked.top_k is not None and not 1 <= asked.top_k <= len(model.classes):
        raise InputError(f"--top-k must be from 1 to the model's {len(model.classes)} classes")
    if asked.confusion and len(model.classes) > MOST_CONFUSED_CLASSES:
        raise InputError(f"--confusion is for at most {MOST_CONFUSED_CLASSES:,} classes")


def _quality(runner: Runner, data: Dataset) -> dict[str, Any]:
    with runner.engine(len(data)) as (engine, team):
        feeder = scoring.output_feeder(runner.model, data, team)
        return {**scoring.evaluate(engine, runner.model, feeder)._asdict(), "samples": len(data)}


def _of_classes(model: Model, results: metrics.Classified, asked: Asked) -> dict[str, Any]:
    quality, chances, truths = results
    chosen = metrics.decisions(chances, model.positive, asked.threshold)
    facts: dict[str, Any] = {**quality._asdict(), "samples": len(truths)}
    if asked.threshold is not None:
        facts["error"] = float((chosen != truths).mean())
    if asked.top_k:
        misses = metrics.class_scores(chances, truths, asked.top_k).errors
        facts |= {"top_k": asked.top_k, "top_k_error": float(misses.mean())}
    facts["auc"], facts["average_precision"] = metrics.ranking(results, model.positive)
    if model.positive is not None:
        facts["positive"] = model.classes[model.positive]
    facts["per_class"] = metrics.per_class(model.classes, truths, chosen)
    if asked.confusion:
        table = np.zeros((len(model.classes),) * 2, int)
        np.add.at(table, (truths, chosen), 1)
        facts |= {"classes": list(model.classes), "confusion": table.tolist()}
    return facts


def _of_pictures(runner: Runner, parts: Iterable[Dataset]) -> dict[str, Any]:
    """Every image counts alike, whatever its size."""
    model, each, before = runner.model, [], []
    for made in make(runner, parts, compare=True):
        each.append(np.stack(made.errors(model)))
        if made.inputs is not None and made.inputs.shape == made.outputs.shape:
            before.append(made._replace(outputs=made.inputs).errors(model)[0])
    errors, peaks = np.concatenate(each, 1).astype(np.float64)
    square = float(np.square(errors).mean())
    loss = square * model.graph.main_cost.coefficient
    facts: dict[str, Any] = {"error": math.sqrt(square), "loss": loss, "samples": len(errors)}
    if model.makes_images:
        facts["psnr"] = _psnr(errors)
    if not model.reconstructs:
        return facts | ({"input_psnr": _psnr(np.concatenate(before))} if before else {})
    levels = {"error": errors, "peak_error": peaks}
    facts["percentiles"] = {
        str(share): {key: float(np.percentile(own, share)) for key, own in levels.items()}
        for share in PERCENTILES
    }
    return facts


def _psnr(errors: np.ndarray) -> float:
    square = float(np.square(errors, dtype=np.float64).mean())
    return -10 * math.log10(square) if square else math.inf
