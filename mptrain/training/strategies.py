"""Rules that look at the quality after a block and change how training goes on.

Each is a function of a `StrategyContext` that returns what it did, if anything. They run in the
order of STRATEGIES, and all that they remember is in `StrategyState`, which checkpoints keep.
"""

from dataclasses import dataclass

import numpy as np

from mptrain.engines.engine import State
from mptrain.net.graph import Graph
from mptrain.runs.progress import StrategyState
from mptrain.settings.groups import OptimizerSettings, StrategySettings

MAX_MOMENTUM = 0.99


@dataclass
class StrategyContext:
    settings: StrategySettings
    optimizer: OptimizerSettings
    graph: Graph
    strategy: StrategyState
    value: float  # The run's metric after the block.
    state: State  # A strategy may replace it.
    before: State | None  # As the block began; kept only for --greedy.

    @property
    def rose(self) -> bool:
        return self.strategy.previous is not None and self.value > self.strategy.previous

    @property
    def stalled(self) -> bool:
        previous = self.strategy.previous
        return previous is not None and previous - self.value <= self.settings.stall * abs(previous)


def back_off(context: StrategyContext) -> str | None:
    factor = context.settings.back_off
    if not (factor and context.rose):
        return None
    context.strategy.rate_scale *= factor

    def slowed(state: State) -> State:
        """The state with RPROP's rates lowered, of which it keeps one for each weight."""
        rates = {k: v * factor for k, v in state.slots.items() if k.endswith(".step_size")}
        return State(state.tensors, state.slots | rates, state.updates) if rates else state

    context.state = slowed(context.state)
    if context.before:
        context.before = slowed(context.before)
    return "backed off"


def add_momentum(context: StrategyContext) -> str | None:
    step = context.settings.add_momentum
    strategy = context.strategy
    if step and context.stalled:
        present = strategy.momentum or context.optimizer.momentum or 0.0
        strategy.momentum = max(present, min(MAX_MOMENTUM, present + step))
        return f"momentum {strategy.momentum:.3g}"
    raised = strategy.momentum
    strategy.momentum = None
    return "momentum dropped" if raised else None


def greedy(context: StrategyContext) -> str | None:
    if not (context.before and context.rose):
        return None
    context.state = context.before
    context.value = context.strategy.previous or 0.0
    return "undone"


def hybrid(context: StrategyContext) -> str | None:
    """Switches optimisers. Each starts afresh: its state was of weights that have moved on."""
    settings = context.settings
    strategy = context.strategy
    if strategy.hybrid_left:
        strategy.hybrid_left -= 1
        if strategy.hybrid_left:
            return None
    elif settings.hybrid and context.stalled:
        strategy.hybrid_left = settings.hybrid_blocks
    else:
        return None
    context.state = State(context.state.tensors)
    return f"switched to {settings.hybrid if strategy.hybrid_left else context.optimizer.optimizer}"


def restart(context: StrategyContext) -> str | None:
    settings = context.settings
    strategy = context.strategy
    level = settings.restart_above
    margin = settings.restart_margin
    wait = settings.restart_blocks
    if strategy.mark is None or context.value <= strategy.mark - (margin or 0):
        strategy.mark = context.value
        strategy.marked_at = strategy.age
    too_high = level is not None and strategy.age >= wait and context.value > level
    if not (too_high or (margin and strategy.age - strategy.marked_at >= wait)):
        return None
    context.strategy = StrategyState(restarts=strategy.restarts + 1)
    seed = np.random.default_rng([context.optimizer.seed, context.strategy.restarts]).integers(
        2**63
    )
    graph = context.graph
    fresh = graph.initial_tensors(int(seed))
    tensors = dict(context.state.tensors)
    for tensor_names in graph.tensor_names.values():
        specs = {name: graph.tensors[name] for name in tensor_names.values()}
        if not any(spec.lr_scale for spec in specs.values()):
            continue  # A frozen layer keeps its statistics too.
        if any(spec.init == "whiten" for spec in specs.values()):
            continue  # It was measured on the data, and not drawn.
        for name, spec in specs.items():
            if spec.lr_scale or not spec.is_parameter:
                tensors[name] = fresh[name]
    context.state = State(tensors)
    return "restarted"


STRATEGIES = (back_off, add_momentum, greedy, hybrid, restart)


def apply_strategies(context: StrategyContext) -> str:
    """Let each have its turn, and say what they did."""
    before = context.strategy
    actions = [action for strategy in STRATEGIES if (action := strategy(context))]
    if context.strategy is before:  # New weights have no past to be compared with.
        before.previous = context.value
    context.strategy.age += 1
    return ", ".join(actions)
