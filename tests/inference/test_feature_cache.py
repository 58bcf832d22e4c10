"""Kept features are those that computing gives, and are found by content and not by name."""

import numpy as np
import pytest

from mptrain.data import feature_store
from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.engine import State
from mptrain.inference import feature_cache
from mptrain.inference.feature_cache import FeatureCache
from mptrain.inference.features import each_value
from mptrain.net.graph import Graph
from mptrain.net.layers.data import Data
from mptrain.net.notation import parse_net
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.groups import MachineSettings

PHOTOS = np.random.default_rng(0).integers(256, size=(40, 6, 6, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "private_cache_folder", lambda name: tmp_path)
    monkeypatch.setattr(feature_cache, "MIN_WORK", 0)


def encoded(photos, net="conv:8:3 relu avgpool", change=0.0, is_cached=True, **machine):
    """The last two layers' values, and how many photos the cache had to compute."""
    graph = Graph({"input": Data(shape=(6, 6, 3)), **parse_net(net)})
    random = np.random.default_rng(1)
    tensors = {name: random.random(each.shape, np.float32) for name, each in graph.tensors.items()}
    next(iter(tensors.values())).flat[-1] += change
    pool = WorkerPool()
    engine = CpuEngine(graph, None, pool)
    engine.set_state(State(tensors))
    layers = list(graph.layers)[-2:]
    cache = FeatureCache(graph, tensors, layers, MachineSettings(**machine))
    data = Dataset({"x": photos}, Preprocessing(shapes={"x": (6, 6, 3)}))
    parts = each_value(engine, pool, data, layers, cache=cache if is_cached else None)
    return [np.concatenate(own) for own in zip(*parts, strict=True)], cache.computed


def test_only_new_photos_are_computed_and_no_bit_changes():
    plain, _ = encoded(PHOTOS, is_cached=False)
    assert encoded(PHOTOS[::4])[1] == 10
    for expected in (30, 0):
        values, computed = encoded(PHOTOS)
        assert computed == expected and all(map(np.array_equal, values, plain))
    assert encoded(PHOTOS[::-1], "conv:8:3:name=other relu avgpool", workers=3)[1] == 0


@pytest.mark.parametrize(
    "other", [{"change": 1e-3}, {"net": "conv:8:3 tanh avgpool"}, {"bfloat16": True}]
)
def test_other_weights_layers_or_precision_find_nothing(other):
    encoded(PHOTOS)
    assert encoded(PHOTOS, **other)[1] == len(PHOTOS)


def test_other_kernels_find_nothing(monkeypatch):
    encoded(PHOTOS)
    monkeypatch.setattr(feature_cache, "kernels_key", lambda: "other")
    assert encoded(PHOTOS)[1] == len(PHOTOS)


def test_a_pass_that_would_not_fit_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_store, "MAX_BYTES", 2**12)
    assert len(encoded(PHOTOS)[0][0]) == len(PHOTOS)
    assert not list(tmp_path.iterdir())
