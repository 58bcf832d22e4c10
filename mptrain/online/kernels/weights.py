"""The loops over an example's slots, and how a wide example's shards are shared out.

A wide example is sorted by shard. Worker 0 posts each loop; every worker takes the shards that it
owns, and worker 0 also any that their owner is too busy for. Partial sums are added in shard
order, so it changes no bit who does what.
"""

import math
from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.adaptive import adapt_group, new_sums, totals_of
from mptrain.online.kernels.groups import GROUP, all_differ, distinct_slots
from mptrain.online.kernels.listing import TINY
from mptrain.online.kernels.memory import LearnerState, as_scratch, f32, feature_list, floats, i64
from mptrain.online.layout import (
    GRADIENTS,
    RATE,
    REQUEST_AT,
    SCALE,
    SHARD_WORDS,
    SHARDS,
    SHARDS_AT,
    SLOT_FLOATS,
    WEIGHT,
)
from mptrain.runtime.barrier import fetch_add, load_acquire, store_release, wait_for
from mptrain.runtime.jit import Floats, Ints, cast_pointer, inline, kernel, prefetch

ZERO = f32(0)
ONE = f32(1)
SMALLEST = np.finfo(f32).tiny
LARGEST = np.finfo(f32).max
PREDICT, ADAPT, DRY_RUN, STEP, ADAPTED_STEP = range(5)
# After the usual ADAPT, no value times its rate is over 1/√SMALLEST. A smaller update than this
# then moves a weight by less than LARGEST's last place, so it cannot overflow.
SAFE_UPDATE = f32(1e10)
# In a shorter list than this, STEP's requests for the next example's slots would come too late.
LONG_LIST = 128
OPEN, DONE, SUMS = range(3)


@inline
def _shrunk(weight: Any, gravity: Any) -> Any:
    return f32(math.copysign(max(abs(weight) - gravity, ZERO), weight))


@inline
def _adapt(
    settings: Any,
    table: Floats,
    slots: Ints,
    values: Floats,
    count: int,
    squared_slope: Any,
    store: bool,
) -> tuple[Any, Any]:
    """Update each slot's accumulators and rate; return the sums of x²·rate and of (x/scale)²."""
    adaptive = settings.adaptive > 0
    normalized = settings.normalized > 0
    roots = settings.power == 0.5
    power = f32(-settings.power)
    exponent = f32(2 * settings.exponent)
    sensitivity = ZERO
    norm = ZERO
    for index in range(count):
        slot = table + SLOT_FLOATS * slots[index]
        size = max(abs(values[index]), TINY)
        square = size * size
        rate = ONE
        if adaptive:
            gradients = min(max(slot[GRADIENTS] + squared_slope * square, SMALLEST), LARGEST)
            rate = ONE / f32(math.sqrt(gradients)) if roots else f32(gradients**power)
            if store:
                slot[GRADIENTS] = gradients
        if normalized:
            scale = slot[SCALE]
            if size > scale:
                if store:
                    if scale > 0:
                        factor = f32((size / scale) ** exponent)
                        slot[WEIGHT] *= min(factor, ONE)
                    slot[SCALE] = size
                scale = size
            inverse = ONE / scale
            norm += (size * inverse) * (size * inverse)
            if roots:
                rate *= inverse if adaptive else inverse * inverse
            else:
                rate *= f32(scale**exponent)
        rate = min(rate, LARGEST)
        if store:
            slot[RATE] = rate
        sensitivity += square * rate
    return sensitivity, norm


@inline
def _fetch(table: Floats, ahead: Ints, index: int) -> None:
    prefetch(table + SLOT_FLOATS * ahead[index], 2)


@inline
def _fetch_half_group(table: Floats, ahead: Ints) -> None:
    _fetch(table, ahead, 0)
    _fetch(table, ahead, 1)
    _fetch(table, ahead, 2)
    _fetch(table, ahead, 3)


@inline
def _term(table: Floats, slots: Ints, values: Floats, index: int) -> Any:
    return values[index] * table[SLOT_FLOATS * slots[index] + WEIGHT]


@inline
def _predict(table: Floats, slots: Ints, values: Floats, count: int, ahead: Ints) -> Any:
    total = ZERO
    whole = count & -4
    for at in range(0, whole, 4):
        _fetch(table, ahead, at >> 2)
        total += _term(table, slots, values, at)
        total += _term(table, slots, values, at + 1)
        total += _term(table, slots, values, at + 2)
        total += _term(table, slots, values, at + 3)
    for at in range(whole, count):
        total += _term(table, slots, values, at)
    return total


@inline
def _stepped(slot: Floats, value: Any, update: Any) -> Any:
    return slot[WEIGHT] + update * (value * slot[RATE])


@inline
def _move(table: Floats, slots: Ints, values: Floats, index: int, update: Any) -> None:
    slot = table + SLOT_FLOATS * slots[index]
    slot[WEIGHT] = _stepped(slot, values[index], update)


@inline
def _step_unchecked(
    table: Floats, slots: Ints, values: Floats, count: int, ahead: Ints, update: Any
) -> None:
    whole = count & -4
    for at in range(0, whole, 4):
        _fetch(table, ahead, at >> 2)
        _move(table, slots, values, at, update)
        _move(table, slots, values, at + 1, update)
        _move(table, slots, values, at + 2, update)
        _move(table, slots, values, at + 3, update)
    for at in range(whole, count):
        _move(table, slots, values, at, update)


@inline
def _step_while_finite(
    table: Floats, slots: Ints, values: Floats, start: int, count: int, update: Any
) -> int:
    for index in range(start, count):
        slot = table + SLOT_FLOATS * slots[index]
        weight = _stepped(slot, values[index], update)
        if not abs(weight) <= LARGEST:
            return index
        slot[WEIGHT] = weight
    return count


@kernel
def _step(table: Floats, slots: Ints, values: Floats, count: int, update: Any) -> bool:
    """Step the weights. Returns whether one would have overflowed; that one stays as it was."""
    overflow = False
    index = 0
    while index < count:
        index = _step_while_finite(table, slots, values, index, count, update)
        overflow |= index < count
        index += 1
    return overflow


@kernel
def _adapt_usual(
    table: Floats, slots: Ints, values: Floats, count: int, ahead: Ints, amount: Any
) -> tuple[Any, Any]:
    sums = new_sums()
    at = 0
    while at < count:
        # Whole groups have a loop of their own, in which the size is a constant.
        while at + GROUP <= count and all_differ(slots + at):
            _fetch_half_group(table, ahead + (at >> 1))
            adapt_group(table, slots + at, values + at, GROUP, amount, sums)
            at += GROUP
        if at < count:
            _fetch_half_group(table, ahead + (at >> 1))
            size = distinct_slots(slots + at, count - at)
            adapt_group(table, slots + at, values + at, size, amount, sums)
            at += size
    return totals_of(sums)


@kernel
def slot_loop(
    settings: Any, table: Floats, slots: Ints, count: int, ahead: Ints, phase: int, amount: Any
) -> tuple[Any, Any]:
    """Run one phase over a list of slots, and return its two sums.

    `amount` is the gravity to PREDICT, h·d² to ADAPT or DRY_RUN, the update to STEP.
    ADAPTED_STEP is a STEP straight after an ADAPT of the same list.

    Memory answers only so many requests at a time, so the loops share them out. Of the next
    example's slots, PREDICT asks for a quarter, ADAPT for half, and STEP for the last quarter.
    """
    values = floats(slots + settings.capacity)
    quarter = count >> 2
    usual = settings.adaptive and settings.normalized and settings.power == 0.5
    if phase == ADAPTED_STEP and usual and abs(amount) < SAFE_UPDATE and not settings.hogwild:
        _step_unchecked(table, slots, values, count, ahead + (count - quarter), amount)
        return ZERO, ZERO
    if phase >= STEP:
        overflow = _step(table, slots, values, count, amount)
        return ONE if overflow else ZERO, ZERO
    if phase == ADAPT and usual:
        sums = _adapt_usual(table, slots, values, count, ahead + quarter, amount)
        if count < LONG_LIST or settings.hogwild:
            for index in range(3 * quarter, count):
                _fetch(table, ahead, index)
        return sums
    # Where those loops will not all run, this one asks for the rest.
    if (phase == PREDICT and not settings.training) or phase == ADAPT:
        for index in range(quarter, count):
            _fetch(table, ahead, index)
    if phase != PREDICT:
        store = phase == ADAPT
        return _adapt(settings, table, slots, values, count, amount, store)
    if amount == 0:
        return _predict(table, slots, values, count, ahead), ZERO
    total = ZERO
    for index in range(count):
        total += values[index] * _shrunk(table[SLOT_FLOATS * slots[index] + WEIGHT], amount)
    return total, ZERO


@inline
def _shard_of(slot: int, shift: int) -> int:
    return i64(np.uint64(slot >> shift) % np.uint64(SHARDS))


@inline
def sort_by_shard(learner: LearnerState, slots: Ints, count: int) -> Ints:
    """Return the list to learn from. A wide one is sorted by shard, in a stable order."""
    settings = learner.settings
    if count < settings.shard_features:
        return slots
    bounds = as_scratch(learner.scratch).bounds
    capacity = settings.capacity
    # Neighbouring slots share cache lines, so they stay with one owner.
    shift = settings.shift + 3
    target = feature_list(settings, learner.scratch, 2)
    for shard in range(SHARDS + 1):
        bounds[shard] = 0
    for index in range(count):
        bounds[1 + _shard_of(slots[index], shift)] += 1
    start = 0
    for shard in range(1, SHARDS + 1):
        size = bounds[shard]
        bounds[shard] = start
        start += size
    for index in range(count):
        shard = 1 + _shard_of(slots[index], shift)
        at = bounds[shard]
        target[at] = slots[index]
        target[capacity + at] = slots[capacity + index]
        bounds[shard] = at + 1
    if not learner.signals[layout.WIDE]:
        learner.signals[layout.WIDE] = 1
    return target


@kernel
def run_shard(learner: LearnerState, shard: int) -> bool:
    """Do the posted loop on a shard, unless somebody has taken it."""
    mailbox = learner.signals + (SHARDS_AT + shard * SHARD_WORDS)
    if load_acquire(mailbox + OPEN) <= 0 or fetch_add(mailbox + OPEN, -1) != 1:
        return False
    request = learner.signals + REQUEST_AT
    bounds = as_scratch(learner.scratch).bounds
    slots = feature_list(learner.settings, learner.scratch, 2) + bounds[shard]
    count = bounds[shard + 1] - bounds[shard]
    amount = cast_pointer(request + 2, f32)[0]
    sums = cast_pointer(mailbox + SUMS, f32)
    table = learner.table + SLOT_FLOATS * request[1]
    sums[0], sums[1] = slot_loop(learner.settings, table, slots, count, slots, request[0], amount)
    store_release(mailbox + DONE, 1)
    return True


@kernel
def _sharded(learner: LearnerState, phase: int, offset: int, amount: Any) -> tuple[Any, Any]:
    request = learner.signals + REQUEST_AT
    mailboxes = learner.signals + SHARDS_AT
    request[0] = phase
    request[1] = offset
    cast_pointer(request + 2, f32)[0] = amount
    for shard in range(SHARDS):
        mailboxes[shard * SHARD_WORDS + DONE] = 0
        store_release(mailboxes + (shard * SHARD_WORDS + OPEN), 1)
    for shard in range(SHARDS):
        run_shard(learner, shard)
    first = ZERO
    second = ZERO
    for shard in range(SHARDS):
        wait_for(mailboxes + (shard * SHARD_WORDS + DONE), i64(1))
        sums = cast_pointer(mailboxes + (shard * SHARD_WORDS + SUMS), f32)
        first = first + sums[0]
        second = second + sums[1]
    return first, second


@inline
def over_slots(
    learner: LearnerState,
    phase: int,
    offset: int,
    slots: Ints,
    count: int,
    ahead: Ints,
    amount: float,
) -> tuple[Any, Any]:
    """Run one loop over a list from `sort_by_shard`, for the class at `offset`.

    Cast a constant with `i64`, or numba compiles this again for each.
    """
    if count >= learner.settings.shard_features:
        return _sharded(learner, phase, offset, f32(amount))
    table = learner.table + SLOT_FLOATS * offset
    return slot_loop(learner.settings, table, slots, count, ahead, phase, f32(amount))


@inline
def fold_if_due(learner: LearnerState) -> None:
    """Move the regulariser into the weights, before it loses its precision."""
    state = learner.state
    if state.contraction >= 1e-9 and state.gravity <= 1000:
        return
    contraction = f32(state.contraction)
    gravity = f32(state.gravity)
    for slot in range(learner.settings.table_slots):
        weight = contraction * _shrunk(learner.table[SLOT_FLOATS * slot], gravity)
        learner.table[SLOT_FLOATS * slot] = weight if abs(weight) <= LARGEST else ZERO
    state.contraction = 1
    state.gravity = 0
