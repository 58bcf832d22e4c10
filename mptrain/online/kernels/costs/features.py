"""Each action's features, with those of the shared line, side by side in one list.

They are in Vowpal Wabbit's order, so that scores that tie there also tie here: the action's
namespaces, the constant, the shared line's other namespaces, then the products.
"""

from typing import Any

import numpy as np

from mptrain.online.costs.layout import ACTION_NUMBERS, CLASS_NUMBERS
from mptrain.online.kernels.costs.events import Event, action_at, entries_of
from mptrain.online.kernels.expand import (
    CONSTANT,
    HUGE,
    NGRAM_FACTOR,
    interact,
    interaction_features,
    with_ngrams,
)
from mptrain.online.kernels.memory import (
    LearnerState,
    as_example,
    as_scratch,
    floats,
    i64,
    run_namespace,
    run_size,
)
from mptrain.online.layout import EXAMPLE_WORDS, UNSEEN_NAMESPACE, EventCode
from mptrain.runtime.jit import Ints, inline, kernel

HUGE_BITS = HUGE.view(np.int32)


@inline
def _first_run(words: Ints) -> int:
    entries = entries_of(words)
    return EXAMPLE_WORDS + (1 + 2 * entries if entries else 0)


@inline
def _measure(settings: Any, tables: Any, words: Ints, known: int) -> int:
    """Add a line's features to `sizes`, and its new indices to the `known` ones in `order`."""
    run = _first_run(words)
    while run < as_example(words).tag_start:
        index = run_namespace(words[run])
        size = run_size(words[run])
        if not settings.dropped[index]:
            if tables.sizes[index] == 0 and tables.lengths[index] == 0:
                tables.order[known] = index
                known += 1
            tables.lengths[index] += size
        run += 1 + 2 * size
    for rank in range(known):
        index = run_namespace(tables.order[rank])
        tables.sizes[index] += with_ngrams(i64(tables.lengths[index]), i64(settings.ngrams[index]))
        tables.lengths[index] = 0
    return known


@inline
def _copy(settings: Any, tables: Any, words: Ints, known: int, keys: Ints) -> None:
    """Append a line's features and n-grams to the `sizes` that each index already has."""
    values = floats(keys + settings.capacity)
    run = _first_run(words)
    while run < as_example(words).tag_start:
        index = run_namespace(words[run])
        size = run_size(words[run])
        if not settings.dropped[index]:
            at = tables.starts[index] + tables.sizes[index] + tables.lengths[index]
            for feature in range(size):
                keys[at + feature] = words[run + 1 + 2 * feature]
                values[at + feature] = floats(words)[run + 2 + 2 * feature]
            tables.lengths[index] += size
        run += 1 + 2 * size
    for rank in range(known):
        index = run_namespace(tables.order[rank])
        first = i64(tables.starts[index] + tables.sizes[index])
        size = i64(tables.lengths[index])
        shorter = first
        at = first + size
        for length in range(1, min(size, i64(settings.ngrams[index]))):
            for feature in range(size - length):
                following = keys[first + feature + length]
                keys[at + feature] = keys[shorter + feature] * NGRAM_FACTOR + following
                values[at + feature] = 1
            shorter = at
            at = at + size - length
        tables.sizes[index] += at - first
        tables.lengths[index] = 0


@inline
def _list_action(learner: LearnerState, event: Event, action: Any, start: int) -> int:
    """List an action's hashes from `start` on, if they fit. Returns as `list_features` does."""
    settings = learner.settings
    policy = event.policy
    tables = as_scratch(learner.scratch)
    keys = event.slots
    values = floats(keys + settings.capacity)
    parts = 2 if policy.shared >= 0 else 1
    known = 0
    own = 0
    for part in range(parts):
        line = policy.shared if part else action.line
        known = _measure(settings, tables, event.lines + line, known)
        own = own if part else known
    constant = start
    count = start
    unseen = 0
    for rank in range(known):
        index = run_namespace(tables.order[rank])
        unseen = UNSEEN_NAMESPACE + index if settings.unseen[index] else unseen
        tables.starts[index] = count if rank < own else count + settings.constant
        count += tables.sizes[index]
        constant = count if rank < own else constant
    count += settings.constant
    products = interaction_features(learner.interactions, tables.sizes)
    end = unseen or i64(min(count + products, UNSEEN_NAMESPACE - 1.0))
    for rank in range(known):
        tables.sizes[run_namespace(tables.order[rank])] = 0
    if end > settings.capacity:
        return end
    for part in range(parts):
        _copy(settings, tables, event.lines + (policy.shared if part else action.line), known, keys)
    if settings.constant:
        keys[constant] = CONSTANT
        values[constant] = 1
    if policy.form == ACTION_NUMBERS:
        # Under --cb, an action's number takes the place of the lowest bits of each hash.
        high_bits = np.int32(-1 << policy.action_bits)
        number = action.number
        for at in range(start, count):
            keys[at] = (keys[at] & high_bits) + number
    interactions = learner.interactions
    while interactions[0]:
        count = interact(interactions + 1, i64(interactions[0]), tables, keys, values, count)
        interactions = interactions + (interactions[0] + 1)
    for rank in range(known):
        tables.sizes[run_namespace(tables.order[rank])] = 0
    return end


@kernel
def list_features(learner: LearnerState, event: Event) -> int:
    """List the slots and values of all actions, and return their count.

    The list is useless if that exceeds the capacity. It is UNSEEN_NAMESPACE plus the index for a
    namespace that wildcards have not been expanded to yet.
    """
    settings = learner.settings
    policy = event.policy
    start = 0
    end = 0
    for place in range(policy.actions):
        action = action_at(event, place)
        # The classes of --csoaa have the same features, and neighbouring slots for each.
        if place == 0 or policy.form != CLASS_NUMBERS:
            start = end
            end = _list_action(learner, event, action, start)
        if end >= UNSEEN_NAMESPACE - 1:
            return end
        action.start = start
        action.count = end - start
    slots = event.slots
    bits = slots + settings.capacity
    shift = settings.shift & 31
    mask = np.int32(settings.mask)
    # Without their signs, floats are in the order of their bits, with NaN last.
    most = np.int32(0)
    for at in range(end if end <= settings.capacity else 0):
        slots[at] = np.int32(slots[at] << shift) & mask
        most = max(most, np.int32(bits[at] & (2**31 - 1)))
    policy.overflow = EventCode.HUGE.value if most >= HUGE_BITS else 0
    return end
