"""Gives a trained model an engine: in this thread for a little work, on workers for much."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.engines.engine import Engine, Samples, State
from mptrain.engines.factory import EngineOptions, make_engine, make_pool
from mptrain.errors import InputError
from mptrain.inference import scoring
from mptrain.net.graph import Graph
from mptrain.net.model import Model
from mptrain.runtime.cpus import usable_memory
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.schema import checked

# Below about this many multiplications, starting workers costs more than it saves.
MIN_POOL_WORK = 2**33


class InferenceSession:
    def __init__(self, model: Model, workers: int | None = None, cpus: str | None = None) -> None:
        self.model = model
        self.options = EngineOptions(**checked({"workers": workers, "cpus": cpus}))
        self._near: Engine | None = None
        self._turn = threading.Lock()

    def wants_pool(self, work: int) -> bool:
        return bool(work >= MIN_POOL_WORK or self.options.workers or self.options.cpus)

    def make_pool(self) -> WorkerPool:
        return make_pool(self.options)

    def loaded(self, graph: Graph, tensors: dict[str, np.ndarray], pool: WorkerPool) -> Engine:
        # A small file can describe huge layers.
        if (size := 8 * sum(shape.size for shape in graph.shapes.values())) > usable_memory():
            raise InputError(f"the network is too big for memory: it needs over {size:,} bytes")
        engine = make_engine(self.options, graph, None, pool)
        engine.set_state(State(tensors))
        return engine

    @contextmanager
    def engine(self, samples: int) -> Iterator[tuple[Engine, WorkerPool]]:
        graph, tensors = self.model.graph, self.model.tensors
        if self.wants_pool(samples * graph.macs(graph.layers)):
            with self.make_pool() as pool, closing(self.loaded(graph, tensors, pool)) as engine:
                yield engine, pool
        else:
            with self._turn:
                self._near = self._near or self.loaded(graph, tensors, WorkerPool())
                yield self._near, WorkerPool()

    def values(self, data: Dataset, *layers: str) -> Iterator[list[np.ndarray]]:
        """Those layers' values, N×H×W×C, in parts."""
        largest = max(layers, key=lambda name: self.model.graph.shapes[name].size)
        with self.engine(len(data)) as (engine, pool):
            for load in scoring.output_prefetcher(self.model, data, pool, largest).in_order():
                outputs = engine.infer(Samples(*load), list(dict.fromkeys(layers)), False).outputs
                yield [outputs[name] for name in layers]

    def outputs(self, data: Dataset, layer: str | None, crops: int = 1) -> Iterator[np.ndarray]:
        """Predictions or a layer's values, in parts: N×values, or N×H×W×C for images."""
        eval_crops = scoring.eval_crops_for(self.model, crops)
        if layer and crops > 1:
            raise InputError("--layer and --crops cannot go together")
        if layer:
            yield from (flat(values) for [values] in self.values(data, layer))
            return
        with self.engine(len(data) * crops) as (engine, pool):
            for load in scoring.output_prefetcher(self.model, data, pool).in_order():
                yield flat(scoring.predictions(engine, self.model, Samples(*load), eval_crops))


def flat(values: np.ndarray) -> np.ndarray:
    return values[:, 0, 0] if values.shape[1:3] == (1, 1) else values
