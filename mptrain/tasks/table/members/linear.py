"""A linear model with a ridge penalty for each fold, under the run's own loss.

The penalty falls step by step, for as long as the held-out rows gain by it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptrain.tasks.table.members.design import CONSTANT, Design
from mptrain.tasks.table.members.objective import Objective
from mptrain.tasks.table.members.rows import Member, Rows, Selection, Wiring, Workers

# Penalties are in rows. The first is this share of all, and each next is so many times lower.
FIRST_PENALTY = 0.5
PENALTY_STEP = 4.0
PATH_TOLERANCE = 5e-4
# The penalty is chosen on as many folds as hold out so many rows.
PATH_ROWS = 2048
# L-BFGS ends when a step promises to gain less than this share.
TOLERANCE = 1e-4
MEMORY = 6
MAX_HALVINGS = 12


class Ridge(NamedTuple):
    """How a linear model is fitted."""

    folds: int
    most_columns: int
    iterations: int  # The most, for each penalty.
    curves: float = 0.0  # The scale of bent numbers and ranks, beside the numbers themselves.
    penalties: int = 13  # The most that are tried.


class _Solver:
    """Fits some folds' models together. Their weights are folds × units × columns."""

    def __init__(
        self,
        rows: Rows,
        matrix: np.ndarray,
        folds: np.ndarray,
        own: Sequence[int],
        grams: np.ndarray,
    ) -> None:
        self._matrix = matrix
        self._targets = rows.targets
        self._objective = rows.objective
        self._weights = np.array([np.where(folds == fold, 0, rows.weights) for fold in own])
        spreads, axes = np.linalg.eigh(grams.sum(0) - grams[list(own)])
        self._spreads = spreads.clip(0)[:, None].astype(np.float32)
        self._axes = axes.astype(np.float32)
        self._starts = np.zeros((len(own), rows.objective.units, len(matrix)), np.float32)
        for start, weights in zip(self._starts, self._weights, strict=True):
            start[:, -1] = rows.objective.constant(rows.targets, weights) / CONSTANT
        self.weights = self._starts
        self.scores = self._scores_of(self.weights)

    def _scores_of(self, weights: np.ndarray) -> np.ndarray:
        flat = weights.reshape(-1, len(self._matrix)) @ self._matrix
        return flat.reshape(*weights.shape[:2], -1)

    def _cost(
        self, objective: Objective, penalty: float, weights: np.ndarray, scores: np.ndarray
    ) -> float:
        loss = (objective.losses(scores, self._targets) * self._weights).sum(dtype=np.float64)
        return float(loss) + penalty / 2 * _dot(weights - self._starts, weights - self._starts)

    def _gradient(self, objective: Objective, penalty: float) -> np.ndarray:
        slopes = objective.slopes(self.scores, self._targets) * self._weights[:, None]
        flat = slopes.reshape(-1, slopes.shape[-1]) @ self._matrix.T
        return flat.reshape(self.weights.shape) + penalty * (self.weights - self._starts)

    def _curvature(self, objective: Objective) -> np.ndarray:
        """The mean for each fold and unit."""
        each = objective.curvatures(self.scores, self._targets) * self._weights[:, None]
        return each.sum(2, keepdims=True) / self._weights.sum(1).clip(1e-30)[:, None, None]

    def solve(self, penalty: float, iterations: int) -> None:
        """L-BFGS, from the hessian that rows of equal curvature would give.

        That is exact for squared errors, which so take one step.
        """
        objective = self._objective.smoothed(self.scores, self._targets)
        if objective.rounding:
            penalty /= 8 * objective.rounding  # The rows' curvature grows as their errors shrink.
        inverse = 1 / (self._curvature(objective) * self._spreads + penalty)
        cost = self._cost(objective, penalty, self.weights, self.scores)
        gradient = self._gradient(objective, penalty)
        history: list[tuple[np.ndarray, np.ndarray]] = []
        for _ in range(iterations):
            step = -self._newton_step(gradient, inverse, history[-MEMORY:])
            promise = -_dot(gradient, step)
            if not promise > TOLERANCE * cost:
                return
            change = self._scores_of(step)
            for _ in range(MAX_HALVINGS):
                tried = self._cost(objective, penalty, self.weights + step, self.scores + change)
                if tried < cost:
                    break
                step /= 2
                change /= 2
            else:
                return
            cost = tried
            self.weights = self.weights + step
            self.scores += change
            earlier, gradient = gradient, self._gradient(objective, penalty)
            if _dot(step, gradient - earlier) > 0:
                history.append((step, gradient - earlier))

    def _newton_step(
        self,
        gradient: np.ndarray,
        inverse: np.ndarray,
        history: list[tuple[np.ndarray, np.ndarray]],
    ) -> np.ndarray:
        """The inverse hessian times the gradient, by the two-loop recursion."""
        shares = []
        for step, rise in reversed(history):
            shares.append(_dot(step, gradient) / _dot(step, rise))
            gradient = gradient - shares[-1] * rise
        result = (gradient @ self._axes * inverse) @ self._axes.swapaxes(1, 2)
        for (step, rise), share in zip(history, reversed(shares), strict=True):
            result += (share - _dot(rise, result) / _dot(step, rise)) * step
        return result


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second))


def _gram(matrix: np.ndarray, weights: np.ndarray, own: np.ndarray) -> np.ndarray:
    part = matrix[:, own] * np.sqrt(weights[own], dtype=np.float64)
    return part @ part.T


def fit_linear(rows: Rows, ridge: Ridge, wiring: Wiring, workers: Workers, seed: int) -> Member:
    """The models with the penalty at which the held-out rows' loss was lowest."""
    design = Design(rows, ridge.folds, ridge.most_columns, ridge.curves)
    folds = rows.numbers % ridge.folds
    grams = np.array([_gram(design.matrix, rows.weights, folds == n) for n in range(ridge.folds)])
    leading = min(ridge.folds, math.ceil(PATH_ROWS * ridge.folds / len(rows)))
    solver = _Solver(rows, design.matrix, folds, range(leading), grams)
    held = np.flatnonzero(folds < leading)
    selection = Selection(rows.weights[held], rows.parts[held])
    curvature = 0.25 / rows.objective.units**0.5 if rows.objective.classifies else 1.0
    penalties = FIRST_PENALTY * curvature * len(rows) / PENALTY_STEP ** np.arange(ridge.penalties)
    path = []
    for penalty in penalties.tolist():
        solver.solve(penalty, ridge.iterations)
        path.append(solver.weights)
        scores = solver.scores[folds[held], :, held].T
        selection.offer(rows.objective.losses(scores, rows.targets[:, held]))
        # Where columns are much alike, as in a spectrum, the loss may rest before it falls again.
        patience = 1 if selection.losses[-1] > 1.02 * selection.losses.min() else 2
        if workers.is_late() or selection.has_stalled(patience, PATH_TOLERANCE):
            break

    def fit_fold(fold: int) -> np.ndarray:
        own = _Solver(rows, design.matrix, folds, [fold], grams)
        # A quantile's rounding follows the errors, so it takes a second pass.
        for _ in range(2):
            workers.is_late()
            own.solve(float(penalties[selection.best]), ridge.iterations)
        return own.weights

    weights = [path[selection.best], *workers.each(fit_fold, range(leading, ridge.folds))]
    layers, tensors = design.layers(np.concatenate(weights), wiring)
    return Member("linear", layers, tensors, selection.optimism * leading / ridge.folds)
