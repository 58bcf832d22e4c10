"""What the PyTorch and JAX peers have in common: data in memory, in shuffled runs of batches."""

import math
import time
from collections.abc import Iterator

import numpy as np

from tools.benchmarks.workloads import Workload

# Batches are handed over many at a time: enough to hide the cost of that, and few enough that
# their floats stay in the cache and a slow variant still ends its turn on time.
CPU_VALUES = 2**20
CPU_FLOPS = 2**33
GPU_BATCHES = 128


class Peer:
    """Starts from the weights that mptrain would draw."""

    variants: list[str]

    def __init__(self, workload: Workload, images: np.ndarray, gpu: bool) -> None:
        self.workload = workload
        self.graph = workload.graph
        chain = self.graph.needed_for([self.graph.output])[1:]
        self.layers = {name: self.graph.layers[name] for name in chain}
        fitting = min(CPU_VALUES // math.prod(images.shape[1:]), CPU_FLOPS // workload.flops)
        batches = GPU_BATCHES if gpu else max(2, fitting // workload.batch_size)
        self.runs = self._shuffled(len(images), min(batches, len(images) // workload.batch_size))

    def _shuffled(self, count: int, batches: int) -> Iterator[np.ndarray]:
        random = np.random.default_rng(0)
        size = batches * self.workload.batch_size
        while True:
            order = random.permutation(count)[: count - count % size]
            yield from order.reshape(-1, batches, self.workload.batch_size)

    def train(self, variant: str, rows: np.ndarray) -> None:
        """An update for each row of `rows`. It may return before they are done."""
        raise NotImplementedError

    def wait(self) -> None:
        raise NotImplementedError

    def tensors(self) -> dict[str, np.ndarray]:
        """The weights, under mptrain's names and in its layouts."""
        raise NotImplementedError

    def speed(self, variant: str, seconds: float) -> float:
        """Samples per second, over at least that time."""
        samples = 0
        began = time.perf_counter()
        while not samples or time.perf_counter() - began < seconds:
            rows = next(self.runs)
            self.train(variant, rows)
            self.wait()
            samples += rows.size
        return samples / (time.perf_counter() - began)


def open_peer(kind: str, workload: Workload, data: str, gpu: bool = False) -> Peer:
    with np.load(data) as arrays:
        images = arrays["x"]
        labels = arrays["y"]
    if kind == "jax":
        from tools.benchmarks.jax_peer import JaxPeer

        return JaxPeer(workload, images, labels, gpu)
    from tools.benchmarks.torch_peer import TorchPeer

    return TorchPeer(workload, images, labels, gpu, kind)
