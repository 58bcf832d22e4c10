"""From an event's scores to the policy's answer: the best action, and each one's probability."""

from typing import Any

from mptrain.online.costs import layout
from mptrain.online.kernels.costs.events import Event, action_at
from mptrain.online.kernels.memory import f32
from mptrain.runtime.jit import Ints, inline

# Scores that differ by less than this share of their sizes count as the same.
TIE = f32(1e-4)


@inline
def _precedes(one: Any, other: Any) -> bool:
    return one.score < other.score or (one.score == other.score and one.number < other.number)


@inline
def rank_actions(event: Event, order: Ints) -> None:
    """Fill `order` with the actions' places by rising score, by Shell's sort."""
    count = event.policy.actions
    for place in range(count):
        order[place] = place
    gap = 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap:
        for rank in range(gap, count):
            place = order[rank]
            at = rank
            while at >= gap and _precedes(
                action_at(event, place), action_at(event, order[at - gap])
            ):
                order[at] = order[at - gap]
                at -= gap
            order[at] = place
        gap //= 3


@inline
def _share_greedily(event: Event) -> None:
    policy = event.policy
    best = action_at(event, policy.best).score
    tied = 0
    for place in range(policy.actions):
        action = action_at(event, place)
        ties = abs(action.score - best) <= TIE * (abs(action.score) + abs(best))
        wins = place == policy.best or (ties and policy.exploration == layout.GREEDY)
        action.answer = 1 if wins else 0
        tied += 1 if wins else 0
    floor = policy.epsilon / policy.actions
    share = (1 - policy.epsilon) / tied
    for place in range(policy.actions):
        action = action_at(event, place)
        action.answer = floor + share * action.answer


@inline
def _raise_to_floor(event: Event) -> None:
    """Give every action at least epsilon/K, and take the same amount from each of the others."""
    count = event.policy.actions
    floor = event.policy.epsilon / count
    amount = 0.0
    # Each round can only lower more actions to the floor, so the rounds end.
    above = count + 1
    while True:
        givers = 0
        total = 0.0
        for place in range(count):
            probability = action_at(event, place).answer
            gives = probability - amount > floor
            givers += 1 if gives else 0
            total += probability if gives else floor
        if not 0 < givers < above:
            break
        above = givers
        amount = (total - 1) / givers
    for place in range(count):
        action = action_at(event, place)
        action.answer = max(action.answer - amount, floor)


@inline
def _share_by_gaps(event: Event, rounds: int) -> None:
    """SquareCB: the further an action's score is behind the best, the less likely it is."""
    policy = event.policy
    best = action_at(event, policy.best)
    gamma = policy.gamma_scale * float(rounds) ** policy.gamma_exponent
    rest = 1.0
    for place in range(policy.actions):
        action = action_at(event, place)
        gap = action.score - best.score
        action.answer = 1 / (policy.actions + (gamma * gap if gap > 0 and gamma > 0 else 0.0))
        rest -= action.answer if place != policy.best else 0.0
    best.answer = rest
    if policy.epsilon > 0:
        _raise_to_floor(event)


@inline
def choose(event: Event, rounds: int) -> None:
    """Find the best action, and fill in the answers: probabilities, or without those, scores."""
    policy = event.policy
    # Of equal scores the lower number wins, except that --csoaa_ldf alone takes the earlier line.
    by_number = policy.form != layout.CLASS_LINES or policy.ranks > 0
    best = 0
    for place in range(policy.actions):
        action = action_at(event, place)
        action.answer = action.score
        leader = action_at(event, best)
        if action.score < leader.score or (by_number and _precedes(action, leader)):
            best = place
    policy.best = best
    if policy.exploration == layout.SQUARECB:
        _share_by_gaps(event, rounds)
    elif policy.exploration:
        _share_greedily(event)


@inline
def logged_answer(event: Event) -> float:
    """Return the probability with which the policy takes the logged action."""
    policy = event.policy
    if policy.exploration:
        return float(action_at(event, policy.logged).answer)
    return 1.0 if policy.best == policy.logged else 0.0
