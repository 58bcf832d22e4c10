"""Scores an event's actions, and turns its costs into updates of the regressors."""

from typing import Any

from mptrain.online.costs import layout
from mptrain.online.costs.layout import CLASS_NUMBERS, CLASSIFICATION, DR, MTR
from mptrain.online.kernels.costs.events import Event, action_at
from mptrain.online.kernels.listing import HUGE
from mptrain.online.kernels.losses import has_loss, slope_of
from mptrain.online.kernels.memory import LearnerState, f32, f64, floats, i64
from mptrain.online.kernels.update import sensitivity_of, squared_slope_of, update_of, widen_range
from mptrain.online.kernels.weights import (
    ADAPT,
    ADAPTED_STEP,
    LARGEST,
    PREDICT,
    STEP,
    fold_if_due,
    slot_loop,
)
from mptrain.online.layout import SLOT_FLOATS, WEIGHT, EventCode
from mptrain.runtime.jit import inline, kernel

# Under --cb_type dr, the regressor that estimates costs. The first is the policy's.
ESTIMATOR = 1


@inline
def _note_overflow(policy: Any) -> None:
    if policy.warning != EventCode.HUGE.value:
        policy.warning = EventCode.OVERFLOW.value


@inline
def _clamped(learner: LearnerState, raw: float) -> float:
    return min(max(raw, learner.state.low), learner.state.high)


@inline
def _predict(learner: LearnerState, event: Event, action: Any, regressor: int) -> float:
    state = learner.state
    table = learner.table + SLOT_FLOATS * regressor
    slots = event.slots + action.start
    values = floats(slots + learner.settings.capacity)
    count = i64(action.count)
    total = f32(0)
    if state.gravity:
        gravity = f32(state.gravity)
        total = slot_loop(learner.settings, table, slots, count, slots, i64(PREDICT), gravity)[0]
    else:  # The next action's loads overlap these, so nothing is fetched ahead.
        for index in range(count):
            total += values[index] * table[SLOT_FLOATS * slots[index] + WEIGHT]
    raw = total * f32(state.contraction)
    if abs(raw) <= LARGEST:
        return f64(raw) + 0.0
    _note_overflow(event.policy)
    return 0.0


@kernel
def _update(
    learner: LearnerState,
    event: Event,
    action: Any,
    regressor: int,
    raw: float,
    label: float,
    importance: float,
) -> None:
    """Move a regressor's prediction for an action, which is `raw`, towards the label."""
    settings = learner.settings
    if not (abs(label) < HUGE and importance < HUGE):
        _note_overflow(event.policy)
        return
    label = f64(f32(label))
    widen_range(learner, label)
    score = _clamped(learner, raw)
    if not (importance > 0 and has_loss(settings, score, label)):
        return
    table = learner.table + SLOT_FLOATS * regressor
    slots = event.slots + action.start
    count = i64(action.count)
    slope = slope_of(settings, score, label)
    squared_slope = squared_slope_of(slope, importance)
    sensitivity = 1.0
    if squared_slope > 0:
        sums = slot_loop(settings, table, slots, count, slots, i64(ADAPT), squared_slope)
        sensitivity = sensitivity_of(learner, regressor, importance, sums)
    update = f32(update_of(learner, score, label, importance, slope, sensitivity))
    phase = i64(ADAPTED_STEP if squared_slope > 0 else STEP)
    if slot_loop(settings, table, slots, count, slots, phase, update)[0] > 0:
        _note_overflow(event.policy)
    fold_if_due(learner)


@inline
def _estimate_costs(learner: LearnerState, event: Event) -> None:
    """Estimate each action's cost in turn, and learn the logged one on reaching it."""
    policy = event.policy
    for place in range(policy.actions):
        action = action_at(event, place)
        raw = _predict(learner, event, action, i64(ESTIMATOR))
        if place == policy.logged:
            importance = 1 / policy.probability
            _update(learner, event, action, i64(ESTIMATOR), raw, policy.cost, importance)
        action.estimate = _clamped(learner, raw)


@inline
def _learn_logged(learner: LearnerState, event: Event) -> None:
    """Learn the logged action alone, weighted to make up for how rarely it is taken."""
    policy = event.policy
    state = learner.state
    probability = policy.probability
    if policy.exploration == layout.SQUARECB:
        state.rounds += 1
        # Vowpal Wabbit drops the weighting for every action but the last.
        probability = probability if policy.logged == policy.actions - 1 else 1.0
    state.events += 1
    state.actions += policy.actions
    importance = state.events / state.actions / max(probability, policy.clip)
    action = action_at(event, policy.logged)
    _update(learner, event, action, i64(0), f64(action.score), policy.cost, importance)


@inline
def cost_range(event: Event) -> tuple[float, float]:
    """Return the least and the greatest cost of an event's classes."""
    least = f64(HUGE)
    most = -f64(HUGE)
    for place in range(event.policy.actions):
        cost = f64(action_at(event, place).cost)
        least = cost if cost < least else least
        most = cost if cost > most else most
    return least, most


@inline
def _learn_each(learner: LearnerState, event: Event) -> None:
    """Give every action a label, and learn them in the order of their lines."""
    policy = event.policy
    least, most = cost_range(event)
    for place in range(policy.actions):
        action = action_at(event, place)
        label = f64(action.cost)
        importance = 1.0
        if policy.method == CLASSIFICATION:
            importance = most - least if label <= least else label - least
            label = -1.0 if label <= least else 1.0
        elif policy.method <= DR:
            label = f64(action.estimate) if policy.method == DR else 0.0
            if place == policy.logged:
                label += (policy.cost - label) / max(policy.probability, policy.clip)
        raw = _predict(learner, event, action, i64(0))
        _update(learner, event, action, i64(0), raw, label, importance)


@inline
def score_and_learn(learner: LearnerState, event: Event, trains: bool) -> None:
    """Fill in each action's score, as it is before the event is learned."""
    policy = event.policy
    if trains and policy.method == DR:
        _estimate_costs(learner, event)
    by_class = policy.form == CLASS_NUMBERS
    for place in range(policy.actions):
        action = action_at(event, place)
        regressor = action.number - abs(learner.state.first_class) if by_class else 0
        raw = _predict(learner, event, action, regressor)
        action.score = raw
        if trains and by_class and action.cost == action.cost:
            _update(learner, event, action, regressor, raw, f64(action.cost), 1.0)
    if trains and policy.method == MTR:
        _learn_logged(learner, event)
    elif trains and not by_class:
        _learn_each(learner, event)
    # Vowpal Wabbit's clock stands still under --csoaa_ldf.
    if trains and policy.form != layout.CLASS_LINES:
        learner.state.time += 1
