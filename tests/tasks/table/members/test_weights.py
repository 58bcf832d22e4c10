"""The blend's weights."""

import numpy as np
import pytest
from scipy.optimize import minimize

from mptrain.kernels.tree_contract import LOGISTIC, POISSON, QUANTILE, SOFTMAX, SQUARED
from mptrain.tasks.table.members.objective import Objective
from mptrain.tasks.table.members.weights import HeldOut, blend_weights

EVEN = np.full(3, 1 / 3)


def held_out(code, rows, noises, seed=0):
    """Members that each see the truth through their own noise."""
    random = np.random.default_rng(seed)
    units = 3 if code == SOFTMAX else 1
    truth = random.normal(size=(units, rows))
    noisy = truth + random.gumbel(size=truth.shape) - random.gumbel(size=truth.shape) * (units == 1)
    targets = {
        LOGISTIC: noisy > 0,
        SOFTMAX: noisy == noisy.max(0),
        POISSON: random.poisson(np.exp(truth)),
    }.get(code, truth + random.normal(0, 0.3, rows))
    scores = np.array([truth + random.normal(0, noise, truth.shape) for noise in noises], "f4")
    objective = Objective(code, np.eye(units), np.zeros(units))
    return objective, HeldOut(
        scores, targets.astype("f4"), np.ones(rows, "f4"), np.arange(rows) % 5
    )


@pytest.mark.parametrize("code", [SQUARED, QUANTILE, POISSON, LOGISTIC, SOFTMAX])
def test_many_rows_give_the_best_weights_and_a_useless_member_none(code):
    objective, held = held_out(code, 6000, (0.3, 0.5, 4))
    weights, optimism = blend_weights(objective, held, EVEN, 6000)
    whole = [] if objective.classifies else [{"type": "eq", "fun": lambda own: own.sum() - 1}]
    best = minimize(
        lambda own: held.loss(objective, np.tensordot(own, held.scores, 1)) / 6000,
        EVEN,
        bounds=[(0, 2)] * 3,
        constraints=whole,
    )
    np.testing.assert_allclose(weights, best.x, atol=0.04)
    assert weights[2] == 0 and optimism < 0.01


def test_the_optimism_is_what_new_rows_lose():
    claimed = []
    lost = []
    for seed in range(40):
        objective, held = held_out(SQUARED, 24, (0.5, 0.5, 0.5), seed)
        weights, optimism = blend_weights(objective, held, EVEN, 24)
        fitted = held.loss(objective, held.blended(weights)) / 24
        claimed.append(fitted * optimism)
        # The weights' squares give the expected loss, and even weights are the baseline of both.
        gained = held.loss(objective, held.blended(EVEN)) / 24 - fitted
        lost.append(gained + 0.25 * (weights @ weights - 1 / 3) / 2)
    assert np.mean(claimed) == pytest.approx(np.mean(lost), rel=0.4)


def test_a_member_without_any_error_takes_all():
    objective, held = held_out(SQUARED, 100, (0.5, 0, 0.5))
    weights, _ = blend_weights(objective, held._replace(targets=held.scores[1]), EVEN, 100)
    np.testing.assert_allclose(weights, [0, 1, 0], atol=1e-4)
