"""An inference of a few samples whose call is worked out once, and then only repeated."""

import numpy as np

from mptrain.engines.cpu import steps
from mptrain.engines.cpu.context import ProgramSpec
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.engine import Samples, UpdatePlan
from mptrain.runtime.arena import Arena
from mptrain.runtime.integers import ceil_power_of_two
from mptrain.runtime.segment import new_array


class PreparedInference:
    """For an engine in this thread, and a layer that depends on one array. Fill `inputs`, which
    has a row for each sample, and call `run`. The result is good until the next call."""

    def __init__(self, engine: CpuEngine, output: str, count: int, dtype: np.dtype) -> None:
        batch = ceil_power_of_two(count)
        arena = Arena(2)
        spec = ProgramSpec(None, (output,), False)
        compiled = engine.compile(arena, spec, batch, 1)
        compiled.refresh_weights()
        arena.allocate("the network's values", shared=False)
        program = compiled.program
        [array] = program.arrays
        self.inputs = new_array((count, compiled.sources[0].source.size), dtype, "the data", False)
        samples = Samples({array: self.inputs}, np.arange(count))
        arena[program.encodings][:] = steps.encodings(compiled.sources, samples)[array]
        arena[program.rows][:count] = samples.rows
        steps.set_persistent(arena[program.steps].reshape(1, -1), None, None)
        records = steps.records(UpdatePlan(np.array([count]), np.zeros(1)), batch, 0)
        self._call = program.prepare([engine.arena.memory, arena.memory, self.inputs], records)
        shape = engine.graph.shapes[output]
        self._outputs = arena[compiled.outputs[output]][: count * shape.size].reshape(-1, *shape)

    def run(self) -> np.ndarray:
        self._call()
        return self._outputs
