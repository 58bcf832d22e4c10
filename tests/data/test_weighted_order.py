"""Drawing samples as often as their weights say."""

import numpy as np
import pytest

from mptrain.data.order import by_weight


@pytest.mark.parametrize("seed", range(5))
def test_each_sample_comes_as_often_as_it_counts_to_within_one(seed):
    weights = np.random.default_rng(seed).exponential(size=300) ** 2
    counts = np.bincount(by_weight(weights, 500, seed, 3), minlength=300)
    assert abs(counts - 500 * weights / weights.sum()).max() < 1


@pytest.mark.parametrize("period", [2, 3, 7])
def test_weights_with_a_period_are_not_hit_or_missed_together(period):
    weights = np.where(np.arange(4200) % period, 9.0, 1.0)
    for epoch in range(10):
        share = (by_weight(weights, 4200, 0, epoch) % period == 0).mean()
        assert share == pytest.approx(1 / (9 * period - 8), abs=0.01)


def test_equal_weights_change_nothing():
    np.testing.assert_array_equal(by_weight(np.ones(50), 50, 1, 2), np.arange(50))
