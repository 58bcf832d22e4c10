"""One example under `--ftrl`, `--coin`, `--lrq` or `--lrqfa`: predict it, then learn from it."""

from typing import Any

from mptrain.online.kernels import memory
from mptrain.online.kernels.factors import (
    Listed,
    fix_factors,
    forget_namespaces,
    locate_namespaces,
    slot_floats,
)
from mptrain.online.kernels.ftrl import coin_bets, coin_predict, coin_update, ftrl_update
from mptrain.online.kernels.listing import HUGE
from mptrain.online.kernels.losses import has_loss, slope_of
from mptrain.online.kernels.memory import LearnerState, as_example, f32, f64, floats, i64
from mptrain.online.kernels.products import adapt_merged, list_products, merging_pays, room_needed
from mptrain.online.kernels.scoring import admit, is_held, record_results, set_score
from mptrain.online.kernels.update import (
    sensitivity_of,
    squared_slope_of,
    target_of,
    update_of,
    widen_range,
)
from mptrain.online.kernels.weights import ADAPT, PREDICT, STEP, fold_if_due, slot_loop
from mptrain.online.layout import COIN, FTRL, GRADIENT_DESCENT, EventCode, YieldReason
from mptrain.runtime.jit import Bytes, Doubles, Floats, Ints, Longs, inline, kernel, prefetch

LINE_FLOATS = 16
# Keeps the mean norm of --coin above 0.
SMALL_NORM = 1e-6


@inline
def _clamped(state: Any, raw: Any) -> float:
    return min(max(f64(raw), state.low), state.high) if raw == raw else 0.0


@inline
def _has_huge_value(settings: Any, slots: Ints, count: int) -> bool:
    values = floats(slots + settings.capacity)
    huge = False
    for index in range(count):
        huge |= not abs(values[index]) < HUGE
    return huge


@kernel
def _visit(
    learner: LearnerState,
    listed: Listed,
    ahead: Ints,
    number: int,
    side: int,
    target: float,
    learns: bool,
) -> Any:
    """Predict the class with this number, and perhaps update it. Returns the raw prediction."""
    settings = learner.settings
    state = learner.state
    example = as_example(listed.words)
    offset = number * settings.class_slots
    table = learner.table + slot_floats(settings) * offset
    slots = listed.slots
    count = listed.features
    merged = False
    overflow = False
    if settings.pairs:
        fix_factors(learner, listed, offset, side, learns)
        usual = settings.adaptive > 0 and settings.normalized > 0 and settings.power == 0.5
        if not settings.crosses_factors:
            merged = not learns or (usual and merging_pays(learner, listed, side))
        table = learner.table
        slots = memory.feature_list(settings, learner.scratch, 2)
        count = list_products(learner, listed, offset, side, merged)
        overflow = learns and _has_huge_value(settings, slots, count)
    if settings.rule == COIN:
        total = coin_predict(settings, table, slots, count)
    else:
        total = slot_loop(settings, table, slots, count, ahead, i64(PREDICT), f32(state.gravity))[0]
    raw = (total + example.initial) * f32(state.contraction)
    importance = f64(example.importance)
    score = _clamped(state, raw)
    learns = learns and not overflow
    if learns and settings.rule == COIN:
        bets, norm = coin_bets(settings, table, slots, count, ahead)
        learner.normalizers[0] += importance * norm
        learner.normalizers[1] += importance
        mean_norm = f32((learner.normalizers[0] + SMALL_NORM) / learner.normalizers[1])
        slope = importance * slope_of(settings, _clamped(state, bets / mean_norm), target)
        raw = bets / mean_norm if settings.binary else raw
        overflow = coin_update(settings, table, slots, count, f32(slope), mean_norm)
    elif learns and settings.rule == FTRL:
        slope = importance * slope_of(settings, score, target)
        overflow = ftrl_update(settings, table, slots, count, ahead, f32(slope))
    elif learns and has_loss(settings, score, target):
        slope = slope_of(settings, score, target)
        squared_slope = squared_slope_of(slope, importance)
        sensitivity = 1.0
        if squared_slope > 0:
            unmerged = listed.features if merged else count
            sums = slot_loop(settings, table, slots, unmerged, ahead, i64(ADAPT), squared_slope)
            if merged:
                more = adapt_merged(learner, listed, offset, side, squared_slope)
                sums = (sums[0] + more[0], sums[1] + more[1])
            sensitivity = sensitivity_of(learner, number, importance, sums)
        update = f32(update_of(learner, score, target, importance, slope, sensitivity))
        overflow = slot_loop(settings, table, slots, count, ahead, i64(STEP), update)[0] > 0
        fold_if_due(learner)
    if overflow:
        example.learn_event = EventCode.OVERFLOW.value
    return raw


@inline
def _learn(learner: LearnerState, listed: Listed, ahead: Ints, held: bool) -> None:
    settings = learner.settings
    state = learner.state
    example = as_example(listed.words)
    label, trains = admit(learner, example, held)
    # Vowpal Wabbit prints the prediction that the first update starts from, with the range widened
    # for it, under gradient descent and under --binary. Otherwise it predicts beforehand.
    from_update = (
        settings.rule == GRADIENT_DESCENT or settings.binary > 0
    ) and not settings.classes
    if trains and from_update:
        widen_range(learner, label)
    low = state.low
    high = state.high
    # It also updates the classes with an importance of 0, which draws factors and moves bets.
    learns = trains and (example.importance > 0 or settings.classes > 0)
    # For a linear model of one class the two are the same sum, which is then made once.
    apart = not learns or (not from_update and (settings.classes > 0 or settings.pairs > 0))
    for number in range(max(settings.classes, 1) if apart else 0):
        raw = _visit(learner, listed, ahead, number, i64(0), label, not apart)
        set_score(learner, example, number, raw, low, high)
    for number in range(max(settings.classes, 1) if learns else 0):
        target = target_of(settings, number, label)
        widen_range(learner, target)
        for turn in range(2 if settings.pairs else 1):
            raw = _visit(learner, listed, ahead, number, (state.lines + turn) & 1, target, learns)
            if turn == 0 and not apart:
                set_score(learner, example, number, raw, low, high)
    if trains and not settings.classes:
        widen_range(learner, label)
    if trains:
        state.time += example.importance
    record_results(learner, example, listed.features, label)


@kernel
def learn_variant(
    settings: Bytes,
    state: Bytes,
    table: Floats,
    normalizers: Doubles,
    interactions: Ints,
    queue: Ints,
    signals: Longs,
    scratch: Ints,
    pairs: Ints,
    batch: Bytes,
    words: Ints,
    words_left: int,
    line: int,
    slots: Ints,
    count: int,
    ahead: Ints,
) -> int:
    """Learn the example at `words`, in place of `learn_linear`. Returns a `YieldReason`."""
    config = memory.as_settings(settings)
    learner = LearnerState(
        config, memory.as_state(state), table, normalizers, interactions, queue, signals, scratch
    )
    listed = Listed(words, slots, count, pairs)
    needed = 0
    if config.pairs:
        locate_namespaces(learner, words)
        for side in range(2):
            needed = max(needed, room_needed(learner, listed, side))
        stride = slot_floats(config)
        for start in range(0, stride * config.class_slots, LINE_FLOATS):
            for index in range(count):
                prefetch(table + (stride * ahead[index] + start), 2)
    fits = needed <= config.capacity
    if fits:
        _learn(learner, listed, ahead, is_held(config, line))
        memory.as_batch(batch).work += 2 * needed * max(config.classes, 1)
    else:
        memory.as_batch(batch).wanted = needed
    forget_namespaces(learner)
    return 0 if fits else YieldReason.FEATURE_ROOM.value
