"""Runs a frozen encoder by itself, on threads of this process."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from mptrain.data.tables.features.encoder import TextEncoder
from mptrain.data.tokenizer import TextInput
from mptrain.engines.engine import Engine, Samples, State
from mptrain.engines.factory import make_engine, make_pool
from mptrain.inference.feature_cache import FeatureCache
from mptrain.inference.forks import gate
from mptrain.net.graph import Graph
from mptrain.net.model import encoder_graph
from mptrain.runtime.cpus import usable_cores
from mptrain.runtime.integers import round_up
from mptrain.runtime.pool import MAX_WORKERS, WorkerPool
from mptrain.runtime.progress import ProgressBar
from mptrain.runtime.thread_pool import ThreadPool
from mptrain.settings.groups import MachineSettings

TEXTS_PER_WORKER = 256


class Encoding:
    """Gives a network's output for samples. Threads may share it.

    The engine is made when a sample is first computed, and again after `close`. With `is_cached`,
    results are looked up in the cache of features, and added to it.
    """

    def __init__(
        self,
        graph: Graph,
        tensors: Mapping[str, np.ndarray],
        machine: MachineSettings,
        is_cached: bool,
    ) -> None:
        self.graph = graph
        self.width = graph.shapes[graph.output].size
        self.workers = machine.workers or min(usable_cores(), MAX_WORKERS)
        self._tensors = tensors
        # Predictions run on the CPU engine too, so the features of training are the same.
        self._machine = replace(machine, engine="cpu", bfloat16=False, profile=False)
        self._is_cached = is_cached
        self._running: tuple[Engine, WorkerPool] | None = None
        self._lock = threading.Lock()

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(self.graph, self._tensors, [self.graph.output], self._machine)

    def vectors(self, samples: np.ndarray, total: int = 0) -> np.ndarray:
        """N × width, for N×H×W×C samples that are some of `total`."""

        def compute(places: np.ndarray) -> list[np.ndarray]:
            engine = self._engine()
            result = engine.infer(Samples({"x": samples}, places), [self.graph.output], False)
            return [result.outputs[self.graph.output]]

        with self._lock:
            if self._is_cached and self._cache.holds(total):
                [values] = self._cache.values(list(samples), compute)
            else:
                [values] = compute(np.arange(len(samples)))
        return values.reshape(len(samples), -1)

    def _engine(self) -> Engine:
        if self._running is None:
            with gate.predicting():
                # Only processes can be pinned to --cpus.
                pool = make_pool(self._machine) if self._machine.cpus else ThreadPool(self.workers)
                engine = make_engine(self._machine, self.graph, None, pool)
                engine.set_state(State(self._tensors))  # type: ignore[arg-type]
                self._running = engine, pool
        return self._running[0]

    def close(self) -> None:
        with self._lock:
            for part in self._running or ():
                part.close()
            self._running = None


def each_text_vector(
    encoding: Encoding, text_input: TextInput, texts: Sequence[str], total: int, multiple: int = 1
) -> Iterator[np.ndarray]:
    """The vectors of texts that are some of `total`, in parts of a multiple of so many.

    The next part is computed while the caller deals with this one.
    """
    step = round_up(TEXTS_PER_WORKER * encoding.workers, multiple)

    def vectors_from(start: int) -> np.ndarray:
        ids = text_input.ids(texts[start : start + step])
        return encoding.vectors(ids[:, None, None], total)

    if not texts:
        return
    vectors = vectors_from(0)
    with ThreadPoolExecutor(1) as ahead:
        for start in range(step, len(texts), step):
            coming = ahead.submit(vectors_from, start)
            yield vectors
            vectors = coming.result()
    yield vectors


class TextEncoding(Encoding):
    """The function that a table's encoder needs."""

    def __init__(self, encoder: TextEncoder, machine: MachineSettings, is_cached: bool) -> None:
        super().__init__(encoder_graph(encoder), encoder.loaded.tensors, machine, is_cached)
        self._input = encoder.input

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        vectors = np.empty((len(texts), self.width), np.float32)
        done = 0
        with ProgressBar(" texts", "encoding") as bar:
            for part in each_text_vector(self, self._input, texts, len(texts)):
                vectors[done : done + len(part)] = part
                done += len(part)
                if done < len(texts):
                    bar.show(done, len(texts))
        return vectors
