"""Learning with a table that is split across ranks, a *window* of examples at a time.

A window has at most `--delay` examples, so the updates that come due in it are all in the queue
when it starts. An update's rates depend on earlier scores, but not on the weights. So:

1. Each rank adapts its slots for all those updates, and keeps a *plan* of what each does to the
   weights. The ranks add up the sensitivities and the norms.
2. Each rank predicts its part of every example, and applies the updates between them as they come
   due. The ranks add up the parts.
3. The examples get their results and join the queue, one with each call.

The queue has whole examples, and is the same on every rank.
"""

from typing import Any, NamedTuple

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels import memory
from mptrain.online.kernels.expand import expand
from mptrain.online.kernels.learn import enqueue
from mptrain.online.kernels.memory import (
    LearnerState,
    as_example,
    as_pending,
    as_window,
    f32,
    feature_list,
    floats,
    i64,
)
from mptrain.online.kernels.plans import follow_plan, make_plan, own_features
from mptrain.online.kernels.scoring import admit, is_held, record_results, set_score
from mptrain.online.kernels.update import widen_range
from mptrain.online.kernels.weights import PREDICT, slot_loop
from mptrain.online.layout import WINDOW_DOUBLES, EventCode, YieldReason
from mptrain.runtime.jit import Bytes, Doubles, Floats, Ints, Longs, cast_pointer, inline, kernel

IDLE, PLANNED, PREDICTED = range(3)
MAX_SCORES = 2**16
# What is noted of the state as an example is predicted.
LOW, HIGH, CONTRACTION, NOTES = range(4)


class Areas(NamedTuple):
    """Where a window's arrays start, in doubles. Each of the first two has a free one before it.

    `adapted` has two sums for each update and class. `parts` has for each example a sum for each
    class, and a count of the overflows in the updates after it.
    """

    adapted: int
    parts: int
    notes: int
    plan: int


@inline
def _areas(window: Any, classes: int) -> Areas:
    adapted = WINDOW_DOUBLES + 1
    parts = adapted + 2 * window.updates * classes + 1
    notes = parts + window.examples * (classes + 1)
    return Areas(adapted, parts, notes, notes + window.examples * NOTES)


@inline
def _is_due(learner: LearnerState, at: int, later: int) -> bool:
    """Return whether the queue has an update at `at` that is due within `later` examples."""
    state = learner.state
    if not learner.settings.training or at >= state.queue_end:
        return False
    return bool(np.int32(as_pending(learner.queue + at).due - state.predicted) <= later)


@inline
def _measure(learner: LearnerState, window: Any, words: Ints, words_left: int) -> int:
    """Count the window's examples and updates. Returns the most doubles that their plans take.

    It ends with the chunk, or before a line that needs the parent.
    """
    settings = learner.settings
    classes = max(settings.classes, 1)
    most = max(MAX_SCORES // classes, 1)
    if settings.training:
        most = min(most, settings.delay)
    listed = feature_list(settings, learner.scratch, 2)
    window.examples = 0
    at = 0
    while at < words_left and window.examples < most:
        example = as_example(words + at)
        if example.form == layout.SAVE_COMMAND:
            break
        if example.form != layout.EMPTY:
            count = expand(settings, learner.interactions, learner.scratch, words + at, listed)
            if count > settings.capacity:
                break
            window.examples += 1
        at += example.words
    window.updates = 0
    features = 0
    at = learner.state.queue_start
    while _is_due(learner, at, window.examples):
        window.updates += 1
        features += as_pending(learner.queue + at).features
        at += as_pending(learner.queue + at).words
    return features * classes


@inline
def _plan_updates(learner: LearnerState, doubles: Doubles) -> None:
    window = as_window(doubles)
    classes = max(learner.settings.classes, 1)
    areas = _areas(window, classes)
    plan = cast_pointer(doubles + areas.plan, np.float32)
    at = learner.state.queue_start
    for number in range(window.updates):
        sums = doubles + (areas.adapted + 2 * number * classes)
        plan = plan + make_plan(learner, learner.queue + at, plan, sums)
        at += as_pending(learner.queue + at).words
    window.sums_at = areas.adapted - 1
    window.sums = areas.parts - areas.adapted


@inline
def _predict_parts(learner: LearnerState, doubles: Doubles, words: Ints, line: int) -> None:
    settings = learner.settings
    state = learner.state
    window = as_window(doubles)
    classes = max(settings.classes, 1)
    areas = _areas(window, classes)
    listed = feature_list(settings, learner.scratch, 2)
    own = feature_list(settings, learner.scratch, 3)
    plan = cast_pointer(doubles + areas.plan, np.float32)
    sums = doubles + areas.adapted
    for number in range(window.examples):
        while as_example(words).form == layout.EMPTY:
            words = words + as_example(words).words
            line += 1
        count = expand(settings, learner.interactions, learner.scratch, words, listed)
        if not settings.classes:
            # On a copy, since the example is admitted again when it gets its results.
            memory.copy_bytes(own, words, 4 * layout.EXAMPLE_WORDS)
            label, trains = admit(learner, as_example(own), is_held(settings, line))
            if trains:
                widen_range(learner, label)
        count = own_features(settings, listed, floats(listed + settings.capacity), count, own)
        parts = doubles + (areas.parts + number * (classes + 1))
        for offset in range(classes):
            table = learner.table + layout.SLOT_FLOATS * offset
            gravity = f32(state.gravity)
            parts[offset] = slot_loop(settings, table, own, count, own, i64(PREDICT), gravity)[0]
        notes = doubles + (areas.notes + number * NOTES)
        notes[LOW] = state.low
        notes[HIGH] = state.high
        notes[CONTRACTION] = state.contraction
        if settings.training:
            state.predicted += 1
        parts[classes] = 0
        while _is_due(learner, state.queue_start, i64(0)):
            used, overflows = follow_plan(learner, learner.queue + state.queue_start, plan, sums)
            parts[classes] += overflows
            plan = plan + used
            sums = sums + 2 * classes
            state.queue_start += as_pending(learner.queue + state.queue_start).words
        words = words + as_example(words).words
        line += 1
    window.sums_at = areas.parts - 1
    window.sums = areas.notes - window.sums_at


@inline
def _finish(
    learner: LearnerState, doubles: Doubles, example: Any, slots: Ints, count: int, held: bool
) -> None:
    settings = learner.settings
    window = as_window(doubles)
    classes = max(settings.classes, 1)
    areas = _areas(window, classes)
    parts = doubles + (areas.parts + window.finished * (classes + 1))
    notes = doubles + (areas.notes + window.finished * NOTES)
    label, trains = admit(learner, example, held)
    for offset in range(classes):
        raw = (f32(parts[offset]) + example.initial) * f32(notes[CONTRACTION])
        set_score(learner, example, offset, raw, notes[LOW], notes[HIGH])
    record_results(learner, example, count, label)
    window.finished += 1
    if trains:
        due = learner.state.predicted - (window.examples - window.finished) + settings.delay
        enqueue(learner, slots, count, label, np.float64(example.importance), due)
    if parts[classes] > 0:
        example.learn_event = EventCode.OVERFLOW.value


@kernel
def learn_split(
    settings: Bytes,
    state: Bytes,
    table: Floats,
    normalizers: Doubles,
    interactions: Ints,
    queue: Ints,
    signals: Longs,
    scratch: Ints,
    doubles: Doubles,
    batch: Bytes,
    words: Ints,
    words_left: int,
    line: int,
    slots: Ints,
    count: int,
    ahead: Ints,
) -> int:
    """Learn in place of `learn_linear`. After a `YieldReason` it needs the same example again."""
    config = memory.as_settings(settings)
    learner = LearnerState(
        config, memory.as_state(state), table, normalizers, interactions, queue, signals, scratch
    )
    window = as_window(doubles)
    if window.stage == IDLE:
        if window.stopping:
            return YieldReason.STOP.value
        needed = _measure(learner, window, words, words_left)
        needed += _areas(window, max(config.classes, 1)).plan
        if needed > window.room:
            memory.as_batch(batch).wanted = needed
            return YieldReason.WINDOW_ROOM.value
        _plan_updates(learner, doubles)
        window.stage = PLANNED
        if window.updates:
            return YieldReason.EXCHANGE.value
    if window.stage == PLANNED:
        _predict_parts(learner, doubles, words, line)
        window.stage = PREDICTED
        window.finished = 0
        return YieldReason.EXCHANGE.value
    _finish(learner, doubles, as_example(words), slots, count, is_held(config, line))
    if window.finished == window.examples:
        window.stage = IDLE
    return 0
