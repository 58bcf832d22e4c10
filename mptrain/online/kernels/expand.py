"""An example's runs to the flat list that is learned: features, n-grams, constant, products."""

from typing import Any

import numpy as np

from mptrain.online.kernels.groups import GROUP
from mptrain.online.kernels.listing import HUGE, TINY, cross_group, mask_group, unzip_group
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
from mptrain.runtime.jit import Bytes, Floats, Ints, Longs, given, inline, kernel

CONSTANT = 11650396
NGRAM_FACTOR = 27942141
FNV_PRIME = 16777619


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
def copy_run(settings: Any, pairs: Ints, size: int, slots: Ints) -> bool:
    """List a run's features, and return whether a value is extreme. Up to GROUP - 1 places after
    them are overwritten, so that short and uneven runs need no branches."""
    shift = np.int32(settings.shift & 31)
    mask = np.int32(settings.mask)
    values = slots + settings.capacity
    extreme = False
    for at in range(0, size, GROUP):
        extreme |= unzip_group(pairs + 2 * at, size - at, slots + at, values + at, shift, mask)
    return extreme


@inline
def append_ngrams(settings: Any, slots: Ints, size: int, longest: int) -> int:
    """Append the n-grams of a list's first `size` features, and return the new size."""
    values = floats(slots + settings.capacity)
    shorter = 0
    at = size
    for length in range(1, min(size, longest)):
        for index in range(size - length):
            key = slots[shorter + index] * NGRAM_FACTOR + slots[index + length]
            slots[at + index] = key & settings.mask
            values[at + index] = 1
        shorter = at
        at = at + size - length
    return at


@kernel
def _regroup(settings: Any, words: Ints, scratch: Any, namespace_count: int, slots: Ints) -> None:
    """List each namespace index's runs side by side, followed by its n-grams.

    `scratch.sizes` must count the n-grams too. The slots are not yet masked.
    """
    values = floats(slots + settings.capacity)
    starts = scratch.starts
    sizes = scratch.sizes
    count = 0
    for rank in range(namespace_count):
        namespace_index = run_namespace(scratch.order[rank])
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
                slots[at + index] = words[run + 1 + 2 * index] << settings.shift
                values[at + index] = floats(words)[run + 2 + 2 * index]
            sizes[namespace_index] += size
        run += 1 + 2 * size
    for rank in range(namespace_count):
        namespace_index = run_namespace(scratch.order[rank])
        longest = i64(settings.ngrams[namespace_index])
        own = slots + starts[namespace_index]
        sizes[namespace_index] = append_ngrams(settings, own, i64(sizes[namespace_index]), longest)


@inline
def event_of(values: Floats, count: int) -> int:
    """Return the EventCode that a list with an extreme value calls for."""
    for index in range(count):
        if not abs(values[index]) < HUGE:
            return EventCode.HUGE.value
    return EventCode.TINY.value


@kernel
def complete(
    settings: Any, interactions: Ints, scratch: Any, slots: Ints, masked: int, count: int
) -> bool:
    """Append the products to `count` features, and mask all slots after the first `masked`.

    Returns whether one of those has an extreme value. A product's low bits depend only on its
    factors' low bits, so it can be made from their slots as well as from their hashes.
    """
    values = floats(slots + settings.capacity)
    mask = np.int32(settings.mask)
    while interactions[0]:
        count = interact(interactions + 1, i64(interactions[0]), scratch, slots, values, count)
        interactions = interactions + (interactions[0] + 1)
    extreme = False
    whole = count - (count - masked) % GROUP
    for at in range(masked, whole, GROUP):
        extreme |= mask_group(slots + at, values + at, mask)
    for at in range(whole, count):
        slots[at] &= mask
        extreme |= not TINY <= abs(values[at]) < HUGE
    return extreme


@kernel
def expand(settings: Any, interactions: Ints, scratch: Ints, words: Ints, slots: Ints) -> int:
    """Fill a list with the slots and values of the example at `words`, and return their count.

    The list is useless if the count exceeds the capacity. It is UNSEEN_NAMESPACE plus the index for
    a namespace that wildcards have not been expanded to yet.
    """
    example = as_example(words)
    tables = as_scratch(scratch)
    sizes = tables.sizes
    values = floats(slots + settings.capacity)
    run = EXAMPLE_WORDS
    namespace_count = 0
    plain = 0
    unseen = 0
    extreme = False
    # Most lines are listed as they stand: they have no n-grams, and no index comes back.
    in_place = True
    while run < example.tag_start:
        namespace_index = run_namespace(words[run])
        size = run_size(words[run])
        if not settings.dropped[namespace_index]:
            if settings.unseen[namespace_index]:
                unseen = UNSEEN_NAMESPACE + namespace_index
            if sizes[namespace_index] == 0:
                tables.order[namespace_count] = namespace_index
                tables.starts[namespace_index] = plain
                namespace_count += 1
            in_place &= tables.starts[namespace_index] + sizes[namespace_index] == plain
            in_place &= settings.ngrams[namespace_index] == 1
            if in_place and plain + size + GROUP <= settings.capacity:
                extreme |= copy_run(settings, words + (run + 1), size, slots + plain)
            else:
                in_place = False
            sizes[namespace_index] += size
            plain += size
        run += 1 + 2 * size
    if not in_place:
        plain = 0
        for rank in range(namespace_count):
            namespace_index = run_namespace(tables.order[rank])
            size = with_ngrams(i64(sizes[namespace_index]), i64(settings.ngrams[namespace_index]))
            sizes[namespace_index] = min(size, 2**30)
            plain += size
    count = plain + settings.constant
    if interactions[0] or not in_place:
        count = i64(min(count + interaction_features(interactions, sizes), UNSEEN_NAMESPACE - 1.0))
    count = unseen or count
    if count <= settings.capacity:
        if not in_place:
            _regroup(settings, words, tables, namespace_count, slots)
        if settings.constant:
            slots[plain] = (CONSTANT << settings.shift) & settings.mask
            values[plain] = 1
            plain += 1
        if count > plain or not in_place:
            masked = plain if in_place else 0
            extreme |= complete(settings, interactions, tables, slots, masked, plain)
        example.learn_event = event_of(values, count) if extreme else EventCode.NONE.value
    for rank in range(namespace_count):
        sizes[run_namespace(tables.order[rank])] = 0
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
