"""Whole runs: their bits, what they learn from, and how well they forecast."""

import numpy as np
import pytest

import mptrain
from tests.tasks.forecast.model.making import long_table, monthly, predicted, relative_error, train
from tests.training.runs import assert_same_run, bits, untimed
from tools.benchmarks.forecast_data import load


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="module")
def rich():
    """Series of many lengths, with gaps, zeros, a plan and a fixed column."""
    random = np.random.default_rng(0)
    promo = random.random((24, 60)) < 0.2
    sales = random.poisson(monthly(24, 60) / 20 * (1 + promo))
    region = np.repeat(["north", "south"], 12 * 60)
    table = long_table(sales, promo=promo.astype(int), region=region)
    is_begun = np.arange(60) >= 2 * np.arange(24)[:, None]
    return table[(is_begun & (random.random((24, 60)) > 0.03)).ravel()]


def test_three_workers_and_another_row_order_give_the_same_bits(rich, out, tmp_path):
    result = train(rich, out, horizon=6)
    rich.sample(frac=1, random_state=0).to_csv(tmp_path / "table.csv", index=False)
    other = tmp_path / "other"
    again = mptrain.train(out / "config.toml", out=other, workers=3)
    assert_same_run(out, other)
    assert again["val_mase"] == result["val_mase"] and result["networks_weight"] > 0
    table = mptrain.load(other, workers=3).predict_table(interval=0.9)
    np.testing.assert_array_equal(table["upper"], predicted(out)[2].ravel())


def test_a_run_stopped_at_every_stage_equals_an_unbroken_one(rich, out, tmp_path, caplog):
    whole = train(rich, tmp_path / "whole", horizon=6)
    caplog.set_level("INFO", "mptrain")
    for line in ("epoch 2 of", "scoring on backtests", "more windows"):
        caplog.clear()
        hooks = {"interrupted": lambda line=line: line in caplog.text}
        assert train(rich, out, hooks, horizon=6, resume=True)["stopped"] == "signal"
    assert untimed(train(rich, out, resume=True)) == untimed(whole)
    assert_same_run(out, tmp_path / "whole")


def test_the_backtests_networks_see_no_later_value_and_the_models_do(out, tmp_path):
    random = np.random.default_rng(0)
    promo = (random.random((30, 60)) < 0.2).astype(int)
    values = monthly(30, 60) * (1 + promo)
    result = train(long_table(values, promo=promo), out, horizon=6)
    assert "in the last 24 steps" in result["split_reason"]
    values[:, -24:] *= random.uniform(0.5, 2, (30, 24)) * (1 + promo[:, -24:])
    train(long_table(values, promo=promo), tmp_path / "other", horizon=6)
    assert bits(out) == bits(tmp_path / "other")
    ours, theirs = (bits(own, "best") for own in (out, tmp_path / "other"))
    assert all(ours[name] != theirs[name] for name in ours if name.startswith("member_dense"))


def test_backtests_of_random_walks_find_no_skill(out):
    walks = 100 + np.random.default_rng(0).normal(size=(200, 80)).cumsum(1)
    result = train(long_table(walks), out, horizon=6, season=1)
    assert 0.99 < result["val_mase"] / result["val_mase_naive"] < 1.06
    assert result["networks_error"] > 0.99 * result["val_mase_naive"]


def test_the_networks_learn_a_rule_that_only_the_latest_values_show(out):
    """From the backtests' first origin on, a series swings about its level with a period of 5."""
    random = np.random.default_rng(0)
    steps = np.arange(64)
    waves = np.sin(2 * np.pi * (steps / 5 + random.random((300, 1))))
    values = 50 + np.where(steps >= 48, 10 * waves, 0) + random.normal(size=(300, 64))
    result = train(long_table(values[:, :60]), out, horizon=4, season=1)
    assert "in the last 12 steps" in result["split_reason"]
    error = abs(predicted(out)[0] - values[:, 60:]).mean()
    assert error < 0.8 * abs(50 - values[:, 60:]).mean()


def test_growing_seasonal_series_are_forecast_within_their_intervals(out):
    values = monthly(150, 84)
    train(long_table(values[:, :72]), out, horizon=12)
    forecasts, lower, upper = predicted(out)
    truth = values[:, 72:]
    # The noise and the walk alone leave an error of 0.044, and last year's values one of 0.078.
    assert relative_error(forecasts, truth) < 0.053
    assert 0.85 < np.mean((lower <= truth) & (truth <= upper)) < 0.94


def test_only_a_series_that_has_been_negative_is_forecast_so(out):
    noise = np.random.default_rng(0).normal(0, 0.3, (20, 40))
    values = np.linspace(40, 1, 40) + noise.clip(-1, 1)
    values[10:] -= 3
    train(long_table(values), out, horizon=12)
    forecasts, lower, _ = predicted(out)
    assert lower[:10].min() == 0 <= forecasts[:10].min() and forecasts[10:, -1].max() < -5


def test_intermittent_demand_gets_its_rate(out):
    random = np.random.default_rng(0)
    rates = random.uniform(0.05, 0.4, (60, 1))
    demand = random.poisson(rates, (60, 214))
    train(long_table(demand[:, :200], "D"), out, horizon=14)
    forecasts, lower, upper = predicted(out)
    assert abs(forecasts - rates).mean() < 0.06
    assert forecasts.mean() == pytest.approx(rates.mean(), rel=0.1)
    assert not lower.any() and 0.85 < np.mean(demand[:, 200:] <= upper) < 0.94


def test_prices_and_promotions_move_each_series_by_its_own_factor(out):
    random = np.random.default_rng(0)
    shape = (40, 84)
    promo = (random.random(shape) < 0.2).astype(int)
    discounts = random.uniform(0.7, 1, shape)
    lifts = np.repeat([1.3, 2.0], 20)[:, None]
    values = monthly(*shape) * lifts**promo * discounts**-1.5
    prices = random.uniform(1, 50, (40, 1)) * discounts
    known = np.where(np.arange(84) < 72, values, np.nan)
    table = long_table(known, promo=promo, price=prices, wind=random.normal(size=shape))
    train(table, out)
    forecasts = predicted(out)[0]
    assert relative_error(forecasts, values[:, 72:]) < 0.065
    future = table[table.y.isna()]
    off, on = (predicted(out, future.assign(promo=own))[0] for own in (0, 1))
    np.testing.assert_allclose((on / off).reshape(2, -1).mean(1), [1.3, 2.0], 0.04)
    np.testing.assert_allclose(predicted(out, future.assign(wind=2.0))[0], forecasts, 0.01)


def test_the_dip_after_a_promotion_is_foreseen(out):
    promo = (np.random.default_rng(0).random((20, 84)) < 0.2).astype(int)
    values = monthly(20, 84) * 1.8**promo * 0.6 ** np.roll(promo, 1, 1)
    train(long_table(np.where(np.arange(84) < 72, values, np.nan), promo=promo), out)
    assert relative_error(predicted(out)[0], values[:, 72:]) < 0.065


def test_goods_of_one_month_are_forecast_as_0_in_the_others(out):
    rates = np.linspace(50, 500, 20)[:, None] * (np.arange(60) % 12 == 11)
    train(long_table(np.random.default_rng(0).poisson(rates)), out, horizon=12)
    np.testing.assert_allclose(predicted(out)[0], rates[:, :12], 0.15)


@pytest.mark.parametrize("values", [[3, 5], [4] * 9, [0] * 30, [1e30, -1e30] * 9], ids=str)
def test_the_least_histories_get_ordered_bounds(values, out):
    train(long_table(np.array([values], float)), out, horizon=1)
    forecasts, lower, upper = predicted(out)
    assert -np.inf < lower <= forecasts <= upper < np.inf
    assert np.ptp(values) or forecasts == values[0]


@pytest.mark.slow
def test_a_third_of_m4s_hourly_series(real_data, out, tmp_path):
    collection = load("m4-hourly", real_data).take(np.arange(0, 414, 3))
    data = collection.write_histories(tmp_path / "hours.csv")
    mptrain.train(data=data, task="forecast", target="value", horizon=48, out=out, workers=1)
    scores = mptrain.load(out).evaluate(collection.write_futures(tmp_path / "later.csv"))
    assert scores["mase"] < 0.75 * scores["mase_naive"] and 0.85 < scores["coverage"] < 0.94
