"""One example: predict it, then learn from it."""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.active import live_bias, simulated_bias
from mptrain.online.kernels.draws import draw
from mptrain.online.kernels.losses import slope_of
from mptrain.online.kernels.memory import (
    LearnerState,
    as_example,
    as_pending,
    as_scratch,
    as_settings,
    as_state,
    copy_bytes,
    f32,
    f64,
    floats,
    i64,
    scores_of,
)
from mptrain.online.kernels.scoring import admit, is_held, label_of, record_results, set_score
from mptrain.online.kernels.update import multiplier_of, step_size, train, widen_range
from mptrain.online.kernels.weights import (
    DRY_RUN,
    LARGEST,
    PREDICT,
    over_slots,
    run_shard,
    sort_by_shard,
)
from mptrain.online.layout import LABELED, PENDING_WORDS, EventCode
from mptrain.runtime.jit import Bytes, Doubles, Floats, Ints, Longs, inline, kernel


@inline
def _query(
    learner: LearnerState, example: Any, slots: Ints, count: int, prediction: float
) -> float:
    """Return the importance that this example's label would get, or 0 if it is not wanted."""
    settings = learner.settings
    state = learner.state
    # Without a label, take the one that would revert the prediction.
    opposite = -1.0 if prediction > 0 else 1.0
    label = label_of(settings, example) if example.form == LABELED else opposite
    importance = f64(example.importance)
    slope = slope_of(settings, prediction, label)
    sums = over_slots(
        learner, i64(DRY_RUN), i64(0), slots, count, slots, importance * slope * slope
    )
    sensitivity = f64(sums[0])
    if settings.normalized:
        norms = learner.normalizers[0]
        weight = learner.normalizers[1]
        sensitivity *= multiplier_of(settings, norms + importance * sums[1], weight + importance)
    reverting_weight = abs(prediction) / (step_size(learner, 1.0) * sensitivity)
    if settings.active == layout.SIMULATED:
        bias = simulated_bias(state, settings.mellowness, reverting_weight)
    else:
        bias = live_bias(state, settings.mellowness, reverting_weight)
    return 1 / bias if draw(state) < bias else 0.0


@inline
def queue_entry_words(settings: Any, count: int) -> int:
    return PENDING_WORDS + max(settings.classes, 1) + 2 * count


@inline
def enqueue(
    learner: LearnerState, slots: Ints, count: int, label: float, importance: float, due: int
) -> None:
    settings = learner.settings
    state = learner.state
    start = learner.queue + state.queue_end
    entry = as_pending(start)
    words = queue_entry_words(settings, count)
    entry.words = words
    entry.features = count
    entry.due = due
    entry.label = label
    entry.importance = importance
    copy_bytes(start + PENDING_WORDS, scores_of(learner.scratch), 4 * max(settings.classes, 1))
    copy_bytes(start + (words - 2 * count), slots, 4 * count)
    copy_bytes(start + (words - count), slots + settings.capacity, 4 * count)
    state.queue_end += words


@inline
def _apply_due(learner: LearnerState, slots: Ints, ahead: Ints) -> bool:
    """Apply the updates that have waited long enough, using the list `slots` as scratch."""
    state = learner.state
    overflow = False
    while state.queue_start < state.queue_end:
        start = learner.queue + state.queue_start
        entry = as_pending(start)
        if np.int32(entry.due - state.predicted) > 0:
            break
        count = i64(entry.features)
        end = start + entry.words
        copy_bytes(slots, end + -2 * count, 4 * count)
        copy_bytes(slots + learner.settings.capacity, end + -count, 4 * count)
        scores = floats(start + PENDING_WORDS)
        by_shard = sort_by_shard(learner, slots, count)
        label = f64(entry.label)
        importance = f64(entry.importance)
        overflow |= train(learner, by_shard, count, ahead, scores, label, importance)
        state.queue_start += entry.words
    return overflow


@inline
def _learn(
    learner: LearnerState, example: Any, listed: Ints, count: int, ahead: Ints, held: bool
) -> None:
    """Fill in the example's results and each class's score. `ahead` is the next example's list."""
    settings = learner.settings
    state = learner.state
    scores = scores_of(learner.scratch)
    label, trains = admit(learner, example, held)
    labeled = example.form == LABELED
    simulated = trains and settings.active == layout.SIMULATED and example.importance > 0
    if trains and not simulated and not settings.classes:
        widen_range(learner, label)

    slots = sort_by_shard(learner, listed, count)
    for offset in range(max(settings.classes, 1)):
        total = over_slots(learner, i64(PREDICT), offset, slots, count, ahead, state.gravity)[0]
        raw = (total + example.initial) * f32(state.contraction)
        set_score(learner, example, offset, raw, state.low, state.high)

    if settings.active:
        asks = simulated or (not labeled and settings.active == layout.ACTIVE)
        asked = _query(learner, example, slots, count, f64(scores[0])) if asks else 0.0
        as_scratch(learner.scratch).asked = asked
        if simulated:
            example.importance = min(example.importance * asked, LARGEST)
            if asked == 0:
                example.form = layout.UNLABELED
                labeled = False
                trains = False
            else:
                widen_range(learner, label)
                set_score(learner, example, i64(0), example.raw, state.low, state.high)

    importance = f64(example.importance)
    record_results(learner, example, count, label)
    if settings.active and labeled and not held:
        state.active_loss += importance * example.loss if abs(example.loss) <= LARGEST else 0.0
        state.active_labeled += importance
    elif settings.active:
        state.active_unlabeled += importance

    overflow = False
    if settings.training and (settings.delay or state.queue_end > state.queue_start):
        state.predicted += 1
        if trains:
            enqueue(learner, listed, count, label, importance, state.predicted + settings.delay)
        overflow = _apply_due(learner, listed, ahead)
    elif trains:
        overflow = train(learner, slots, count, ahead, scores, label, importance)
    if overflow:
        example.learn_event = EventCode.OVERFLOW.value


@kernel
def learn_linear(
    settings: Bytes,
    state: Bytes,
    table: Floats,
    normalizers: Doubles,
    interactions: Ints,
    queue: Ints,
    signals: Longs,
    scratch: Ints,
    unused: Ints,
    batch: Bytes,
    words: Ints,
    words_left: int,
    line: int,
    slots: Ints,
    count: int,
    ahead: Ints,
) -> int:
    """Learn the example at `words` by gradient descent. Every `Variant` has these parameters.

    A worker that helps with wide examples gives `~shard` as `count`, and gets 1 if that shard had
    work. It comes this way so that the loops over slots are compiled only once.
    """
    config = as_settings(settings)
    memory = table, normalizers, interactions, queue, signals, scratch
    learner = LearnerState(config, as_state(state), *memory)
    if count < 0:
        return 1 if run_shard(learner, ~count) else 0
    _learn(learner, as_example(words), slots, count, ahead, is_held(config, line))
    return 0
