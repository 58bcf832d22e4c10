"""The scores of a model that knows only the targets: it gives their mean, or each class's share."""

from contextlib import closing

import numpy as np
from msgspec.structs import replace

from mptrain.engines.engine import Samples, State
from mptrain.engines.factory import make_engine
from mptrain.inference.measures import regression_scores
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.model import Model
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.groups import MachineSettings

MAX_SCORED_VALUES = 2**24
# Before the name of a score, it names that of the trivial model.
PREFIX = "trivial_"


def of_classes(
    model: Model, truths: np.ndarray, weights: np.ndarray | None, top_k: int | None
) -> dict[str, float | None]:
    shares = np.bincount(truths, weights, len(model.classes)).astype(np.float64)
    shares /= shares.sum()
    falling = np.sort(shares)[::-1]
    present = np.flatnonzero(shares)
    ranked = np.array([model.positive]) if model.positive in present else present
    several = len(present) > 1
    scores = {
        "error": float(falling[model.graph.main_loss.accepted_ranks :].sum()),
        "loss": None,
        "auc": 0.5 if several else None,
        "average_precision": float(shares[ranked].mean()) if several else None,
        "calibration_error": 0.0,
    }
    if model.target_is_labels:
        scores["loss"] = _loss(model, shares, present.astype(np.int32), shares[present])
    if top_k:
        scores["top_k_error"] = float(falling[top_k:].sum())
    return scores


def of_values(
    model: Model, targets: np.ndarray, weights: np.ndarray | None
) -> dict[str, float | None]:
    mean = np.average(targets.astype(np.float64), 0, weights)
    scores = regression_scores(mean[np.newaxis], targets, weights)
    loss = _loss(model, mean, targets[:, np.newaxis, np.newaxis], weights)
    return {"error": scores.rmse, "loss": loss, "mae": scores.mae, "r2": scores.r2}


def _loss(
    model: Model, prediction: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> float | None:
    """The loss of one prediction for all, by the model's own loss layer in a network of its own."""
    graph = model.graph
    loss = graph.main_loss
    too_many = len(targets) * len(prediction) > MAX_SCORED_VALUES
    if len(graph.loss_layers) > 1 or model.target is None or too_many:
        return None
    if model.link:
        prediction = np.log(prediction.clip(np.finfo(np.float32).tiny))
    shape = (1, 1, len(prediction))
    layers = {
        "prediction": Data(array="x", shape=shape),
        "target": Data(array="y", shape=shape),
        "cost": replace(loss, inputs=("prediction", "target")),
    }
    repeated = np.tile(prediction.astype(np.float32), (len(targets), 1, 1, 1))
    samples = Samples({"x": repeated, "y": np.ascontiguousarray(targets)}, np.arange(len(targets)))
    with closing(make_engine(MachineSettings(), Graph(layers), None, WorkerPool())) as engine:
        engine.set_state(State({}))
        losses = engine.infer(samples).scores.losses
    return float(np.average(losses.astype(np.float64), weights=weights))
