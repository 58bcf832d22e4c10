"""Kernel ridge regression on a few texts' vectors: a new text takes after those that it is like.

A class's own name, such as `card_arrival`, is one more text of that class, if held-out rows gain.
"""

import re
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.features.vectors import vector_features
from mptrain.kernels.tree_contract import POISSON
from mptrain.net.layers.activations import Square, Tanh
from mptrain.net.layers.base import Layer
from mptrain.net.layers.ensemble import Ensemble, MemberDense
from mptrain.net.layers.join import Add, Slice
from mptrain.net.layers.tokens import MIN_LENGTH, UnitLength
from mptrain.net.layers.weighted import Dense
from mptrain.tasks.table.members.rows import Member, Rows, Selection, Wiring, Workers

# The model keeps every row's vector, and fitting takes the cube of their number.
MAX_ROWS = 3000
# The kernel is (1 − SLOPE + SLOPE · cosine)⁴, which is nearly a Gaussian.
SLOPE = 0.35
PENALTIES = (0.05, 0.5, 5.0)
# A classifier's outputs are like probabilities. Its logits are one of SCALES · tanh(BEND · output).
BEND = 2.5
SCALES = np.geomspace(0.5, 16, 21)
# Joins the words of a name: a mark, or a change to upper case.
JOINT = re.compile(r"[_/.-]+|(?<=[a-z])(?=[A-Z])")
# The fold of the classes' names, which no fold's model holds out.
NAMES = -1


class _Examples(NamedTuple):
    """The rows, and then any classes' names."""

    vectors: np.ndarray  # Of unit length.
    targets: np.ndarray  # Examples × units.
    weights: np.ndarray
    folds: np.ndarray


def _name_features(rows: Rows) -> np.ndarray | None:
    """The features that each class's name would have in every text column, if names are words."""
    classes = rows.data.preprocessing.labels.get("y", ())
    encoder = rows.features.encoder
    if not (classes and encoder and all(isinstance(name, str) for name in classes)):
        return None
    names = [JOINT.sub(" ", str(name)) for name in classes]
    scales = [column.vector for column in rows.features.columns if column.vector]
    return np.hstack([vector_features(encoder, scale, names, training=True) for scale in scales])


def _examples(rows: Rows, folds: int) -> _Examples:
    vectors = rows.read(rows.features.layout.vectors).T
    targets = rows.targets.T
    weights = rows.weights
    own_folds = rows.numbers % folds
    if (names := _name_features(rows)) is not None:
        vectors = np.vstack([vectors, names])
        targets = np.vstack([targets, np.eye(len(names))[:, -rows.objective.units :]])
        weights = np.append(weights, np.ones(len(names)))
        own_folds = np.append(own_folds, np.full(len(names), NAMES))
    if rows.objective.classifies:
        targets = targets - 1 / len(rows.objective.offsets)
    elif rows.objective.code == POISSON:
        targets = targets - 1  # Near the mean rate, that is the logarithm.
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(MIN_LENGTH)
    return _Examples(vectors, targets.astype(np.float64), weights.clip(1e-9), own_folds)


class _Fit(NamedTuple):
    weights: np.ndarray  # Folds × examples × units.
    biases: np.ndarray  # Folds × units.


def _fit_folds(examples: _Examples, inverse: np.ndarray, folds: int, has_names: bool) -> _Fit:
    """Each fold's model, by taking its examples out of the inverse of the penalised kernel."""
    on_targets = inverse @ examples.targets
    on_ones = inverse.sum(1, keepdims=True)
    weights = []
    biases = []
    for fold in range(folds):
        is_out = np.isin(examples.folds, [fold] if has_names else [fold, NAMES])
        shares = np.where(is_out, 0, examples.weights)
        biases.append(shares @ examples.targets / max(shares.sum(), 1e-30))
        whole = on_targets - on_ones * biases[-1]
        undone = np.linalg.solve(inverse[np.ix_(is_out, is_out)], whole[is_out])
        weights.append(np.where(is_out[:, None], 0, whole - inverse[:, is_out] @ undone))
    return _Fit(np.array(weights), np.array(biases))


def _held_out(fit: _Fit, kernel: np.ndarray, rows: Rows) -> np.ndarray:
    """Rows × units: each row's outputs by the model that held it out."""
    folds = rows.numbers % len(fit.weights)
    outputs = np.empty(rows.targets.shape[::-1])
    for fold, (weights, bias) in enumerate(zip(*fit, strict=True)):
        held = np.flatnonzero(folds == fold)
        outputs[held] = kernel[held] @ weights + bias
    return outputs


def _logit_scale(outputs: np.ndarray, rows: Rows) -> float:
    bent = np.tanh(BEND * outputs.T)
    losses = [rows.objective.losses(scale * bent, rows.targets) @ rows.weights for scale in SCALES]
    return float(SCALES[np.argmin(losses)])


def fit_kernel(rows: Rows, folds: int, wiring: Wiring, workers: Workers, seed: int) -> Member:
    """The models with the penalty at which the held-out rows' squared error was lowest."""
    examples = _examples(rows, folds)
    vectors = examples.vectors.astype(np.float64)
    kernel = np.square(np.square(1 - SLOPE + SLOPE * (vectors @ vectors.T)))
    uses_of_names = (True, False) if len(vectors) > len(rows) else (False,)
    selection = Selection(rows.weights, rows.parts)
    fits = []
    for penalty in PENALTIES:
        inverse = np.linalg.inv(kernel + np.diag(penalty / examples.weights))
        for has_names in uses_of_names:
            fits.append(_fit_folds(examples, inverse, folds, has_names))
            errors = _held_out(fits[-1], kernel, rows) - examples.targets[: len(rows)]
            selection.offer(np.square(errors).sum(1))
        if workers.is_late() or selection.has_stalled(len(uses_of_names), 0.0):
            break
    best = fits[selection.best]
    scale = _logit_scale(_held_out(best, kernel, rows), rows) if rows.objective.classifies else None
    layers, tensors = _layers(rows, examples, best, scale, wiring)
    return Member("kernel", layers, tensors, selection.optimism)


def _layers(
    rows: Rows, examples: _Examples, fit: _Fit, logit_scale: float | None, wiring: Wiring
) -> tuple[dict[str, Layer], dict[str, np.ndarray]]:
    span = rows.features.layout.vectors
    folds, count, units = fit.weights.shape
    vectors, unit, cosines, squares, kernel, scores, bent, logits = (
        f"{wiring.name}_{part}"
        for part in ("vectors", "unit", "cosines", "squares", "kernel", "scores", "bent", "logits")
    )
    layers: dict[str, Layer] = {
        vectors: Slice(start=span.start, stop=span.stop, inputs=(wiring.features,)),
        unit: UnitLength(inputs=(vectors,)),
        cosines: Dense(units=count, lr_scale=0.0, inputs=(unit,)),
        squares: Square(inputs=(cosines,)),
        kernel: Square(inputs=(squares,)),
        scores: MemberDense(units=units, members=folds, lr_scale=0.0, inputs=(kernel,)),
    }
    if logit_scale:
        fit = _Fit(BEND * fit.weights, BEND * fit.biases)
        layers[bent] = Tanh(inputs=(scores,))
        layers[logits] = Add(coefficients=(logit_scale,), inputs=(bent,))
    layers[wiring.name] = Ensemble(inputs=(next(reversed(layers)), *wiring.fold))
    tensors = {
        f"{cosines}.weight": SLOPE * examples.vectors,
        f"{cosines}.bias": np.full(count, 1 - SLOPE),
        f"{scores}.weight": fit.weights.swapaxes(1, 2),
        f"{scores}.bias": fit.biases.ravel(),
    }
    return layers, {name: np.ascontiguousarray(own, np.float32) for name, own in tensors.items()}
