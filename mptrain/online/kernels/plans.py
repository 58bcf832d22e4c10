"""A delayed update on one rank's slots, in two halves with a sum over the ranks between them.

Its plan has, for each class that learns, a factor on each of the rank's weights and then each
one's value times its rate.
"""

from typing import Any

from mptrain.online.kernels.losses import has_loss, slope_of
from mptrain.online.kernels.memory import (
    LearnerState,
    as_pending,
    f32,
    f64,
    feature_list,
    floats,
    i64,
)
from mptrain.online.kernels.update import (
    sensitivity_of,
    squared_slope_of,
    target_of,
    update_of,
    widen_range,
)
from mptrain.online.kernels.weights import ADAPT, LARGEST, fold_if_due, slot_loop
from mptrain.online.layout import PENDING_WORDS, RATE, SLOT_FLOATS, WEIGHT
from mptrain.runtime.jit import Doubles, Floats, Ints, inline, prefetch


@inline
def own_features(settings: Any, slots: Ints, values: Floats, count: int, own: Ints) -> int:
    """Fill the list `own` with the features in this rank's slots, numbered from its first."""
    first = settings.first_slot
    size = settings.table_slots
    own_values = floats(own + settings.capacity)
    kept = 0
    for index in range(count):
        slot = slots[index] - first
        own[kept] = slot
        own_values[kept] = values[index]
        kept += 1 if 0 <= slot < size else 0
    return kept


@inline
def _own_pending(learner: LearnerState, start: Ints) -> tuple[Ints, int]:
    count = i64(as_pending(start).features)
    slots = start + (as_pending(start).words - 2 * count)
    own = feature_list(learner.settings, learner.scratch, 3)
    count = own_features(learner.settings, slots, floats(slots + count), count, own)
    for index in range(count):
        prefetch(learner.table + SLOT_FLOATS * own[index], 2)
    return own, count


@inline
def make_plan(learner: LearnerState, start: Ints, plan: Floats, sums: Doubles) -> int:
    """Adapt the slots for the queue's entry at `start`, but leave the weights as they are.

    Writes two `sums` for each class, and returns the floats of `plan` that it used.
    """
    settings = learner.settings
    entry = as_pending(start)
    own, count = _own_pending(learner, start)
    values = floats(own + settings.capacity)
    used = 0
    for offset in range(max(settings.classes, 1)):
        sums[2 * offset] = 0
        sums[2 * offset + 1] = 0
        score = f64(floats(start + PENDING_WORDS)[offset])
        target = target_of(settings, offset, f64(entry.label))
        if not (entry.importance > 0 and has_loss(settings, score, target)):
            continue
        table = learner.table + SLOT_FLOATS * offset
        factors = plan + used
        steps = factors + count
        # ADAPT rescales the weights. With ones in their place, it leaves its factors there.
        for index in range(count):
            steps[index] = table[SLOT_FLOATS * own[index] + WEIGHT]
        for index in range(count):
            table[SLOT_FLOATS * own[index] + WEIGHT] = 1
        squared_slope = squared_slope_of(slope_of(settings, score, target), f64(entry.importance))
        if squared_slope > 0:
            found = slot_loop(settings, table, own, count, own, i64(ADAPT), squared_slope)
            sums[2 * offset], sums[2 * offset + 1] = found
        for index in range(count):
            factors[index] = table[SLOT_FLOATS * own[index] + WEIGHT]
            table[SLOT_FLOATS * own[index] + WEIGHT] = 1  # A slot that repeats is rescaled once.
        for index in range(count):
            slot = table + SLOT_FLOATS * own[index]
            slot[WEIGHT] = steps[index]
            steps[index] = values[index] * slot[RATE]
        used += 2 * count
    return used


@inline
def follow_plan(learner: LearnerState, start: Ints, plan: Floats, sums: Doubles) -> tuple[int, int]:
    """Change the weights, given all ranks' `sums`. Returns the floats used and overflows."""
    settings = learner.settings
    entry = as_pending(start)
    importance = f64(entry.importance)
    own, count = _own_pending(learner, start)
    used = 0
    overflows = 0
    for offset in range(max(settings.classes, 1) if importance > 0 else 0):
        score = f64(floats(start + PENDING_WORDS)[offset])
        target = target_of(settings, offset, f64(entry.label))
        widen_range(learner, target)
        if not has_loss(settings, score, target):
            continue
        slope = slope_of(settings, score, target)
        sensitivity = 1.0
        if squared_slope_of(slope, importance) > 0:
            found = (f32(sums[2 * offset]), f32(sums[2 * offset + 1]))
            sensitivity = sensitivity_of(learner, offset, importance, found)
        update = f32(update_of(learner, score, target, importance, slope, sensitivity))
        table = learner.table + SLOT_FLOATS * offset
        for index in range(count):
            slot = table + SLOT_FLOATS * own[index]
            slot[WEIGHT] *= plan[used + index]
            weight = slot[WEIGHT] + update * plan[used + count + index]
            if abs(weight) <= LARGEST:
                slot[WEIGHT] = weight
            else:
                overflows += 1
        fold_if_due(learner)
        used += 2 * count
    learner.state.time += importance
    return used, overflows
