"""Transposes weights once in a step, for a backward pass that goes through the samples."""

from collections.abc import Callable

from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.stages import Mode, Shard, Stage
from mptrain.engines.cpu.updates import PASS_WORK

# Up to this many workers each transpose all the weights sooner than they could exchange parts,
MAX_REPEATING = 4
# and any number do so for this many weights.
MAX_REPEATED_WEIGHTS = 2**13


def add_transposes(
    context: LoweringContext, weights: Parameter, target: Buffer, emit: Callable[[Shard], None]
) -> None:
    """Add the stage that fills `target`. `emit` does the shard's share, which may be all."""
    label = f"{weights.name} transpose"
    target.private = context.workers <= MAX_REPEATING or weights.size <= MAX_REPEATED_WEIGHTS
    if not target.private:
        context.early.append(Stage(label, Mode.TENSOR_PARALLEL, emit, weights.size * PASS_WORK))
        return
    # At the start of the present chain, it shares that chain's barrier.
    place = len(context.stages)
    while place and context.stages[place - 1].mode is Mode.DATA_PARALLEL:
        place -= 1
    context.stages.insert(place, Stage(label, Mode.REPLICATED, emit))
