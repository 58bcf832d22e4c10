"""From a graph to a program: forward stages, backward stages, then the update."""

import functools

import numpy as np

from mptrain.engines.cpu import schedule
from mptrain.engines.cpu.buffers import Plane
from mptrain.engines.cpu.layers import LOWERINGS
from mptrain.engines.cpu.network import Network, Purpose
from mptrain.engines.cpu.parameters import Parameters
from mptrain.engines.cpu.program import STEP, Program
from mptrain.engines.cpu.stages import Mode, Stage, Task
from mptrain.engines.cpu.updates import PASS_WORK, norm_cap
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.layers.weighted import Conv, Deconv
from mptrain.runtime.arena import Arena, Ref

# What one call of the workers covers, unless a single update is larger.
MOST_SAMPLES, MOST_OUTPUT_VALUES = 65536, 2**20


def sample_work(graph: Graph, names: list[str]) -> int:
    """About how many multiply-adds one sample's forward pass is worth."""
    work = 0
    for name in names:
        layer, shape = graph.layers[name], graph.shapes[name]
        grid = graph.input_shapes(name)[0] if isinstance(layer, Deconv) else shape
        uses = grid.height * grid.width if isinstance(layer, Conv | Deconv) else 1
        weights = sum(graph.tensors[tensor].size for tensor in graph.uses[name].values())
        work += weights * uses + shape.size * PASS_WORK
    return work


class Lowered:
    """A program whose arena is planned, and not yet allocated."""

    def __init__(
        self,
        graph: Graph,
        parameters: Parameters,
        arena: Arena,
        purpose: Purpose,
        batch: int,
        workers: int,
        fuse: bool,
        profile: bool = False,
    ) -> None:
        manner = purpose.manner
        names = graph.needed_for([*purpose.outputs, *(graph.costs if purpose.scored else ())])
        weights = sum(parameter.size for parameter in parameters.values())
        self.step_work = (sample_work(graph, names) * batch + weights * 4) * (3 if manner else 1)
        workers = schedule.useful_workers(self.step_work, workers)
        recipe = manner.recipe if manner and manner.apply else None
        if recipe:
            updates = -(-MOST_SAMPLES // (recipe.batch_size * recipe.accumulate))
            steps = updates * recipe.accumulate
        else:
            size = sum(graph.shapes[name].size for name in purpose.outputs)
            steps = max(1, min(MOST_SAMPLES, MOST_OUTPUT_VALUES // max(size, 1)) // batch)
        samples = steps * (recipe.batch_size if recipe else batch)
        sources = (graph.layers[name] for name in names)
        self.sources = [layer for layer in sources if isinstance(layer, Data)]
        arrays = list(dict.fromkeys(layer.array for layer in self.sources))
        self.program = program = Program(arena, batch, workers, samples, steps, arrays)
        self.net = net = Network(graph, names, parameters, program, purpose, fuse)
        self.outputs = {
            name: arena.add(samples * graph.shapes[name].size) for name in purpose.outputs
        }
        stages = _stages(net, names, self.outputs)
        repeat = bool(manner) and batch == 1
        program.assemble(schedule.schedule(stages, batch, workers, repeat), profile)
        self.sums = program.home(net.updates.sums) if manner and not manner.apply else None


def _stages(net: Network, names: list[str], outputs: dict[str, Ref]) -> list[Stage]:
    graph, manner = net.graph, net.manner
    layers = {name: LOWERINGS[graph.layers[name].kind](net, name) for name in names}
    # Data is fetched just before it is needed. The main cost starts each sample's loss.
    inner = [name for name in names if graph.layers[name].inputs and name not in graph.costs]
    fetched = set()
    for name in [*inner, *outputs, *(cost for cost in graph.costs if cost in layers)]:
        for needed in (*graph.layers[name].inputs, name):
            if needed not in fetched:
                fetched.add(needed)
                layers[needed].forward()
    for name, out in outputs.items():
        emit = functools.partial(_emit, net.values[name], out)
        net.stages.append(Stage(f"{name} output", Mode.SAMPLES, emit, pure=False))
    if not manner:
        return net.early + net.stages
    skipping = []
    if manner.recipe.skip_below is not None and manner.apply:
        skipping = [Stage("skip", Mode.EXIT, functools.partial(_leave_if_learned, net))]
    if manner.recipe.accumulate == 1:
        net.stages += skipping
    for name in reversed(names):
        if name in net.learning:
            layers[name].sum_gradient()
            layers[name].backward()
    caps = [
        norm_cap(parameter, isinstance(graph.layers[name.partition(".")[0]], Deconv))
        for name, parameter in net.parameters.items()
        if parameter.tensor.max_norm and parameter.tensor.lr_scale and manner.apply
    ]
    return net.early + net.stages + net.late + net.updates.stages(skipping) + caps


def _emit(plane: Plane, out: Ref, task: Task) -> None:
    offsets, length = plane.runs(bool(plane.border))
    task.call(
        "samples:emit",
        x=task.read(plane),
        x_at=task.each(plane, np.asarray(offsets)),
        runs=len(offsets),
        length=length,
        out=out,
        first=task.first,
        samples=task.count,
        step=STEP,
    )


def _leave_if_learned(net: Network, task: Task) -> None:
    task.call("update:leave_if_learned", step=STEP, losses=task.read(net.losses))
