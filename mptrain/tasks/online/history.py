"""The losses and the scores that an online model has kept from its runs."""

import numpy as np

from mptrain.net.model import Model
from mptrain.online.model.history import chances_of
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.tasks.online.reader import OnlineReader
from mptrain.tasks.online.samples import reader_of
from mptrain.tasks.supervised.thresholds import HeldOut


def loss_name(recipe: Hyperparameters) -> str:
    """Return what the loss that a run reports is."""
    if recipe.cost_flag:
        return "cost above the lowest" if recipe.csoaa else "cost"
    return "share of errors" if recipe.oaa or recipe.binary else f"{recipe.loss_function} loss"


def held_out(reader: OnlineReader) -> HeldOut | None:
    """Return the groups of scores that a model of two classes has stored, each as a sample."""
    history = reader.sparse.history
    if not (history and history.tally.has_both_classes) or reader.positive is None:
        return None
    scores, others, hits = history.tally
    chances = chances_of(scores, reader.sparse.hyperparameters, history.labels[0])
    weights = np.stack([others, hits], 1).ravel()
    truths = np.tile([1 - reader.positive, reader.positive], len(scores))
    held = HeldOut(chances.astype(np.float32).repeat(2), truths, weights, np.arange(len(weights)))
    return held.among(np.flatnonzero(weights))


def stored_predictions(model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the probabilities, the true class and the weight of each stored group of examples."""
    if (held := held_out(reader_of(model))) is None:
        return None
    chances = np.stack([1 - held.chances, held.chances], 1)
    return chances if model.positive else chances[:, ::-1], held.truths, held.weights
