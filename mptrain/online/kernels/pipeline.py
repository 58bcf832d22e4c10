"""What every worker runs on a batch: all parse chunks into a ring, and worker 0 learns in order.

All progress is kept in shared memory, so worker 0 can return with a `YieldReason` at any
example, and the same call continues from there.
"""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels import memory
from mptrain.online.kernels.consume import consume
from mptrain.online.kernels.memory import (
    LearnerState,
    Variant,
    as_chunk,
    call_kernel,
    copy_bytes,
    i64,
)
from mptrain.online.kernels.report import BatchOutput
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


@inline
def _examples_of(
    settings: Any, batch: Any, source: Bytes, ring: Ints, chunk: Any, index: int
) -> Ints:
    if batch.from_cache:
        return memory.cast_pointer(source + chunk.start, np.int32)
    return ring + index % settings.slots * settings.slot_words


@inline
def _number(batch: Any, chunks: Longs, index: int) -> bool:
    """Find a chunk's first line, for the holdout. Returns False after a chunk that failed."""
    place = chunks + index * CHUNK_WORDS
    chunk = as_chunk(place)
    line = batch.first_line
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
    variant: Bytes,
    variant_memory: Ints,
    syntax: Bytes,
    settings: Bytes,
    state: Bytes,
    totals: Bytes,
    table: Floats,
    normalizers: Doubles,
    interactions: Ints,
    queue: Ints,
    signals: Longs,
    scratches: Ints,
    ring: Ints,
    batch: Bytes,
    chunks: Longs,
    source: Bytes,
    events: Bytes,
    predictions: Bytes,
    raw: Bytes,
    cache: Ints,
) -> int:
    """Parse and learn a batch. Worker 0 returns a `YieldReason`.

    `parse`, `verify` and `variant` are kernels' addresses.
    """
    config = memory.as_settings(settings)
    work = memory.as_batch(batch)
    scratch = scratches + (tid * config.scratch_words if config.hogwild else 0)
    learner = LearnerState(
        config, memory.as_state(state), table, normalizers, interactions, queue, signals, scratch
    )
    other = Variant(variant, bases, variant_memory)
    output = BatchOutput(work, memory.as_totals(totals), events, predictions, raw)
    # Each parser can claim one chunk past the limit before it sees the others' claims.
    lead = work.chunks if work.from_cache else config.slots - config.parsers + 1
    total = work.chunks
    parses = tid < config.parsers
    tries = 0
    while not load_acquire(signals + HALTED):
        if tid == 0:
            index = signals[CONSUMED]
            if index == total:
                break
            if load_acquire(chunks + index * CHUNK_WORDS):
                chunk = as_chunk(chunks + index * CHUNK_WORDS)
                examples = _examples_of(config, work, source, ring, chunk, index)
                if chunk.words < 0:
                    reason = (
                        YieldReason.DAMAGED_CACHE.value
                        if work.from_cache
                        else YieldReason.RING_ROOM.value
                    )
                else:
                    reason = _copy_to_cache(work, cache, chunk, examples)
                if not reason and config.costs:
                    whole_chunk = learner, other.memory, output, chunk, examples
                    reason = call_kernel(variant, bases, whole_chunk)
                elif not reason:
                    reason = consume(learner, other, output, chunk, examples, tid == 0)
                if reason:
                    store_release(signals + HALTED, 1)
                    return reason
                store_release(signals + CONSUMED, index + 1)
                tries = 0
                continue
        elif load_acquire(signals + layout.WIDE):
            # Worker 0 goes up through the shards, so the others go down through theirs.
            owners = min(workers, SHARDS)
            for shard in range((tid + 1) * SHARDS // owners - 1, tid * SHARDS // owners - 1, -1):
                request = batch, ring, 0, 0, scratch, ~shard, scratch
                if shard < SHARDS and call_kernel(variant, bases, (learner, other.memory, request)):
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
            back_off(tries + SPINS + YIELDS if ahead else tries)
            tries += 1
            continue
        place = chunks + index * CHUNK_WORDS
        tries = 0
        chunk = as_chunk(place)
        examples = _examples_of(config, work, source, ring, chunk, index)
        if work.from_cache:
            size = call_kernel(verify, bases, (place, examples, (chunk.end - chunk.start) // 4))
        else:
            size = call_kernel(
                parse, bases, (syntax, source, place, examples, config.slot_words, 0)
            )
        if size < -1:
            raise IndexError  # A bounds check failed.
        chunk.words = size
        if config.hogwild and _number(work, chunks, index):
            consume(learner, other, output, chunk, examples, tid < 0)
        store_release(place, 1)
    if tid == 0:
        store_release(signals + HALTED, 1)
    return 0
