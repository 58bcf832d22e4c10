"""Runs photos through a large network a few at a time, so that memory does not grow with them."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.prefetcher import Prefetcher
from mptrain.engines.engine import Engine, Samples
from mptrain.runtime.pool import WorkerPool

# A load has at least so many photos, so that no worker is left without one for long.
MIN_LOAD = 32
LOAD_PER_WORKER = 4


def each_value(
    engine: Engine, pool: WorkerPool, data: Dataset, layers: Sequence[str], most: int = 0
) -> Generator[list[np.ndarray], None, None]:
    """Those layers' values for `x`, N×H×W×C, in parts of `most` samples if that is given."""
    photos = replace(data, arrays={"x": data.arrays["x"]})
    size = min(len(data), most or max(MIN_LOAD, LOAD_PER_WORKER * pool.workers))
    prefetcher = Prefetcher(photos, pool.shared, size, size)
    with closing(prefetcher.in_order()) as loads:  # type: ignore[type-var]
        for load in loads:
            outputs = engine.infer(Samples(*load), layers, scored=False).outputs
            yield [outputs[name] for name in layers]
