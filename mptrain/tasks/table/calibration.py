"""Temperature scaling: one factor on the logits, which makes the probabilities honest."""

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Engine, Samples
from mptrain.inference.scored import Scored
from mptrain.net.model import Model
from mptrain.runtime.ranks import Ranks
from mptrain.tasks.table.head import CALIBRATE, is_calibrated
from mptrain.training.averaging import Tensors

MAX_SAMPLES = 4096
MIN_FACTOR = 0.05
MAX_FACTOR = 1.5
BISECTIONS = 12
PARTS = 5
# A bagged model is validated one member at a time, and a member is more overconfident than the
# mean of all. Its factor, raised to this power, is the better one for the whole ensemble.
ENSEMBLE_POWER = 0.8


class TemperatureScaling:
    """Fits the factor of the layer `calibrate` on some validation rows."""

    def __init__(self, model: Model, val: Dataset, ranks: Ranks) -> None:
        self._model = model
        self._arrays = val.take(val.representatives(MAX_SAMPLES))
        self._ranks = ranks

    def __call__(self, engine: Engine, tensors: Tensors) -> Tensors:
        (source,) = self._model.graph.layers[CALIBRATE].inputs
        truths = self._arrays["y"]
        samples = Samples(self._arrays, np.arange(len(truths)))
        logits = engine.infer(samples, [source], scored=False).outputs[source][:, 0, 0]
        table = self._model.preprocessing.table
        factor = logit_factor(logits, truths, bagged=bool(table and table.bagged))
        # Ranks on different processors round differently, and must agree.
        factor = self._ranks.first(factor)
        weight = f"{CALIBRATE}.weight"
        return tensors | {weight: tensors[weight] * np.float32(factor)}


def factor_of(model: Model) -> float:
    """The factor that the model has on its logits."""
    is_scaled = is_calibrated(model.graph)
    return float(model.tensors[f"{CALIBRATE}.weight"].flat[0]) if is_scaled else 1.0


def calibration_optimism(model: Model, val: Dataset, scored: Scored) -> float:
    """What fitting the factor to those very rows has taken off their loss.

    The rows are dealt into parts, and each part is scored with the factor of the others.
    """
    if not is_calibrated(model.graph) or scored.predictions is None or scored.targets is None:
        return 0.0
    places = val.representatives(MAX_SAMPLES)
    chances = scored.predictions[places].astype(np.float64)
    logits = np.log(chances.clip(np.finfo(np.float32).smallest_subnormal)) / factor_of(model)
    truths = scored.targets[places]
    parts = scored.units[places] % PARTS
    table = model.preprocessing.table
    factors = np.full(len(places), factor_of(model))
    for part in np.unique(parts):
        if (others := parts != part).any():
            bagged = bool(table and table.bagged)
            factors[~others] = logit_factor(logits[others], truths[others], bagged)
    rise = _total_loss(factors[:, None] * logits, truths)
    rise -= _total_loss(factor_of(model) * logits, truths)
    return max(0.0, rise) / len(val) * model.graph.main_loss.coefficient


def _total_loss(logits: np.ndarray, truths: np.ndarray) -> float:
    true = logits[np.arange(len(truths)), truths]
    return float((np.logaddexp.reduce(logits, axis=1) - true).sum())


def logit_factor(logits: np.ndarray, truths: np.ndarray, bagged: bool) -> float:
    """The factor of least cross-entropy. The loss is convex in it, so its slope is bisected."""
    margins = logits.astype(np.float64) - logits.max(1, keepdims=True)
    true_total = margins[np.arange(len(truths)), truths].sum()
    # The workers wait meanwhile, and NumPy is slow in float64 and along a short last axis.
    margins = np.ascontiguousarray(margins.T, np.float32)
    low = MIN_FACTOR
    high = MAX_FACTOR
    for _ in range(BISECTIONS):
        factor = (low * high) ** 0.5
        odds = np.exp(factor * margins)
        expected_margins = (odds * margins).sum(0) / odds.sum(0)
        if expected_margins.sum(dtype=np.float64) > true_total:
            high = factor
        else:
            low = factor
    return factor**ENSEMBLE_POWER if bagged else factor
