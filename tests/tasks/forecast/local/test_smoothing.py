"""The kernel, against the model's equations in plain Python and against SciPy's filter."""

import numpy as np
import pytest
from scipy.signal import lfilter

from mptrain.tasks.forecast.local import smoothing
from mptrain.tasks.forecast.local.smoothing import Candidates, run_candidates

HORIZON = 9


def plainly(values, slope, model, seasons):
    """One candidate's three losses and its forecasts."""
    width = len(values)
    weights = smoothing.error_weights(width)
    first = np.flatnonzero(~np.isnan(values))[0]
    drift, trend = model.drift * slope, model.first_trend * slope
    early = [t for t in range(first, min(first + 48, width)) if not np.isnan(values[t])]
    level = np.average(
        [values[t] - (drift + trend) * (t - first + 1) for t in early],
        weights=[(1 - model.alpha) ** (t - first) for t in early],
    )
    one, other = (np.zeros(season) for season in seasons)
    error = absolute = squared = distant = 0.0

    def forecast(t, steps):
        """For so many steps after `t - 1`."""
        damped = sum(model.damping**step for step in range(1, steps + 1))
        season = one[(t + steps - 1) % len(one)] + other[(t + steps - 1) % len(other)]
        return level + drift * steps + trend * damped + season + error * model.carry**steps

    for t in range(first, width):
        lead = int((t - width) * smoothing.GOLDEN_RATIO % 1 * HORIZON)
        if t + lead < width and not np.isnan(values[t + lead]):
            distant += weights[t + lead] * abs(values[t + lead] - forecast(t, lead + 1))
        miss = values[t] - forecast(t, 1)
        trend *= model.damping
        level += drift + trend
        error *= model.carry
        if not np.isnan(miss):
            absolute += weights[t] * abs(miss)
            squared += weights[t] * miss**2
            error += miss
            level += model.alpha * error
            trend += model.beta * error
            one[t % len(one)] += model.gamma * error
            other[t % len(other)] += model.second_gamma * error
    return [absolute, squared, distant, *(forecast(width, 1 + lead) for lead in range(HORIZON))]


@pytest.mark.parametrize("seasons", [(1, 1), (4, 1), (3, 7)])
def test_every_lane_follows_the_equations_through_gaps(seasons):
    random = np.random.default_rng(0)
    values = random.normal(size=(3, 60)).cumsum(1)
    values[0, [5, 20, 21, 22, 59]] = np.nan
    values[1, :17] = np.nan
    values[2, :59] = np.nan
    slopes = np.array([[0.3], [-0.1], [0.0]])
    limits = np.array([0.7, 0.1, 1, 0.15, 0.15, 1, 1, 1])[:, None]
    parameters = limits * random.random((8, 16))
    runs = run_candidates(values, slopes, Candidates(*parameters), seasons, HORIZON)
    found = np.concatenate([np.stack(runs[:3], 1), runs.forecasts], 1)
    for row, lane in np.ndindex(3, 16):
        expected = plainly(values[row], slopes[row, 0], Candidates(*parameters[:, lane]), seasons)
        np.testing.assert_allclose(found[row, :, lane], expected, rtol=2e-4, atol=2e-5)


def test_with_half_the_slope_as_its_drift_it_is_the_theta_method():
    """As first stated: the mean of the line, and of smoothing twice the distance from that."""
    values = np.random.default_rng(1).normal(0.2, 1, 200).cumsum()
    steps = np.arange(200 + HORIZON)
    slope, intercept = np.polyfit(steps[:200], values, 1)
    line = intercept + slope * steps
    alphas = np.linspace(0.2, 1, 16)
    candidates = Candidates(alphas, drift=0.5)
    runs = run_candidates(values[None], np.array([[slope]]), candidates, (1, 1), HORIZON)
    for lane, alpha in enumerate(alphas):
        level = lfilter([alpha], [1, alpha - 1], 2 * values - line[:200])[-1]
        np.testing.assert_allclose(runs.forecasts[0, :, lane], (line[200:] + level) / 2, rtol=1e-5)


def test_a_candidate_that_diverges_stays_finite_and_loses():
    values = np.random.default_rng(2).normal(size=(1, 500))
    alphas = np.array([0.5] * 15 + [5.0])
    runs = run_candidates(values, np.zeros((1, 1)), Candidates(alphas), (1, 1), HORIZON)
    assert all(np.isfinite(each).all() for each in runs)
    assert smoothing.shares_by_fit(np.log(runs.absolute), np.array([[500]]))[0, -1] == 0
