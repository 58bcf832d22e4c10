"""How much work a step is, how many workers it repays, and how weights are cut for them."""

import functools
import math
from collections import Counter

from mptrain.engines.cpu import schedule
from mptrain.engines.cpu.buffers import LINE
from mptrain.engines.cpu.gemm.common import FAR_VALUES
from mptrain.engines.cpu.layers.dense import NARROW_TRAINING
from mptrain.engines.cpu.parameters import PackedLayout
from mptrain.engines.cpu.updates import PASS_WORK
from mptrain.engines.engine import TrainConfig
from mptrain.net.graph import Graph
from mptrain.runtime import cpus
from mptrain.runtime.integers import ceil_div, round_up

# Workers under different last-level caches take so many times as long to meet.
FAR_COST = 4
# What setting up one more worker costs, in `MIN_STEP_WORK`: about 20 ms for a run, most of it
# for listing its ops, which an ensemble's teams share. A program of inference serves many calls,
# so each bears only a part.
TRAINING_SET_UP = 1600
TEAM_SET_UP = 200
INFERENCE_SET_UP = 80
# No panel is made narrower than this, or two workers would write to one cache line.
MIN_PANEL = LINE


def step_work(graph: Graph, names: list[str], batch: int, trains: bool) -> int:
    """About how many multiply-adds take as long as a step of those layers."""
    weights = sum(tensor.size for tensor in graph.tensors.values() if tensor.role != "embedding")
    values = sum(graph.shapes[name].size for name in names)
    sample_work = graph.macs(names) + values * PASS_WORK
    return (sample_work * batch + weights * 4) * (3 if trains else 1)


@functools.cache
def _meeting_cost() -> int:
    return FAR_COST if cpus.last_level_caches() > 1 else 1


def training_workers(work: float, workers: int) -> int:
    """The number of workers, up to `workers`, that take a training step of that work soonest.

    Each has less to do, but makes their meetings dearer, so the best number goes with the root of
    the work. It is rounded to a power of two, which divides most batches and layers evenly.
    """
    best = math.sqrt(2 * work / (schedule.MIN_STEP_WORK * _meeting_cost()))
    return min(schedule.useful_workers(work, workers), _near_power_of_two(best))


def _near_power_of_two(number: float) -> int:
    return 2 ** round(math.log2(max(number, 1)))


def _repaid(work: float, cost: float, workers: int) -> int:
    """The workers that end a job of that work soonest, if each past two costs so much to set up."""
    best = math.sqrt(work / (cost * schedule.MIN_STEP_WORK))
    return min(workers, max(2, _near_power_of_two(min(best, 2 * workers))))


def run_workers(
    graph: Graph, config: TrainConfig, workers: int, set_up: int = TRAINING_SET_UP
) -> int:
    """The workers that a run is long enough for."""
    work = step_work(graph, list(graph.layers), config.batch_size, trains=True)
    return _repaid(work * config.samples / config.batch_size, set_up, workers)


def inference_workers(work: float, workers: int) -> int:
    """The workers for one call of that work."""
    return _repaid(work, INFERENCE_SET_UP, workers)


@functools.cache
def _layout_of_width(width: int) -> type[PackedLayout]:
    class NarrowLayout(PackedLayout):
        @property
        def panels(self) -> list[range]:
            return [range(at, min(at + width, self.units)) for at in range(0, self.units, width)]

    return NarrowLayout


def narrow_layouts(
    graph: Graph, config: TrainConfig, workers: int
) -> dict[str, type[PackedLayout]]:
    """For each wide dense layer with fewer panels than workers, a layout with narrower ones.

    Workers that shared a panel would hand its weights to each other in every step.
    """
    optimizer = config.optimizer
    # These sum along the layout, which would change their bits.
    if config.batch_size == 1 or optimizer.clip or optimizer.method == "muon":
        return {}
    work = step_work(graph, list(graph.layers), config.batch_size, trains=True)
    workers = training_workers(work, workers)
    uses = Counter(full for own in graph.tensor_names.values() for full in own.values())
    layouts = {}
    for name, layer in graph.layers.items():
        tensors = graph.tensor_names[name].values()
        if not layer.is_affine or any(uses[full] > 1 for full in tensors):
            continue
        units = graph.shapes[name].channels
        usual = PackedLayout(1, units, max(each.size for each in graph.input_shapes(name)))
        width = round_up(ceil_div(units, workers), MIN_PANEL)
        # A larger layer goes backward by other methods, and must do so on any number of workers.
        is_near = (usual.size + usual.depth * width) <= FAR_VALUES
        if usual.size > NARROW_TRAINING and is_near and width < usual.width:
            layouts[name] = _layout_of_width(width)
    return layouts
