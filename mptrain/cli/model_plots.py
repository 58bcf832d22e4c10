"""The plots that show how a model behaves on data: each runs it, and hands arrays to a chart."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from mptrain.data.dataset import Dataset
from mptrain.data.tables.read import Features
from mptrain.errors import InputError
from mptrain.inference import measures
from mptrain.inference.evaluation import predicts_values, regress
from mptrain.inference.mistakes import classify
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.plots import diagnostics
from mptrain.tasks.table import explanation

MAX_CURVES = 10
USUAL_PANELS = 6


def check(kind: str, model: Model) -> None:
    if kind in ("roc", "calibration") and not (model.classes and model.target):
        raise InputError(f"--kind {kind} needs a classifier")
    if kind == "residuals" and not predicts_values(model):
        raise InputError("--kind residuals needs a regression of numbers")
    if kind in ("importance", "dependence"):
        explanation.columns_of(model)


def draw(kind: str, session: InferenceSession, data: Dataset, columns: Sequence[str]) -> Figure:
    if kind == "residuals":
        predictions, targets = regress(session, data)
        weights = measures.weights_of(data)
        kept = slice(None) if weights is None else weights > 0
        return diagnostics.residuals(_output_names(session.model), predictions[kept], targets[kept])
    if kind in ("roc", "calibration"):
        return _of_probabilities(kind, session, data)
    if not isinstance(data.arrays["x"], Features):
        raise InputError(f"--kind {kind} needs a table as --data")
    if kind == "dependence":
        return _dependence(session, data, columns)
    found = explanation.importance(session, explanation.rows_of(data, explanation.MAX_ROWS))
    label = f"rise in {found.measure} when shuffled, from {found.unshuffled:.4g}"
    return diagnostics.importance(found.columns, found.means, found.spreads, label)


def _output_names(model: Model) -> list[str]:
    if model.classes:
        return list(map(str, model.classes))
    if model.preprocessing.table:
        return explanation.target_names(model)
    count = model.graph.shapes[model.graph.output].channels
    return ["target"] if count == 1 else [f"target {place}" for place in range(count)]


def _shown_classes(model: Model, truths: np.ndarray) -> list[int]:
    """The positive class, or else the commonest ones."""
    if model.positive is not None:
        return [model.positive]
    sizes = np.bincount(truths)
    commonest = np.argsort(-sizes, kind="stable")[:MAX_CURVES].tolist()
    return sorted(number for number in commonest if sizes[number])


def _of_probabilities(kind: str, session: InferenceSession, data: Dataset) -> Figure:
    model = session.model
    chances, truths = classify(session, data)
    weights = measures.weights_of(data)
    names = _output_names(model)
    if kind == "calibration" and model.positive is None:
        bins = measures.calibration_bins(chances.max(1), chances.argmax(1) == truths, weights)
        return diagnostics.calibration(*bins, "the predicted class")
    if kind == "calibration":
        assert model.positive is not None
        hits = truths == model.positive
        bins = measures.calibration_bins(chances[:, model.positive], hits, weights)
        return diagnostics.calibration(*bins, names[model.positive])
    counted = truths if weights is None else truths[weights > 0]
    if len(np.unique(counted)) < 2 or (
        model.positive is not None and model.positive not in counted
    ):
        raise InputError("--kind roc needs data with at least two of the classes")
    curves = {
        names[number]: measures.roc_curve(chances[:, number], truths == number, weights)
        for number in _shown_classes(model, counted)
    }
    return diagnostics.roc(curves)


def _dependence(session: InferenceSession, data: Dataset, names: Sequence[str]) -> Figure:
    model = session.model
    rows = explanation.rows_of(data, explanation.DEPENDENCE_ROWS)
    indexes = [explanation.find_column(model, name) for name in names]
    if not indexes:
        ranked = explanation.importance(session, rows).columns
        indexes = [explanation.find_column(model, name) for name in ranked]
        indexes = [index for index in indexes if rows.values[index].dtype != object] or indexes
        indexes = indexes[:USUAL_PANELS]
    outputs = _output_names(model)
    shown = list(range(min(len(outputs), MAX_CURVES)))
    if model.classes:
        assert rows.targets is not None
        shown = _shown_classes(model, rows.targets)
    panels = [
        diagnostics.Panel(found.column, found.grid, found.means[:, shown], found.values)
        for found in explanation.dependence(session, rows, indexes)
    ]
    quantity = "probability" if model.classes else "prediction"
    return diagnostics.dependence(panels, [outputs[n] for n in shown], quantity)
