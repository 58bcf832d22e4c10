"""Estimates, without targets, how much better an ensemble is than the members that validate it.

The members' mean loss is the ensemble's plus their disagreement. That holds exactly for squared
errors, and for the cross-entropy of averaged logits.
"""

import math

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Engine, Samples
from mptrain.inference.metrics import Metrics
from mptrain.inference.scored import Scored
from mptrain.net.model import Model
from mptrain.tasks.table.calibration import factor_of

MAX_ROWS = 4096
MAX_VALUES = 2**21
MAX_SAVING = 0.5


def ensemble_savings(engine: Engine, model: Model, val: Dataset, scored: Scored) -> Metrics:
    """The share of its members' error, and of their loss, that the whole ensemble saves.

    It counts only the members that have learnt a row. They agree more on it than on a new row, so
    this errs low. The member that held the row out differs from them by what they memorised.
    """
    loss = model.graph.main_loss
    learners = loss.inputs[loss.scored(training=True)]
    shape = model.graph.shapes[learners]
    measured = scored.metrics.error**2 if scored.is_rmse else scored.metrics.loss
    if shape.width < 2 or not measured > 0 or not (scored.is_rmse or loss.link == "softmax"):
        return Metrics(0.0, 0.0)
    places = val.representatives(min(MAX_ROWS, max(1, MAX_VALUES // shape.size)))
    samples = Samples(val.take(places), np.arange(len(places)))
    outputs = engine.infer(samples, [learners], scored=False).outputs[learners]
    members = outputs[:, 0].astype(np.float64)
    if scored.is_rmse:
        spread = model.predictions(members).var(1).mean()
    else:
        spread = loss.coefficient * _logit_spread(factor_of(model) * members)
    saving = min(MAX_SAVING, float(spread) / measured)
    if not scored.is_rmse:
        return Metrics(saving, saving)
    of_root = 1 - math.sqrt(1 - saving)
    return Metrics(of_root, of_root if loss.best_quantile else saving)


def _logit_spread(members: np.ndarray) -> float:
    """The mean divergence of the members from the ensemble, from rows × members × classes."""
    of_members = np.logaddexp.reduce(members, axis=2).mean()
    return max(0.0, float(of_members - np.logaddexp.reduce(members.mean(1), axis=1).mean()))
