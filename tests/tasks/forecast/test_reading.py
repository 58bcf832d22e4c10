"""From a long table to a panel, and from newer rows to a model's series."""

import logging

import numpy as np
import pandas as pd
import pytest

from mptrain import InputError
from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.plans import without_plans
from mptrain.tasks.forecast.reading import more
from mptrain.tasks.forecast.reading.future import panel_of
from mptrain.tasks.forecast.reading.history import History
from tests.tasks.forecast.reading import frame, future, learn, new_rows, updated

NAN = np.nan


@pytest.fixture
def sales():
    """Four series of 24 steps, of which the last two are the future."""
    random = np.random.default_rng(0)
    table = frame(range(24), "abcd", y=random.integers(20, 90, 96).astype(float))
    table["price"] = random.choice([2.0, 2.5, 3.0], 96)
    table["weather"] = random.choice(["dry", "rain", "snow"], 96)
    table["revenue"] = table.y * table.price
    table["region"] = np.where(table.key < "c", "north", "south")
    table["area"] = table.key.map(ord)
    table.loc[table.t >= 22, ["y", "revenue"]] = NAN
    return table


def roles(data):
    return {own.name: own.is_required for own in data.layout.known}


def test_any_order_and_any_form_give_the_same_data(sales, tmp_path):
    expected = learn(sales)
    shuffled = sales.sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    shuffled.to_parquet(tmp_path / "a.parquet")
    shuffled.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    shuffled.to_excel(tmp_path / "a.xlsx", index=False)
    for source in (shuffled, *tmp_path.iterdir()):
        data = learn(source)
        assert data.fingerprint == expected.fingerprint and roles(data) == roles(expected)
    assert learn(sales.assign(y=sales.y + (sales.index == 5))).fingerprint != expected.fingerprint


def test_future_rows_show_what_is_known_ahead(sales):
    data = learn(sales)
    assert roles(data) == {"price": True, "weather": True} and data.layout.unknown == ("revenue",)
    assert data.panel.known.shape == (96, 3) and not data.panel.plans
    np.testing.assert_array_equal(data.panel.known[:, 0], sales.price)
    assert data.panel.categories.tolist() == [[0], [0], [1], [1]]
    assert data.panel.fixed.tolist() == [[97], [98], [99], [100]]


def test_a_column_that_gives_the_target_away_is_left_out_although_the_future_has_it(sales):
    blanked = sales.assign(revenue=(3 * sales.y).fillna(99))
    assert "revenue" not in roles(learn(blanked))
    assert roles(learn(blanked, known="revenue"))["revenue"]


def test_counters_and_the_calendar_are_no_known_columns():
    days = pd.date_range("2024-01-01", periods=70)
    table = frame(days, "ab", y=lambda own: np.where(own.t < days[-2], 5.5, NAN))
    parts = table.t.dt
    random = np.random.default_rng(0)
    table = table.assign(
        row=range(140),
        id=random.permutation(140),
        weekday=parts.day_name(),
        month=parts.month,
        week=parts.isocalendar().week,
        weekend=parts.day_of_week > 4,
        fair=parts.isocalendar().week.isin([2, 3, 7, 10]),
        fuel=parts.month.map({1: 1.8, 2: 1.6, 3: 1.7}),
    )
    assert roles(learn(table)) == {"fair": True, "fuel": True}
    assert roles(learn(table, known="weekend", drop="fair,fuel")) == {"weekend": True}


def test_a_frame_may_have_its_keys_and_times_in_its_index(sales):
    assert learn(sales.set_index(["key", "t"])).fingerprint == learn(sales).fingerprint


def test_keys_that_differ_in_case_are_one_unless_their_times_overlap():
    table = frame(range(8), ["Tea", "milk"])
    typed = table.assign(key=table.key.where(table.t != 3, table.key.str.upper()))
    assert learn(typed).fingerprint == learn(table).fingerprint
    assert len(learn(frame(range(8), ["Tea", "TEA"])).history) == 2
    assert future(data := learn(table), updated(data, typed))["key"][::2] == ["Tea", "milk"]


def test_a_formula_on_the_empty_target_is_no_future(sales):
    assert "revenue" not in roles(learn(sales.assign(revenue=sales.revenue.fillna(0))))


def test_without_future_rows_only_plans_are_used_and_no_backtest_sees_their_future(sales):
    past = sales.dropna().assign(promo_sales=lambda own: own.y // 2, x=lambda own: own.t % 3 == 0)
    past = past.assign(offer=past.y + 1, was_big=past.y * (past.t % 2), mean=past.y.mean())
    past["level"] = past.groupby("key").y.transform("mean")
    data = learn(past)
    assert roles(data) == {"price": False, "x": False}
    assert [column.name for column in data.layout.fixed] == ["region", "area"]
    cuts = Cuts(np.arange(4), np.full(4, 10))
    other = learn(past.assign(price=past.price + (past.t >= 10))).panel
    other.plans.update(data.panel.plans)
    seen = [without_plans(panel, cuts).known for panel in (data.panel, other)]
    np.testing.assert_array_equal(*seen)
    assert roles(learn(past, known="weather", drop="price,x")) == {"weather": True}


def test_a_plan_is_guessed_as_its_past_suggests(caplog):
    table = frame(range(40), price=np.repeat([2.0, 3.0], [33, 7]), open=np.arange(40) % 4 > 0)
    data = learn(table, season=4, horizon=4)
    panel = panel_of(data.history, data.layout)
    assert panel.known[-4:].T.tolist() == [[3, 3, 3, 3], [1, 0, 0, 0]]
    assert "key=a has no 'price', 'open' for 40: guessed" in caplog.text
    assert not panel.has_plans.any()


def test_a_missing_future_value_names_its_series(sales, caplog):
    sales.loc[(sales.key == "c") & (sales.t == 23), "price"] = NAN
    data = learn(sales)
    assert "key=c has no 'price' for 23" in caplog.text
    with pytest.raises(InputError, match="key=c has no 'price' for 23"):
        panel_of(data.history, data.layout)
    history = updated(data, pd.DataFrame({"key": ["c"], "t": [23], "price": [9.0]}))
    assert panel_of(history, data.layout).known[-1, 0] == 9


def test_a_series_that_has_ended_needs_no_future_and_goes_on_from_its_own_end(sales):
    data = learn(sales[(sales.key != "b") | (sales.t < 10)])
    assert not np.isnan(panel_of(data.history, data.layout).known).any()
    assert future(data)["t"] == [22, 23, 10, 11, 22, 23, 22, 23]


def test_a_late_value_makes_no_future(sales):
    past = sales[sales.t <= 22].assign(revenue=lambda own: own.revenue.fillna(50))
    assert roles(learn(past, horizon=6)) == {"price": False}


def test_an_empty_cell_may_mean_none(sales):
    data = learn(sales.assign(feast=np.where(sales.t % 11 == 0, "Easter", None)))
    assert data.panel.known[:24, -1].tolist() == [float(step % 11 == 0) for step in range(24)]


def test_counts_without_a_zero_lack_the_rows_of_their_zeros():
    counts = np.random.default_rng(0).poisson(0.7, (3, 40))
    counts[:, 0] = 1
    counts[0, -1] = 1
    counts[1, -9:] = 0
    table = frame(range(40), "abc", y=counts.ravel()).query("y > 0")
    assert learn(table).panel.values.tolist() == counts.ravel().tolist()
    assert np.isnan(learn(table, gaps="unknown").panel.values).any()


@pytest.fixture
def shop():
    """60 items that sell from hardly ever to always, on 50 days."""
    rates = np.geomspace(0.1, 300, 60)[:, None]
    counts = np.random.default_rng(0).poisson(rates, (60, 50))
    counts[:, 0] += 1
    return frame(range(50), range(60), y=counts.ravel())


def test_gaps_are_zeros_if_it_is_the_small_series_that_have_them(shop):
    sold = shop.query("y > 0")
    for table in (sold, sold.query("key in (5, 9) or key > 30"), sold.assign(y=2.5 * sold.y)):
        assert learn(table).layout.gaps_are_zeros
    failing = shop.assign(y=shop.y + 0.5).sample(frac=0.8, random_state=0)
    assert not learn(failing).layout.gaps_are_zeros


def test_a_series_that_seldom_sells_is_read_once_its_gaps_are_named():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 9, 18, 23, 40, 47, 60, 71], "D")
    with pytest.raises(InputError, match=r"key=a has an irregular step.*--gaps"):
        learn(frame(days))
    table = pd.concat([frame(days, "a"), frame(days[:-2], "b")])
    data = learn(table, gaps="zero")
    assert data.panel.lengths.tolist() == [72, 72]
    assert future(data, updated(data, table.query("key == 'b'")))["t"] == future(data)["t"][2:]


def test_a_series_without_a_newer_row_has_sold_nothing_unless_the_rows_are_a_selection(shop):
    shop["price"] = 2.0 + shop.t % 3
    data = learn(shop.query("y > 0 and t < 48"), known="price")
    newer = shop.query("y > 0 and t >= 48")
    assert newer.key.nunique() < 60
    assert panel_of(updated(data, newer), data.layout, None).values.tolist() == shop.y.tolist()
    truth = more.outcome(new_rows(data, newer), data.history, data.layout).truth
    assert truth.ravel().tolist() == shop.query("t >= 48").y.tolist()
    assert len(updated(data, newer.query("key >= 40"))) == 20


def test_the_columns_and_the_horizon_have_defaults(sales, caplog):
    caplog.set_level(logging.INFO, "mptrain")
    table = sales.assign(item=sales.key.isin(["a", "c"])).drop(columns=["key", "area"])
    table["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.t, "D")
    layout = learn(table, time=None, series=None, horizon=None).layout
    assert (layout.time, layout.series, layout.horizon) == (("t",), ("region", "item"), 2)
    assert "told the series apart by 'region', 'item'" in caplog.text
    single = frame(pd.date_range("2020-01-01", periods=40, freq="MS")).drop(columns="key")
    layout = learn(single, time=None, series=None, horizon=None).layout
    assert (layout.series, layout.horizon) == ((), 12)


def test_keys_keep_their_spelling_and_numbers_their_order():
    assert future(learn(frame(range(4), ["NA", "007", ""])))["key"][::2] == ["", "007", "NA"]
    data = learn(frame(range(4), [10, 9]))
    assert future(data)["key"] == [9, 9, 10, 10]
    assert len(panel_of(updated(data, frame([4], [9.0])), data.layout).values) == 5


def test_a_history_is_stored_exactly(sales):
    history = learn(sales.drop([3, 40]).assign(y=lambda own: own.y / 7)).history
    again = History.of_tensors(history.tensors(), 2, 2)
    for name in ("anchors", "fixed", "series", "steps", "values", "known"):
        np.testing.assert_array_equal(getattr(again, name), getattr(history, name))
    with pytest.raises(ValueError, match="rows"):
        History.of_tensors(history.tensors() | {"history:values": np.zeros(2, np.float32)}, 2, 2)


@pytest.mark.parametrize(
    ("times", "values", "expected"),
    [
        ([6, 7], [6, 7], [0, 1, 2, 3, 4, 5, 6, 7]),
        ([7], [7], [0, 1, 2, 3, 4, 5, NAN, 7]),
        (range(7), range(10, 17), range(10, 17)),
        ([2], [9], [0, 1, 9, 3, 4, 5]),
        (range(4), range(4), range(4)),
        ([2, 3], [2, NAN], range(3)),
        ([6, 7], [NAN, NAN], range(6)),
    ],
    ids=["newer", "after a gap", "whole", "corrected", "earlier", "with a future", "only future"],
)
def test_more_rows_join_the_kept_history(times, values, expected):
    data = learn(frame(range(6), "ab", y=[*range(6)] * 2))
    panel = panel_of(updated(data, frame(times, "b", y=list(values))), data.layout)
    assert panel.keys["key"].tolist() == ["b"]
    np.testing.assert_array_equal(panel.values, list(expected))


def test_future_rows_beyond_the_horizon_are_reported(caplog):
    data = learn(frame(range(6)))
    assert future(data, updated(data, frame(range(6, 11), y=NAN)))["t"] == [6, 7]
    assert "no forecast for 3 future rows" in caplog.text


def test_only_what_follows_the_kept_history_is_scored():
    whole = frame(range(10), "ab")
    data = learn(whole.query("t < 6 and key == 'a'"))

    def outcome(table):
        return more.outcome(new_rows(data, table), data.history, data.layout)

    for table in (whole, whole.query("t >= 6 or key == 'b'")):
        _, panel, truth = outcome(table)
        assert truth.tolist() == [[106, 107], [118, 119]]
        assert panel.values.tolist() == [*range(100, 106), *range(110, 118)]
    with pytest.raises(InputError, match=r"no 'y' to score.*key=a"):
        outcome(whole[:6])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"series": "key,y"}, "'y' is in both --target and --series"),
        ({"series": "region"}, "region=north has two rows for 0.*--series"),
        ({"known": "prize"}, "no column 'prize' for --known: is it 'price'"),
        ({"season": "yearly"}, "--season takes"),
        ({"horizon": 12}, "key=a, the longest, has 22 steps.*--horizon 11 or less"),
    ],
)
def test_flags_that_do_not_fit_the_table_are_refused(sales, settings, cause):
    with pytest.raises(InputError, match=cause):
        learn(sales, **settings)
