"""An example's runs to the flat list that is learned: groups, n-grams, constant, interactions."""

from typing import Any

import numpy as np

from mptrain.online.kernels.memory import (
    as_desk,
    as_example,
    as_settings,
    f32,
    feature_list,
    floats,
    i64,
)
from mptrain.online.layout import EXAMPLE_WORDS, UNKNOWN_GROUP, UNLABELED, EventCode
from mptrain.runtime.jit import Bytes, Ints, Longs, given, inline, kernel

CONSTANT = 11650396
NGRAM_FACTOR = 27942141
CROSS_FACTOR = 16777619
# Between these, a value's square is a normal float32.
TINY, HUGE = f32(1.084202e-19), f32(1.8e19)


@inline
def _with_ngrams(size: int, longest: int) -> int:
    lengths = min(size, longest)
    return lengths * size - lengths * (lengths - 1) // 2


@inline
def _crossed_count(crosses: Ints, sizes: Any) -> float:
    """`crosses` is each interaction's length and then its groups, and a last length of 0."""
    total = 0.0
    while crosses[0]:
        product, repeats = 1.0, 0
        for term in range(1, crosses[0] + 1):
            repeats = repeats + 1 if term > 1 and crosses[term] == crosses[term - 1] else 0
            product *= sizes[crosses[term]] + repeats
            if repeats:
                product /= repeats + 1
        total += product
        crosses = crosses + (crosses[0] + 1)
    return total


@inline
def _cross(terms: Ints, length: int, desk: Any, keys: Ints, values: Any, count: int) -> int:
    """Append one interaction. All terms but the last turn like an odometer."""
    places, starts, sizes = desk.places, desk.starts, desk.sizes
    for term in range(length):
        places[term] = 0
        if sizes[terms[term]] == 0:
            return count
    last, turning = length - 1, 0
    while turning >= 0:
        for term in range(turning + 1, length):
            places[term] = places[term - 1] if terms[term] == terms[term - 1] else 0
        key, value = np.int32(0), f32(1)
        for term in range(last):
            at = starts[terms[term]] + places[term]
            key, value = np.int32((key ^ keys[at]) * CROSS_FACTOR), value * values[at]
        at, size = starts[terms[last]] + places[last], sizes[terms[last]] - places[last]
        for index in range(size):
            keys[count + index] = key ^ keys[at + index]
            values[count + index] = value * values[at + index]
        count += size
        turning = last - 1
        while turning >= 0 and places[turning] + 1 == sizes[terms[turning]]:
            turning -= 1
        if turning >= 0:
            places[turning] += 1
    return count


@inline
def _gather(settings: Any, words: Ints, desk: Any, groups: int, keys: Ints, values: Any) -> int:
    """Copy each group's runs side by side, followed by its n-grams."""
    starts, sizes, count = desk.starts, desk.sizes, 0
    for rank in range(groups):
        group = desk.order[rank]
        starts[group] = count
        count += sizes[group]
        sizes[group] = 0
    run = EXAMPLE_WORDS
    while run < as_example(words).tag_start:
        group, size = words[run] & 255, words[run] >> 8
        if not settings.dropped[group]:
            at = starts[group] + sizes[group]
            for index in range(size):
                keys[at + index] = words[run + 1 + 2 * index]
                values[at + index] = floats(words)[run + 2 + 2 * index]
            sizes[group] += size
        run += 1 + 2 * size
    for rank in range(groups):
        group = desk.order[rank]
        first, size = i64(starts[group]), i64(sizes[group])
        shorter, at = first, first + size
        for length in range(1, min(size, i64(settings.ngrams[group]))):
            for index in range(size - length):
                keys[at + index] = (
                    keys[shorter + index] * NGRAM_FACTOR + keys[first + index + length]
                )
                values[at + index] = 1
            shorter, at = at, at + size - length
        sizes[group] = at - first
    return count


@kernel
def expand(settings: Any, crosses: Ints, scratch: Ints, words: Ints, slots: Ints) -> int:
    """Fill a list with the slots and values of the example at `words`, and return their count.

    Nothing is written if the count exceeds the capacity. It is UNKNOWN_GROUP + group for a group
    that wildcards have not been expanded to yet.
    """
    example, desk = as_example(words), as_desk(scratch)
    sizes, values = desk.sizes, floats(slots + settings.capacity)
    run, groups, count, unseen = EXAMPLE_WORDS, 0, settings.constant, 0
    while run < example.tag_start:
        group, size = words[run] & 255, words[run] >> 8
        if not settings.dropped[group]:
            unseen = UNKNOWN_GROUP + group if settings.unseen[group] else unseen
            if sizes[group] == 0:
                desk.order[groups] = group
                groups += 1
            sizes[group] += size
        run += 1 + 2 * size
    for rank in range(groups):
        group = desk.order[rank]
        size = _with_ngrams(i64(sizes[group]), i64(settings.ngrams[group]))
        sizes[group] = min(size, 1 << 30)
        count += size
    count = unseen or i64(min(count + _crossed_count(crosses, sizes), UNKNOWN_GROUP - 1.0))
    if count <= settings.capacity:
        count = _gather(settings, words, desk, groups, slots, values)
        if settings.constant:
            slots[count], values[count] = CONSTANT, 1
            count += 1
        while crosses[0]:
            count = _cross(crosses + 1, i64(crosses[0]), desk, slots, values, count)
            crosses = crosses + (crosses[0] + 1)
        shift, mask, huge, tiny = settings.shift, settings.mask, False, False
        for index in range(count):
            slots[index] = slots[index] << shift & mask
            huge |= not abs(values[index]) < HUGE
            tiny |= abs(values[index]) < TINY
        example.trouble = EventCode.HUGE.value if huge else EventCode.TINY.value if tiny else 0
    for rank in range(groups):
        sizes[desk.order[rank]] = 0
    return count


@kernel
def find_unnamed(
    settings: Bytes, crosses: Ints, desk: Ints, examples: Ints, size: int, named: Bytes, at: Longs
) -> int:
    """Move `at[0]` on to an example with a slot whose bit in `named` is clear, or to any example
    if there is no `named`. Returns as `expand` does, into list 0, or -1 at the end."""
    rules = as_settings(settings)
    slots = feature_list(rules, desk, 0)
    while at[0] < size:
        example = as_example(examples + at[0])
        if example.form >= UNLABELED:
            count = expand(rules, crosses, desk, examples + at[0], slots)
            if count > rules.capacity or not given(named):
                return count
            fresh = False
            for index in range(count):
                slot = i64(slots[index])
                fresh |= named[slot >> 3] >> (slot & 7) & 1 == 0
                named[slot >> 3] |= 1 << (slot & 7)
            if fresh:
                return count
        at[0] += example.words
    return -1
