"""Each action's features, with those of the shared line, side by side in one list.

They are in Vowpal Wabbit's order, so that scores that tie there also tie here: the action's
namespaces, the constant, the shared line's other namespaces, then the products. The shared line is
listed once, at the start, and `firsts` and `lengths` of the scratch say where its indices are.
"""

from typing import Any

import numpy as np

from mptrain.online.costs.layout import ACTION_NUMBERS, CLASS_NUMBERS
from mptrain.online.kernels.costs.events import Event, action_at, entries_of
from mptrain.online.kernels.expand import (
    CONSTANT,
    append_ngrams,
    complete,
    copy_run,
    event_of,
    interaction_features,
    with_ngrams,
)
from mptrain.online.kernels.groups import GROUP
from mptrain.online.kernels.listing import cross_group
from mptrain.online.kernels.memory import (
    LearnerState,
    as_example,
    as_scratch,
    f32,
    floats,
    i64,
    run_namespace,
    run_size,
)
from mptrain.online.layout import EXAMPLE_WORDS, SLOT_FLOATS, UNSEEN_NAMESPACE
from mptrain.runtime.jit import Floats, Ints, inline, kernel, prefetch


@inline
def _runs(words: Ints) -> tuple[int, int]:
    """Return where the runs of a line's features start and end."""
    entries = entries_of(words)
    return EXAMPLE_WORDS + (1 + 2 * entries if entries else 0), i64(as_example(words).tag_start)


@inline
def _clear(by_index: Any, words: Ints) -> None:
    run, end = _runs(words)
    while run < end:
        by_index[run_namespace(words[run])] = 0
        run += 1 + 2 * run_size(words[run])


@inline
def _append_shared(settings: Any, tables: Any, index: int, slots: Ints, count: int) -> int:
    values = floats(slots + settings.capacity)
    first = i64(tables.firsts[index])
    size = i64(tables.lengths[index])
    for at in range(0, size, GROUP):
        cross_group(slots, values, first + at, count + at, np.int32(0), f32(1))
    return count + size


@kernel
def _list_line(learner: LearnerState, event: Event, words: Ints, count: int) -> int:
    """List each of a line's indices from `count` on: features, n-grams, then the shared line's.

    Returns the new count, or else as `list_features` does.
    """
    settings = learner.settings
    tables = as_scratch(learner.scratch)
    slots = event.slots
    first, end = _runs(words)
    while first < end:
        index = run_namespace(words[first])
        if not (settings.dropped[index] or tables.sizes[index]):
            if settings.unseen[index]:
                return UNSEEN_NAMESPACE + index
            start = count
            run = first
            while run < end:
                size = run_size(words[run])
                if run_namespace(words[run]) == index:
                    if count + size + GROUP <= settings.capacity:
                        pairs = words + (run + 1)
                        event.policy.is_extreme |= copy_run(settings, pairs, size, slots + count)
                    count += size
                run += 1 + 2 * size
            longest = i64(settings.ngrams[index])
            whole = start + with_ngrams(count - start, longest) if longest > 1 else count
            if whole + tables.lengths[index] + GROUP > settings.capacity:
                return whole + tables.lengths[index] + GROUP
            if longest > 1:
                append_ngrams(settings, slots + start, count - start, longest)
            count = _append_shared(settings, tables, index, slots, whole)
            tables.starts[index] = start
            tables.sizes[index] = count - start
        first += 1 + 2 * run_size(words[first])
    return count


@inline
def _append_constant(settings: Any, slots: Ints, count: int) -> int:
    slots[count] = (CONSTANT << settings.shift) & settings.mask
    floats(slots + settings.capacity)[count] = 1
    return count + settings.constant


@inline
def _list_rest(learner: LearnerState, event: Event, shared: Ints, action: Any, count: int) -> int:
    """Append what follows an action's own namespaces. There must be room for all but products."""
    settings = learner.settings
    policy = event.policy
    tables = as_scratch(learner.scratch)
    slots = event.slots
    if policy.form != ACTION_NUMBERS:
        count = _append_constant(settings, slots, count)
    run, end = _runs(shared)
    while run < end:
        index = run_namespace(shared[run])
        if not tables.sizes[index]:
            tables.starts[index] = count
            tables.sizes[index] = tables.lengths[index]
            count = _append_shared(settings, tables, index, slots, count)
        run += 1 + 2 * run_size(shared[run])
    if policy.form == ACTION_NUMBERS:
        count = _append_constant(settings, slots, count)
        # An action's number takes the place of the lowest bits of each hash.
        high_bits = np.int32(-1 << (policy.action_bits + settings.shift))
        low_bits = np.int32((action.number << settings.shift) & settings.mask)
        for at in range(action.start, count):
            slots[at] = slots[at] & high_bits | low_bits
    if not learner.interactions[0]:
        return count
    products = interaction_features(learner.interactions, tables.sizes)
    whole = i64(min(count + products, UNSEEN_NAMESPACE - 1.0))
    if whole <= settings.capacity:
        policy.is_extreme |= complete(settings, learner.interactions, tables, slots, count, count)
    return whole


@inline
def _fetch(table: Floats, slots: Ints, count: int) -> None:
    """Ask for an action's weights, which then arrive while the next action is listed."""
    for at in range(0, count, 2):
        prefetch(table + SLOT_FLOATS * slots[at], 2)
        prefetch(table + SLOT_FLOATS * slots[at + 1], 2)


@kernel
def list_features(learner: LearnerState, event: Event) -> int:
    """List the slots and values of all actions, and return the room that they take.

    If that exceeds the capacity, the list is useless and may need still more. It is
    UNSEEN_NAMESPACE plus the index for a namespace that wildcards have not been expanded to yet.
    """
    settings = learner.settings
    policy = event.policy
    tables = as_scratch(learner.scratch)
    # Under --cb the one line is every action's shared line.
    is_numbered = policy.form == ACTION_NUMBERS
    shared = event.lines if is_numbered or policy.shared >= 0 else event.summary
    policy.is_extreme = 0
    count = _list_line(learner, event, shared, i64(0))
    shared_size = count
    run, end = _runs(shared)
    while run < end:
        index = run_namespace(shared[run])
        tables.firsts[index] = tables.starts[index]
        tables.lengths[index] = tables.sizes[index]
        run += 1 + 2 * run_size(shared[run])
    _clear(tables.sizes, shared)
    for place in range(policy.actions):
        action = action_at(event, place)
        if count > settings.capacity:
            break
        if place and policy.form == CLASS_NUMBERS:  # The classes have neighbouring slots.
            action.start = 0
            action.count = count
            continue
        action.start = count
        own = event.summary if is_numbered else event.lines + action.line
        count = count if is_numbered else _list_line(learner, event, own, count)
        if count + shared_size + 2 * GROUP <= settings.capacity:
            count = _list_rest(learner, event, shared, action, count)
        elif count < UNSEEN_NAMESPACE:
            count += shared_size + 2 * GROUP
        action.count = count - action.start
        if count < settings.capacity:
            _fetch(learner.table, event.slots + action.start, i64(action.count))
        _clear(tables.sizes, own)
        _clear(tables.sizes, shared)
    _clear(tables.lengths, shared)
    if policy.is_extreme and count <= settings.capacity:
        policy.warning = event_of(floats(event.slots + settings.capacity), count)
    as_example(event.summary).features = min(count - shared_size, settings.capacity)
    return count
