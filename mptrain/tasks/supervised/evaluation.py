"""What `eval` says of a classifier, or of a regression of a few numbers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.own_reading import OwnReading
from mptrain.errors import InputError
from mptrain.inference import measures, scoring, trivial
from mptrain.inference.batches import check_finite
from mptrain.inference.metrics import Classified, class_scores, decisions, per_class, ranking
from mptrain.inference.outputs import error_and_loss, with_copies_found
from mptrain.inference.requests import Request
from mptrain.inference.scored import Scored
from mptrain.inference.session import InferenceSession, flat
from mptrain.inference.summary import auc_ends, summarize
from mptrain.net.model import Model

MAX_CONFUSED_CLASSES = 4096
# Past this many probabilities, a classifier gets only its error and its loss unless asked.
MAX_PROBABILITIES = 2**27
MAX_REGRESSED_VALUES = 2**25


def report(session: InferenceSession, data: Dataset, request: Request) -> dict[str, Any]:
    model = session.model
    if predicts_values(model):
        return _of_values(session, data)
    is_detailed = len(data) * len(model.classes) <= MAX_PROBABILITIES or request.options
    if not (model.classes and model.target and is_detailed):
        return error_and_loss(session, data)
    with session.engine() as (engine, pool):
        prefetcher = scoring.output_prefetcher(model, data, pool)
        results = scoring.class_results(engine, model, prefetcher, request.crops)
    check_finite(results.chances, "prediction", data.files, 0)
    return _of_classes(model, results, data, request)


def threshold_for(
    model: Model, threshold: float | None, recall: float | None, precision: float | None
) -> float | None:
    """The threshold that one of those asks for, or else the model's own if it has one."""
    asked = {"--threshold": threshold, "--recall": recall, "--precision": precision}
    given = [key for key, value in asked.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{given[0]} and {given[1]} cannot go together")
    rate = precision if recall is None else recall
    if rate is None:
        _check_threshold(model, threshold)
        return model.threshold if threshold is None else threshold
    if not 0 < rate <= 1:
        raise InputError(f"{given[0]} is a share above 0 and up to 1, not {rate:g}")
    if len(model.classes) != 2 or model.positive is None:
        raise InputError(f"{given[0]} needs a classifier of two classes")
    if not model.verdict:
        is_online = isinstance(model.preprocessing, OwnReading)
        way = "`mptrain online -d`" if is_online else given[0]
        raise InputError(
            f"{given[0]} needs held-out results, and this model has none: give --threshold, "
            f"or train with {way}"
        )
    met = model.verdict.threshold_meeting(recall, precision)
    return model.verdict.seen_from(model.positive, met)


def describe_threshold(model: Model, threshold: float) -> str:
    positive = model.positive or 0
    return f"predicting {model.classes[positive]!r} where its probability is at least {threshold:g}"


def settled(model: Model, request: Request) -> Request:
    """The request with the threshold that is in force."""
    threshold = threshold_for(model, request.threshold, request.recall, request.precision)
    return request._replace(threshold=threshold, recall=None, precision=None)


def _check_threshold(model: Model, threshold: float | None) -> None:
    if threshold is not None and not (model.classes and model.target):
        raise InputError("--threshold needs a classifier")
    if threshold is not None and model.positive is None:
        raise InputError("--threshold needs --positive CLASS, unless there are two classes")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a probability from 0 to 1, not {threshold}")


def check_request(model: Model, request: Request) -> None:
    scoring.eval_crops_for(model, request.crops)
    if (request.top_k is not None or request.confusion) and not (model.classes and model.target):
        raise InputError("--top-k and --confusion need a classifier")
    if request.top_k is not None and not 1 <= request.top_k <= len(model.classes):
        raise InputError(f"--top-k must be from 1 to the model's {len(model.classes)} classes")
    if request.confusion and len(model.classes) > MAX_CONFUSED_CLASSES:
        raise InputError(f"--confusion is for at most {MAX_CONFUSED_CLASSES:,} classes")


def predicts_values(model: Model) -> bool:
    """Whether it is a regression of a few numbers for each sample."""
    is_vector = model.graph.shapes[model.graph.output][:2] == (1, 1)
    has_target = model.target is not None and not model.classes
    return has_target and is_vector and model.graph.main_loss.reports_rmse


def regress(session: InferenceSession, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The predictions, and the targets as the loss sees them: both N × values."""
    graph = session.model.graph
    parts = list(session.values(data, graph.output, graph.main_loss.target))
    outputs, targets = (flat(np.concatenate(each)) for each in zip(*parts, strict=True))
    predictions = session.predictions(outputs)
    check_finite(predictions, "prediction", None, 0)
    return predictions, targets


def beside_trivial(facts: dict[str, Any], scores: dict[str, float | None]) -> dict[str, Any]:
    return facts | {f"{trivial.PREFIX}{name}": score for name, score in scores.items()}


def _of_values(session: InferenceSession, data: Dataset) -> dict[str, Any]:
    model = session.model
    facts = error_and_loss(session, data)
    fits = len(data) * model.graph.shapes[model.graph.output].size <= MAX_REGRESSED_VALUES
    if not (fits and math.isfinite(facts["loss"])):
        return facts
    predictions, targets = regress(session, data)
    weights = data.sample_weights
    scores = measures.regression_scores(predictions, targets, weights)
    facts |= {"mae": scores.mae, "r2": scores.r2}
    table = model.preprocessing.table
    if table and targets.shape[1] > 1:
        facts["per_target"] = {
            name: measures.regression_scores(
                predictions[:, [n]], targets[:, [n]], weights
            )._asdict()
            for n, name in enumerate(column.name for column in table.targets)
        }
    mean = np.average(targets.astype(np.float64), 0, weights)
    of_mean = measures.regression_scores(mean[np.newaxis], targets, weights)
    return beside_trivial(facts, {"mae": of_mean.mae, "r2": of_mean.r2})


def _of_classes(
    model: Model, results: Classified, data: Dataset, request: Request
) -> dict[str, Any]:
    weights = results.weights
    chances = results.chances
    truths = results.truths
    chosen = decisions(chances, model.positive, request.threshold)
    assert results.scores
    scored = Scored(
        rows=np.arange(len(data)),
        units=with_copies_found(data).units(),
        errors=results.scores.errors if request.threshold is None else chosen != truths,
        losses=results.scores.losses,
        is_rmse=model.graph.main_loss.reports_rmse,
        weights=weights,
        trivial=trivial.trivial_scores(model, data, data),
    )
    facts = summarize(scored, model) | {"samples": len(truths)}
    if request.threshold is not None:
        facts["threshold"] = request.threshold
    if request.top_k:
        misses = class_scores(chances, truths, request.top_k).errors
        facts |= {"top_k": request.top_k, "top_k_error": float(np.average(misses, weights=weights))}
    facts["auc"], facts["average_precision"] = ranking(results, model.positive)
    if facts["auc"] is not None:
        facts |= auc_ends(replace(scored, predictions=chances, targets=truths), model.positive)
    facts["calibration_error"] = measures.calibration_error(chances, truths, weights)
    facts = beside_trivial(facts, trivial.ranking_scores(model, truths, weights, request.top_k))
    if model.positive is not None:
        facts["positive"] = model.classes[model.positive]
    facts["per_class"] = per_class(model.classes, truths, chosen)
    if request.confusion:
        table = np.zeros((len(model.classes), len(model.classes)), int)
        np.add.at(table, (truths, chosen), 1)
        facts |= {"classes": list(model.classes), "confusion": table.tolist()}
    return facts
