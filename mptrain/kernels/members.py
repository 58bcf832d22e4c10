"""Trains an ensemble's members side by side, each through many steps at a time.

Every member has its own copy of one arena, and every team of workers its own copy of another.
So one tape serves all: only the addresses of those two spaces change.
"""

from mptrain.kernels import interpreter
from mptrain.kernels.contract import FIRST, LIMIT, LIVE, NEXT_STEP, NEXT_WORD, STEP_WORDS, STOP
from mptrain.kernels.member_words import (
    AVERAGE_RATE,
    CHUNK_END,
    CHUNK_WORDS,
    CHUNKS_DONE,
    MEMBER,
    QUEUE_WORDS,
    TAKEN,
)
from mptrain.kernels.vector import load, splat, store
from mptrain.runtime.barrier import barrier_wait, fetch_add, load_acquire, store_release
from mptrain.runtime.jit import Doubles, Floats, Ints, Longs, given, inline, kernel
from mptrain.runtime.target import LANES

NONE = -1


@inline
def _take(queue: Longs, stride: int, members: int, chunks: int, held: int) -> int:
    """The member to go on with: the one `held`, unless a free one is further behind.

    Nobody waits: a member is let go only for another, and the team that has one finishes it.
    """
    while True:
        chosen = NONE
        least = chunks if held == NONE else queue[held * stride + CHUNKS_DONE]
        for member in range(members):
            words = queue + member * stride
            done = load_acquire(words + CHUNKS_DONE)
            if done < least and not load_acquire(words + TAKEN):
                chosen = member
                least = done
        if chosen == NONE:
            return held if least < chunks else NONE
        words = queue + chosen * stride
        # A finished member stays taken, so this one has a chunk left.
        if fetch_add(words + TAKEN, 1) == 0:
            if held != NONE and queue[held * stride + CHUNKS_DONE] < chunks:
                store_release(queue + held * stride + TAKEN, 0)
            return chosen


@inline
def _average(values: Floats, spans: Longs, count: int, rate: float, part: int, parts: int) -> None:
    """Move a part of each average. `spans` has each tensor's offset, its average's and its size."""
    for tensor in range(count):
        weights = values + spans[3 * tensor]
        average = values + spans[3 * tensor + 1]
        vectors = (spans[3 * tensor + 2] + LANES - 1) // LANES
        for vector in range(vectors * part // parts, vectors * (part + 1) // parts):
            old = load(average + vector * LANES)
            moved = old + (load(weights + vector * LANES) - old) * splat(rate)
            store(average + vector * LANES, moved)


@kernel
def train(
    tid: int,
    workers: int,
    active: int,
    team_size: int,
    bases: Longs,
    space_count: int,
    members: int,
    member_words: int,
    queue: Longs,
    values: Floats,
    team_words: int,
    own_bases: Longs,
    taken: Longs,
    chunk_table: Doubles,
    chunks: int,
    spans: Longs,
    tensors: int,
    tapes: Longs,
    records: Doubles,
    steps: Doubles,
    control: Longs,
    barrier: Longs,
    timers: Longs,
    timer_count: int,
) -> int:
    """Take members from the queue, until each has been through all the chunks.

    Pointers are into the first member's arena and the first team's. The others follow,
    `member_words` and `team_words` words of 8 bytes apart.
    """
    team, rank = divmod(tid, team_size)
    shift = team * team_words
    own = own_bases + shift + rank * (space_count + QUEUE_WORDS)
    for space in range(space_count):
        own[space] = bases[space]
    own[2] += 8 * shift
    taken = taken + shift
    steps = steps + shift
    control = control + shift
    barrier = barrier + shift
    timers = timers + (shift if given(timers) else 0)
    step = steps + rank * STEP_WORDS
    member = NONE
    while True:
        if rank == 0:
            member = _take(queue, member_words, members, chunks, member)
            taken[0] = member
            if member != NONE:
                chunk = queue[member * member_words + CHUNKS_DONE]
                control[LIMIT] = int(chunk_table[chunk * CHUNK_WORDS + CHUNK_END])
                control[STOP] = 0
        barrier_wait(barrier, rank, team_size)
        member = taken[0]
        if member == NONE:
            return 0
        done = queue + member * member_words + CHUNKS_DONE
        chunk = done[0]
        own[1] = bases[1] + 8 * member * member_words
        step[MEMBER] = member
        step[NEXT_STEP] = chunk_table[(chunk - 1) * CHUNK_WORDS + CHUNK_END] if chunk else 0.0
        step[NEXT_WORD] = 0
        interpreter.run(
            rank,
            team_size,
            team_size,
            own,
            tapes,
            records,
            steps,
            control,
            barrier,
            timers,
            timer_count,
        )
        barrier_wait(barrier, rank, team_size)
        rate = chunk_table[chunk * CHUNK_WORDS + AVERAGE_RATE]
        if rate:
            _average(values + 2 * member * member_words, spans, tensors, rate, rank, team_size)
            barrier_wait(barrier, rank, team_size)
        if rank == 0:
            store_release(done, chunk + 1)


@kernel
def hold_out(
    folds: Floats,
    gradient: Floats,
    folds_at: Ints,
    gradient_at: Ints,
    channels: int,
    members: int,
    fold_limit: int,
    losses: Floats,
    errors: Floats,
    own_losses: Floats,
    own_errors: Floats,
    first: int,
    samples: int,
    step: Doubles,
) -> None:
    """Clear the gradient of the samples that the member must not learn from, and keep its part of
    each sample's scores. The error is that of the first member that learns from the sample."""
    member = int(step[MEMBER])
    for sample in range(min(samples, int(step[LIVE]) - first)):
        left_out = NONE
        if given(folds):
            fold = folds[folds_at[sample]]
            left_out = int(fold) % members if 0 <= fold < fold_limit else members - 1
        if left_out == member:
            for channel in range(channels):
                gradient[gradient_at[sample] + channel] = 0.0
        place = int(step[FIRST]) + first + sample
        # A loss that is not finite has cut the chunk short, and times 0 it still shows.
        own_losses[place] = losses[place] * (0.0 if left_out == member else 1.0)
        is_first = member == (1 if left_out == 0 else 0)
        own_errors[place] = errors[place] if is_first else 0.0
