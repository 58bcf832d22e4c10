"""A ratio means something only if the peers do the same arithmetic as mptrain."""

import numpy as np
import pytest
import torch

from mptrain.engines.engine import Samples, State, TrainConfig, UpdatePlan
from mptrain.training.defaults import plain_optimizer
from tests.oracle import Oracle
from tools.benchmarks.peers import open_peer
from tools.benchmarks.workloads import RATES, SHAPES, WORKLOADS

pytestmark = pytest.mark.slow

ROWS = np.random.default_rng(0).permutation(12).reshape(3, 4)
# The other rows differ from these only in sizes.
DISTINCT = ["mlp-64", "adam-mlp-64", "autoencoder-32", "convnet-64", "cifar-26-64"]


@pytest.fixture(autouse=True)
def torch_as_it_was():
    yield
    torch.set_num_threads(1)
    torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    ("name", "kind", "variant"),
    [
        *((name, "torch", "threads=1") for name in DISTINCT),
        *((name, "jax", "jit") for name in DISTINCT if name not in ("mlp-64", "convnet-64")),
        ("mlp-64", "jax", "scan on one thread"),
        ("convnet-64", "jax", "jit of slices"),
        ("autoencoder-32", "jax", "scan of slices"),
    ],
)
def test_peers_train_the_same_networks(tmp_path, name, kind, variant):
    workload = WORKLOADS[name]._replace(batch_size=ROWS.shape[1])
    random = np.random.default_rng(1)
    arrays = {
        "x": random.integers(256, size=(ROWS.size, *SHAPES[workload.data]), dtype=np.uint8),
        "y": random.integers(10, size=ROWS.size, dtype=np.int32),
    }
    np.savez(tmp_path / "data.npz", **arrays)
    peer = open_peer(kind, workload, tmp_path / "data.npz")
    peer.train(variant, ROWS)

    start = workload.graph.initial_tensors(0)
    oracle = Oracle(workload.graph, TrainConfig(plain_optimizer(workload.optimizer), ROWS.shape[1]))
    oracle.set_state(State(start))
    plan = UpdatePlan(
        np.full(len(ROWS), ROWS.shape[1]), np.full(len(ROWS), RATES[workload.optimizer])
    )
    oracle.train(Samples(arrays, ROWS.ravel()), plan)
    actual = peer.tensors()
    expected = oracle.get_state().tensors
    assert actual.keys() == expected.keys()
    for tensor, value in expected.items():
        moved = np.linalg.norm(value - start[tensor])
        assert np.linalg.norm(actual[tensor] - value) < 0.01 * moved, tensor


def test_autocast_rounds_the_products_and_keeps_the_weights_in_float32(tmp_path):
    workload = WORKLOADS["mlp-64"]._replace(batch_size=ROWS.shape[1])
    images = np.random.default_rng(1).integers(256, size=(ROWS.size, 28, 28, 1), dtype=np.uint8)
    np.savez(tmp_path / "data.npz", x=images, y=np.zeros(ROWS.size, np.int32))
    start = workload.graph.initial_tensors(0)["dense2.weight"]
    moves = []
    for kind in ("torch", "torch-autocast"):
        peer = open_peer(kind, workload, tmp_path / "data.npz")
        peer.train("threads=1", ROWS)
        moves.append(peer.tensors()["dense2.weight"] - start)
    exact, rough = moves
    assert rough.dtype == np.float32
    assert 1e-4 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < 0.05


@pytest.mark.parametrize("name", ["mlp-64", "autoencoder-32", "cifar-26-64"])
def test_flops_are_those_that_pytorch_counts(tmp_path, name):
    from torch.utils.flop_counter import FlopCounterMode

    workload = WORKLOADS[name]._replace(batch_size=1)
    images = np.ones((1, *SHAPES[workload.data]), np.uint8)
    np.savez(tmp_path / "data.npz", x=images, y=np.zeros(1, np.int32))
    peer = open_peer("torch", workload, tmp_path / "data.npz")
    with FlopCounterMode(display=False) as counter:
        peer.train("threads=1", np.zeros((1, 1), int))
    assert workload.flops == counter.get_total_flops()
