"""Makes a `Model` of a file of `mptrain online`, or of Vowpal Wabbit."""

import dataclasses
from pathlib import Path

import numpy as np

from mptrain.data.own_reading import OwnReading
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.layers.losses import CrossEntropy, Loss, Poisson, Quantile, SquaredError
from mptrain.net.model import Model
from mptrain.net.verdict import Verdict
from mptrain.online.model import storage
from mptrain.online.model.state import Model as SparseModel
from mptrain.tasks.classify import Classify
from mptrain.tasks.online.events import EventReader
from mptrain.tasks.online.history import held_out
from mptrain.tasks.online.lines import LineReader
from mptrain.tasks.online.reader import OnlineReader
from mptrain.tasks.online.task import Choose
from mptrain.tasks.regress import Regress
from mptrain.tasks.supervised import thresholds
from mptrain.tasks.supervised.thresholds import Aim

# The range of scores under the logistic and the Poisson loss.
WIDE_RANGE = (-50, 50)
LAYERS = ("score", "target")


def read_sparse(path: str | Path) -> SparseModel:
    """Return the model in a file, ready to predict."""
    sparse = storage.read_model(str(path))
    recipe = sparse.hyperparameters
    if not sparse.knows_loss:
        # Vowpal Wabbit's files name no loss, but their range and their link give it away.
        is_wide = (sparse.state.low, sparse.state.high) == WIDE_RANGE
        loss = "poisson" if recipe.link == "poisson" else "logistic"
        loss = loss if is_wide else recipe.loss_function
        sparse.hyperparameters = dataclasses.replace(recipe, loss_function=loss)
    return sparse


def as_model(sparse: SparseModel) -> Model:
    """Return a network that takes the sparse model's scores, with the reader that computes them."""
    reader: OnlineReader
    if sparse.hyperparameters.cost_flag:
        reader = EventReader(sparse)
    elif sparse.schema:
        from mptrain.tasks.online.rows import RowReader  # Loads the readers of tables.

        reader = RowReader(sparse)
    else:
        reader = LineReader(sparse)
    task = Classify.name if reader.classes else Regress.name
    shape = (1, 1, len(reader.classes) or 1)
    preprocessing = OwnReading(
        task=Choose.name if sparse.hyperparameters.cost_flag else task,
        shapes={"x": shape, "y": shape},
        labels={"y": reader.classes} if reader.classes else {},
        positive=reader.positive,
        reader=reader,
    )
    score, target = LAYERS
    layers = {score: Data(shape=shape), target: Data(array="y", shape=shape), "cost": _loss(reader)}
    return Model(Graph(layers), preprocessing, {}, verdict=_verdict(reader))


def _loss(reader: OnlineReader) -> Loss:
    recipe = reader.sparse.hyperparameters
    if reader.classes:
        return CrossEntropy(inputs=LAYERS)
    if recipe.loss_function == "quantile" and 0 < recipe.quantile_tau < 1:
        return Quantile(inputs=LAYERS, level=recipe.quantile_tau)
    return Poisson(inputs=LAYERS) if reader.is_rate else SquaredError(inputs=LAYERS)


def _verdict(reader: OnlineReader) -> Verdict | None:
    """Return what a run of `train` would choose, with the best F1 for a rare class."""
    held = held_out(reader)
    if held is None or reader.positive is None:
        return None
    rare = thresholds.rare_of(np.bincount(held.truths, held.weights))
    aim = Aim(reader.positive, reader.positive if rare is None else rare)
    # --binary asks for the sign of the score.
    wants_f1 = rare is not None and not reader.sparse.hyperparameters.binary
    if wants_f1 and held.ranks_better_than_chance(reader.positive):
        return thresholds.with_threshold(held, aim)
    return thresholds.curve_of(held, aim)
