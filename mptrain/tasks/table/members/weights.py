"""The blend's weights: those, none negative, that give held-out rows the lowest loss."""

from typing import NamedTuple

import numpy as np

from mptrain.kernels.tree_contract import QUANTILE
from mptrain.tasks.table.members.objective import Objective
from mptrain.tasks.table.members.rows import PARTS

# A normal prior pulls each weight towards its starting share. It decides only among few rows.
PRIOR_DEVIATION = 0.35
# A regression's weights add up to 1. A classifier's sum is its temperature, and so is freer.
SUM_DEVIATION = 1e-3
TEMPERATURE_DEVIATION = 0.3
# A member with a smaller share is left out.
MIN_SHARE = 0.04
NEWTON_STEPS = 8
MAX_HALVINGS = 8
SETTLED = 2e-3


class HeldOut(NamedTuple):
    """Each member's scores on rows that it has not learnt, and those rows."""

    scores: np.ndarray  # Members × units × rows.
    targets: np.ndarray
    weights: np.ndarray
    parts: np.ndarray

    def blended(self, shares: np.ndarray) -> np.ndarray:
        return np.tensordot(shares.astype(np.float32), self.scores, 1)

    def loss(self, objective: Objective, scores: np.ndarray) -> float:
        return float((objective.losses(scores, self.targets) * self.weights).sum(dtype=np.float64))


class _Posterior:
    """The held-out rows' loss as a negative log-likelihood, with the prior's."""

    def __init__(
        self, objective: Objective, held: HeldOut, prior: np.ndarray, worth: float
    ) -> None:
        """`worth` is the number of independent rows that the held-out ones count as."""
        losses = [held.loss(objective, own) for own in held.scores]
        self._objective = objective.smoothed(held.scores[np.argmin(losses)], held.targets)
        self._prior = prior
        self._factor = worth / max(held.weights.sum(dtype=np.float64), 1e-30)
        self._on_sum = TEMPERATURE_DEVIATION**-2
        if not objective.classifies:
            # The errors' scale is that of the best member's.
            share = 1 if objective.code == QUANTILE else 2
            self._factor = worth * objective.units / max(share * min(losses), 1e-9 * worth)
            self._on_sum = SUM_DEVIATION**-2 * max(1, worth)

    def _cost(self, held: HeldOut, shares: np.ndarray) -> float:
        prior = np.square((shares - self._prior) / PRIOR_DEVIATION).sum()
        prior += self._on_sum * (shares.sum() - 1) ** 2
        return self._factor * held.loss(self._objective, held.blended(shares)) + prior / 2

    def _newton(self, held: HeldOut, shares: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The minimum of the cost's quadratic model, among the allowed members."""
        scores = held.blended(shares)
        flat = (held.scores * held.weights).reshape(len(shares), -1).astype(np.float64)
        gradient = self._factor * flat @ self._objective.slopes(scores, held.targets).ravel()
        gradient += (shares - self._prior) / PRIOR_DEVIATION**2 + self._on_sum * (shares.sum() - 1)
        bends = self._objective.bends(scores, held.targets, held.scores.astype(np.float64))
        hessian = self._factor * flat @ bends.reshape(len(shares), -1).T
        hessian += np.eye(len(shares)) / PRIOR_DEVIATION**2 + self._on_sum
        wanted = hessian @ shares - gradient
        free = allowed.copy()
        while True:
            best = np.zeros(len(shares))
            best[free] = np.linalg.solve(hessian[free][:, free], wanted[free])
            if best.min() >= 0 or free.sum() == 1:
                return best.clip(0)
            free[best.argmin()] = False

    def minimum(self, held: HeldOut, shares: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        cost = self._cost(held, shares)
        for _ in range(NEWTON_STEPS):
            step = self._newton(held, shares, allowed) - shares
            for _ in range(MAX_HALVINGS):
                if (tried := self._cost(held, shares + step)) <= cost:
                    break
                step /= 2
            else:
                break
            shares = shares + step
            cost = tried
            if abs(step).max() < SETTLED:
                break
        return shares

    def sparse_minimum(self, held: HeldOut, shares: np.ndarray) -> np.ndarray:
        """The minimum without the members whose share would be too small to keep."""
        shares = self.minimum(held, shares, np.ones(len(shares), bool))
        while (small := (shares > 0) & (shares < MIN_SHARE * shares.sum())).any():
            kept = np.where(small, 0, shares)
            shares = self.minimum(held, kept * shares.sum() / kept.sum(), kept > 0)
        return shares


def blend_weights(
    objective: Objective, held: HeldOut, prior: np.ndarray, worth: float
) -> tuple[np.ndarray, float]:
    """The weights, and the share by which fitting them to those very rows flatters their loss."""
    posterior = _Posterior(objective, held, prior, worth)
    shares = posterior.sparse_minimum(held, prior)
    if not shares.any():
        return np.eye(len(shares))[0], 0.0
    crossed = 0.0
    for part in range(PARTS):
        own = np.where(held.parts == part, held.weights, 0)
        others = held._replace(weights=held.weights - own)
        fitted = posterior.minimum(others, shares, np.ones(len(shares), bool))
        crossed += held._replace(weights=own).loss(objective, held.blended(fitted))
    loss = held.loss(objective, held.blended(shares))
    return shares, max(0.0, crossed / loss - 1) if loss > 0 else 0.0
