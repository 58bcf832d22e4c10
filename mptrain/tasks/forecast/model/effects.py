"""The factors by which known-ahead columns, such as prices and promotions, move a series.

A regression finds them, from how each history departs from its own moving mean and season. All
series share its coefficients, and each has its own as far as its history bears them out. The models
forecast the series with the factors divided out.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace as replace_fields

from mptrain.data.arrays.access import spread
from mptrain.runtime.blas import one_blas_thread
from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.local.rows import mean, moving_mean
from mptrain.tasks.forecast.model.layout import Size
from mptrain.tasks.forecast.model.terms import Term, terms_of
from mptrain.tasks.forecast.panel import Panel, offsets_of, ranges
from mptrain.tasks.forecast.scores import Values

# The values of all terms in one chunk, and in the histories that the shared fit looks at.
CHUNK_VALUES = 2**19
FITTED_VALUES = 2**22
MAX_PERIOD = 400
MIN_CYCLES = 3
LEAST_REACH = 14
MAX_PERSISTENCE = 0.9
# Before the persistence is known, and after.
SHARED_STEPS = (4, 4)
OWN_STEPS = 3
# The deviation of a shared coefficient before any data is seen. A term's range is about 1.
PRIOR_DEVIATION = 4.0
# The limits of a factor's logarithm. Under CLOSED, a value says little of the usual level.
LEAST, MOST, CLOSED = -7.0, 4.0, -2.0
# A series with negative values is lifted by so many times its range, and so gets added effects.
LIFT = 2.0


class Effects(Struct, frozen=True, forbid_unknown_fields=True):
    """Each term's shared coefficient, and the deviation of a series' own from that."""

    terms: tuple[Term, ...] = ()
    coefficients: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()
    period: Size = 1  # The season that is taken out first.
    persistence: float = 0.0  # The share of a departure that lasts into the next step.

    def __post_init__(self) -> None:
        if not len(self.terms) == len(self.coefficients) == len(self.deviations):
            raise ValueError("its effects have not as many coefficients as terms")


class Adjusted(NamedTuple):
    """A series for each cut, with the effects divided out, and their way into its forecast."""

    histories: Panel
    factors: Values  # N × horizon.
    lifts: Values  # N × 1.

    def restored(self, forecasts: Values) -> Values:
        return forecasts * self.factors + self.lifts * (self.factors - 1)


class _Design:
    """Histories as the rows of a matrix, with NaN before each, and their terms."""

    def __init__(self, panel: Panel, cuts: Cuts, width: int, effects: Effects) -> None:
        self._period = effects.period
        self._reach = max(LEAST_REACH, effects.period)
        self._persistence = effects.persistence
        steps = cuts.lengths[:, None] + np.arange(-width, panel.horizon)
        self.is_history = steps[:, :width] >= 0
        steps = np.maximum(steps, 0)
        values = panel.values[panel.offsets[cuts.series, None] + steps[:, :width]]
        values[~self.is_history] = np.nan
        low, high = (each.reduce(values, 1, keepdims=True) for each in (np.fmin, np.fmax))
        self.lifts = np.where(low < 0, LIFT * (high - low) - low, 0.0)
        self.values = values + self.lifts
        known = panel.known[panel.known_offsets[cuts.series, None] + steps]
        terms = np.stack([term.values(known) for term in effects.terms], axis=2)
        is_gap = np.isnan(values)[..., None]
        self._terms = np.nan_to_num(terms - mean(np.where(is_gap, np.nan, terms[:, :width])))
        rows = np.where(is_gap, np.nan, self._terms[:, :width]).swapaxes(1, 2).reshape(-1, width)
        rows -= moving_mean(rows, self._reach)
        rows -= self._phase_means(rows)
        self._regressors = self._whitened(rows).reshape(len(values), -1, width)
        self._is_active = moving_mean(self.values, self._reach) > 0
        self._regressors *= self._is_active[:, None]
        self._products = self._regressors @ self._regressors.swapaxes(1, 2)

    def _phase_means(self, rows: Values) -> Values:
        seasons = mean(rows.reshape(len(rows), -1, self._period))
        return np.tile(seasons[:, 0], rows.shape[1] // self._period)

    def logarithms(self, coefficients: Values) -> Values:
        """Those of the factors, for the history and the horizon, from each row's coefficients."""
        return np.clip((self._terms @ coefficients[..., None])[..., 0], LEAST, MOST)

    def _whitened(self, rows: Values) -> Values:
        """Each value less what lasts of the one before, with 0 for a gap."""
        filled = np.nan_to_num(rows)
        filled[:, 1:] -= self._persistence * filled[:, :-1]
        return np.where(np.isnan(rows), 0.0, filled)

    def residuals(self, coefficients: Values) -> Values:
        """Each value's departure from its moving mean, season and effects, as a share of them."""
        adjusted = self.values / np.exp(self.logarithms(coefficients)[:, : self.values.shape[1]])
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.where(
                self._is_active, adjusted / moving_mean(adjusted, self._reach), np.nan
            )
            residuals = ratios / self._phase_means(ratios) - 1
        return np.where(np.isinf(residuals), np.nan, residuals)

    def equations(self, coefficients: Values) -> tuple[Values, Values, Values]:
        """Each row's normal equations for a step from the coefficients, and its noise variance."""
        residuals = self.residuals(coefficients)
        freedom = np.maximum((~np.isnan(residuals)).sum(1) - self._period, 0)
        residuals = self._whitened(residuals)
        variances = (np.square(residuals).sum(1) + 0.01) / (freedom + 0.1)
        return self._products, (self._regressors @ residuals[..., None])[..., 0], variances

    def own_coefficients(self, effects: Effects) -> Values:
        """Each row's likeliest coefficients, given its history and the shared ones."""
        shared = np.array(effects.coefficients)
        deviations = np.array(effects.deviations)
        standard = np.zeros((len(self.values), len(shared)))
        for _ in range(OWN_STEPS if deviations.any() else 0):
            products, slopes, variances = self.equations(shared + deviations * standard)
            curvatures = products * np.outer(deviations, deviations) / variances[:, None, None]
            slopes = deviations * slopes / variances[:, None] - standard
            steps = np.linalg.solve(curvatures + np.eye(len(shared)), slopes[..., None])[..., 0]
            standard += steps / np.maximum(abs(steps * deviations).max(1, keepdims=True), 1)
        return shared + deviations * standard


def _designs(panel: Panel, cuts: Cuts, effects: Effects) -> Iterator[tuple[Integers, _Design]]:
    """Chunks of cuts of about one length, each with its places among all."""
    cycles = -(-cuts.lengths // effects.period)
    units = 2 ** np.maximum(np.frexp(cycles)[1] - 3, 0).astype(np.int64)
    widths = -(-cycles // units) * units * effects.period
    for width in np.unique(widths).tolist():
        places = np.flatnonzero(widths == width)
        size = max(1, CHUNK_VALUES // ((width + panel.horizon) * len(effects.terms)))
        for start in range(0, len(places), size):
            own = places[start : start + size]
            yield own, _Design(panel, Cuts(cuts.series[own], cuts.lengths[own]), width, effects)


def _period(panel: Panel, cuts: Cuts) -> int:
    """The longest season that has the main one within it, and that the histories show often."""
    longest = min(MAX_PERIOD, int(np.median(cuts.lengths)) // MIN_CYCLES)
    fitting = (own for own in panel.seasons if own <= longest and own % panel.season == 0)
    return max(fitting, default=1)


def fit_effects(panel: Panel, cuts: Cuts) -> Effects:
    """The effects that those histories show, which are of different series."""
    terms = terms_of(panel)
    if not terms:
        return Effects()
    zeros = (0.0,) * len(terms)
    effects = Effects(terms, zeros, zeros, _period(panel, cuts))
    some = spread(len(cuts.series), int(FITTED_VALUES / len(terms) / cuts.lengths.mean()))
    chosen = Cuts(cuts.series[some], cuts.lengths[some])
    coefficients = np.zeros(len(terms))
    with one_blas_thread():
        for steps in SHARED_STEPS:
            designs = [design for _, design in _designs(panel, chosen, effects)]
            for _ in range(steps):
                curvatures, slopes = _weighted_equations(designs, coefficients)
                curvature = curvatures.sum(0)
                coefficients += _step(designs, coefficients, curvature, slopes.sum(0))
            used = effects
            effects = replace_fields(effects, persistence=_persistence(designs, coefficients))
        coefficients *= _credible_shares(terms, coefficients, curvature)
    deviations = _deviations(np.diagonal(curvatures, 0, 1, 2), slopes)
    deviations[[term.bend is not None for term in terms]] = 0
    return replace_fields(
        used, coefficients=tuple(coefficients.tolist()), deviations=tuple(deviations.tolist())
    )


def _step(designs: list[_Design], coefficients: Values, curvature: Values, slope: Values) -> Values:
    """Newton's step, cut down so that it changes no factor by more than e."""
    prior = np.eye(len(coefficients)) / PRIOR_DEVIATION**2
    step: Values = np.asarray(np.linalg.solve(curvature + prior, slope - prior @ coefficients))
    largest = max(float(abs(design.logarithms(step)).max()) for design in designs)
    return np.asarray(step / max(largest, 1.0))


def _persistence(designs: list[_Design], coefficients: Values) -> float:
    """The usual series' correlation between one residual and the next."""
    correlations = []
    for design in designs:
        residuals = design.residuals(coefficients)
        squares = np.maximum(mean(np.square(residuals)), 1e-30)
        correlations.append(mean(residuals[:, 1:] * residuals[:, :-1]) / squares)
    return float(np.clip(np.median(np.concatenate(correlations)), 0, MAX_PERSISTENCE))


def _weighted_equations(designs: list[_Design], coefficients: Values) -> tuple[Values, Values]:
    """Each series' equations over its noise. One that has hardly any must not outweigh the rest."""
    parts = zip(*(design.equations(coefficients) for design in designs), strict=True)
    products, slopes, variances = map(np.concatenate, parts)
    variances = np.maximum(variances, np.median(variances) / 2)
    return products / variances[:, None, None], slopes / variances[:, None]


def _credible_shares(terms: tuple[Term, ...], coefficients: Values, curvature: Values) -> Values:
    """The share of each coefficient to keep: none if chance explains all of its column's.

    A column's delayed term is judged apart from its others.
    """
    columns = np.array([2 * term.column + term.is_delayed for term in terms])
    shares = np.zeros(len(terms))
    for column in np.unique(columns):
        own = np.where(columns == column, coefficients, 0)
        evidence = own @ curvature @ own
        by_chance = 3 * np.count_nonzero(own)
        shares[columns == column] = 1 - by_chance / evidence if evidence > by_chance else 0
    return shares


def _deviations(curvatures: Values, slopes: Values) -> Values:
    """How far the series' own coefficients lie from the shared ones, beyond what noise explains."""
    squares = np.square(curvatures).sum(0)
    excess = (np.square(slopes) - curvatures).sum(0) - 2 * np.sqrt(2 * squares)
    return np.asarray(np.sqrt(np.maximum(excess, 0) / np.maximum(squares, 1e-30)))


def without_effects(panel: Panel, cuts: Cuts, effects: Effects) -> Adjusted:
    """The history before each cut as a series of its own, which holds nothing of what follows."""
    count = len(cuts.series)
    offsets = offsets_of(cuts.lengths)
    values = panel.values[ranges(panel.offsets[cuts.series], cuts.lengths)]
    factors = np.ones((count, panel.horizon))
    lifts = np.zeros((count, 1))
    has_effects = any(effects.coefficients) or any(effects.deviations)
    with one_blas_thread():
        for places, design in _designs(panel, cuts, effects) if has_effects else ():
            logarithms = design.logarithms(design.own_coefficients(effects))
            past = logarithms[:, : -panel.horizon]
            adjusted = design.values / np.exp(past) - design.lifts
            is_first = design.is_history.cumsum(1) == 1
            adjusted[(past < CLOSED) & ~is_first] = np.nan
            values[ranges(offsets[places], cuts.lengths[places])] = adjusted[design.is_history]
            factors[places] = np.exp(logarithms[:, -panel.horizon :])
            lifts[places] = design.lifts
    histories = replace(
        panel,
        values=values,
        offsets=offsets,
        starts=panel.starts[cuts.series],
        categories=panel.categories[cuts.series],
        fixed=panel.fixed[cuts.series],
        known=np.zeros((len(values) + count * panel.horizon, 0), np.float32),
        keys={},
    )
    return Adjusted(histories, factors, lifts)
