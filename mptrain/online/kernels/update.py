"""The update rule: from an example's scores and label to new weights."""

import math
from typing import Any

from mptrain.online.kernels.losses import has_loss, invariant_step, slope_of
from mptrain.online.kernels.memory import (
    LearnerState,
    f32,
    f64,
    i64,
)
from mptrain.online.kernels.weights import (
    ADAPT,
    ADAPTED_STEP,
    LARGEST,
    STEP,
    fold_if_due,
    over_slots,
)
from mptrain.runtime.jit import Floats, Ints, inline, kernel


@inline
def widen_range(learner: LearnerState, label: float) -> None:
    state = learner.state
    if not learner.settings.frozen and not state.low <= label <= state.high:
        state.low = min(state.low, label)
        state.high = max(state.high, label)


@inline
def multiplier_of(settings: Any, norms: float, weight: float) -> float:
    if settings.exponent == -0.5:
        return math.sqrt(weight / norms)
    return (norms / weight) ** settings.exponent


@inline
def step_size(learner: LearnerState, importance: float) -> float:
    settings = learner.settings
    decay = 1.0 if settings.adaptive else (learner.state.time + importance) ** -settings.power
    return settings.rate * importance * decay


@inline
def target_of(settings: Any, offset: int, label: float) -> float:
    """Return what the class at `offset` learns from a label. A class `label` counts from 0."""
    if settings.classes:
        return 1.0 if offset == label else -1.0
    return label


@inline
def squared_slope_of(slope: float, importance: float) -> Any:
    """Return the amount to ADAPT by. If it is 0, that loop is left out."""
    return f32(min(importance * slope * slope, f64(LARGEST)))


@inline
def sensitivity_of(
    learner: LearnerState, offset: int, importance: float, sums: tuple[Any, Any]
) -> float:
    """Return how far a unit step moves the prediction, and advance the normalizers."""
    settings = learner.settings
    if not settings.normalized:
        return f64(sums[0])
    normalizer = learner.normalizers + 2 * offset
    normalizer[0] += importance * sums[1]
    normalizer[1] += importance
    multiplier = multiplier_of(settings, normalizer[0], normalizer[1])
    learner.state.multiplier = multiplier if multiplier <= LARGEST else 1.0
    return f64(sums[0]) * learner.state.multiplier


@inline
def update_of(
    learner: LearnerState,
    prediction: float,
    label: float,
    importance: float,
    slope: float,
    sensitivity: float,
) -> float:
    """Return the amount to STEP by, or NaN if it overflows. Advances the regulariser."""
    settings = learner.settings
    state = learner.state
    step = step_size(learner, importance)
    update = -slope * step
    if settings.invariant:
        update = invariant_step(settings, prediction, label, step, sensitivity)
    if not abs(update) <= LARGEST:
        return math.nan
    if (settings.l1 > 0 or settings.l2 > 0) and abs(update) > 1e-8:
        share = -update / slope if abs(slope) > 1e-8 else 0.0
        state.contraction *= 1 - settings.l2 * share
        state.gravity += settings.l1 * share
        update /= state.contraction
    return update * state.multiplier


@kernel
def train(
    learner: LearnerState,
    slots: Ints,
    count: int,
    ahead: Ints,
    scores: Floats,
    label: float,
    importance: float,
) -> bool:
    """Update every class from the scores that it was given. Returns whether any overflowed."""
    settings = learner.settings
    overflow = False
    for offset in range(max(settings.classes, 1) if importance > 0 else 0):
        target = target_of(settings, offset, label)
        widen_range(learner, target)
        score = f64(scores[offset])
        if not has_loss(settings, score, target):
            continue
        slope = slope_of(settings, score, target)
        squared_slope = f64(squared_slope_of(slope, importance))
        sensitivity = 1.0
        if squared_slope > 0:
            sums = over_slots(learner, i64(ADAPT), offset, slots, count, ahead, squared_slope)
            sensitivity = sensitivity_of(learner, offset, importance, sums)
        update = update_of(learner, score, target, importance, slope, sensitivity)
        phase = i64(ADAPTED_STEP if squared_slope > 0 else STEP)
        overflow |= over_slots(learner, phase, offset, slots, count, ahead, update)[0] > 0
        fold_if_due(learner)
    learner.state.time += importance
    return overflow
