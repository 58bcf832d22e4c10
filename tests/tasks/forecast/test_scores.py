"""The scores of forecasts, against their definitions in plain loops."""

import numpy as np
import pytest

from mptrain.tasks.forecast.cuts import Cuts, mase_scales, outcomes, seasonal_naive
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.scores import Scorer

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan


def scorer_of(series, truth, season=1):
    truth = np.array(truth, float)
    panel = Panel.of(series, truth.shape[1], (season,))
    return Scorer(panel, Cuts.at_ends(panel), truth)


@pytest.mark.parametrize("season", [1, 3, 8])
def test_every_cut_of_series_with_gaps_and_of_any_size(season):
    random = np.random.default_rng(0)
    series = [random.normal(size=n) * 10.0 ** random.integers(-20, 20) for n in (1, 2, 5, 30, 19)]
    for values in series:
        values[1:-1][random.random(len(values[1:-1])) < 0.3] = NAN
    panel = Panel.of(series, 5, (season,))
    pairs = [(n, length + 1) for n, values in enumerate(series) for length in range(len(values))]
    cuts = Cuts(*random.permutation(pairs).T)
    found = outcomes(panel, cuts), seasonal_naive(panel, cuts), mase_scales(panel, cuts)
    for number, length, truth, naive, scale in zip(*cuts, *found, strict=True):
        history = series[number][:length]
        present = history[~np.isnan(history)]
        np.testing.assert_array_equal(truth, [*series[number][length:], *[NAN] * 5][:5])
        for step in range(5):
            same_phase = history[(length + step) % season :: season]
            assert naive[step] == [present[-1], *same_phase[~np.isnan(same_phase)]][-1]
        changes = [abs(history[t] - history[t - season]) for t in range(season, length)]
        changes = [each for each in changes if each >= 0] or list(abs(np.diff(present)))
        np.testing.assert_allclose(scale, np.mean(changes or NAN))


def test_series_count_alike_in_mase_and_by_their_size_in_the_weighted_error():
    scorer = scorer_of([[1, 2, 3], [100, 120, 140]], [[4, 5], [200, NAN]])
    scores = scorer.scores(np.array([[5.0, 8.0], [190.0, 0.0]]))
    assert scores["mase"] == pytest.approx((2 + 0.5) / 2)
    assert scores["mase_naive"] == pytest.approx((1.5 + 3) / 2)
    assert scores["wape"] == pytest.approx(14 / 209)
    assert scores["wape_naive"] == pytest.approx(63 / 209)
    bounds = np.array([[4.0, 6.0], [0.0, 0.0]]), np.array([[4.0, 7.0], [300.0, 0.0]])
    assert scorer.coverage(*bounds)["coverage"] == pytest.approx(2 / 3)


def test_a_constant_history_is_left_out_of_mase_unless_all_are():
    constant = [[0, 0, 0], [0.3, 0.1 + 0.2, 0.3]]
    scores = scorer_of([*constant, [1, 3, 5]], [[9], [9], [2]]).scores(np.ones((3, 1)))
    assert (scores["mase"], scores["wape"]) == pytest.approx((0.5, 17 / 20))
    scores = scorer_of(constant, [[0], [0]]).scores(np.full((2, 1), 2.0))
    assert scores["mase"] == 2 and "wape" not in scores
    assert np.isfinite(list(scores.values())).all()


def test_a_history_that_repeats_exactly_is_scaled_by_its_steps():
    assert scorer_of([[1, 5, 1, 5]], [[1]], season=2).mase(np.array([[3.0]])) == 0.5


@pytest.mark.parametrize(("count", "origins"), [(20, 2), (1, 6)])
def test_error_bars_hold_the_truth_though_errors_of_one_cut_go_together(count, origins):
    random = np.random.default_rng(0)
    panel = Panel.of([np.arange(10.0)] * count, 8)
    cuts = Cuts(np.repeat(np.arange(count), origins), np.tile(np.arange(origins) + 3, count))
    scorer = Scorer(panel, cuts, np.full((count * origins, 8), 10.0))
    hits = []
    for _ in range(100):
        errors = random.uniform(0, 2, (count * origins, 1)) * np.ones(8)
        scores = scorer.scores(10 + errors)
        truths = {"mase": 1, "wape": 0.1}
        hits.append([scores[f"{n}_low"] < truths[n] < scores[f"{n}_high"] for n in truths])
        assert scores["mase_high"] - scores["mase_low"] < 12 / np.sqrt(count * origins)
    assert np.mean(hits, 0).min() >= 0.88
