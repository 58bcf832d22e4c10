"""What every worker runs on a batch: all parse chunks into a ring, and worker 0 learns in order.

All progress is kept in shared memory, so worker 0 can return with a `YieldReason` at any
example, and the same call continues from there.
"""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels import memory
from mptrain.online.kernels.expand import expand
from mptrain.online.kernels.learn import learn, queue_entry_words
from mptrain.online.kernels.memory import (
    LearnerState,
    as_chunk,
    as_example,
    call_kernel,
    copy_bytes,
    i64,
)
from mptrain.online.kernels.report import BatchOutput, obstacle, report
from mptrain.online.kernels.weights import serve
from mptrain.online.layout import CHUNK_WORDS, CLAIMED, CONSUMED, HALTED, SHARDS, YieldReason
from mptrain.runtime.barrier import (
    SPINS,
    YIELDS,
    back_off,
    fetch_add,
    load_acquire,
    store_release,
    wait_for,
)
from mptrain.runtime.jit import Bytes, Doubles, Floats, Ints, Longs, given, inline, kernel

# Features to learn before the parent gets a turn: a fraction of a second.
WORK_PER_CALL = 1 << 25


@inline
def _is_held(settings: Any, line: int) -> bool:
    if settings.holdout_period == 0:
        return False
    if settings.holdout_after:
        return line > settings.holdout_after
    return line % settings.holdout_period == 0


@inline
def _shortage(learner: LearnerState, count: int) -> tuple[int, int]:
    """The need, and its size, that keeps an example of `count` features from being learned."""
    settings, state = learner.settings, learner.state
    if count > settings.capacity:
        return YieldReason.FEATURE_ROOM.value, count
    words = queue_entry_words(settings, count)
    queues = settings.delay or state.queue_end > state.queue_start
    return YieldReason.QUEUE_ROOM.value * (
        queues and state.queue_end + words > settings.queue_words
    ), words


@kernel
def _consume(
    learner: LearnerState, outlet: BatchOutput, chunk: Any, examples: Ints, leads: bool
) -> int:
    """Learn the chunk's examples that are not learned yet; the leader reports them too."""
    settings, batch, desk = learner.settings, outlet.batch, learner.desk
    current, ahead = memory.feature_list(settings, desk, 0), memory.feature_list(settings, desk, 1)
    at, line = (chunk.reported, outlet.totals.line) if leads else (0, chunk.line)
    count, need = -1, 0
    while at < chunk.words and not need:
        words = examples + at
        example = as_example(words)
        following, held, upcoming = at + example.words, _is_held(settings, line + 1), -1
        need = obstacle(settings, outlet, example) if leads else 0
        if need:
            break
        if at >= chunk.learned and example.form >= layout.UNLABELED:
            if count < 0:
                count = expand(settings, learner.crosses, desk, words, current)
            need, wanted = _shortage(learner, count)
            if need:
                batch.wanted = wanted if leads else batch.wanted
                break
            if following < chunk.words:
                upcoming = expand(settings, learner.crosses, desk, examples + following, ahead)
            learn(learner, example, current, count, ahead, held)
            current, ahead = ahead, current
        at, line, count = following, line + 1, upcoming
        if leads:
            report(learner, outlet, words, held)
            if example.form == layout.SAVE_COMMAND:
                batch.token = at - example.words + example.tag_start
                batch.tag_length, need = example.tag_length, YieldReason.SAVE.value
            elif batch.work > WORK_PER_CALL:
                need = YieldReason.BREATH.value
    chunk.learned = max(chunk.learned, at)
    if leads:
        chunk.reported = at
    return need


@inline
def _examples_of(
    settings: Any, batch: Any, source: Bytes, ring: Ints, chunk: Any, index: int
) -> Ints:
    if batch.from_cache:
        return memory.cast_pointer(source + chunk.start, np.int32)
    return ring + index % settings.slots * settings.slot_words


@inline
def _number(batch: Any, chunks: Longs, index: int) -> bool:
    """Find a chunk's first line, which holdout depends on. False after a chunk that failed."""
    place = chunks + index * CHUNK_WORDS
    chunk, line = as_chunk(place), batch.first_line
    if index:
        wait_for(place + (1 - CHUNK_WORDS), i64(1))
        before = as_chunk(place + -CHUNK_WORDS)
        line = before.line + before.lines if before.words >= 0 and before.line >= 0 else -1
    chunk.line = line
    store_release(place + 1, 1)
    return line >= 0 and chunk.words >= 0


@inline
def _copy_to_cache(batch: Any, cache: Ints, chunk: Any, examples: Ints) -> int:
    if not given(cache) or chunk.cached:
        return 0
    if batch.cache + 1 + chunk.words > batch.cache_words:
        batch.wanted = 1 + chunk.words
        return YieldReason.CACHE_ROOM.value
    cache[batch.cache] = chunk.words
    copy_bytes(cache + (batch.cache + 1), examples, 4 * chunk.words)
    batch.cache += 1 + chunk.words
    chunk.cached = 1
    return 0


@kernel
def run(
    tid: int,
    workers: int,
    bases: Longs,
    parse: Bytes,
    verify: Bytes,
    syntax: Bytes,
    settings: Bytes,
    state: Bytes,
    totals: Bytes,
    table: Floats,
    normalizers: Doubles,
    crosses: Ints,
    queue: Ints,
    signals: Longs,
    desks: Ints,
    ring: Ints,
    batch: Bytes,
    chunks: Longs,
    source: Bytes,
    events: Bytes,
    predictions: Bytes,
    raw: Bytes,
    cache: Ints,
) -> int:
    """Worker 0 returns a `YieldReason`. `parse` and `verify` are those kernels' addresses."""
    rules, work = memory.as_settings(settings), memory.as_batch(batch)
    desk = desks + (tid * rules.desk_words if rules.hogwild else 0)
    learner = LearnerState(
        rules, memory.as_state(state), table, normalizers, crosses, queue, signals, desk
    )
    outlet = BatchOutput(work, memory.as_totals(totals), events, predictions, raw)
    # Each parser can claim one chunk past the limit before it sees the others' claims.
    lead = work.chunks if work.from_cache else rules.slots - rules.parsers + 1
    total, parses, tries = work.chunks, tid < rules.parsers, 0
    while not load_acquire(signals + HALTED):
        if tid == 0:
            index = signals[CONSUMED]
            if index == total:
                break
            if load_acquire(chunks + index * CHUNK_WORDS):
                chunk = as_chunk(chunks + index * CHUNK_WORDS)
                examples = _examples_of(rules, work, source, ring, chunk, index)
                if chunk.words < 0:
                    need = (
                        YieldReason.DAMAGED_CACHE.value
                        if work.from_cache
                        else YieldReason.RING_ROOM.value
                    )
                else:
                    need = _copy_to_cache(work, cache, chunk, examples)
                need = need or _consume(learner, outlet, chunk, examples, tid == 0)
                if need:
                    store_release(signals + HALTED, 1)
                    return need
                store_release(signals + CONSUMED, index + 1)
                tries = 0
                continue
        elif load_acquire(signals + layout.WIDE):
            # Worker 0 goes up through the shards, so the others go down through theirs.
            owners = min(workers, SHARDS)
            for shard in range((tid + 1) * SHARDS // owners - 1, tid * SHARDS // owners - 1, -1):
                if shard < SHARDS and serve(learner, shard):
                    tries = 0
        elif load_acquire(signals + CLAIMED) >= total:
            return 0
        limit = min(total, load_acquire(signals + CONSUMED) + lead)
        index = total
        if parses and load_acquire(signals + CLAIMED) < limit:
            index = fetch_add(signals + CLAIMED, 1)
        if index >= total:
            # A parser that has filled the ring is milliseconds ahead, and can free its core.
            ahead = tid > 0 and not load_acquire(signals + layout.WIDE)
            back_off(tries + ahead * (SPINS + YIELDS))
            tries += 1
            continue
        place, tries = chunks + index * CHUNK_WORDS, 0
        chunk = as_chunk(place)
        examples = _examples_of(rules, work, source, ring, chunk, index)
        if work.from_cache:
            size = call_kernel(verify, bases, (place, examples, (chunk.end - chunk.start) >> 2))
        else:
            size = call_kernel(parse, bases, (syntax, source, place, examples, rules.slot_words, 0))
        if size < -1:
            raise IndexError  # A bounds check failed.
        chunk.words = size
        if rules.hogwild and _number(work, chunks, index):
            _consume(learner, outlet, chunk, examples, tid < 0)
        store_release(place, 1)
    if tid == 0:
        store_release(signals + HALTED, 1)
    return 0
