"""Rules that look at the quality after a block and change how training goes on.

Each is a function of a `Turn` that returns what it did, if anything. They run in the order of
STRATEGIES, and all that they remember is in `Tactics`, which checkpoints keep.
"""

from dataclasses import dataclass

import numpy as np

from mptrain.engines.engine import State
from mptrain.net.graph import Graph
from mptrain.train.progress import Tactics
from mptrain.train.settings import Settings

MOST_MOMENTUM = 0.99


@dataclass
class Turn:
    settings: Settings
    graph: Graph
    tactics: Tactics
    value: float  # The run's metric after the block.
    state: State  # A strategy may replace it.
    before: State | None  # As the block began; kept only for --greedy.

    @property
    def rose(self) -> bool:
        return self.tactics.previous is not None and self.value > self.tactics.previous

    @property
    def stalled(self) -> bool:
        previous = self.tactics.previous
        return previous is not None and previous - self.value <= self.settings.stall * abs(previous)


def back_off(turn: Turn) -> str | None:
    if not ((factor := turn.settings.back_off) and turn.rose):
        return None
    turn.tactics.rate_scale *= factor

    def slowed(state: State) -> State:
        """RPROP keeps a rate for each weight."""
        rates = {k: v * factor for k, v in state.slots.items() if k.endswith(".step_size")}
        return State(state.tensors, state.slots | rates, state.updates) if rates else state

    turn.state, turn.before = slowed(turn.state), turn.before and slowed(turn.before)
    return "backed off"


def add_momentum(turn: Turn) -> str | None:
    step, tactics = turn.settings.add_momentum, turn.tactics
    if step and turn.stalled:
        present = tactics.momentum or turn.settings.momentum or 0.0
        tactics.momentum = max(present, min(MOST_MOMENTUM, present + step))
        return f"momentum {tactics.momentum:.3g}"
    raised, tactics.momentum = tactics.momentum, None
    return "momentum dropped" if raised else None


def greedy(turn: Turn) -> str | None:
    if not (turn.before and turn.rose):
        return None
    turn.state, turn.value = turn.before, turn.tactics.previous or 0.0
    return "undone"


def hybrid(turn: Turn) -> str | None:
    """Each optimiser starts with fresh state: what it knew was of weights that have moved on."""
    settings, tactics = turn.settings, turn.tactics
    if tactics.hybrid_left:
        tactics.hybrid_left -= 1
        if tactics.hybrid_left:
            return None
    elif settings.hybrid and turn.stalled:
        tactics.hybrid_left = settings.hybrid_blocks
    else:
        return None
    turn.state = State(turn.state.tensors)
    return f"switched to {settings.hybrid if tactics.hybrid_left else settings.optimizer}"


def restart(turn: Turn) -> str | None:
    settings, tactics = turn.settings, turn.tactics
    level, margin, wait = settings.restart_above, settings.restart_margin, settings.restart_blocks
    if tactics.mark is None or turn.value <= tactics.mark - (margin or 0):
        tactics.mark, tactics.marked_at = turn.value, tactics.age
    too_high = level is not None and tactics.age >= wait and turn.value > level
    if not (too_high or (margin and tactics.age - tactics.marked_at >= wait)):
        return None
    turn.tactics = Tactics(restarts=tactics.restarts + 1)
    seed = np.random.default_rng([settings.seed, turn.tactics.restarts]).integers(2**63)
    fresh, graph = turn.graph.initial_tensors(int(seed)), turn.graph
    tensors = dict(turn.state.tensors)
    for uses in graph.uses.values():
        own = [graph.tensors[tensor] for tensor in uses.values()]
        if any(tensor.lr_scale for tensor in own):
            changing = zip(uses.values(), own, strict=True)
            tensors |= {k: fresh[k] for k, t in changing if t.lr_scale or not t.parameter}
    turn.state = State(tensors)
    return "restarted"


STRATEGIES = (back_off, add_momentum, greedy, hybrid, restart)


def apply_strategies(turn: Turn) -> str:
    """Let each have its turn, and say what they did."""
    tactics = turn.tactics
    actions = [action for strategy in STRATEGIES if (action := strategy(turn))]
    if turn.tactics is tactics:  # New weights have no past to be compared with.
        tactics.previous = turn.value
    turn.tactics.age += 1
    return ", ".join(actions)
