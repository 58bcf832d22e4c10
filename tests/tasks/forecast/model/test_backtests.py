import numpy as np
import pytest

from mptrain.tasks.forecast.cuts import Cuts, outcomes
from mptrain.tasks.forecast.model import backtests
from mptrain.tasks.forecast.model.backtests import Plan, judge
from mptrain.tasks.forecast.model.blend import (
    MEMBERS,
    Parts,
    fitted_weights,
    independent_horizons,
    prior_weights,
)
from mptrain.tasks.forecast.model.intervals import Calibration
from mptrain.tasks.forecast.panel import Panel
from tests.tasks.forecast.model.making import monthly

PRIOR = prior_weights(10**6)


def parts_of(forecasts, spreads=1.0):
    """Dense series with long histories."""
    shape = forecasts["ets"].shape
    column = np.zeros((shape[0], 1))
    own = forecasts | {"sparse": forecasts["ets"]}
    return Parts(own, np.broadcast_to(spreads, shape), column, column.astype(int) + 100)


def noisy_parts(truth, noises):
    random = np.random.default_rng(0)
    own = {name: truth + random.normal(0, noises.get(name, 1), truth.shape) for name in MEMBERS}
    return parts_of(own)


@pytest.mark.parametrize("seed", range(30))
def test_every_cut_has_a_history_and_an_outcome_that_training_does_not_see(seed):
    random = np.random.default_rng(seed)
    horizon = int(random.integers(1, 20))
    lengths = [2 * horizon, *random.integers(1, 10 ** random.uniform(0.5, 3), random.integers(9))]
    panel = Panel.of([np.ones(length) for length in lengths], horizon, (12,))
    plan = Plan.of(panel)
    assert len(plan.cuts.series) and plan.cuts.lengths.min() > 0
    assert not np.isnan(outcomes(panel, plan.cuts)[:, 0]).any()
    trained = np.zeros(len(panel))
    np.put(trained, *plan.training_cuts(panel))
    assert (trained[plan.cuts.series] <= plan.cuts.lengths).all()


def test_a_large_collection_is_tested_on_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(backtests, "MAX_CUTS", 90)
    cuts = Plan.of(Panel.of(np.ones((1000, 60)), 6)).cuts
    assert 80 <= len(cuts.series) <= 90 and np.ptp(cuts.series) > 900


@pytest.mark.parametrize("best", MEMBERS)
def test_the_weights_go_to_a_better_model_as_far_as_the_evidence_does(best):
    truth = np.zeros((500, 6))
    parts = noisy_parts(truth, {best: 0.1})
    weights = fitted_weights(PRIOR, parts, truth, np.ones(500))
    assert weights[best] >= 0.85 and sum(weights.values()) == pytest.approx(1)
    assert min(weights.values()) >= 0
    of_one = fitted_weights(PRIOR, parts.take(np.arange(1)), truth[:1], np.ones(1))
    assert of_one[best] < weights[best]


def test_series_that_move_together_count_as_one():
    walks = np.random.default_rng(0).normal(1, 1, (40, 600)).cumsum(1)
    panels = [Panel.of(own, 6) for own in (walks, np.arange(1, 41)[:, None] * walks[0], walks[:1])]
    worths = [independent_horizons(panel, Cuts.at_ends(panel)) for panel in panels]
    assert worths == pytest.approx([4000, 100, 100], rel=0.2)


def test_no_origin_is_scored_with_weights_that_it_has_chosen():
    panel = Panel.of(monthly(300, 60), 6, (12,))
    plan = Plan.of(panel)
    truth = outcomes(panel, plan.cuts)
    wrong = 1.2 * truth
    lucky = np.where(plan.origins[:, None] == plan.origins.max(), truth, wrong)
    plain = dict.fromkeys(MEMBERS, wrong)
    ours, theirs = (
        judge(panel, plan, parts_of(plain | {"theta": own}), PRIOR) for own in (lucky, wrong)
    )
    assert ours.weights["theta"] > 0 == theirs.weights["theta"]
    assert ours.scores["val_mase"] == pytest.approx(theirs.scores["val_mase"])


def test_one_origin_tests_the_intervals_on_half_of_the_series():
    panel = Panel.of(monthly(400, 48), 12, (12,))
    plan = Plan.of(panel)
    scores = judge(panel, plan, noisy_parts(outcomes(panel, plan.cuts), {}), PRIOR).scores
    assert len(plan.shifts) == 1 and scores["val_coverage"] == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("level", [0.5, 0.8, 0.9, 0.99])
def test_intervals_hold_their_share_at_every_step_and_size(level):
    random = np.random.default_rng(0)
    sizes = np.repeat([1e-3, 1e3], 2000)[:, None]
    earlier, later = sizes * random.normal(size=(2, 4000, 9)).cumsum(2)
    forecasts = np.zeros_like(later)
    parts = parts_of(dict.fromkeys(MEMBERS, forecasts), sizes)
    lower, upper = Calibration.of(parts, forecasts, earlier).bounds(parts, forecasts, level)
    hits = (lower <= later) & (later <= upper)
    np.testing.assert_allclose(hits.reshape(2, 2000, 9).mean(1), level, atol=0.045)
