"""The local models on processes whose best forecast is known, and on awkward histories."""

import numpy as np
import pytest

from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.local import models
from mptrain.tasks.forecast.local.models import local_forecasts
from mptrain.tasks.forecast.local.seasons import seasonal_part
from mptrain.tasks.forecast.panel import Panel
from mptrain.training.run import Interrupted

pytestmark = pytest.mark.filterwarnings("error")

PATTERN = np.array([-3, -4, -1, 0, 1, 3, 5, 2, 0, -2, -5, 4.0])
NAN = np.nan


def forecasts(series, horizon=12, seasons=(12,), threads=1):
    panel = Panel.of(series, horizon, seasons)
    return local_forecasts(panel, Cuts.at_ends(panel), threads)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


STEPS = np.arange(108)
SEASON = PATTERN[STEPS % 12]
SIGNALS = {
    "level": 50 + 0 * STEPS,
    "line": 50 + 0.5 * STEPS,
    "added season": 50 + 0.5 * STEPS + 3 * SEASON,
    "multiplied season": (20 + STEPS) * (1 + SEASON / 12),
    "below zero": -0.5 * STEPS + 3 * SEASON,
    "far from zero": 1e9 + 3 * SEASON,
}


@pytest.mark.parametrize("gaps", [0, 0.25])
@pytest.mark.parametrize("name", SIGNALS)
def test_smoothing_finds_a_signal_in_noise(name, gaps):
    histories = SIGNALS[name][:96] + noise(30, 96)
    histories[:, 1:-1][np.random.default_rng(1).random((30, 94)) < gaps] = NAN
    errors = abs(forecasts(histories)["ets"] - SIGNALS[name][96:])
    # A value is 0.8 from the signal on average. Where a season multiplies, the future's is larger.
    assert errors.mean() < (1.0 if name == "multiplied season" else 0.55)


@pytest.mark.parametrize(
    "signal", [5.0 + STEPS, 9 + SEASON, STEPS + SEASON, 1.02**STEPS, np.maximum(SEASON, 0)]
)
def test_an_exact_pattern_is_continued(signal):
    errors = forecasts([signal[:96]])["ets"][0] - signal[96:]
    assert abs(errors).max() < 0.02 * signal[96:].max()


def test_a_random_walk_is_forecast_nearly_as_well_as_by_its_last_value():
    walks = 100 + noise(200, 112).cumsum(1)
    made = forecasts(walks[:, :100])
    best = abs(walks[:, 99:100] - walks[:, 100:]).mean()
    assert all(abs(made[name] - walks[:, 100:]).mean() < 1.08 * best for name in ("ets", "theta"))


def test_a_season_that_has_changed_is_followed():
    signal = 50 + np.where(STEPS < 60, SEASON, -SEASON)
    errors = forecasts(signal[:96] + 0.3 * noise(10, 96))["ets"] - signal[96:]
    assert abs(errors).mean() < 0.6


def test_hourly_values_keep_their_weekends():
    hours = np.arange(6 * 168)
    signal = (20 + 8 * np.sin(hours * np.pi / 12)) * np.where(hours % 168 < 120, 1, 0.5)
    made = forecasts(signal[:-168] + noise(3, 840), 168, (24, 168))
    assert abs(made["ets"] - signal[-168:]).mean() < 0.6


def test_one_wild_value_spoils_no_forecast():
    signal = SIGNALS["multiplied season"]
    histories = signal[:96] + noise(4, 96)
    histories[range(4), [30, 70, 90, 85]] *= [100, 3, 100, 0]
    assert (abs(forecasts(histories)["ets"] / signal[96:] - 1).mean(1) < 0.04).all()


@pytest.mark.parametrize("length", [18, 24, 60])
def test_a_peak_that_comes_with_the_season_is_no_outlier(length):
    signal = np.where(STEPS % 12 == 11, 100.0, 10.0)
    made = forecasts(signal[:length] * (1 + 0.05 * noise(5, length)))["ets"]
    assert abs(made / signal[length : length + 12] - 1).mean() < 0.15


@pytest.mark.parametrize("name", ["ets", "theta", "sparse"])
def test_a_sparse_series_gets_its_mean_and_one_that_ended_gets_none(name):
    rates = np.resize([0.1, 0.1, 0.1, 0.1, 0.1, 0.6, 1.0], 364)
    sales = np.random.default_rng(0).poisson(rates, (60, 364)).astype(float)
    made = forecasts(sales, 7, (7,))[name]
    assert made.mean() == pytest.approx(0.3, rel=0.15)
    assert made[:, 6].mean() > 4 * made[:, :5].mean()
    sales[:, 200:] = 0
    assert forecasts(sales, 7, (7,))[name].mean() < 0.04


def test_noise_is_seldom_taken_for_a_season_and_a_season_is_measured():
    assert abs(seasonal_part(noise(200, 48), (12,), 12)).mean() < 0.03
    part = seasonal_part(STEPS + SEASON + 0.1 * noise(5, 108), (12,), 12)
    assert abs(part[:, -12:] - PATTERN).max() < 0.15


AWKWARD = [
    [7.0],
    [0.0],
    [1.0, 5.0],
    [3.0, NAN, NAN, 1.0],
    [0.0] * 40,
    [0.1] * 40,
    [-2.0] * 40,
    [0.0] * 39 + [1e6],
    [1e6] + [0.0] * 39,
    10.0 ** np.arange(8),
    10.0 ** -np.arange(30.0),
    [5.0, *[NAN] * 3000, 6.0],
    [1.0, NAN] * 20 + [1.0],
    np.resize([1.0, *[NAN] * 11], 61),
    np.resize([1e300, -1e300, 3e299], 50),
    np.resize([1e-310, 3e-310], 50),
    np.geomspace(1e306, 1.7e308, 20),
    noise(5000),
]


@pytest.mark.parametrize("seasons", [(1,), (2,), (12,), (24, 168), (7, 365)])
def test_awkward_histories_get_sane_forecasts(seasons):
    for name, made in forecasts(AWKWARD, 30, seasons).items():
        for history, own in zip(AWKWARD, made, strict=True):
            lowest, highest = np.nanmin(history), np.nanmax(history)
            assert (abs(own) / 100 <= max(-lowest, highest)).all(), (name, history)
            assert lowest < 0 or (own >= 0).all()
            assert lowest < highest or own == pytest.approx(lowest)


def test_a_forecast_depends_on_its_history_alone(monkeypatch):
    random = np.random.default_rng(0)
    series = [random.poisson(n % 5 * 3, 20 + 3 * n) - (n % 7 == 0) * 4.0 for n in range(40)]
    series.append(np.array([4, 5, *[NAN] * 1500, 9]))
    panel = Panel.of(series, 6, (4,))
    cuts = Cuts(np.tile(np.arange(41), 2), np.concatenate([panel.lengths - 6, panel.lengths]))
    together = local_forecasts(panel, cuts)
    monkeypatch.setattr(models, "CHUNK_VALUES", 1)
    histories = [series[n][:length] for n, length in zip(*cuts, strict=True)]
    for name, alone in forecasts(histories, 6, (4,), threads=3).items():
        np.testing.assert_array_equal(alone, together[name])


def test_a_signal_ends_the_work():
    panel = Panel.of([[1.0, 2.0]], 2)
    with pytest.raises(Interrupted):
        local_forecasts(panel, Cuts.at_ends(panel), interrupted=lambda: True)
