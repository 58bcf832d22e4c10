"""The scores that a run or `eval` reports, from each sample's results."""

from typing import Any

from mptrain.inference import trivial
from mptrain.inference.metrics import Metrics
from mptrain.inference.scored import Scored
from mptrain.net.model import Model

NO_OPTIMISM = Metrics(0.0, 0.0)


def summarize(scored: Scored, model: Model, optimism: Metrics = NO_OPTIMISM) -> dict[str, Any]:
    """The error and the loss, and those of the trivial model where it is known.

    `optimism` is what choosing the model on these very samples has taken off each score.
    """
    metrics = scored.metrics
    facts = {"error": metrics.error + optimism.error, "loss": metrics.loss + optimism.loss}
    return facts | {trivial.PREFIX + name: score for name, score in _trivial(scored, model).items()}


def _trivial(scored: Scored, model: Model) -> dict[str, float]:
    if scored.targets is None:
        return {}
    if model.target_is_labels and model.link == "softmax":
        scores = trivial.of_classes(model, scored.targets, scored.weights, None)
    elif not model.target_is_labels and scored.is_rmse:
        scores = trivial.of_values(model, scored.targets, scored.weights)
    else:
        return {}
    return {name: score for name in Metrics._fields if (score := scores[name]) is not None}
