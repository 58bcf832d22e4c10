"""What `eval` says of a model on data."""

import math
from collections.abc import Iterable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.load import load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference import measures, scoring, trivial
from mptrain.inference.batches import TOO_LARGE, check_finite
from mptrain.inference.images import load_parts, make
from mptrain.inference.metrics import Classified, class_scores, decisions, per_class, ranking
from mptrain.inference.photo_tasks import REPORTS, photo_report
from mptrain.inference.session import InferenceSession, flat
from mptrain.net.model import Model
from mptrain.tasks.table.explanation import target_names

PERCENTILES = (50, 90, 95, 99, 100)
MAX_CONFUSED_CLASSES = 4096
# Past this many probabilities, a classifier gets only its error and its loss unless asked.
MAX_PROBABILITIES = 2**27
MAX_REGRESSED_VALUES = 2**25
# Before the name of a score, it names that of the trivial model.
TRIVIAL = "trivial_"


class EvalOptions(NamedTuple):
    crops: int = 1
    top_k: int | None = None
    confusion: bool = False
    threshold: float | None = None
    full_size: bool | None = None


def report(
    session: InferenceSession, source: Source, read_options: ReadOptions, options: EvalOptions
) -> dict[str, Any]:
    if session.model.preprocessing.task in REPORTS:
        given = {k: v for k, v in options._asdict().items() if v != getattr(EvalOptions(), k)}
        return photo_report(session, source, read_options, given)
    _check(session.model, options)
    facts = _measure(session, source, read_options, options)
    if not (math.isfinite(facts["error"]) and math.isfinite(facts["loss"])):
        raise InputError(f"the loss on this data is NaN or infinite: {TOO_LARGE}")
    return facts


def _measure(
    session: InferenceSession, source: Source, read_options: ReadOptions, options: EvalOptions
) -> dict[str, Any]:
    model = session.model
    if model.graph.main_loss.reports_rmse and (model.makes_images or model.reconstructs):
        # Only the engine knows any other losses, and only at the model's own size.
        if len(model.graph.loss_layers) == 1:
            return _of_pictures(session, load_parts(model, source, read_options, options.full_size))
        [data] = load_parts(model, source, read_options, full_size=False)
        return _of_pictures(session, [data]) | _metrics(session, data)
    if options.full_size:
        raise InputError("--full-size needs a network that makes images, with a squared error")
    data = load_like(source, model.preprocessing, read_options)
    if predicts_values(model):
        return _of_values(session, data)
    fits = len(data) * len(model.classes) <= MAX_PROBABILITIES
    detailed = fits or options != EvalOptions()
    if not (model.classes and model.target and detailed):
        return _metrics(session, data)
    with session.engine() as (engine, pool):
        prefetcher = scoring.output_prefetcher(model, data, pool)
        results = scoring.class_results(engine, model, prefetcher, options.crops)
    check_finite(results.chances, "prediction", data.files, 0)
    return _of_classes(model, results, measures.weights_of(data), options)


def check_threshold(model: Model, threshold: float | None) -> None:
    if threshold is not None and not (model.classes and model.target):
        raise InputError("--threshold needs a classifier")
    if threshold is not None and model.positive is None:
        raise InputError("--threshold needs --positive CLASS, unless there are two classes")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a probability from 0 to 1, not {threshold}")


def _check(model: Model, options: EvalOptions) -> None:
    scoring.eval_crops_for(model, options.crops)
    check_threshold(model, options.threshold)
    if (options.top_k is not None or options.confusion) and not (model.classes and model.target):
        raise InputError("--top-k and --confusion need a classifier")
    if options.top_k is not None and not 1 <= options.top_k <= len(model.classes):
        raise InputError(f"--top-k must be from 1 to the model's {len(model.classes)} classes")
    if options.confusion and len(model.classes) > MAX_CONFUSED_CLASSES:
        raise InputError(f"--confusion is for at most {MAX_CONFUSED_CLASSES:,} classes")


def _metrics(session: InferenceSession, data: Dataset) -> dict[str, Any]:
    with session.engine() as (engine, pool):
        prefetcher = scoring.output_prefetcher(session.model, data, pool)
        metrics = scoring.evaluate(engine, session.model, prefetcher)
    return {**metrics._asdict(), "samples": len(data)}


def predicts_values(model: Model) -> bool:
    """Whether it is a regression of a few numbers for each sample."""
    is_vector = model.graph.shapes[model.graph.output][:2] == (1, 1)
    has_target = model.target is not None and not (model.classes or model.reconstructs)
    return has_target and is_vector and model.graph.main_loss.reports_rmse


def regress(session: InferenceSession, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The predictions, and the targets as the loss sees them: both N × values."""
    graph = session.model.graph
    parts = list(session.values(data, graph.output, graph.main_loss.target))
    outputs, targets = (flat(np.concatenate(each)) for each in zip(*parts, strict=True))
    predictions = session.predictions(outputs)
    check_finite(predictions, "prediction", None, 0)
    return predictions, targets


def _beside_trivial(facts: dict[str, Any], scores: dict[str, float | None]) -> dict[str, Any]:
    return facts | {f"{TRIVIAL}{name}": score for name, score in scores.items()}


def _of_values(session: InferenceSession, data: Dataset) -> dict[str, Any]:
    model = session.model
    facts = _metrics(session, data)
    fits = len(data) * model.graph.shapes[model.graph.output].size <= MAX_REGRESSED_VALUES
    if not (fits and math.isfinite(facts["loss"])):
        return facts
    predictions, targets = regress(session, data)
    weights = measures.weights_of(data)
    scores = measures.regression_scores(predictions, targets, weights)
    facts |= {"mae": scores.mae, "r2": scores.r2}
    table = model.preprocessing.table
    if table and targets.shape[1] > 1:
        facts["per_target"] = {
            name: measures.regression_scores(
                predictions[:, [n]], targets[:, [n]], weights
            )._asdict()
            for n, name in enumerate(target_names(model))
        }
    return _beside_trivial(facts, trivial.of_values(model, targets, weights))


def _of_classes(
    model: Model, results: Classified, weights: np.ndarray | None, options: EvalOptions
) -> dict[str, Any]:
    metrics = results.metrics
    chances = results.chances
    truths = results.truths
    chosen = decisions(chances, model.positive, options.threshold)
    facts: dict[str, Any] = {**metrics._asdict(), "samples": len(truths)}
    if options.threshold is not None:
        facts["error"] = float(np.average(chosen != truths, weights=weights))
    if options.top_k:
        misses = class_scores(chances, truths, options.top_k).errors
        facts |= {"top_k": options.top_k, "top_k_error": float(np.average(misses, weights=weights))}
    facts["auc"], facts["average_precision"] = ranking(results, model.positive)
    facts["calibration_error"] = measures.calibration_error(chances, truths, weights)
    facts = _beside_trivial(facts, trivial.of_classes(model, truths, weights, options.top_k))
    if model.positive is not None:
        facts["positive"] = model.classes[model.positive]
    facts["per_class"] = per_class(model.classes, truths, chosen)
    if options.confusion:
        table = np.zeros((len(model.classes), len(model.classes)), int)
        np.add.at(table, (truths, chosen), 1)
        facts |= {"classes": list(model.classes), "confusion": table.tolist()}
    return facts


def _of_pictures(session: InferenceSession, parts: Iterable[Dataset]) -> dict[str, Any]:
    """Every image counts alike, whatever its size."""
    model = session.model
    batch_errors = []
    input_errors = []
    with closing(make(session, parts, compare=True)) as batches:
        for batch in batches:
            batch_errors.append(np.stack(batch.errors(model)))
            if not model.reconstructs and (before := batch.input_errors(model)) is not None:
                input_errors.append(before)
    errors, peaks = np.concatenate(batch_errors, 1).astype(np.float64)
    square = float(np.square(errors).mean())
    loss = square * model.graph.main_loss.coefficient
    facts: dict[str, Any] = {"error": math.sqrt(square), "loss": loss, "samples": len(errors)}
    if model.makes_images:
        facts["psnr"] = _psnr(errors)
    if input_errors:
        facts["input_psnr"] = _psnr(np.concatenate(input_errors))
    if not model.reconstructs:
        return facts
    levels = {"error": errors, "peak_error": peaks}
    facts["percentiles"] = {
        str(share): {key: float(np.percentile(own, share)) for key, own in levels.items()}
        for share in PERCENTILES
    }
    return facts


def _psnr(errors: np.ndarray) -> float:
    square = float(np.square(errors, dtype=np.float64).mean())
    return -10 * math.log10(square) if square else math.inf
