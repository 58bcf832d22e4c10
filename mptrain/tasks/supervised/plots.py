"""The plots of a classifier or a regression on data. Each runs it, and hands arrays to a chart."""

import numpy as np
from matplotlib.figure import Figure

from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.inference import measures
from mptrain.inference.metrics import decisions
from mptrain.inference.mistakes import classify, largest_errors, wrong_classes
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.plots import diagnostics, pictures
from mptrain.tasks.supervised.evaluation import regress
from mptrain.tasks.supervised.thresholds import RARE_SHARE

MAX_CURVES = 10


def draw(kind: str, session: InferenceSession, data: Dataset) -> Figure:
    model = session.model
    if kind == "mistakes":
        find = wrong_classes if model.classes and model.target else largest_errors
        return pictures.mistakes(*find(session, data))
    if kind == "confusion":
        chances, truths = classify(session, data)
        chosen = decisions(chances, model.positive, model.threshold)
        return pictures.confusion(model.classes, truths, chosen)
    if kind == "residuals":
        predictions, targets = regress(session, data)
        weights = data.sample_weights
        kept = slice(None) if weights is None else weights > 0
        return diagnostics.residuals(output_names(model), predictions[kept], targets[kept])
    chances, truths = classify(session, data)
    return of_probabilities(kind, model, chances, truths, data.sample_weights)


def output_names(model: Model) -> list[str]:
    if model.classes:
        return list(map(str, model.classes))
    if targets := model.preprocessing.targets:
        return [column.name for column in targets]
    count = model.graph.shapes[model.graph.output].channels
    return ["target"] if count == 1 else [f"target {place}" for place in range(count)]


def shown_classes(model: Model, truths: np.ndarray) -> list[int]:
    """The positive class, or else the commonest ones."""
    if model.positive is not None:
        return [model.positive]
    sizes = np.bincount(truths)
    commonest = np.argsort(-sizes, kind="stable")[:MAX_CURVES].tolist()
    return sorted(number for number in commonest if sizes[number])


def of_probabilities(
    kind: str, model: Model, chances: np.ndarray, truths: np.ndarray, weights: np.ndarray | None
) -> Figure:
    """The ROC, the precision and recall, or the calibration."""
    names = output_names(model)
    if kind == "calibration" and model.positive is None:
        bins = measures.calibration_bins(chances.max(1), chances.argmax(1) == truths, weights)
        return diagnostics.calibration(*bins, "the predicted class")
    if kind == "calibration":
        assert model.positive is not None
        hits = truths == model.positive
        own = chances[:, model.positive]
        if np.average(own, weights=weights) >= RARE_SHARE:
            bins = measures.calibration_bins(own, hits, weights)
            return diagnostics.calibration(*bins, names[model.positive])
        bins = measures.calibration_bins(own, hits, weights, _even_edges(own, weights))
        return diagnostics.calibration(*bins, names[model.positive], is_zoomed=True)
    counted = truths if weights is None else truths[weights > 0]
    if len(np.unique(counted)) < 2 or (
        model.positive is not None and model.positive not in counted
    ):
        raise InputError(f"--kind {kind} needs data with at least two of the classes")
    if kind == "precision-recall":
        return _precision_recall(model, chances, truths, weights)
    curves = {
        names[number]: measures.roc_curve(chances[:, number], truths == number, weights)
        for number in shown_classes(model, counted)
    }
    return diagnostics.roc(curves)


def _even_edges(chances: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The edges of bins that expect as many hits each. Tenths would put a rare class in one."""
    order = np.argsort(chances)
    expected = np.cumsum((chances if weights is None else chances * weights)[order], dtype=float)
    shares = np.arange(1, measures.CALIBRATION_BINS) / measures.CALIBRATION_BINS
    return chances[order][np.searchsorted(expected, shares * expected[-1])]


def _precision_recall(
    model: Model, chances: np.ndarray, truths: np.ndarray, weights: np.ndarray | None
) -> Figure:
    """Each curve has a mark where the model's own verdicts lie."""
    weights = np.ones(len(truths)) if weights is None else weights
    names = output_names(model)
    chosen = decisions(chances, model.positive, model.threshold)
    shown = [model.verdict.sought] if model.verdict else shown_classes(model, truths[weights > 0])
    curves = {}
    for number in shown:
        hits = truths == number
        share = float(np.average(hits, weights=weights))
        false, recalls = measures.roc_curve(chances[:, number], hits, weights)
        flagged = share * recalls + (1 - share) * false
        is_any = flagged > 0
        precisions = share * recalls[is_any] / flagged[is_any]
        found = weights[hits & (chosen == number)].sum()
        said = weights[chosen == number].sum()
        mark = (found / weights[hits].sum(), found / said) if said else None
        curves[names[number]] = diagnostics.Tradeoff(recalls[is_any], precisions, share, mark)
    rule = "likeliest class"
    if model.threshold is not None:
        rule = f"threshold {model.threshold:.4g}"
    return diagnostics.precision_recall(curves, rule)
