"""Gives a trained model an engine: on threads that it keeps, or on worker processes if asked."""

import os
import threading
import weakref
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.own_reading import OwnReading
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.cpu.prepared import PreparedInference
from mptrain.engines.engine import Engine, Samples, State
from mptrain.engines.factory import make_engine, make_pool
from mptrain.errors import InputError
from mptrain.inference import scoring
from mptrain.inference.encoding import TextEncoding
from mptrain.inference.forks import gate
from mptrain.net.graph import Graph
from mptrain.net.model import Model
from mptrain.runtime.cpus import usable_cores, usable_memory
from mptrain.runtime.pool import MAX_WORKERS, WorkerPool
from mptrain.runtime.thread_pool import ThreadPool
from mptrain.settings.groups import MachineSettings
from mptrain.settings.settings import checked

_sessions: "weakref.WeakSet[InferenceSession]" = weakref.WeakSet()


def _reset_sessions() -> None:
    """A fork copies each lock and engine as it is, but not the thread that was using them."""
    for session in list(_sessions):
        session.reset()


os.register_at_fork(after_in_child=_reset_sessions)


class InferenceSession:
    """A model with its engine. Threads may share it, and it can be pickled and forked."""

    def __init__(
        self,
        model: Model,
        workers: int | None = None,
        cpus: str | None = None,
        keeps_workers: bool = False,
        int8: bool = False,
    ) -> None:
        """With `keeps_workers`, processes last until `close`, and not only for one call."""
        self.model = model
        self.keeps_workers = keeps_workers
        self.options = MachineSettings(**checked({"workers": workers, "cpus": cpus, "int8": int8}))
        self.reset()

    def reset(self) -> None:
        self._local_engine: CpuEngine | None = None
        self._prepared: dict[tuple[int, np.dtype], PreparedInference] = {}
        self._kept: tuple[Engine, WorkerPool] | None = None
        self._lock = threading.Lock()
        self._workers_lock = threading.Lock()
        self._texts: TextEncoding | None = None
        if encoder := self.model.encoder:
            self._texts = encoder.loaded.encode = TextEncoding(encoder, self.options, False)
        _sessions.add(self)

    def close(self) -> None:
        """End any workers that it keeps. It starts new ones when it needs them."""
        if self._texts:
            self._texts.close()
        with self._workers_lock:
            self._end_workers()
        with self._lock:
            if self._local_engine:
                self._local_engine.pool.close()
            self._local_engine = None
            self._prepared.clear()

    def _end_workers(self) -> None:
        kept = self._kept or ()
        self._kept = None
        for part in reversed(kept):
            part.close()

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model, "options": self.options, "keeps_workers": self.keeps_workers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.reset()

    @np.errstate(all="ignore")  # They are checked, with a better message than NumPy's.
    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self.model.predictions(outputs)

    @property
    def uses_processes(self) -> bool:
        return bool(self.options.workers or self.options.cpus)

    def make_pool(self) -> WorkerPool:
        if self.uses_processes:
            return make_pool(self.options)
        return ThreadPool(min(usable_cores(), MAX_WORKERS))

    def loaded(self, graph: Graph, tensors: dict[str, np.ndarray], pool: WorkerPool) -> Engine:
        # A small file can describe huge layers.
        if (size := 8 * sum(shape.size for shape in graph.shapes.values())) > usable_memory():
            raise InputError(f"the network is too big for memory: it needs over {size:,} bytes")
        engine = make_engine(self.options, graph, None, pool)
        engine.set_state(State(tensors))
        return engine

    @contextmanager
    def engine(self) -> Iterator[tuple[Engine, WorkerPool]]:
        graph = self.model.graph
        tensors = self.model.tensors
        if self.keeps_workers:
            with self._workers_lock:
                try:
                    yield self._kept_engine()
                finally:
                    # An interrupted call leaves them busy, and a worker's death closes the pool.
                    if self._kept and not self._kept[1].ready:
                        self._end_workers()
            return
        if self.uses_processes:
            with self.make_pool() as pool, closing(self.loaded(graph, tensors, pool)) as engine:
                yield engine, pool
            return
        with self._lock:
            own = self._own_engine()
            yield own, own.pool

    def _kept_engine(self) -> tuple[Engine, WorkerPool]:
        if self._kept is None:
            with ExitStack() as on_failure:
                pool = on_failure.enter_context(self.make_pool())
                self._kept = self.loaded(self.model.graph, self.model.tensors, pool), pool
                on_failure.pop_all()
        return self._kept

    def _own_engine(self) -> CpuEngine:
        """Where processes do the large calls, this thread alone does the small ones."""
        if self._local_engine is None:
            pool = WorkerPool() if self.uses_processes else self.make_pool()
            engine = self.loaded(self.model.graph, self.model.tensors, pool)
            assert isinstance(engine, CpuEngine)
            self._local_engine = engine
        return self._local_engine

    def predict_few(self, inputs: Any, dtype: np.dtype) -> np.ndarray:
        """N×H×W×C, from a row of the one input array's values for each sample."""
        return self.predictions(self.outputs_of_few(inputs, dtype))

    def outputs_of_few(self, inputs: Any, dtype: np.dtype) -> np.ndarray:
        """The output layer's values, from which `predict_few` starts."""
        key = len(inputs), dtype
        while True:
            with self._lock:
                if prepared := self._prepared.get(key):
                    prepared.inputs[...] = inputs
                    return prepared.run().copy()
            # Only the set-up takes locks that a fork would copy, besides this session's own.
            with gate.predicting(), self._lock:
                output = self.model.graph.output
                self._prepared[key] = PreparedInference(self._own_engine(), output, *key)

    def values(self, data: Dataset, *layers: str) -> Generator[list[np.ndarray], None, None]:
        """Those layers' values, N×H×W×C, in parts.

        Like `outputs`, it holds the engine until it ends. Close it if you may stop early: an
        exception that is kept would keep it alive, and the next prediction would wait for ever.
        """
        largest = max(layers, key=lambda name: self.model.graph.shapes[name].size)
        distinct = list(dict.fromkeys(layers))
        with self.engine() as (engine, pool):
            for load in scoring.output_prefetcher(self.model, data, pool, largest).in_order():
                outputs = engine.infer(Samples(*load), distinct, scored=False).outputs
                yield [outputs[name] for name in layers]

    def outputs(
        self, data: Dataset, layer: str | None, crops: int = 1
    ) -> Generator[np.ndarray, None, None]:
        """Predictions or a layer's values, in parts: N×values, or N×H×W×C for images."""
        eval_crops = scoring.eval_crops_for(self.model, crops)
        if layer and crops > 1:
            raise InputError("--layer and --crops cannot go together")
        if layer:
            yield from (flat(values) for [values] in self.values(data, layer))
            return
        if isinstance(data.preprocessing, OwnReading):  # Its reader has computed the output layer.
            yield flat(self.predictions(np.asarray(data.arrays["x"])))
            return
        with self.engine() as (engine, pool):
            for load in scoring.output_prefetcher(self.model, data, pool).in_order():
                yield flat(scoring.predictions(engine, self.model, Samples(*load), eval_crops))


def flat(values: np.ndarray) -> np.ndarray:
    return values[:, 0, 0] if values.shape[1:3] == (1, 1) else values
