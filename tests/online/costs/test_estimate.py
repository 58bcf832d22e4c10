"""The estimate of a policy's cost, on logs whose true answer is known."""

import numpy as np
import pytest
from scipy.stats import binomtest

from mptrain.online.costs.estimate import WeightedCosts

ACTIONS = 10
LOGS = 200


def estimate_of(costs, weights):
    estimate = WeightedCosts()
    for part in np.array_split(np.arange(len(costs)), 3):
        estimate.add(np.asarray(costs, float)[part], np.asarray(weights, float)[part])
    return estimate


def test_the_estimates_follow_their_definitions():
    estimate = estimate_of([1, 0, -1, 2], [2, 0, 1, 3])
    assert estimate.inverse_propensity == 7 / 4
    assert estimate.self_normalized == 7 / 6
    assert estimate.effective_samples == 36 / 14


@pytest.mark.parametrize(("hits", "events"), [(1, 10), (30, 100), (7, 5000)])
def test_with_equal_weights_the_interval_is_nearly_that_of_clopper_and_pearson(hits, events):
    found = estimate_of(np.arange(events) < hits, np.ones(events)).interval()
    exact = binomtest(hits, events).proportion_ci()
    assert found == pytest.approx(exact, abs=0.1 * (exact.high - exact.low))


@pytest.mark.parametrize(
    ("events", "epsilon", "agreement", "means", "widest"),
    [
        (2000, 1, 0, (0.2, 0.5), 0.16),  # A uniform log.
        (2000, 0.1, 0.9, (0.01, 0.05), 0.2),  # Rare clicks, and a few heavy weights.
        (500, 0.02, 0.9, (0.2, 0.5), 0.3),  # Many logs have no heavy weight at all.
        (500, 1, 0, (1, 2), 2.2),  # Costs with a long tail.
    ],
)
def test_the_interval_covers_the_true_cost(events, epsilon, agreement, means, widest):
    """The log prefers action 0. The policy takes that too, or else action 1."""
    random = np.random.default_rng(0)
    intervals = []
    for _ in range(LOGS):
        taken = np.where(random.random(events) < epsilon, random.integers(ACTIONS, size=events), 0)
        probabilities = epsilon / ACTIONS + (1 - epsilon) * (taken == 0)
        chosen = np.where(random.random(events) < agreement, 0, 1)
        mean = np.where(taken == 1, means[1], means[0])
        tailed = mean * random.lognormal(-0.5, 1, events)
        costs = tailed if means[0] >= 1 else random.random(events) < mean
        intervals.append(estimate_of(costs, (taken == chosen) / probabilities).interval())
    lows, highs = np.transpose(intervals)
    truth = agreement * means[0] + (1 - agreement) * means[1]
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.93
    assert np.mean(highs - lows) < widest


def test_choices_that_the_log_never_tried_may_have_any_cost():
    estimate = estimate_of(np.arange(10_000) % 10 == 0, np.arange(10_000) < 5000)
    assert estimate.untried_share == pytest.approx(0.5, abs=0.02)
    low, high = estimate.interval()
    assert low < 0.05 and high > 0.55


def test_equal_costs_give_no_interval():
    assert estimate_of(np.zeros(50), np.ones(50)).interval() == (None, None)
