"""An event's parsed lines to its actions and its logged cost, and what can be wrong with them."""

import math
from typing import Any, NamedTuple

from mptrain.online.costs import layout
from mptrain.online.costs.layout import (
    ACTION_LINES,
    ACTION_NUMBERS,
    ACTION_WORDS,
    CLASS_LINES,
    CLASS_NUMBERS,
    LISTED,
    SHARED,
)
from mptrain.online.kernels.memory import (
    LearnerState,
    as_example,
    floats,
    i64,
    in_mask,
    reader,
    run_size,
)
from mptrain.online.layout import EXAMPLE_WORDS, UNDECIDED, EventCode
from mptrain.runtime.jit import Ints, inline, kernel

as_policy = reader(layout.POLICY)
as_action = reader(layout.ACTION)
as_outcome = reader(layout.OUTCOME)


class Event(NamedTuple):
    """The current event: its parsed lines, its actions, and the list of all their features.

    `summary` is an example without features, which stands for the event in the totals.
    """

    policy: Any
    lines: Ints
    actions: Ints
    slots: Ints
    summary: Ints


@inline
def action_at(event: Event, place: int) -> Any:
    return as_action(event.actions + place * ACTION_WORDS)


@inline
def entries_of(words: Ints) -> int:
    """Return how many actions or classes a line's label lists."""
    has_run = as_example(words).tag_start > EXAMPLE_WORDS
    return (
        run_size(words[EXAMPLE_WORDS]) if has_run and as_example(words).text_label == LISTED else 0
    )


@inline
def is_spoiled(policy: Any) -> bool:
    """Return whether the event has a fault that keeps it from being learned."""
    return policy.fault != 0 and policy.fault != EventCode.HIGH_PROBABILITY.value


@inline
def _add_action(event: Event, number: int, line: int, cost: float) -> None:
    action = action_at(event, event.policy.actions)
    action.number = number
    action.line = line
    action.cost = cost
    event.policy.actions += 1


@inline
def _read_logged(policy: Any, words: Ints) -> int:
    """Take the cost that a line gives a bandit's action, if it gives any. Returns a fault or 0."""
    entries = entries_of(words)
    probability = as_example(words).importance
    fault = 0
    for entry in range(EXAMPLE_WORDS + 1, EXAMPLE_WORDS + 1 + 2 * entries, 2):
        cost = floats(words)[entry + 1]
        if cost != cost:
            continue
        if policy.logged >= 0:
            return EventCode.TWO_COSTS.value
        place = words[entry] - 1 if policy.form == ACTION_NUMBERS else policy.actions - 1
        if not 0 <= place < policy.actions:
            return EventCode.BAD_ACTION.value
        policy.logged = place
        policy.cost = cost
        policy.probability = min(probability, 1)
        if not probability > 0:
            fault = EventCode.NO_PROBABILITY.value
        elif probability > 1:
            fault = EventCode.HIGH_PROBABILITY.value
    return EventCode.BAD_COST.value if policy.form == ACTION_LINES and entries > 1 else fault


@inline
def _read_classes(event: Event, state: Any, line: int) -> int:
    """Add the classes that a line lists. Returns a fault or 0."""
    policy = event.policy
    words = event.lines + line
    entries = entries_of(words)
    end = EXAMPLE_WORDS + 1 + 2 * entries
    if policy.form == CLASS_LINES and entries != 1:
        return EventCode.BAD_COST.value if entries else EventCode.BAD_ACTION.value
    probability = as_example(words).importance
    fault = EventCode.BAD_COST.value if entries and probability == probability else 0
    for entry in range(EXAMPLE_WORDS + 1, end if policy.form == CLASS_NUMBERS else 0, 2):
        if state.first_class == UNDECIDED and (words[entry] == 0 or words[entry] == policy.choices):
            state.first_class = 0 if words[entry] == 0 else 1
    for entry in range(EXAMPLE_WORDS + 1, end, 2):
        number = i64(words[entry])
        is_known = 0 <= number - abs(state.first_class) < policy.choices
        if is_known or (policy.form == CLASS_LINES and number >= 0):
            cost = floats(words)[entry + 1]
            _add_action(event, number, line, float(cost))
            policy.labeled += 1 if cost == cost else 0
        else:
            fault = fault or EventCode.BAD_ACTION.value
    return fault


@inline
def _read_line(event: Event, state: Any, line: int) -> int:
    policy = event.policy
    role = as_example(event.lines + line).text_label
    if role == SHARED:
        if line or policy.choices:
            return EventCode.STRAY_SHARED.value
        policy.shared = line
        return 0
    if policy.form == ACTION_LINES:
        _add_action(event, policy.actions, line, math.nan)
    if role == layout.BARLESS:
        return EventCode.CUT_LINE.value
    if role > SHARED:
        return EventCode.COST_AS_TAG.value if role == layout.TOUCHING else EventCode.BAD_COST.value
    if policy.form >= CLASS_NUMBERS:
        return _read_classes(event, state, line)
    return _read_logged(policy, event.lines + line)


@kernel
def read_event(learner: LearnerState, event: Event, size: int) -> None:
    """Fill in the policy's fields about the event in `size` words, and a record for each action."""
    policy = event.policy
    policy.actions = 0
    policy.shared = -1
    policy.logged = -1
    policy.labeled = 0
    policy.fault = 0
    policy.fault_line = 0
    policy.warning = 0
    for number in range(policy.choices if policy.form == ACTION_NUMBERS else 0):
        _add_action(event, number, i64(0), math.nan)
    line = 0
    count = 0
    while line < size:
        example = as_example(event.lines + line)
        fault = _read_line(event, learner.state, line)
        token = example.features
        if not fault and in_mask(learner.settings.refused, example.parse_event):
            fault = i64(example.parse_event)
            token = example.token
        if fault and not is_spoiled(policy):
            policy.fault = fault
            policy.fault_line = count
            policy.fault_token = token
        line += example.words
        count += 1
    for offset in range(policy.choices if policy.actions == 0 else 0):
        _add_action(event, offset + abs(learner.state.first_class), i64(0), math.nan)
    is_mixed = policy.form == CLASS_LINES and 0 < policy.labeled < policy.actions
    if (is_mixed or not policy.actions) and not is_spoiled(policy):
        policy.fault = EventCode.SOME_COSTS.value if is_mixed else EventCode.NO_ACTIONS.value
        policy.fault_line = 0
        policy.fault_token = -1
    has_cost = policy.labeled > 0 or policy.logged >= 0
    policy.labeled = 1 if has_cost and not is_spoiled(policy) else 0
