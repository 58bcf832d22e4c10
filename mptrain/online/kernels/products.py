"""A low-rank model as a linear one: with one side fixed, the free factors are features' weights.

Each free factor meets every fixed feature, so its slot is in the list once for each of them. A
*merged* list has it once, with the sum of those values. That serves to predict and to step, and
`adapt_merged` does the rest of the default update, on several slots at a time.
"""

import math
from typing import Any

from mptrain.online.kernels.expand import CONSTANT, interact, interaction_features
from mptrain.online.kernels.factors import Listed, factors_of
from mptrain.online.kernels.listing import TINY
from mptrain.online.kernels.memory import (
    LearnerState,
    as_pair,
    as_scratch,
    copy_bytes,
    f32,
    f64,
    feature_list,
    floats,
    i64,
)
from mptrain.online.kernels.weights import LARGEST, ONE, SMALLEST, ZERO
from mptrain.online.layout import (
    GRADIENTS,
    PAIR_WORDS,
    RATE,
    SCALE,
    SLOT_FLOATS,
    UNSEEN_NAMESPACE,
    WEIGHT,
)
from mptrain.runtime.jit import Floats, inline, kernel

# A tile has a row of this many slots for each of these quantities.
LANES = 8
SIZES, SUMS, SCALES, RATES, SENSITIVITIES, NORMS = range(0, 6 * LANES, LANES)


@inline
def room_needed(learner: LearnerState, listed: Listed, side: int) -> int:
    """Return the capacity that the lists must have."""
    tables = as_scratch(learner.scratch)
    sizes = tables.sizes
    total = f64(listed.features)
    for number in range(learner.settings.pairs):
        pair = as_pair(listed.pairs + number * PAIR_WORDS)
        free = pair.namespaces[1 - side]
        factors = f64(tables.lengths[pair.namespaces[side]]) * pair.rank
        sizes[free] = min(sizes[free] + factors * tables.lengths[free], 2.0**30)
        total += factors * max(tables.lengths[free], 1)
    for place in range(tables.namespaces):
        sizes[tables.order[place]] += tables.lengths[tables.order[place]]
    if learner.settings.crosses_factors:
        total += interaction_features(learner.interactions, sizes)
    for place in range(tables.namespaces):
        sizes[tables.order[place]] = 0
    return i64(min(total, UNSEEN_NAMESPACE - 1.0))


@inline
def merging_pays(learner: LearnerState, listed: Listed, side: int) -> bool:
    """Return whether merging halves the list, and no two free features share their slots."""
    tables = as_scratch(learner.scratch)
    saved = 0
    for number in range(learner.settings.pairs):
        pair = as_pair(listed.pairs + number * PAIR_WORDS)
        free = pair.namespaces[1 - side]
        saved += (tables.lengths[pair.namespaces[side]] - 2) * tables.lengths[free]
        slots = listed.slots + tables.firsts[free]
        repeats = False
        for place in range(tables.lengths[free]):
            for before in range(place):
                repeats |= slots[before] == slots[place]
        if repeats:
            return False
    return saved >= 0


@inline
def _append_products(
    learner: LearnerState, listed: Listed, side: int, merged: bool, writes: bool
) -> None:
    """Add to each namespace index's size the products that it gets; with `writes`, list them."""
    settings = learner.settings
    tables = as_scratch(learner.scratch)
    out = feature_list(settings, learner.scratch, 2)
    for number in range(settings.pairs):
        pair = as_pair(listed.pairs + number * PAIR_WORDS)
        free = pair.namespaces[1 - side]
        length = i64(tables.lengths[free])
        slots = listed.slots + tables.firsts[free]
        values = floats(slots + settings.capacity)
        factors = factors_of(learner, pair)
        fixed = i64(tables.lengths[pair.namespaces[side]])
        size = i64(tables.sizes[free])
        for place in range(min(fixed, 1) if merged else fixed):
            for factor in range(pair.rank):
                product = factors[place * pair.rank + factor]
                for other in range(1, fixed if merged else 1):
                    product += factors[other * pair.rank + factor]
                if product == 0:
                    continue
                target = out + (tables.starts[free] + size)
                products = floats(target + settings.capacity)
                for index in range(length if writes else 0):
                    target[index] = slots[index] + (pair.offsets[1 - side] + factor)
                    products[index] = product * values[index]
                size += length
        tables.sizes[free] = size


@kernel
def list_products(
    learner: LearnerState, listed: Listed, offset: int, side: int, merged: bool
) -> int:
    """Fill list 2 for the class whose slots start at `offset`, and return its length.

    It is the example's own list and then the products. But as in Vowpal Wabbit the products join
    the free side's namespace, so if an interaction names that, the whole list is made anew.
    """
    settings = learner.settings
    tables = as_scratch(learner.scratch)
    capacity = settings.capacity
    out = feature_list(settings, learner.scratch, 2)
    count = 0 if settings.crosses_factors else listed.features
    copy_bytes(out, listed.slots, 4 * count)
    copy_bytes(out + capacity, listed.slots + capacity, 4 * count)
    _append_products(learner, listed, side, merged, count < 0)
    for place in range(tables.namespaces):
        namespace_index = tables.order[place]
        own = listed.slots + tables.firsts[namespace_index]
        length = i64(tables.lengths[namespace_index]) if settings.crosses_factors else 0
        copy_bytes(out + count, own, 4 * length)
        copy_bytes(out + (capacity + count), own + capacity, 4 * length)
        tables.starts[namespace_index] = count
        count += length + tables.sizes[namespace_index]
        tables.sizes[namespace_index] = length
    _append_products(learner, listed, side, merged, count >= 0)
    if settings.crosses_factors:
        values = floats(out + capacity)
        if settings.constant:
            out[count] = CONSTANT << settings.shift
            values[count] = 1
            count += 1
        terms = learner.interactions
        while terms[0]:
            count = interact(terms + 1, i64(terms[0]), tables, out, values, count)
            terms = terms + (terms[0] + 1)
    for place in range(tables.namespaces):
        tables.sizes[tables.order[place]] = 0
    mask = settings.mask
    for index in range(count):
        out[index] = (out[index] + offset) & mask
    return count


@inline
def _adapt_tile(tile: Floats, factors: Floats, rank: int, count: int, squared_slope: Any) -> Any:
    """Take the tile's slots through every `rank`th factor. Returns the first that is not 0."""
    first = ZERO
    for place in range(count):
        factor = abs(factors[place * rank])
        if factor == 0:
            continue
        first = first if first > 0 else factor
        for lane in range(LANES):
            size = max(factor * tile[SIZES + lane], TINY)
            square = size * size
            gradients = min(max(tile[SUMS + lane] + squared_slope * square, SMALLEST), LARGEST)
            scale = max(tile[SCALES + lane], size)
            inverse = ONE / scale
            rate = inverse / f32(math.sqrt(gradients))
            tile[SUMS + lane] = gradients
            tile[SCALES + lane] = scale
            tile[RATES + lane] = rate
            tile[SENSITIVITIES + lane] += square * rate
            tile[NORMS + lane] += (size * inverse) * (size * inverse)
    return first


@inline
def adapt_merged(
    learner: LearnerState, listed: Listed, offset: int, side: int, squared_slope: Any
) -> tuple[Any, Any]:
    """Do what the default ADAPT would do to the unmerged products, and return its sums.

    Each slot's terms are added up first. Vowpal Wabbit adds all to one float32, which loses
    digits over many thousands of products, so its results differ for such examples.
    """
    settings = learner.settings
    tables = as_scratch(learner.scratch)
    tile = floats(feature_list(settings, learner.scratch, 3) + settings.capacity)
    sensitivity = ZERO
    norm = ZERO
    for number in range(settings.pairs):
        pair = as_pair(listed.pairs + number * PAIR_WORDS)
        free = pair.namespaces[1 - side]
        fixed = i64(tables.lengths[pair.namespaces[side]])
        for start in range(0, tables.lengths[free], LANES):
            slots = listed.slots + (tables.firsts[free] + start)
            used = min(LANES, tables.lengths[free] - start)
            for factor in range(pair.rank):
                table = learner.table + SLOT_FLOATS * (offset + pair.offsets[1 - side] + factor)
                for lane in range(LANES):
                    source = min(lane, used - 1)
                    slot = table + SLOT_FLOATS * slots[source]
                    tile[SIZES + lane] = abs(floats(slots + settings.capacity)[source])
                    tile[SUMS + lane] = slot[GRADIENTS]
                    tile[SCALES + lane] = slot[SCALE]
                    tile[SENSITIVITIES + lane] = 0
                    tile[NORMS + lane] = 0
                factors = factors_of(learner, pair) + factor
                first = _adapt_tile(tile, factors, i64(pair.rank), fixed, squared_slope)
                for lane in range(used if first > 0 else 0):
                    slot = table + SLOT_FLOATS * slots[lane]
                    scale = slot[SCALE] if slot[SCALE] > 0 else first * tile[SIZES + lane]
                    if scale < tile[SCALES + lane]:
                        slot[WEIGHT] *= max(scale, TINY) / tile[SCALES + lane]
                    slot[GRADIENTS] = tile[SUMS + lane]
                    slot[SCALE] = tile[SCALES + lane]
                    slot[RATE] = tile[RATES + lane]
                    sensitivity += tile[SENSITIVITIES + lane]
                    norm += tile[NORMS + lane]
    return sensitivity, norm
