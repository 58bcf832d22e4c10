"""What tables of sales hold besides a clean history: a partial month, no price, a wide form."""

import numpy as np
import pandas as pd
import pytest

from mptrain import InputError
from mptrain.data.preprocessing import ReadOptions
from mptrain.tasks.forecast.options import ForecastOptions
from mptrain.tasks.forecast.reading import more
from mptrain.tasks.forecast.reading.future import panel_of
from mptrain.tasks.forecast.reading.learn import learn_series
from mptrain.tasks.forecast.showing.words import period
from tests.tasks.forecast.reading import frame, future, learn, new_rows, updated

MONTHS = pd.period_range("2020-01", "2023-12", freq="M").astype(str)
LAST = MONTHS[-1]


def monthly(keys="abcdef", december=1.0):
    random = np.random.default_rng(0)
    season = np.tile([*(1 + 0.3 * np.sin(np.arange(11))), december], 4)
    sizes = 500 * np.arange(1, len(keys) + 1)[:, None]
    return frame(MONTHS, keys, y=random.poisson(sizes * season).ravel().astype(float))


def scaled(table, rows, share):
    return table.assign(y=table.y.where(~rows, share * table.y))


@pytest.mark.parametrize("keys", ["a", "abcdef"])
@pytest.mark.parametrize("share", [0, 0.3, 0.6])
def test_a_partly_filled_last_month_is_estimated_and_not_learnt(keys, share, caplog):
    whole = monthly(keys, december=1.5)
    data = learn(scaled(whole, whole.t == LAST, share))
    assert "2023-12 has only" in caplog.text
    assert period(data.history, data.layout).endswith("2023-12 (partly estimated)")
    np.testing.assert_allclose(data.history.values, whole.y, rtol=0.1)
    np.testing.assert_array_equal(data.panel.values, whole.y[whole.t != LAST])
    assert future(data)["t"][:2] == ["2024-01", "2024-02"]


def test_zeros_for_the_months_to_come_are_future_rows():
    whole = monthly()
    table = scaled(whole, whole.t >= "2023-09", 0)
    data = learn(table, horizon=None)
    assert future(data)["t"][:5] == [*MONTHS[-4:], MONTHS[-4]]
    earlier = learn(whole[whole.t < "2023-08"])
    truth = more.outcome(new_rows(earlier, table), earlier.history, earlier.layout).truth
    assert np.isnan(truth).all(0).tolist() == [False, True]
    for real in (
        learn(table, last_step="whole"),
        learn(table[table.key == "a"]),
        learn(scaled(table, table.t == "2021-10", 0)),
    ):
        assert future(real)["t"][0] == "2024-01"


def test_eval_forecasts_from_the_same_estimate_as_predict():
    whole = monthly()
    table = scaled(whole, whole.t == "2023-10", 0.3)
    data = learn(table[table.t <= "2023-10"])
    panel = more.outcome(new_rows(data, table), data.history, data.layout).panel
    np.testing.assert_array_equal(panel.values, data.history.values)


def test_a_real_fall_is_kept():
    whole = monthly()
    is_last = whole.t == LAST
    for table, flags in (
        (monthly(december=0.3), {}),
        (scaled(whole, is_last & (whole.key > "d"), 0.1), {}),
        (scaled(whole, whole.t >= "2023-11", 0.3), {}),
        (scaled(whole, whole.t == "2022-12", 3), {}),
        (scaled(whole, is_last, 0.3), {"last_step": "whole"}),
    ):
        data = learn(table, **flags)
        np.testing.assert_array_equal(data.panel.values, table.y)
        np.testing.assert_array_equal(updated(data, table).values, table.y)


def test_newer_rows_may_end_in_a_partly_filled_month(caplog):
    whole = monthly()
    data = learn(whole[whole.t < "2023-11"])
    newer = scaled(whole, whole.t == LAST, 0.3)[whole.t >= "2023-11"]
    truth = more.outcome(new_rows(data, newer), data.history, data.layout).truth
    assert truth.ravel().tolist() == newer.y.tolist() and "delete its rows" in caplog.text
    np.testing.assert_allclose(updated(data, newer).values, whole.y, rtol=0.1)


@pytest.mark.parametrize("unsold", [0, np.nan])
@pytest.mark.parametrize("has_future", [False, True])
def test_a_price_is_used_and_does_not_show_where_nothing_was_sold(unsold, has_future):
    random = np.random.default_rng(0)
    table = frame(range(40), "abc", y=random.poisson(1.5, 120).astype(float))
    table["price"] = random.choice([2.0, 2.5, 3.0], 120)
    table.loc[table.t >= 38, "y"] = np.nan
    table.loc[table.y == 0, "price"] = unsold
    data = learn(table if has_future else table[table.t < 38])
    assert [(own.name, own.is_required) for own in data.layout.known] == [("price", has_future)]
    assert data.panel.known.min() == 2
    assert np.nanmin(new_rows(data, table).known) == 2


def test_a_discontinued_item_needs_no_future_price_but_one_that_sells_does():
    table = frame(range(30), "abcd", price=2.0 + np.arange(120) % 3)
    table.loc[table.t >= 28, "y"] = np.nan
    data = learn(table.query("key != 'b' or t < 10"), gaps="zero")
    assert not np.isnan(panel_of(data.history, data.layout).known).any()
    data = learn(table.query("key != 'b' or t < 27"), gaps="zero")
    with pytest.raises(InputError, match="key=b has no 'price' for 28"):
        panel_of(data.history, data.layout)


def test_a_price_may_really_be_zero():
    random = np.random.default_rng(0)
    table = frame(range(60), y=random.poisson(1.5, 60), price=random.choice([0, 2, 3], 60))
    assert learn(table).panel.known.min() == 0


def read(source, target=None, **flags):
    return learn_series(source, ReadOptions(target=target), ForecastOptions(**flags))


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%d.%m.%Y", "%Y%m"])
def test_a_column_for_each_time_is_read_as_the_long_table(spelling, tmp_path):
    long = monthly(["007", "08", "9"]).drop(index=[0, 60])
    long["y"] /= 4
    wide = long.pivot(index="key", columns="t", values="y")
    wide.columns = pd.to_datetime(wide.columns).strftime(spelling)
    wide = wide.assign(**{"Total 2023": wide.iloc[:, -12:].sum(axis=1)})
    wide.to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    data = read(tmp_path / "a.csv", "sales", horizon=1)
    np.testing.assert_array_equal(data.panel.values, learn(long).panel.values)
    assert not data.layout.fixed
    january = pd.Timestamp("2024-01-01").strftime(spelling)
    assert future(data)["key"] == ["007", "08", "9"] and str(future(data)["time"][0]) == january
    newer = updated(data, pd.DataFrame({"key": ["08"], january: [255.0]}))
    assert newer.values[-1] == 255 and len(newer.values) == 49


def test_a_row_for_each_year_is_one_series():
    values = monthly("a").y.to_numpy()
    names = pd.date_range("2020", periods=12, freq="MS").strftime("%b")
    table = pd.DataFrame(values.reshape(4, 12), pd.Index(range(2020, 2024), name="Year"), names)
    data = read(table, horizon=1)
    np.testing.assert_array_equal(data.panel.values, values)
    assert future(data) == {"Year": [2024], "month": ["Jan"], "prediction": [0]}


def test_each_of_several_targets_is_a_series():
    long = monthly("abc")
    wide = long.pivot(index="t", columns="key", values="y").reset_index()
    data = read(wide[:-1], "a,b,c", time="t", horizon=1)
    assert future(data)["series"] == ["a", "b", "c"]
    assert updated(data, wide[-1:]).values.tolist() == long.y.tolist()
