"""Theta, exponential smoothing and the model for sparse series, on the rows of a matrix."""

import functools

import numpy as np

from mptrain.tasks.forecast.local.forms import Form, additive_form, proportional_forms
from mptrain.tasks.forecast.local.outliers import without_outliers
from mptrain.tasks.forecast.local.rows import Matrix, counts, mean
from mptrain.tasks.forecast.local.smoothing import (
    Candidates,
    Smoother,
    error_weights,
    shares_by_fit,
)

NAMES = ("theta", "ets", "sparse")
# A history with a larger share of zeros is sparse.
MAX_ZEROS = 0.3
# No form forecasts more than so many times the history's peak, or the additive form's forecast.
MAX_GROWTH = 1.5
# A difference in fit counts for this share between forms of what it does between candidates.
FORM_EVIDENCE = 0.5
# The candidates for each form. A history from that width on tells more of them apart.
FEW_CANDIDATES = 128
MANY_CANDIDATES = 512
LONG_WIDTH = 320

# The classical method drifts by half of the slope, and the optimised one chooses the share.
THETA = Candidates(np.tile(np.linspace(0.05, 1, 16), 3), drift=np.repeat([0.3, 0.55, 0.8], 16))
SPARSE = Candidates(np.geomspace(0.01, 0.3, 16))


def forecast_rows(values: Matrix, seasons: tuple[int, ...], horizon: int) -> Matrix:
    """Models × rows × horizon forecasts, in the order of `NAMES`. Every row holds a number."""
    sizes = np.maximum(np.fmax.reduce(abs(values), 1, keepdims=True), 1e-300)
    values = values / sizes
    is_signed = (values < 0).any(1)
    is_sparse = (values == 0).sum(1) > MAX_ZEROS * counts(values)[:, 0]
    forecasts = np.empty((len(NAMES), len(values), horizon))
    for signed, sparse in np.unique(np.stack([is_signed, is_sparse], 1), axis=0).tolist():
        rows = (is_signed == signed) & (is_sparse == sparse)
        own = _forecasts(values[rows], (*seasons, 1)[:2], horizon, signed, sparse)
        forecasts[:, rows] = own if signed else np.maximum(own, 0)
    # Only a history near the largest number that there is can have a forecast beyond it.
    with np.errstate(over="ignore"):
        return np.nan_to_num(forecasts * sizes)


def _forecasts(
    values: Matrix, seasons: tuple[int, ...], horizon: int, is_signed: bool, is_sparse: bool
) -> Matrix:
    """The same for rows of one kind, whose magnitudes are at most 1."""
    if not is_sparse:
        values = without_outliers(values, seasons, is_signed)
    forms = [additive_form(values, seasons, horizon)]
    if not (is_signed or is_sparse):
        forms += proportional_forms(values, seasons, horizon)
    smoothers = [Smoother(form.adjusted, seasons, horizon, is_sparse) for form in forms]
    classical = min(1, len(forms) - 1)
    theta = forms[classical].restored(smoothers[classical].forecasts(THETA)[0])
    rates, _ = smoothers[0].forecasts(SPARSE, by_squares=True)
    season = forms[0].restored(np.zeros_like(rates))
    if not is_signed:
        # The season of a series that is dying out fades with it.
        season *= np.clip(rates / np.maximum(mean(values), 1e-300), 0, 1)
    return np.stack([theta, _ets(values, forms, smoothers), rates + season])


def _ets(values: Matrix, forms: list[Form], smoothers: list[Smoother]) -> Matrix:
    """The average of the forms' forecasts, by how well each fits the values."""
    width = values.shape[1]
    count = FEW_CANDIDATES if width < LONG_WIDTH else MANY_CANDIDATES
    weights = np.where(np.isnan(values), np.nan, error_weights(width))
    weights /= mean(weights)
    forecasts = []
    losses = []
    for batch, (form, smoother) in enumerate(zip(forms, smoothers, strict=True)):
        own, errors = smoother.forecasts(_spread_candidates(smoother.seasons, count, batch))
        forecasts.append(form.restored(own))
        losses.append(np.log(errors + 1e-30) + mean(weights * form.stretches))
    shares = shares_by_fit(FORM_EVIDENCE * np.hstack(losses), counts(values))
    peaks = np.fmax.reduce(abs(values), 1, keepdims=True)
    capped = np.minimum(forecasts, MAX_GROWTH * np.maximum(forecasts[0], peaks))
    # As offsets from one of them, forecasts that agree lose nothing to the shares' rounding.
    return np.asarray(capped[0] + (shares.T[..., None] * (capped - capped[0])).sum(0))


@functools.cache
def _spread_candidates(seasons: tuple[int, ...], count: int, batch: int) -> Candidates:
    """Candidates that cover the parameters' usual values evenly. Each `batch` has others."""
    numbers = np.arange(1, count + 1) + batch * count
    points = np.outer(np.sqrt([2, 3, 5, 7, 11, 13, 17]), numbers) % 1
    level, trend, damping, season, second, carry, drift = points
    alpha = 0.005 + 0.995 * level**1.5
    # Half of the candidates have no trend of their own, and half carry no error over.
    beta = 0.7 * alpha * np.maximum(2 * trend - 1, 0) ** 2
    # One in ten follows the history's line in full.
    drift = np.minimum(drift / 0.9, 1)
    gamma = (1 - alpha) * season**1.7 if seasons[0] > 1 else 0.0
    return Candidates(
        alpha=alpha,
        beta=beta,
        damping=0.8 + 0.18 * damping,
        gamma=gamma,
        second_gamma=(1 - alpha - gamma) * second**3 if seasons[1] > 1 else 0.0,
        drift=drift,
        first_trend=np.where(beta > 0, 1 - drift, 0.0),
        carry=np.maximum(2 * carry - 1, 0) ** 0.3,
    )
