"""Runs photos through a large network a few at a time, so that memory does not grow with them."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.prefetcher import Prefetcher
from mptrain.engines.engine import Engine, Samples
from mptrain.inference.feature_cache import FeatureCache
from mptrain.runtime.pool import WorkerPool

# A load has at least so many photos, so that no worker is left without one for long.
MIN_LOAD = 32
LOAD_PER_WORKER = 4


def each_value(
    engine: Engine,
    pool: WorkerPool,
    data: Dataset,
    layers: Sequence[str],
    most: int = 0,
    cache: FeatureCache | None = None,
) -> Generator[list[np.ndarray], None, None]:
    """Those layers' values for `x`, N×H×W×C, in parts of `most` samples if that is given.

    The `cache` must be that of the same layers.
    """
    photos = replace(data, arrays={"x": data.arrays["x"]})
    size = min(len(data), most or max(MIN_LOAD, LOAD_PER_WORKER * pool.workers))
    prefetcher = Prefetcher(photos, pool.shared, size, size)
    with closing(prefetcher.in_order()) as loads:  # type: ignore[type-var]
        for arrays, rows in loads:
            compute = partial(_values, engine, layers, Samples(arrays, rows))
            if cache and cache.holds(len(data)):
                yield cache.values([arrays["x"][row] for row in rows], compute)
            else:
                yield compute(np.arange(len(rows)))


def _values(
    engine: Engine, layers: Sequence[str], load: Samples, places: np.ndarray
) -> list[np.ndarray]:
    outputs = engine.infer(load._replace(rows=load.rows[places]), layers, scored=False).outputs
    return [outputs[name] for name in layers]
