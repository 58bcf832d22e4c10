"""An example's runs to the flat list that is learned: features, n-grams, constant, products."""

from typing import Any

import numpy as np

from mptrain.online.kernels.groups import GROUP, cross_group
from mptrain.online.kernels.memory import (
    as_example,
    as_scratch,
    as_settings,
    f32,
    feature_list,
    floats,
    i64,
    run_namespace,
    run_size,
)
from mptrain.online.layout import EXAMPLE_WORDS, UNLABELED, UNSEEN_NAMESPACE, EventCode
from mptrain.runtime.jit import Bytes, Ints, Longs, given, inline, kernel

CONSTANT = 11650396
NGRAM_FACTOR = 27942141
FNV_PRIME = 16777619
# Between these, a value's square is a normal float32.
TINY = f32(1.084202e-19)
HUGE = f32(1.8e19)
TINY_BITS = TINY.view(np.int32)
HUGE_BITS = HUGE.view(np.int32)
UNSIGNED = 2**31 - 1


@inline
def with_ngrams(size: int, longest: int) -> int:
    lengths = min(size, longest)
    return lengths * size - lengths * (lengths - 1) // 2


@inline
def interaction_features(interactions: Ints, sizes: Any) -> float:
    """Return the number of products.

    `interactions` has each one's length and then its terms, and a last length of 0."""
    total = 0.0
    while interactions[0]:
        product = 1.0
        repeats = 0
        for term in range(1, interactions[0] + 1):
            repeats = (
                repeats + 1 if term > 1 and interactions[term] == interactions[term - 1] else 0
            )
            product *= sizes[interactions[term]] + repeats
            if repeats:
                product /= repeats + 1
        total += product
        interactions = interactions + (interactions[0] + 1)
    return total


@inline
def _cross(
    keys: Ints, values: Any, source: int, size: int, target: int, key: Any, value: Any
) -> None:
    """Write at `target` the products of one feature with the `size` features at `source`."""
    if size < GROUP:
        for index in range(size & (GROUP - 1)):  # The mask shows LLVM that the loop is short.
            keys[target + index] = key ^ keys[source + index]
            values[target + index] = value * values[source + index]
        return
    last = size - GROUP
    for index in range(0, last, GROUP):
        cross_group(keys, values, source + index, target + index, key, value)
    # The last group may overlap the one before it.
    cross_group(keys, values, source + last, target + last, key, value)


@inline
def interact(terms: Ints, length: int, scratch: Any, keys: Ints, values: Any, count: int) -> int:
    """Append one interaction of two or more terms, which are nested loops.

    Those outside the last two keep their places in `scratch`, and `level` is the one to step.
    """
    places = scratch.places
    starts = scratch.starts
    sizes = scratch.sizes
    for term in range(length):
        places[term] = 0
        if sizes[terms[term]] == 0:
            return count
    outer = length - 2
    middle_start = i64(starts[terms[outer]])
    inner_start = i64(starts[terms[outer + 1]])
    inner_size = i64(sizes[terms[outer + 1]])
    repeats = terms[outer] == terms[outer + 1]
    level = 0
    while level >= 0:
        for term in range(level + 1, outer + 1):
            places[term] = places[term - 1] if terms[term] == terms[term - 1] else 0
        outer_key = np.int32(0)
        outer_value = f32(1)
        for term in range(outer):
            at = starts[terms[term]] + places[term]
            outer_key = np.int32((outer_key ^ keys[at]) * FNV_PRIME)
            outer_value = outer_value * values[at]
        for place in range(places[outer], sizes[terms[outer]]):
            key = np.int32((outer_key ^ keys[middle_start + place]) * FNV_PRIME)
            value = outer_value * values[middle_start + place]
            skipped = place if repeats else 0
            _cross(keys, values, inner_start + skipped, inner_size - skipped, count, key, value)
            count += inner_size - skipped
        level = outer - 1
        while level >= 0 and places[level] + 1 == sizes[terms[level]]:
            level -= 1
        if level >= 0:
            places[level] += 1
    return count


@inline
def _gather(
    settings: Any, words: Ints, scratch: Any, namespace_count: int, keys: Ints, values: Any
) -> int:
    """Copy each namespace index's runs side by side, followed by its n-grams."""
    starts = scratch.starts
    sizes = scratch.sizes
    count = 0
    for rank in range(namespace_count):
        namespace_index = scratch.order[rank]
        starts[namespace_index] = count
        count += sizes[namespace_index]
        sizes[namespace_index] = 0
    run = EXAMPLE_WORDS
    while run < as_example(words).tag_start:
        namespace_index = run_namespace(words[run])
        size = run_size(words[run])
        if not settings.dropped[namespace_index]:
            at = starts[namespace_index] + sizes[namespace_index]
            for index in range(size):
                keys[at + index] = words[run + 1 + 2 * index]
                values[at + index] = floats(words)[run + 2 + 2 * index]
            sizes[namespace_index] += size
        run += 1 + 2 * size
    for rank in range(namespace_count):
        namespace_index = scratch.order[rank]
        first = i64(starts[namespace_index])
        size = i64(sizes[namespace_index])
        shorter = first
        at = first + size
        for length in range(1, min(size, i64(settings.ngrams[namespace_index]))):
            for index in range(size - length):
                keys[at + index] = (
                    keys[shorter + index] * NGRAM_FACTOR + keys[first + index + length]
                )
                values[at + index] = 1
            shorter = at
            at = at + size - length
        sizes[namespace_index] = at - first
    return count


@inline
def _keys_to_slots(settings: Any, slots: Ints, count: int) -> int:
    """Turn hashes into slots, and return the EventCode that the values call for.

    All is in 32 bits, to fill the vectors.
    """
    shift = settings.shift & 31
    mask = np.int32(settings.mask)
    # Without their signs, floats are in the order of their bits, with NaN last.
    bits = slots + settings.capacity
    least = TINY_BITS
    most = TINY_BITS
    for index in range(count):
        slots[index] = np.int32(slots[index] << shift) & mask
        size = np.int32(bits[index] & UNSIGNED)
        least = min(least, size)
        most = max(most, size)
    if most >= HUGE_BITS:
        return EventCode.HUGE.value
    return EventCode.TINY.value if least < TINY_BITS else EventCode.NONE.value


@kernel
def expand(settings: Any, interactions: Ints, scratch: Ints, words: Ints, slots: Ints) -> int:
    """Fill a list with the slots and values of the example at `words`, and return their count.

    Nothing is written if the count exceeds the capacity. It is UNSEEN_NAMESPACE plus the index for
    a namespace that wildcards have not been expanded to yet.
    """
    example = as_example(words)
    tables = as_scratch(scratch)
    sizes = tables.sizes
    values = floats(slots + settings.capacity)
    run = EXAMPLE_WORDS
    namespace_count = 0
    count = settings.constant
    unseen = 0
    while run < example.tag_start:
        namespace_index = run_namespace(words[run])
        size = run_size(words[run])
        if not settings.dropped[namespace_index]:
            unseen = (
                UNSEEN_NAMESPACE + namespace_index if settings.unseen[namespace_index] else unseen
            )
            if sizes[namespace_index] == 0:
                tables.order[namespace_count] = namespace_index
                namespace_count += 1
            sizes[namespace_index] += size
        run += 1 + 2 * size
    for rank in range(namespace_count):
        namespace_index = tables.order[rank]
        size = with_ngrams(i64(sizes[namespace_index]), i64(settings.ngrams[namespace_index]))
        sizes[namespace_index] = min(size, 2**30)
        count += size
    count = unseen or i64(
        min(count + interaction_features(interactions, sizes), UNSEEN_NAMESPACE - 1.0)
    )
    if count <= settings.capacity:
        count = _gather(settings, words, tables, namespace_count, slots, values)
        if settings.constant:
            slots[count] = CONSTANT
            values[count] = 1
            count += 1
        while interactions[0]:
            count = interact(interactions + 1, i64(interactions[0]), tables, slots, values, count)
            interactions = interactions + (interactions[0] + 1)
        example.learn_event = _keys_to_slots(settings, slots, count)
    for rank in range(namespace_count):
        sizes[tables.order[rank]] = 0
    return count


@kernel
def find_unnamed(
    settings: Bytes,
    interactions: Ints,
    scratch: Ints,
    examples: Ints,
    size: int,
    named: Bytes,
    at: Longs,
) -> int:
    """Move `at[0]` on to an example with a slot whose bit in `named` is clear, or to any example
    if there is no `named`. Returns as `expand` does, into list 0, or -1 at the end."""
    config = as_settings(settings)
    slots = feature_list(config, scratch, 0)
    while at[0] < size:
        example = as_example(examples + at[0])
        if example.form >= UNLABELED:
            count = expand(config, interactions, scratch, examples + at[0], slots)
            if count > config.capacity or not given(named):
                return count
            fresh = False
            for index in range(count):
                byte, position = divmod(i64(slots[index]), 8)
                bit = 1 << position
                fresh |= (named[byte] & bit) == 0
                named[byte] |= bit
            if fresh:
                return count
        at[0] += example.words
    return -1
