"""An inference of a few samples whose call is worked out once, and then only repeated."""

import time
from collections.abc import Callable

import numpy as np

from mptrain.engines.cpu import steps
from mptrain.engines.cpu.context import ProgramSpec
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.cpu.schedule import useful_workers
from mptrain.engines.engine import Samples, UpdatePlan
from mptrain.runtime.arena import Arena
from mptrain.runtime.integers import ceil_power_of_two
from mptrain.runtime.mailbox import SPIN_NANOSECONDS
from mptrain.runtime.segment import new_array

# Multiply-adds that repay one more thread if it is spinning, and that repay waking it.
SPINNING_WORK = 3_000_000
WAKING_WORK = 30_000_000


class PreparedInference:
    """Computes a layer that depends on one array, with an engine in this process.

    Fill `inputs`, which has a row for each sample, and call `run`. The result is good until the
    next call.
    """

    def __init__(self, engine: CpuEngine, output: str, count: int, dtype: np.dtype) -> None:
        self._engine = engine
        self._output = output
        graph = engine.graph
        size = graph.data_for([output])[0].source.size
        self.inputs = new_array((count, size), dtype, "the data", False)
        work = count * graph.macs(graph.needed_for([output]))
        self._spinning = useful_workers(work, engine.pool.workers, SPINNING_WORK)
        self._waking = useful_workers(work, engine.pool.workers, WAKING_WORK)
        self._calls = {
            workers: self._prepare(workers) for workers in {self._spinning, self._waking}
        }
        self._spinning_until = 0

    def _prepare(self, workers: int) -> tuple[Callable[[], object], np.ndarray]:
        engine = self._engine
        count = len(self.inputs)
        batch = ceil_power_of_two(count)
        arena = Arena(2)
        compiled = engine.compile(arena, ProgramSpec(None, (self._output,), False), batch, workers)
        compiled.refresh_weights()
        arena.allocate("the network's values", shared=False)
        program = compiled.program
        [array] = program.arrays
        samples = Samples({array: self.inputs}, np.arange(count))
        arena[program.encodings][:] = steps.encodings(compiled.sources, samples)[array]
        arena[program.rows][:count] = samples.rows
        steps.set_persistent(arena[program.steps].reshape(program.workers, -1), None, None)
        records = steps.records(UpdatePlan(np.array([count]), np.zeros(1)), batch, 0)
        spaces = [engine.arena.memory, arena.memory, self.inputs]
        shape = engine.graph.shapes[self._output]
        outputs = arena[compiled.outputs[self._output]][: count * shape.size].reshape(-1, *shape)
        return program.prepare(engine.pool, spaces, records), outputs

    def run(self) -> np.ndarray:
        """The layer's values. A call that closely follows another wakes the threads for more."""
        busy = time.monotonic_ns() < self._spinning_until
        call, outputs = self._calls[self._spinning if busy else self._waking]
        call()
        self._spinning_until = time.monotonic_ns() + SPIN_NANOSECONDS
        return outputs
