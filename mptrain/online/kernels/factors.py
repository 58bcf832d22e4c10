"""The factors of a low-rank model, on the side of each pair that is held fixed.

`side` is 0 or 1, and says which namespace of each pair that is. The other is the free side.
"""

from typing import Any, NamedTuple

from mptrain.online.kernels.draws import draw, draw_after
from mptrain.online.kernels.expand import NGRAM_FACTOR, with_ngrams
from mptrain.online.kernels.memory import (
    LearnerState,
    as_example,
    as_pair,
    as_scratch,
    f32,
    feature_list,
    floats,
    i64,
    run_namespace,
    run_size,
)
from mptrain.online.layout import COIN, COIN_FLOATS, EXAMPLE_WORDS, PAIR_WORDS, SLOT_FLOATS
from mptrain.runtime.jit import Floats, Ints, inline, kernel


class Listed(NamedTuple):
    """An example's words and the list that `expand` made of them, with the model's pairs."""

    words: Ints
    slots: Ints
    features: int
    pairs: Ints


@inline
def slot_floats(settings: Any) -> int:
    return COIN_FLOATS if settings.rule == COIN else SLOT_FLOATS


@inline
def factors_of(learner: LearnerState, pair: Any) -> Floats:
    """Return each fixed feature's value times each of its factors, or 0 for a dropped factor."""
    return floats(feature_list(learner.settings, learner.scratch, 3)) + pair.at


@inline
def locate_namespaces(learner: LearnerState, words: Ints) -> None:
    """Note where each namespace index is in the example's list."""
    settings = learner.settings
    tables = as_scratch(learner.scratch)
    tables.namespaces = 0
    run = EXAMPLE_WORDS
    while run < as_example(words).tag_start:
        namespace_index = run_namespace(words[run])
        if not settings.dropped[namespace_index]:
            if tables.lengths[namespace_index] == 0:
                tables.order[tables.namespaces] = namespace_index
                tables.namespaces += 1
            tables.lengths[namespace_index] += run_size(words[run])
        run += 1 + 2 * run_size(words[run])
    first = 0
    for place in range(tables.namespaces):
        namespace_index = tables.order[place]
        longest = i64(settings.ngrams[namespace_index])
        tables.firsts[namespace_index] = first
        tables.lengths[namespace_index] = with_ngrams(i64(tables.lengths[namespace_index]), longest)
        first += tables.lengths[namespace_index]


@inline
def forget_namespaces(learner: LearnerState) -> None:
    tables = as_scratch(learner.scratch)
    for place in range(tables.namespaces):
        tables.lengths[tables.order[place]] = 0


@kernel
def _hash_at(words: Ints, namespace_index: int, place: int) -> int:
    """Return the unsigned hash of a namespace's feature; past the last, minus their number."""
    run = EXAMPLE_WORDS
    passed = 0
    while run < as_example(words).tag_start:
        size = run_size(words[run])
        if run_namespace(words[run]) == namespace_index:
            if place < passed + size:
                return i64(words[run + 1 + 2 * (place - passed)]) & 0xFFFFFFFF
            passed += size
        run += 1 + 2 * size
    return -passed


@kernel
def _first_value(settings: Any, words: Ints, namespace_index: int, place: int, offset: int) -> Any:
    """Return a factor's random first value, since products of zeros would never move.

    The seed is its slot before that wraps around the table, so an n-gram's takes all 64 bits.
    """
    size = -_hash_at(words, namespace_index, i64(2**40))
    length = 1
    while place > size - length:
        place -= size - length + 1
        length += 1
    key = 0
    for step in range(length):
        key = key * NGRAM_FACTOR + (_hash_at(words, namespace_index, place + step) & settings.mask)
    seed = ((key << settings.shift) + offset) * settings.seed_stride
    return f32(draw_after(seed)[1] * settings.draw_scale)


@inline
def fix_factors(
    learner: LearnerState, listed: Listed, offset: int, side: int, learns: bool
) -> None:
    """List the factors of the class whose slots start at `offset`, for `factors_of`."""
    settings = learner.settings
    tables = as_scratch(learner.scratch)
    values = floats(listed.slots + settings.capacity)
    stride = slot_floats(settings)
    drops = learns and settings.dropout > 0
    scale = f32(0.5 if settings.dropout and not learns else 1)
    at = 0
    for number in range(settings.pairs):
        pair = as_pair(listed.pairs + number * PAIR_WORDS)
        pair.at = at
        factors = factors_of(learner, pair)
        fixed = i64(pair.namespaces[side])
        first = tables.firsts[fixed]
        start = offset + pair.offsets[side]
        for place in range(tables.lengths[fixed]):
            weights = learner.table + stride * (listed.slots[first + place] + start)
            for factor in range(pair.rank):
                product = f32(0)
                if not drops or draw(learner.state) > 0.5:
                    if learns and weights[stride * factor] == 0:
                        weights[stride * factor] = _first_value(
                            settings, listed.words, fixed, i64(place), start + factor
                        )
                    product = scale * weights[stride * factor] * values[first + place]
                factors[place * pair.rank + factor] = product
        at += tables.lengths[fixed] * pair.rank
