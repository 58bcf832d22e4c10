"""The update rule: from an example's scores and label to new weights."""

import math
from typing import Any

from mptrain.online.kernels.losses import invariant_step, loss_of, slope_of
from mptrain.online.kernels.memory import (
    LearnerState,
    f32,
    f64,
)
from mptrain.online.kernels.weights import (
    ADAPT,
    LARGEST,
    STEP,
    fold,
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
def _update(
    learner: LearnerState,
    offset: int,
    slots: Ints,
    count: int,
    ahead: Ints,
    prediction: float,
    label: float,
    importance: float,
) -> bool:
    """Move one class's weights towards `label`. Returns whether something overflowed."""
    settings = learner.settings
    state = learner.state
    slope = slope_of(settings, prediction, label)
    squared_slope = min(importance * slope * slope, f64(LARGEST))
    sensitivity = 1.0
    if f32(squared_slope) > 0:
        sums = over_slots(learner, ADAPT, offset, slots, count, ahead, squared_slope)
        sensitivity = f64(sums[0])
        if settings.normalized:
            normalizer = learner.normalizers + 2 * offset
            normalizer[0] += importance * sums[1]
            normalizer[1] += importance
            multiplier = multiplier_of(settings, normalizer[0], normalizer[1])
            state.multiplier = multiplier if multiplier <= LARGEST else 1.0
            sensitivity *= state.multiplier
    step = step_size(learner, importance)
    update = -slope * step
    if settings.invariant:
        update = invariant_step(settings, prediction, label, step, sensitivity)
    if not abs(update) <= LARGEST:
        return count > 0
    if (settings.l1 > 0 or settings.l2 > 0) and abs(update) > 1e-8:
        share = -update / slope if abs(slope) > 1e-8 else 0.0
        state.contraction *= 1 - settings.l2 * share
        state.gravity += settings.l1 * share
        update /= state.contraction
    overflowed = over_slots(learner, STEP, offset, slots, count, ahead, update * state.multiplier)[
        0
    ]
    if not (state.contraction >= 1e-9 and state.gravity <= 1000):
        fold(learner)
    return overflowed > 0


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
    """Update every class from the scores that it was given. A class `label` counts from 0."""
    settings = learner.settings
    overflow = False
    for offset in range(max(settings.classes, 1) if importance > 0 else 0):
        target = label
        if settings.classes:
            target = 1.0 if offset == label else -1.0
        widen_range(learner, target)
        score = f64(scores[offset])
        if f32(loss_of(settings, score, target)) > 0:
            overflow |= _update(learner, offset, slots, count, ahead, score, target, importance)
    learner.state.time += importance
    return overflow
