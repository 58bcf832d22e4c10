"""One chunk of parsed examples: expand, learn and report each in turn."""

from typing import Any

from mptrain.online import layout
from mptrain.online.kernels import memory
from mptrain.online.kernels.expand import expand
from mptrain.online.kernels.judging import count_scores
from mptrain.online.kernels.learn import queue_entry_words
from mptrain.online.kernels.memory import (
    LearnerState,
    Variant,
    as_example,
    call_kernel,
)
from mptrain.online.kernels.report import BatchOutput, reason_to_yield, report
from mptrain.online.kernels.scoring import is_held
from mptrain.online.layout import YieldReason
from mptrain.runtime.jit import Ints, inline, kernel

# Features to learn before the parent gets a turn: a fraction of a second.
WORK_PER_CALL = 2**25


@inline
def _shortage(learner: LearnerState, count: int) -> tuple[int, int]:
    """Return the buffer that is too small for `count` features, and the size that it needs."""
    settings = learner.settings
    state = learner.state
    if count > settings.capacity:
        return YieldReason.FEATURE_ROOM.value, count
    words = queue_entry_words(settings, count)
    queues = settings.delay or state.queue_end > state.queue_start
    if queues and state.queue_end + words > settings.queue_words:
        return YieldReason.QUEUE_ROOM.value, words
    return YieldReason.NOTHING.value, words


@kernel
def consume(
    learner: LearnerState,
    variant: Variant,
    output: BatchOutput,
    chunk: Any,
    examples: Ints,
    is_leader: bool,
) -> int:
    """Learn the chunk's examples that are not learned yet; the leader reports them too."""
    settings = learner.settings
    batch = output.batch
    scratch = learner.scratch
    current = memory.feature_list(settings, scratch, 0)
    ahead = memory.feature_list(settings, scratch, 1)
    at, line = (chunk.reported, output.totals.line) if is_leader else (0, chunk.line)
    count = -1
    reason = 0
    while at < chunk.words and not reason:
        words = examples + at
        example = as_example(words)
        following = at + example.words
        held = is_held(settings, line + 1)
        upcoming = -1
        reason = reason_to_yield(settings, output, example) if is_leader else 0
        if reason:
            break
        if at >= chunk.learned and example.form >= layout.UNLABELED:
            if count < 0:
                count = expand(settings, learner.interactions, scratch, words, current)
            reason, wanted = _shortage(learner, count)
            if reason:
                batch.wanted = wanted if is_leader else batch.wanted
                break
            if following < chunk.words:
                upcoming = expand(
                    settings, learner.interactions, scratch, examples + following, ahead
                )
            line_and_list = (batch, words, chunk.words - at, line + 1, current, count, ahead)
            reason = call_kernel(
                variant.entry, variant.bases, (learner, variant.memory, line_and_list)
            )
            if reason:
                break
            current, ahead = ahead, current
        at = following
        line += 1
        count = upcoming
        if is_leader:
            report(learner, output, words, held)
            if example.form == layout.SAVE_COMMAND:
                reason = YieldReason.SAVE.value
            elif batch.work > WORK_PER_CALL:
                reason = YieldReason.TIME_SLICE.value
    chunk.learned = max(chunk.learned, at)
    if is_leader:
        chunk.reported = at
        count_scores(output.totals)
    return reason
