import numpy as np
import pytest
from msgspec.structs import replace

from mptrain.tasks.forecast.cuts import Cuts, outcomes
from mptrain.tasks.forecast.kernels import window_contract as words
from mptrain.tasks.forecast.model.draws import Draws
from mptrain.tasks.forecast.model.layout import Layout, View
from mptrain.tasks.forecast.model.windows import windows_at
from mptrain.tasks.forecast.panel import Panel
from tests.tasks.forecast.model.making import monthly


def trend_of(values, period):
    """The centred moving average, continued in a straight line at both ends."""
    half = period // 2
    weights = np.ones(2 * half + 1)
    weights[[0, -1]] = 1 if period % 2 else 0.5
    means = np.convolve(values, weights / period, "valid")
    span = min(period, len(means) - 1)
    steps = np.arange(1, half + 1)
    early = means[0] - steps[::-1] * (means[span] - means[0]) / span
    late = means[-1] + steps * (means[-1] - means[-1 - span]) / span
    return np.concatenate([early, means, late])


def season_of(values, period, decay):
    """The index of each phase, from that of the step after the last value."""
    rest = np.r_[np.full(-len(values) % period, np.nan), values - trend_of(values, period)]
    cycles = rest.reshape(-1, period)
    weights = decay ** np.arange(len(cycles))[::-1, None] * ~np.isnan(cycles)
    means = np.nansum(weights * cycles, 0) / weights.sum(0)
    limit = 2 * np.nanmean(abs(cycles - means))
    cycles = np.clip(cycles, means - limit, means + limit)
    means = np.nansum(weights * cycles, 0) / weights.sum(0)
    changes = np.diff(cycles, axis=0)
    variance = np.nansum(weights[1:] * changes**2) / (weights[1:] * ~np.isnan(changes)).sum() / 2
    noise = variance * np.mean(np.square(weights).sum(0) / weights.sum(0) ** 2)
    return (means - means.mean()) * max(1 - noise / means.var(), 0)


def window_of(history, layout, view):
    """The window, the base and the scale of a history without gaps."""
    values = history[-view.reach :]
    if view.takes_logarithm and values.min() >= 0:
        values = np.log(values + 0.05 * values.mean())
    count = len(values)
    base = np.zeros(layout.horizon)
    for period in layout.seasons:
        if period > 1 and count >= period + max(period // 2, 3):
            indices = season_of(values, period, view.season_decay)
            values = values - indices[np.arange(-count, 0) % period]
            base += indices[np.arange(layout.horizon) % period]
    recent = values[-layout.window :]
    after, before = np.diff(recent)[1:], np.diff(recent)[:-1]
    rho = np.clip(-2 * after @ before / (after @ after + before @ before), 1e-6, 0.5)
    alpha = max(1 - (1 - np.sqrt(1 - 4 * rho**2)) / (2 * rho), 0.15)
    level = 0.0
    for seen, value in enumerate(recent, 1):
        level += max(alpha, 1 / seen) * (value - level)
    lag = min(layout.lag, count // 3)
    near, far = (abs(values[own:] - values[:-own])[-layout.window :].mean() for own in (1, lag))
    scale = (near + far * np.sqrt(layout.lag / lag)) / 2
    window = np.r_[np.full(layout.window - len(recent), recent[0]), recent]
    window = np.clip((window - level) / scale, -12, 12) / 2
    window[: layout.window - view.memory] = 0
    return window, base + level, scale


def windows_of(series, horizon=6, seasons=(12,), view=0):
    panel = Panel.of(series, horizon, seasons)
    return windows_at(panel, Cuts.at_ends(panel), Layout.of(panel), np.full(len(panel), view))


@pytest.mark.parametrize("seasons", [(1,), (12,), (7,), (4, 12)])
def test_the_kernel_agrees_with_numpy(seasons):
    random = np.random.default_rng(0)
    series = monthly(4, 150)
    series[3] -= series[3].mean()
    series[2, 40] *= 5
    panel = Panel.of(series, 8, seasons)
    layout = Layout.of(panel)
    cuts = Cuts(random.integers(0, 4, 80), random.integers(4, 151, 80))
    views = random.integers(0, len(layout.views), 80)
    found = windows_at(panel, cuts, layout, views)
    for row, (own, length) in enumerate(zip(*cuts, strict=True)):
        window, base, scale = window_of(series[own, :length], layout, layout.views[views[row]])
        np.testing.assert_allclose(found.inputs[row, : layout.window], window, atol=1e-5)
        np.testing.assert_allclose(found.bases[row], base, atol=1e-5 * scale)
        assert found.scales[row] == pytest.approx(scale)


def test_a_window_holds_nothing_of_what_follows_its_cut():
    series = monthly(3, 60)
    series[0, 20:30] = np.nan
    whole = Panel.of(series, 6, (12,))
    layout = Layout.of(whole)
    for length in (1, 2, 19, 31, 59):
        past = Panel.of(series[:, :length], 6, (12,))
        cuts = Cuts.at_ends(past)
        ours, theirs = (windows_at(own, cuts, layout, np.arange(3)) for own in (whole, past))
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("view", range(3))
def test_the_unit_of_a_series_changes_no_input_and_targets_lead_back(view):
    series = monthly(1, 66)[0]
    sizes = np.array([1e-30, 1, 1e30])[:, None]
    windows = windows_of(sizes * series[:60], view=view)
    np.testing.assert_allclose(windows.inputs, windows.inputs[[1, 1, 1]], atol=1e-5)
    truth = sizes * series[60:]
    np.testing.assert_allclose(windows.forecasts(windows.targets(truth)), truth, 1e-6)


def test_a_season_is_continued_through_gaps():
    pattern = np.tile([5.0, 9, 7, 1], 12)
    history = pattern[:40].copy()
    history[[9, 22, 23, 37]] = np.nan
    panel = Panel.of([history], 8, (4,))
    layout = replace(Layout.of(panel), views=(View(False, 1.0, 40, 16),))
    windows = windows_at(panel, Cuts.at_ends(panel), layout, np.zeros(1, int))
    np.testing.assert_allclose(windows.bases[0], pattern[40:], atol=1e-6)
    missing = windows.inputs[0, layout.series_width - words.FACTS + words.PRESENCE :][:4]
    assert missing.tolist() == [0, 0, 1 / 4, 1 / 16]


@pytest.mark.parametrize("view", range(3))
def test_awkward_histories_give_finite_inputs_and_a_constant_stays(view):
    gapped = np.r_[1, np.full(500, np.nan), 2]
    others = [[1, -1], [0, 0, 0, 5], gapped, 1e100 * np.arange(40.0), [0] * 39 + [1e-100]]
    windows = windows_of([[7.0] * 40, [0] * 40, [-3], *others], view=view)
    forecasts = windows.forecasts(np.ones((8, 6), np.float32))
    assert np.isfinite(windows.inputs).all() and np.isfinite(forecasts).all()
    np.testing.assert_allclose(forecasts[:3], np.tile([[7], [0], [-3]], 6), atol=1e-9)


def test_draws_favour_no_long_series_and_reach_the_latest_value(monkeypatch):
    series = [monthly(1, length)[0] for length in (40, 4000, 1)]
    panel = Panel.of(series, 6, (12,))
    draws = Draws(panel, Layout.of(panel), seed=0)
    cuts, views = draws.cuts(np.arange(4000))
    assert np.bincount(cuts.series, minlength=3) / 4000 == pytest.approx([0.5, 0.5, 0], abs=0.03)
    assert cuts.lengths[cuts.series == 0].max() == 39 and set(views) == {0, 1, 2}
    assert not np.isnan(outcomes(panel, cuts)[:, 0]).any()
    whole = draws.samples(np.arange(50))["x"]
    monkeypatch.setattr("mptrain.tasks.forecast.model.draws.BLOCK_VALUES", 1)
    draws.take("y", np.arange(50))
    np.testing.assert_array_equal(draws.take("x", np.arange(50)[::-1]), whole[::-1])
