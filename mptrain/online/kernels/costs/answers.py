"""An event's answer as -p and -r print it, or as numbers. Each function returns the new end."""

import numpy as np

from mptrain.online.costs import layout
from mptrain.online.costs.layout import CLASS_LINES, CLASS_NUMBERS
from mptrain.online.kernels.costs.events import Event, action_at, entries_of
from mptrain.online.kernels.costs.explore import rank_actions
from mptrain.online.kernels.memory import as_example, copy_bytes, f64, floats, i64, words_for
from mptrain.online.kernels.printing import put_decimal, put_general
from mptrain.online.kernels.tokens import COLON, LINE_FEED, POINT, SPACE, ZERO
from mptrain.runtime.jit import Bytes, Ints, cast_pointer, inline, kernel

COMMA = ord(",")
# Room for an action's number and its answer, and for the ends of lines.
ACTION_BYTES = 48


@kernel
def _end_line(out: Bytes, at: int, words: Ints) -> int:
    """Write the tag of the line at `words`, if it has one, and a line feed."""
    example = as_example(words)
    if example.tag_length:
        out[at] = SPACE
        copy_bytes(out + (at + 1), words + example.tag_start, example.tag_length)
        at += 1 + example.tag_length
    out[at] = LINE_FEED
    return at + 1


@inline
def _put_trimmed(out: Bytes, at: int, value: float) -> int:
    """Write a number with up to six decimals."""
    at = put_decimal(out, at, value)
    if value != np.floor(value):
        while out[at - 1] == ZERO:
            at -= 1
        at -= 1 if out[at - 1] == POINT else 0
    return at


@inline
def put_answer(event: Event, order: Ints, out: Bytes, at: int) -> int:
    policy = event.policy
    if policy.ranks:
        rank_actions(event, order)
        for rank in range(policy.actions):
            action = action_at(event, order[rank])
            at = put_decimal(out, at, f64(action.number))
            out[at] = COLON
            at = _put_trimmed(out, at + 1, f64(action.answer))
            out[at] = COMMA
            at += 1
        at = _end_line(out, at - 1 if policy.actions else at, event.lines)
    elif policy.form == CLASS_LINES:
        for place in range(policy.actions):
            action = action_at(event, place)
            at = put_decimal(out, at, f64(action.number if place == policy.best else 0))
            at = _end_line(out, at, event.lines + action.line)
    else:
        at = put_decimal(out, at, f64(action_at(event, policy.best).number))
        at = _end_line(out, at, event.lines)
    if policy.form == CLASS_NUMBERS:
        return at
    out[at] = LINE_FEED
    return at + 1


@kernel
def _put_score(out: Bytes, at: int, number: int, score: float) -> int:
    at = put_decimal(out, at, f64(number))
    out[at] = COLON
    return put_general(out, at + 1, score, 6)


@inline
def put_scores(event: Event, out: Bytes, at: int) -> int:
    policy = event.policy
    by_line = policy.form == CLASS_LINES
    if by_line and policy.shared >= 0:
        at = _end_line(out, _put_score(out, at, i64(0), 0.0), event.lines)
    lists_none = policy.form == CLASS_NUMBERS and not entries_of(event.lines)
    for place in range(0 if lists_none else policy.actions):
        action = action_at(event, place)
        if place and not by_line:
            out[at] = SPACE
            at += 1
        at = _put_score(out, at, i64(action.number), f64(action.score))
        if by_line:
            at = _end_line(out, at, event.lines + action.line)
    return at if by_line else _end_line(out, at, event.lines)


@inline
def put_numbers(event: Event, out: Bytes, at: int) -> int:
    """Write what goes with a `layout.OUTCOME`."""
    words = cast_pointer(out + at, np.int32)
    count = event.policy.actions
    for place in range(count):
        words[2 * place] = action_at(event, place).number
        floats(words)[2 * place + 1] = action_at(event, place).answer
    head = as_example(event.lines)
    tag_bytes = 4 * words_for(head.tag_length)
    copy_bytes(words + 2 * count, event.lines + head.tag_start, tag_bytes)
    return at + layout.ANSWER_BYTES * count + tag_bytes
