"""From a graph to a program: forward stages, backward stages, then the update."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from mptrain.engines.cpu import claiming, schedule, sizing
from mptrain.engines.cpu.buffers import PaddedActivation
from mptrain.engines.cpu.context import LoweringContext, ProgramSpec
from mptrain.engines.cpu.derived import DerivedForm
from mptrain.engines.cpu.layers import LOWERINGS
from mptrain.engines.cpu.liveness import reused_buffers
from mptrain.engines.cpu.parameters import Parameters
from mptrain.engines.cpu.program import INTERPRETER, Program
from mptrain.engines.cpu.stages import STEP, Mode, Shard, Stage
from mptrain.engines.cpu.updates import norm_cap
from mptrain.net.graph import Graph
from mptrain.runtime.arena import Arena, Ref
from mptrain.runtime.integers import ceil_div

# What one call of the workers covers, unless a single update is larger.
MAX_SAMPLES = 65536
MAX_OUTPUT_VALUES = 2**20


class CompiledGraph:
    """A program whose arena is planned, and not yet allocated."""

    entry = INTERPRETER

    def __init__(
        self,
        graph: Graph,
        parameters: Parameters,
        derived: Mapping[str, DerivedForm],
        arena: Arena,
        spec: ProgramSpec,
        batch: int,
        workers: int,
        fuse: bool,
        profile: bool = False,
    ) -> None:
        grad_mode = spec.grad_mode
        names = graph.needed_for([*spec.outputs, *(graph.loss_layers if spec.scored else ())])
        self.step_work = sizing.step_work(graph, names, batch, bool(grad_mode))
        choose = sizing.training_workers if grad_mode else schedule.useful_workers
        workers = choose(self.step_work, workers)
        config = grad_mode.config if grad_mode and grad_mode.apply else None
        if config:
            updates = ceil_div(MAX_SAMPLES, config.batch_size * config.accumulate)
            steps = updates * config.accumulate
        else:
            size = sum(graph.shapes[name].size for name in spec.outputs)
            steps = max(1, min(MAX_SAMPLES, MAX_OUTPUT_VALUES // max(size, 1)) // batch)
        if spec.claimed:
            steps = max(steps, claiming.MIN_STEPS * workers)
        samples = steps * (config.batch_size if config else batch)
        self.sources = graph.data_for(names)
        arrays = list(dict.fromkeys(layer.array for layer in self.sources))
        kind = claiming.ClaimingProgram if spec.claimed else Program
        program = kind(arena, batch, workers, samples, steps, arrays)
        self.program = program
        context = LoweringContext(graph, names, parameters, derived, program, spec, fuse)
        self.context = context
        self.outputs = {name: arena.add(samples * graph.shapes[name].size) for name in spec.outputs}
        stages = _stages(context, names, self.outputs, self.after_loss)
        phases = schedule.schedule(stages, batch, program.team, bool(grad_mode))
        if not grad_mode:
            program.reused = reused_buffers(phases)
        program.assemble(phases, profile, self.entry)
        keeps_gradients = grad_mode and not grad_mode.apply
        self.sums = program.home(context.updates.sums) if keeps_gradients else None

    def after_loss(self, context: LoweringContext) -> None:
        """Add any stages that come between a loss's gradient and the rest of the backward pass."""

    def refresh_weights(self) -> None:
        """Bring the derived weights up to date. Call it before a run, if the weights changed."""
        for derived in self.context.derived.values():
            derived.refresh()


def _stages(
    context: LoweringContext,
    names: list[str],
    outputs: dict[str, Ref],
    after_loss: Callable[[LoweringContext], None],
) -> list[Stage]:
    graph = context.graph
    grad_mode = context.grad_mode
    layers = {name: LOWERINGS[graph.layers[name].kind](context, name) for name in names}
    # Data is fetched just before it is needed. The main loss starts each sample's loss.
    inner = [name for name in names if graph.layers[name].inputs and name not in graph.loss_layers]
    losses = [name for name in graph.loss_layers if name in layers]
    fetched = set()
    for name in [*inner, *outputs, *losses]:
        for needed in (*graph.layers[name].inputs, name):
            if needed not in fetched:
                fetched.add(needed)
                layers[needed].forward()
    for name, out in outputs.items():
        emit = functools.partial(_emit, context.values[name], out)
        context.stages.append(Stage(f"{name} output", Mode.DATA_PARALLEL, emit, pure=False))
    if not grad_mode:
        return context.early + context.stages
    skipping = []
    if grad_mode.config.skip_below is not None and grad_mode.apply:
        skipping = [Stage("skip", Mode.EXIT, functools.partial(_leave_if_learned, context))]
    if grad_mode.config.accumulate == 1:
        context.stages += skipping
    for name in reversed(names):
        if name in context.requires_grad:
            layers[name].sum_gradient()
            layers[name].backward()
            if name in losses:
                after_loss(context)
    caps = [
        norm_cap(parameter)
        for parameter in context.parameters.values()
        if parameter.tensor.max_norm and parameter.tensor.lr_scale and grad_mode.apply
    ]
    closing = context.late + context.updates.stages(skipping) + caps
    for stage in context.early + closing:
        stage.is_movable = True
    return context.early + context.stages + closing


def _emit(activation: PaddedActivation, out: Ref, shard: Shard) -> None:
    offsets, length = activation.runs(bool(activation.border))
    shard.call(
        "samples:emit",
        x=shard.read(activation),
        x_at=shard.each(activation, np.asarray(offsets)),
        runs=len(offsets),
        length=length,
        out=out,
        first=shard.first,
        samples=shard.count,
        step=STEP,
    )


def _leave_if_learned(context: LoweringContext, shard: Shard) -> None:
    shard.call("update:leave_if_learned", step=STEP, losses=shard.read(context.losses))
