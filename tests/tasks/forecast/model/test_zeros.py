from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mptrain.tasks.forecast.grid import Grid
from mptrain.tasks.forecast.model.zeros import closed_steps, has_ended, sparseness
from mptrain.tasks.forecast.panel import Panel
from tests.tasks.forecast.model.making import long_table, monthly, predicted, train


@pytest.mark.parametrize(("unit", "stride", "step"), [("day", 1, "D"), ("second", 3600, "h")])
def test_sundays_and_the_dates_that_were_always_closed(unit, stride, step):
    times = pd.date_range("2022-01-01", "2025-01-10", freq=step)
    is_closed = (times.day_of_week == 6) | times.strftime("%m-%d").isin(["12-25", "01-01"])
    # In 2022 the 25th was a Sunday. The 27th was closed only once.
    values = np.where(is_closed | (times.normalize() == "2023-12-27"), 0, 50.0)
    past = int((times < "2024-12-20").sum())
    week = 7 if unit == "day" else 168
    panel = Panel.of([values[:past], values[:past] + 1], len(times) - past, (week,))
    origin = int(times[0].to_datetime64().astype("M8[D]" if unit == "day" else "M8[s]").astype(int))
    panel = replace(panel, grid=Grid(unit, stride, origin))
    found = closed_steps(panel)
    is_christmas = times[past:].strftime("%m-%d") == "12-25"
    np.testing.assert_array_equal(found[0], is_closed[past:] & ~is_christmas)
    assert not found[1].any() and not sparseness(panel).any()


def test_chance_zeros_seldom_close_or_end_anything():
    counts = np.random.default_rng(0).poisson(np.geomspace(0.02, 5, 400)[:, None], (400, 800))
    panel = replace(Panel.of(counts, 14, (7,)), grid=Grid("day"))
    is_dense = sparseness(panel)[:, 0] == 0
    assert is_dense[-80:].all() and (sparseness(panel)[:200] == 1).mean() > 0.95
    assert closed_steps(panel)[is_dense].mean() < 0.002 and has_ended(panel).mean() < 0.005


def test_a_series_has_ended_after_its_longest_run_of_zeros_if_that_fills_a_season():
    sold, paused = [9] * 30, [9] * 30 + [0] * 8 + [9] * 30
    series = [
        [*sold, 0, 0, np.nan, 0, 0],
        [0] * 3,
        sold + [0] * 3,
        paused + [0] * 6,
        paused + [0] * 9,
    ]
    assert has_ended(Panel.of(series, 2, (4,)))[:, 0].tolist() == [True, False, False, False, True]
    assert has_ended(Panel.of(series, 2, (4, 12)))[:, 0].tolist() == [True, *[False] * 4]


def test_a_discontinued_item_is_forecast_as_0(tmp_path):
    values = monthly(5, 60)
    values[0, -14:] = 0
    train(long_table(values), tmp_path / "run", horizon=6)
    forecasts = predicted(tmp_path / "run")[0]
    assert not forecasts[0].any() and forecasts[1:].all()
