"""A model that gives each photo any number of labels."""

from typing import Any

import numpy as np

from mptrain.data.load import load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.batches import check_finite
from mptrain.inference.metrics import Classified, Metrics, per_class, ranking
from mptrain.inference.session import InferenceSession


def chosen_labels(chances: np.ndarray, threshold: float | None) -> np.ndarray:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a probability from 0 to 1, not {threshold}")
    return chances >= (0.5 if threshold is None else threshold)


def report(
    session: InferenceSession, source: Source, read_options: ReadOptions, threshold: float | None
) -> dict[str, Any]:
    """The error is the share of wrong decisions, of which each photo has one for each label."""
    record = session.model.preprocessing
    data = load_like(source, record, read_options)
    chances = np.concatenate(list(session.outputs(data, None)))
    check_finite(chances, "prediction", data.files, 0)
    truths = np.asarray(data.arrays["y"]).reshape(chances.shape) > 0.5
    chosen = chosen_labels(chances, threshold)
    rows = {}
    for n, name in enumerate(record.label_names):
        own = truths[:, n].astype(int)
        both = np.column_stack([1 - chances[:, n], chances[:, n]])
        auc, precision = ranking(Classified(Metrics(0.0, 0.0), both, own), 1)
        counted = per_class((0, 1), own, chosen[:, n].astype(int))["1"]
        rows[name] = {"auc": auc, "average_precision": precision, **counted}
    facts: dict[str, Any] = {"error": float((chosen != truths).mean())}
    facts["all_right"] = float((chosen == truths).all(1).mean())
    for key in ("auc", "average_precision"):
        known = [row[key] for row in rows.values() if row[key] is not None]
        facts[key] = float(np.mean(known)) if known else None
    return facts | {"samples": len(data), "per_class": rows}
