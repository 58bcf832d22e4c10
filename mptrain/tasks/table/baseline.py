"""The trivial model's scores, which a run reports beside its own."""

import numpy as np

from mptrain.data.arrays.access import take
from mptrain.data.dataset import Dataset
from mptrain.inference import trivial
from mptrain.inference.metrics import Metrics
from mptrain.net.model import Model


def trivial_metrics(model: Model, data: Dataset | None) -> dict[str, float | None]:
    """Of the mean or the commonest class of that data. They are known for a table's targets."""
    unknown: dict[str, float | None] = dict.fromkeys(Metrics._fields)
    if not (data and data.preprocessing.table and model.target and model.target.array == "y"):
        return unknown
    targets = take(data.arrays["y"], data.ids(np.arange(len(data))))
    if model.target_is_labels and model.link == "softmax":
        scores = trivial.of_classes(model, targets, data.sample_weights, None)
    elif not model.target_is_labels and model.graph.main_loss.reports_rmse:
        scores = trivial.of_values(model, targets[:, 0, 0], data.sample_weights)
    else:
        return unknown
    return {name: scores[name] for name in unknown}
