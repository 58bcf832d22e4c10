"""What a classifier of images gets when its settings leave the choice open."""

import numpy as np
import pytest

from mptrain.api.inputs import load_inputs
from mptrain.api.settings import graph_of, resolve
from mptrain.net.layers.base import Shape
from mptrain.net.model import read_model
from mptrain.settings.settings import Settings
from mptrain.training.networks import plain_net
from tests.training.runs import blobs, column, run


def dataset(shape, count=6):
    data = (np.zeros((count, *shape), np.uint8), np.arange(count) % 3)
    return load_inputs(Settings(data=data, val_split=0)).train


@pytest.mark.parametrize(
    "shape",
    [(8, 8, 1), (11, 9, 3), (21, 21, 1), (32, 32, 3), (9, 300, 2), (227, 301, 3), (16, 16, 7)],
)
def test_the_network_fits_any_shape_and_keeps_some_places_apart(shape):
    data = dataset(shape)
    settings = resolve(Settings(), data)
    graph = graph_of(settings, data.preprocessing)
    assert settings.optimizer.optimizer == "muon"
    assert (settings.network.normalize, settings.network.augment) == ("standard", None)
    assert 3 <= min(graph.input_shapes("dense1")[0][:2]) <= 5
    assert (graph.layers["conv1"].init == "whiten") == (shape[2] <= 3)


@pytest.mark.parametrize("count", [3, 33, 65, 1025])
def test_no_batch_is_tiny(count):
    size = resolve(Settings(), dataset((8, 8, 1), count)).optimizer.batch_size
    assert (count % size or size) > size / 2


def test_a_users_choices_keep_the_general_defaults():
    data = dataset((8, 8, 3))
    own = resolve(Settings(net="dense:3"), data).flat()
    assert (own["optimizer"], own["schedule"], own["epochs"]) == ("adam", "cosine", 200)
    assert "normalize" not in own
    sgd = resolve(Settings(optimizer="sgd"), data).flat()
    assert (sgd["lr"], sgd["momentum"], sgd["epochs"]) == (0.001, 0, 200)
    assert sgd["net"].endswith(" dense:3")
    assert resolve(Settings(batch_size=1), data).network.net == plain_net(Shape(8, 8, 3), 3)


def test_a_run_from_another_model_gets_that_models_default_network(tmp_path):
    np.savez(data := tmp_path / "blobs.npz", **blobs(24, 0))
    plain = plain_net(Shape(8, 8, 3), 3)
    for name, net in {"plain": plain, "whitened": None}.items():
        run(data=data, net=net, epochs=1, out=tmp_path / name)
        run(data=data, init_from=tmp_path / name, epochs=0, out=tmp_path / "next", overwrite=True)
        first, second = (read_model(tmp_path / each) for each in (name, "next"))
        np.testing.assert_equal(second.tensors, first.tensors)


def test_it_learns_where_a_spot_is_from_floats_of_any_scale(tmp_path):
    random = np.random.default_rng(0)
    for name in ("data", "test"):
        y = np.arange(120) % 4
        x = random.normal(size=(120, 9, 10, 2))
        x[np.arange(120), 2 + y // 2 * 4, 2 + y % 2 * 5, 1] += 8
        np.savez(tmp_path / name, x=(x * (1000, 0.01) + 5).astype(np.float32), y=y)
    files = {name: tmp_path / f"{name}.npz" for name in ("data", "test")}
    assert run(**files, epochs=15, out=tmp_path / "run")["test_error"] < 0.05
    assert column(tmp_path / "run", "train_error")[0] > 0.5
