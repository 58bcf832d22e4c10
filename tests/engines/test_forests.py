"""A forest gives many samples the bits that it gives each one alone."""

import numpy as np
import pytest

from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.engine import Samples, State
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Shape
from mptrain.net.layers.data import Data
from mptrain.net.layers.forest import NO_SPLIT, Forest
from mptrain.runtime.pool import WorkerPool


@pytest.mark.parametrize("depth", [1, 2, 3, 6, 8, 9])
def test_trees_of_any_shape(depth):
    random = np.random.default_rng(depth)
    trees = Forest(units=2, trees=19, depth=depth, members=2, inputs=("x",))
    graph = Graph({"x": Data(array="x", shape=Shape(1, 1, 3)), "trees": trees})
    shape = (2, 2, 19, 2**depth)
    features = random.integers(-1, 5, shape).astype(np.float32)
    # Deep trees have more thresholds for a feature than a byte can tell apart.
    thresholds = random.normal(size=shape).astype(np.float32)
    firsts = 2 ** np.log2(np.arange(2**depth).clip(1)).astype(int)
    for part in (features, thresholds):
        part[:, :, ::2] = part[:, :, ::2][..., firsts]  # Every other tree is symmetric.
    x = random.choice(thresholds.ravel(), (101, 1, 1, 3))  # Some equal a threshold.
    x[7, 0, 0] = np.nan, -np.inf, 1e20
    thresholds[random.random(shape) < 0.2] = NO_SPLIT
    tensors = {"features": features, "thresholds": thresholds, "leaves": random.normal(size=shape)}
    engine = CpuEngine(graph, None, WorkerPool())

    def results(rows):
        return engine.infer(Samples({"x": x}, rows), ["trees"], scored=False).outputs["trees"]

    for _ in range(2):
        engine.set_state(State({f"trees.{k}": v.astype(np.float32) for k, v in tensors.items()}))
        alone = np.concatenate([results(np.array([row])) for row in range(len(x))])
        np.testing.assert_array_equal(results(np.arange(len(x))), alone)
        tensors["thresholds"] = thresholds.astype(float).round(1)
