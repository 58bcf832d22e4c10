"""Temperature scaling: one factor on the logits, which makes the probabilities honest."""

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Engine, Samples
from mptrain.net.model import Model
from mptrain.runtime.ranks import Ranks
from mptrain.tasks.table.head import CALIBRATE
from mptrain.training.averaging import Tensors

MAX_SAMPLES = 4096
MIN_FACTOR = 0.05
MAX_FACTOR = 1.5
BISECTIONS = 12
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


def logit_factor(logits: np.ndarray, truths: np.ndarray, bagged: bool) -> float:
    """The factor of least cross-entropy. The loss is convex in it, so its slope is bisected."""
    margins = logits.astype(np.float64) - logits.max(1, keepdims=True)
    true_margins = margins[np.arange(len(truths)), truths]
    low = MIN_FACTOR
    high = MAX_FACTOR
    for _ in range(BISECTIONS):
        factor = (low * high) ** 0.5
        odds = np.exp(factor * margins)
        expected_margins = (odds * margins).sum(1) / odds.sum(1)
        if (expected_margins - true_margins).sum() > 0:
            high = factor
        else:
            low = factor
    return factor**ENSEMBLE_POWER if bagged else factor
