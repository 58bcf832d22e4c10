"""One chunk of parsed events: read, score, learn and report each in turn."""

import math
from typing import Any

from mptrain.online import layout
from mptrain.online.costs.layout import (
    ACTION_WORDS,
    CLASS_LINES,
    CLASS_NUMBERS,
    DR,
    NO_ACTION,
    OUTCOME,
    POLICY,
)
from mptrain.online.kernels import memory
from mptrain.online.kernels.consume import WORK_PER_CALL
from mptrain.online.kernels.costs.answers import ACTION_BYTES, put_answer, put_numbers, put_scores
from mptrain.online.kernels.costs.events import (
    Event,
    action_at,
    as_outcome,
    as_policy,
    entries_of,
    read_event,
)
from mptrain.online.kernels.costs.explore import choose, logged_answer
from mptrain.online.kernels.costs.features import list_features
from mptrain.online.kernels.costs.learn import cost_range, score_and_learn
from mptrain.online.kernels.memory import LearnerState, as_example, f64, feature_list, i64, in_mask
from mptrain.online.kernels.report import EVENT_BYTES, BatchOutput, count_example, warn
from mptrain.online.kernels.scoring import is_held
from mptrain.online.layout import EventCode, YieldReason
from mptrain.runtime.jit import Bytes, Doubles, Floats, Ints, Longs, given, inline, kernel

POLICY_WORDS = POLICY.itemsize // 4
OUTCOME_BYTES = OUTCOME.itemsize
# The most warnings that one event can cause, and a row of progress.
MOST_EVENTS = layout.MAX_REPEATS * (EventCode.HUGE.value + 1)


@inline
def _extent(policy: Any, lines: Ints, words_left: int) -> tuple[int, int, int]:
    """Return the event's words, the bytes of its tags, and a bound on its actions."""
    size = 0
    tag_bytes = 0
    actions = policy.choices
    while size < words_left and as_example(lines + size).form >= layout.UNLABELED:
        tag_bytes += as_example(lines + size).tag_length
        actions += 1 + entries_of(lines + size)
        size += as_example(lines + size).words
        if policy.choices:
            break
    return size, tag_bytes, actions


@inline
def _refusal(settings: Any, policy: Any, batch: Any) -> int:
    if policy.fault and in_mask(settings.refused, policy.fault):
        batch.wanted = policy.fault
        batch.token = policy.fault_token
        batch.lines_ahead = policy.fault_line
        return YieldReason.REFUSAL.value
    if policy.labeled and in_mask(settings.refused, EventCode.UNKNOWN_LOSS.value):
        batch.wanted = EventCode.UNKNOWN_LOSS.value
        batch.token = -1
        batch.lines_ahead = 0
        return YieldReason.REFUSAL.value
    return 0


@inline
def _loss(event: Event, trains: bool) -> float:
    """Return the cost of the policy's choice: for a bandit, an unbiased estimate of it."""
    policy = event.policy
    best = action_at(event, policy.best)
    if policy.form == CLASS_LINES:
        return f64(best.cost)
    if policy.form == CLASS_NUMBERS:
        least, most = cost_range(event)
        return (f64(best.cost) if best.cost == best.cost else most) - least
    weight = logged_answer(event) / policy.probability
    if trains and policy.method == DR and not policy.exploration:
        return best.estimate + weight * (policy.cost - best.estimate)
    return weight * policy.cost


@inline
def _report_lines(settings: Any, output: BatchOutput, event: Event, size: int) -> None:
    """Count the event's lines, and warn of each one's faults."""
    policy = event.policy
    faulty_line = output.totals.line + 1 + policy.fault_line
    at = 0
    while at < size:
        example = as_example(event.lines + at)
        output.totals.line += 1
        if settings.warn:
            warn(output, i64(example.parse_event), i64(example.token))
            if output.totals.line == faulty_line:
                warn(output, policy.fault, policy.fault_token)
                warn(output, policy.warning, i64(-1))
        at += example.words


@inline
def _count_event(settings: Any, output: BatchOutput, event: Event, held: bool) -> None:
    """Add the event to the totals, and give a row of progress what only a bandit's has."""
    policy = event.policy
    batch = output.batch
    row = memory.as_event(output.events + batch.events * EVENT_BYTES)
    count_example(settings, output, as_example(event.summary), held)
    row.token = policy.logged
    row.label = policy.cost
    row.probability = policy.probability
    row.answer = action_at(event, policy.best).answer


@inline
def _note_ending(policy: Any, is_open: bool) -> None:
    policy.is_open = is_open
    if not is_open:
        fewest = policy.fewest_actions if policy.closed else policy.actions
        policy.fewest_actions = min(fewest, policy.actions)
        policy.most_actions = max(policy.most_actions, policy.actions)
        policy.closed_labeled += policy.labeled
        policy.closed += 1


@inline
def _put_outcome(output: BatchOutput, event: Event) -> None:
    policy = event.policy
    outcome = as_outcome(output.raw + output.batch.raw)
    is_logged = policy.labeled > 0 and policy.logged >= 0
    outcome.line = output.totals.line + 1
    outcome.actions = policy.actions
    outcome.best = action_at(event, policy.best).number
    outcome.tag_length = as_example(event.lines).tag_length
    outcome.labeled = policy.labeled
    outcome.cost = policy.cost if is_logged else math.nan
    outcome.probability = policy.probability if is_logged else math.nan
    outcome.logged_answer = logged_answer(event) if is_logged else math.nan
    outcome.loss = as_example(event.summary).loss
    output.batch.raw += OUTCOME_BYTES


@inline
def _answer(learner: LearnerState, batch: Any, event: Event, held: bool) -> None:
    """Score and learn an event whose features are listed."""
    settings = learner.settings
    policy = event.policy
    is_huge = policy.warning == EventCode.HUGE.value
    trains = settings.training > 0 and policy.labeled > 0 and not held and not is_huge
    rounds = learner.state.rounds
    score_and_learn(learner, event, trains)
    choose(event, rounds)
    summary = as_example(event.summary)
    summary.form = layout.LABELED if policy.labeled else layout.UNLABELED
    summary.importance = 1
    summary.learn_event = policy.warning
    summary.prediction = action_at(event, policy.best).number
    summary.loss = _loss(event, trains) if policy.labeled else 0.0
    batch.work += (action_at(event, i64(0)).count + 16) * policy.actions + summary.features


@inline
def _put_results(learner: LearnerState, output: BatchOutput, event: Event) -> None:
    settings = learner.settings
    batch = output.batch
    if settings.as_numbers:
        _put_outcome(output, event)
        batch.predictions = put_numbers(event, output.predictions, batch.predictions)
    else:
        if given(output.raw):
            batch.raw = put_scores(event, output.raw, batch.raw)
        if given(output.predictions):
            order = feature_list(settings, learner.scratch, 2)
            batch.predictions = put_answer(event, order, output.predictions, batch.predictions)


@kernel
def consume_events(
    settings: Bytes,
    state: Bytes,
    table: Floats,
    normalizers: Doubles,
    interactions: Ints,
    queue: Ints,
    signals: Longs,
    scratch: Ints,
    own: Ints,
    batch: Bytes,
    totals: Bytes,
    events: Bytes,
    predictions: Bytes,
    raw: Bytes,
    chunk: Longs,
    examples: Ints,
) -> int:
    """Answer the chunk's remaining events, in place of `consume`. Returns a `YieldReason`.

    An event is taken whole or not at all: all that it needs is asked for before it is learned.
    """
    config = memory.as_settings(settings)
    arrays = table, normalizers, interactions, queue, signals, scratch
    learner = LearnerState(config, memory.as_state(state), *arrays)
    work = memory.as_batch(batch)
    output = BatchOutput(work, memory.as_totals(totals), events, predictions, raw)
    place = memory.as_chunk(chunk)
    policy = as_policy(own)
    slots = feature_list(config, scratch, 0)
    actions = feature_list(config, scratch, 1)
    if output.totals.line == 0:
        policy.closed = 0
    while place.reported < place.words:
        lines = examples + place.reported
        if as_example(lines).form < layout.UNLABELED:
            place.reported += as_example(lines).words
            output.totals.line += 1
            if as_example(lines).form == layout.SAVE_COMMAND:
                return YieldReason.SAVE.value
            continue
        if work.work > WORK_PER_CALL:
            return YieldReason.TIME_SLICE.value
        if work.events + MOST_EVENTS > layout.MAX_EVENTS:
            return YieldReason.DRAIN.value
        size, tag_bytes, most_actions = _extent(policy, lines, place.words - place.reported)
        work.wanted = tag_bytes + ACTION_BYTES * (most_actions + 1)
        writes = given(predictions) or given(raw)
        if writes and max(work.predictions, work.raw) + work.wanted > work.output_bytes:
            return YieldReason.OUTPUT_ROOM.value
        # A list has room for twice its capacity in words.
        work.wanted = most_actions * ACTION_WORDS // 2
        if work.wanted > config.capacity:
            return YieldReason.FEATURE_ROOM.value
        event = Event(policy, lines, actions, slots, own + POLICY_WORDS)
        read_event(learner, event, size)
        if _refusal(config, policy, work):
            return YieldReason.REFUSAL.value
        work.wanted = list_features(learner, event)
        if work.wanted > config.capacity:
            return YieldReason.FEATURE_ROOM.value
        held = is_held(config, output.totals.line + 1 if policy.choices else policy.closed + 1)
        if policy.actions:
            _answer(learner, work, event, held)
        else:  # It is still answered, so that the reader stays in step.
            policy.best = 0
            action_at(event, i64(0)).number = NO_ACTION
        _put_results(learner, output, event)
        _report_lines(config, output, event, size)
        if policy.actions:
            _count_event(config, output, event, held)
        place.reported += size
        _note_ending(policy, place.reported == place.words)
    return 0
