"""Calibrates a regression's intervals on its validation rows."""

from collections.abc import Sequence

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.tables.columns import Table
from mptrain.engines.engine import Engine, Samples
from mptrain.inference.scoring import predictions
from mptrain.net.intervals import PREDICTION, Curve, Intervals, TargetErrors
from mptrain.net.model import Model
from mptrain.net.rng import CENTRE

MAX_ROWS = 8192
MAX_VALUES = 2**24
MAX_CANDIDATES = 512
# With fewer rows than this, all go to calibration, and every interval is as wide.
MIN_ROWS_FOR_SCALE = 60
# If more of a backtest's error than this is drift, curves would only fit its course.
MAX_DRIFT_FOR_SCALE = 0.25
MAX_CURVES = 12
KNOTS = (0.01, 0.15, 0.5, 0.85, 0.99)
# A curve joins the scale if it explains so many times what noise would.
MIN_GAIN = 3.0
# Pulls each height towards 0 as so many rows would.
RIDGE = 4.0
# The logarithm of an error has a long lower tail, which this share of the mean error cuts off.
ERROR_FLOOR = 0.3
SCORING_STEPS = 4
# One outlier counts as no more than so many mean errors.
MAX_RATIO = 6.0


def calibrate_intervals(engine: Engine, model: Model, val: Dataset) -> Intervals:
    """The model's intervals. Half of the rows fit their scale, and the others give the scores."""
    table = model.preprocessing.table
    assert table
    places = val.representatives(min(MAX_ROWS, MAX_VALUES // table.width))
    arrays = val.take(places)
    samples = Samples(arrays, np.arange(len(places)))
    predicted = predictions(engine, model, samples, [CENTRE])[:, 0, 0].astype(np.float64)
    residuals = predicted - arrays["y"][:, 0, 0]
    features = arrays["x"][:, 0, 0]
    # A group, a stretch of time, or a row that its weight repeats, stays on one side.
    units = np.unique(val.units()[places], return_inverse=True)[1]
    count = int(units.max()) + 1
    halves = np.random.default_rng(0).permutation(count)[units] % 2 == 0
    splitter = val.any_splitter()
    is_dated = splitter.times is not None
    independent = len(places) if is_dated or splitter.groups is None else count
    if independent < MIN_ROWS_FOR_SCALE or halves.all():
        halves[:] = False
    targets = []
    for own, residual in zip(predicted.T, residuals.T, strict=True):
        error = abs(residual)
        drift = drift_share(residual, units) if is_dated else 0.0
        fitting = halves & (drift <= MAX_DRIFT_FOR_SCALE)
        candidates = {PREDICTION: own[fitting]}
        candidates |= {place: features[fitting, place] for place in _quantities(table)}
        unscored = TargetErrors(_scale_curves(candidates, error[fitting]), ())
        scores = np.sort(error[~fitting] / unscored.scales(features[~fitting], own[~fitting]))
        if splitter.groups is not None and not is_dated:
            # Ranks allow for one new row, but a new group brings as many as the others have.
            group_rows = len(scores) // len(np.unique(units[~fitting]))
            scores = np.pad(scores, (0, group_rows - 1), "edge")
        targets.append(TargetErrors(unscored.curves, _rounded(scores * (1 + drift))))
    return Intervals(tuple(targets))


def drift_share(residuals: np.ndarray, stretches: np.ndarray) -> float:
    """The share of the squared errors that lasts for a whole stretch of time.

    Such errors are one draw and not many, and the next period's may well be twice as large. So
    intervals are widened by this share.
    """
    sizes = np.bincount(stretches)
    total = float(residuals @ residuals)
    if not total or len(sizes) == len(residuals):
        return 0.0
    lasting = float((np.bincount(stretches, residuals) ** 2 / sizes).sum())
    by_chance = (total - lasting) * len(sizes) / (len(residuals) - len(sizes))
    return max(0.0, (lasting - by_chance) / total)


def _quantities(table: Table) -> Sequence[int]:
    """The features that have an order, which ids and tokens lack."""
    count = table.features.layout.dense.stop if table.features else table.width
    return range(min(count, MAX_CANDIDATES))


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.5g}") for value in values.tolist())


def _scale_curves(candidates: dict[int, np.ndarray], errors: np.ndarray) -> tuple[Curve, ...]:
    """The curves of the scale, chosen one by one by a regression on the errors' logarithms."""
    if not errors.any():
        return ()
    wanted = np.log(errors + ERROR_FLOOR * errors.mean())
    wanted -= wanted.mean()
    knots = {}
    bases = {}
    for feature, values in candidates.items():
        knots[feature] = np.unique(np.quantile(values.astype(np.float64), KNOTS, method="nearest"))
        if len(knots[feature]) > 1:
            hats = [np.interp(values, knots[feature], hat) for hat in np.eye(len(knots[feature]))]
            bases[feature] = np.stack(hats, 1)
    chosen: dict[int, np.ndarray] = {}
    rest = wanted
    heights = np.zeros(0)
    while bases and len(chosen) < MAX_CURVES:
        gains = {feature: _gain(basis, rest) for feature, basis in bases.items()}
        best = max(gains, key=gains.__getitem__)
        if gains[best] < MIN_GAIN:
            break
        chosen[best] = bases.pop(best)
        design = np.hstack(list(chosen.values()))
        heights = _ridge(design, wanted)
        rest = wanted - design @ heights
    if chosen:
        heights = _gamma_regression(np.hstack(list(chosen.values())), errors, heights)
    curves = []
    for feature in chosen:
        own, heights = np.split(heights, [len(knots[feature])])
        curves.append(Curve(feature, tuple(knots[feature].tolist()), _rounded(own)))
    return tuple(curves)


def _gamma_regression(design: np.ndarray, errors: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Fisher scoring, which makes the scale proportional to the mean error."""
    for _ in range(SCORING_STEPS):
        logarithms = design @ heights
        ratios = errors / np.exp(logarithms)
        ratios = np.minimum(ratios / ratios.mean(), MAX_RATIO)
        heights = _ridge(design, logarithms - logarithms.mean() + ratios - ratios.mean())
    return heights


def _ridge(design: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.linalg.solve(design.T @ design + RIDGE * np.eye(design.shape[1]), design.T @ wanted)


def _gain(basis: np.ndarray, rest: np.ndarray) -> float:
    """An F statistic: the variance that the curve explains, over what as many heights would."""
    explained = rest @ rest - np.square(rest - basis @ _ridge(basis, rest)).sum()
    return float(explained / basis.shape[1] / max(rest.var(), 1e-30))
