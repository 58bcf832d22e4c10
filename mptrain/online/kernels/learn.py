"""One example: predict it, then learn from it."""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.active import draw, live_bias, simulated_bias
from mptrain.online.kernels.losses import linked, loss_of, slope_of
from mptrain.online.kernels.memory import (
    LearnerState,
    as_desk,
    as_pending,
    copy_bytes,
    f32,
    f64,
    floats,
    i64,
    scores_of,
)
from mptrain.online.kernels.update import multiplier_of, step_size, train, widen
from mptrain.online.kernels.weights import (
    LARGEST,
    PREDICT,
    REHEARSE,
    arrange,
    over_slots,
)
from mptrain.online.layout import LABELED, PENDING_WORDS, UNDECIDED, EventCode
from mptrain.runtime.jit import Ints, inline


@inline
def _class_of(learner: LearnerState, example: Any) -> float:
    """The label's class, counted from 0. The first label of 0 or K tells where labels start."""
    state, classes = learner.state, learner.settings.classes
    if state.first_class == UNDECIDED and (example.label == 0 or example.label == classes):
        state.first_class = example.label != 0
    if not 0 <= example.label - abs(state.first_class) < classes:
        example.trouble = EventCode.UNKNOWN_CLASS.value
        if state.first_class != UNDECIDED:
            example.label = classes * state.first_class
    return f64(example.label) - abs(state.first_class)


@inline
def _query(
    learner: LearnerState, example: Any, slots: Ints, count: int, prediction: float
) -> float:
    """The importance that this example's label would get, or 0 if it is not wanted."""
    settings, state = learner.settings, learner.state
    # Without a label, take the one that would revert the prediction.
    label = f64(example.label) if example.form == LABELED else -1.0 if prediction > 0 else 1.0
    importance, slope = f64(example.importance), slope_of(settings, prediction, label)
    sums = over_slots(learner, REHEARSE, 0, slots, count, slots, importance * slope * slope)
    reach = f64(sums[0])
    if settings.normalized:
        norms, weight = learner.normalizers[0], learner.normalizers[1]
        reach *= multiplier_of(settings, norms + importance * sums[1], weight + importance)
    reverting_weight = abs(prediction) / (step_size(learner, 1.0) * reach)
    if settings.active == layout.SIMULATED:
        bias = simulated_bias(state, settings.mellowness, reverting_weight)
    else:
        bias = live_bias(state, settings.mellowness, reverting_weight)
    return 1 / bias if draw(state) < bias else 0.0


@inline
def queue_entry_words(settings: Any, count: int) -> int:
    return PENDING_WORDS + max(settings.classes, 1) + 2 * count


@inline
def _postpone(
    learner: LearnerState, slots: Ints, count: int, label: float, importance: float
) -> None:
    settings, state = learner.settings, learner.state
    start = learner.queue + state.queue_end
    entry, words = as_pending(start), queue_entry_words(settings, count)
    entry.words, entry.features, entry.due = words, count, state.predicted + settings.delay
    entry.label, entry.importance = label, importance
    copy_bytes(start + PENDING_WORDS, scores_of(learner.desk), 4 * max(settings.classes, 1))
    copy_bytes(start + (words - 2 * count), slots, 4 * count)
    copy_bytes(start + (words - count), slots + settings.capacity, 4 * count)
    state.queue_end += words


@inline
def _apply_due(learner: LearnerState, slots: Ints, ahead: Ints) -> bool:
    """Apply the updates that have waited long enough, using the list `slots` as scratch."""
    state, overflow = learner.state, False
    while state.queue_start < state.queue_end:
        start = learner.queue + state.queue_start
        entry = as_pending(start)
        if np.int32(entry.due - state.predicted) > 0:
            break
        count, end = i64(entry.features), start + entry.words
        copy_bytes(slots, end + -2 * count, 4 * count)
        copy_bytes(slots + learner.settings.capacity, end + -count, 4 * count)
        scores, arranged = floats(start + PENDING_WORDS), arrange(learner, slots, count)
        label, importance = f64(entry.label), f64(entry.importance)
        overflow |= train(learner, arranged, count, ahead, scores, label, importance)
        state.queue_start += entry.words
    return overflow


@inline
def learn(
    learner: LearnerState, example: Any, listed: Ints, count: int, ahead: Ints, held: bool
) -> None:
    """Fill in the example's results and the desk's scores. `ahead` is the next example's list."""
    settings, state, scores = learner.settings, learner.state, scores_of(learner.desk)
    if not abs(example.label) + abs(example.importance) + abs(example.initial) <= LARGEST:
        example.form, example.importance, example.trouble = (
            layout.UNLABELED,
            1,
            EventCode.HUGE.value,
        )
    labeled, label = example.form == LABELED, f64(example.label)
    trains = (
        labeled and settings.training > 0 and not held and example.trouble != EventCode.HUGE.value
    )
    simulated = trains and settings.active == layout.SIMULATED and example.importance > 0
    if labeled and settings.classes:
        label = _class_of(learner, example)
    elif trains and not simulated:
        widen(learner, label)

    slots, best, raw = arrange(learner, listed, count), 0, f32(0)
    for offset in range(max(settings.classes, 1)):
        raw = over_slots(learner, PREDICT, offset, slots, count, ahead, state.gravity)[0]
        raw = (raw + example.initial) * f32(state.contraction)
        if raw != raw and example.trouble != EventCode.HUGE.value:
            example.trouble = EventCode.OVERFLOW.value
        scores[offset] = min(max(f64(raw), state.low), state.high) if raw == raw else 0.0
        if settings.classes:
            scores[offset] = linked(settings.link, f64(scores[offset]))
        best = offset if scores[offset] > scores[best] else best

    if settings.active:
        asks = simulated or (not labeled and settings.active == layout.ACTIVE)
        asked = _query(learner, example, slots, count, f64(scores[0])) if asks else 0.0
        as_desk(learner.desk).asked = asked
        if simulated:
            example.importance = min(example.importance * asked, LARGEST)
            if asked == 0:
                example.form, labeled, trains = layout.UNLABELED, False, False
            else:
                widen(learner, label)
                scores[0] = min(max(f64(raw), state.low), state.high) if raw == raw else 0.0

    importance = f64(example.importance)
    example.features, example.raw = count, raw
    if settings.classes:
        example.prediction, example.loss = best + abs(state.first_class), best != label
    else:
        example.prediction = linked(settings.link, f64(scores[0]))
        example.loss = loss_of(settings, f64(scores[0]), label) if labeled else 0.0
        if settings.binary:
            example.prediction = 1 if example.prediction > 0 else -1
            example.loss = example.prediction != label if abs(label) == 1 else example.loss
    if settings.active and labeled and not held:
        state.active_loss += importance * example.loss if abs(example.loss) <= LARGEST else 0.0
        state.active_labeled += importance
    elif settings.active:
        state.active_unlabeled += importance

    overflow = False
    if settings.training and (settings.delay or state.queue_end > state.queue_start):
        state.predicted += 1
        if trains:
            _postpone(learner, listed, count, label, importance)
        overflow = _apply_due(learner, listed, ahead)
    elif trains:
        overflow = train(learner, slots, count, ahead, scores, label, importance)
    if overflow:
        example.trouble = EventCode.OVERFLOW.value
