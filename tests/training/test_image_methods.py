"""Whitening, identity initialisation and alternating flips."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mptrain.data.order import alternating
from mptrain.errors import InputError
from mptrain.net import rng
from mptrain.net.model import read_model
from tests.engines.networks import chain
from tests.training.runs import after_polls, assert_same_run, bits, blobs, run, tensors

WHITEN = "conv:{}:2:init=whiten:lr_scale=0 relu dense:3"


@pytest.fixture
def smooth(tmp_path):
    """Floats far from zero, in which neighbours and channels are correlated."""
    data = blobs(200, 1, (7, 9, 2))
    noise = np.random.default_rng(2).normal(size=data["x"].shape)
    x = (900 + 50 * noise.cumsum(2).cumsum(3)).astype(np.float32)
    np.savez(tmp_path / "smooth.npz", x=x, y=data["y"])
    return {"data": tmp_path / "smooth.npz", "out": tmp_path / "run"}


@pytest.mark.parametrize("normalize", ["none", "standard"])
def test_whitening_gives_components_their_negatives_and_mixtures(smooth, normalize):
    run(**smooth, net=WHITEN.format(19), normalize=normalize, epochs=0)
    stored = {name: torch.tensor(value) for name, value in tensors(smooth["out"]).items()}
    x = torch.tensor(np.load(smooth["data"])["x"]).permute(0, 3, 1, 2)
    x = (x - stored.get("input.mean", 0)) / stored.get("input.deviation", 1)
    y = F.conv2d(x, stored["conv1.weight"], stored["conv1.bias"]).transpose(0, 1).flatten(1).numpy()
    np.testing.assert_allclose(y.mean(1), 0, atol=0.05)
    np.testing.assert_allclose(np.cov(y[:8]), np.eye(8), atol=0.06)
    np.testing.assert_allclose(y[8:16], -y[:8], atol=1e-4)
    np.testing.assert_allclose(y[16:].var(1), 1, atol=0.06)


def test_whitening_takes_constant_images_that_are_smaller_than_a_filter(tmp_path):
    np.savez(tmp_path / "flat.npz", x=np.zeros((6, 2, 2, 1), np.uint8), y=np.arange(6) % 3)
    run(
        data=tmp_path / "flat.npz", net="conv:4:3:init=whiten dense:3", epochs=1, out=tmp_path / "o"
    )
    assert all(np.isfinite(values).all() for values in tensors(tmp_path / "o").values())


def test_a_restart_keeps_whitening_filters(smooth, tmp_path):
    settings = {"net": "conv:8:2:init=whiten relu dense:3", "lr": 0, "normalize": "standard"}
    run(**smooth, **settings, epochs=0)
    first = bits(smooth["out"])
    run(**smooth, **settings, epochs=2, restart_above=0.01, restart_blocks=1, overwrite=True)
    assert bits(smooth["out"])["dense1.weight"] != first["dense1.weight"]
    assert bits(smooth["out"])["conv1.weight"] == first["conv1.weight"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"net": "relu " + WHITEN.format(4)}, "conv1: init=whiten must read the data itself"),
        ({"net": "conv:4:2:init=whiten:groups=2 dense:3"}, "conv1: init=whiten takes one input"),
        ({"net": "conv:4:41:init=whiten dense:3"}, "conv1: init=whiten takes filters of up to"),
        ({"augment": "flip:alternate", "no_shuffle": True}, "--no-shuffle cannot go with"),
        ({"augment": "flip:2"}, "--augment takes"),
    ],
)
def test_refusals(smooth, settings, message):
    with pytest.raises(InputError, match=message):
        run(**smooth, **{"net": "dense:3"} | settings)
    assert not smooth["out"].exists()


@pytest.mark.parametrize(("filters", "groups"), [(4, 1), (10, 1), (10, 2)])
def test_dirac_filters_pass_their_channel_on_and_the_rest_are_drawn(filters, groups):
    words = f"conv:{filters}:3x5:groups={groups}"
    plain, dirac = (
        chain("5x5x6", words + init).initial_tensors(0)["conv0.weight"]
        for init in ("", ":init=dirac")
    )
    identity = torch.nn.init.dirac_(torch.empty(plain.shape), groups).numpy()
    passing = identity.any((1, 2, 3), keepdims=True)
    np.testing.assert_array_equal(dirac, np.where(passing, identity, plain))


@pytest.mark.parametrize("count", [1, 2, 3, 100, 101])
def test_each_sample_is_mirrored_in_every_other_epoch(count):
    layer = chain("2x2x1:flip=true:alternate=true", "dense:1").data_layers["x"]
    places = np.arange(count)
    orders = [alternating(places, count, 7, epoch) for epoch in range(4)]
    mirrored = np.empty((4, count), bool)
    for epoch, order in enumerate(orders):
        np.testing.assert_array_equal(np.sort(order), places)
        np.testing.assert_array_equal(alternating(places[1:], count, 7, epoch), order[1:])
        positions = (epoch * count + places).astype(np.uint32)
        mirrored[epoch, order] = rng.augmentation(np.uint32(0), positions, layer)[2]
    assert (mirrored[1:] != mirrored[:-1]).all()
    if count >= 100:
        assert (orders[0] == orders[2]).mean() < 0.2
        assert 0.3 < (mirrored[0] == places % 2).mean() < 0.7


def test_two_epochs_show_the_network_both_sides_of_each_image(smooth):
    """So the mean input, which a layer's gradient sums, is symmetric."""
    settings = {"net": "dense:1:init_scale=0:bias=false", "optimizer": "sgd", "lr": 1e-12}
    x = np.load(smooth["data"])["x"][:25] - 900
    np.savez(smooth["data"], x=x, y=np.full(25, 0.5, np.float32))
    run(**smooth, **settings, augment="flip:alternate", batch_size=5, epochs=2)
    weights = tensors(smooth["out"])["dense1.weight"].reshape(2, 7, 9)
    assert weights.any()
    np.testing.assert_allclose(weights, weights[..., ::-1], atol=1e-4 * np.abs(weights).max())


def test_a_run_with_all_of_them_resumes_to_the_same_bits(smooth, tmp_path):
    net = "conv:8:2:init=whiten:lr_scale=0 relu conv:12:3:init=dirac batchnorm relu maxpool dense:3"
    settings = smooth | {"net": net, "optimizer": "muon", "augment": "shift:1,flip:alternate"}
    settings |= {"batch_size": 33, "epochs": 3, "average": 4, "first_size": 5}
    run(**settings | {"out": tmp_path / "whole"})
    assert run(after_polls(25), **settings)["stopped"] == "signal"
    run(**settings, resume=True)
    assert_same_run(smooth["out"], tmp_path / "whole")
    assert read_model(smooth["out"]).graph.layers["conv2"].init == "dirac"


def test_the_first_half_trains_on_shrunk_images_and_the_second_on_whole_ones(smooth, tmp_path):
    net = "conv:4:3 tanh avgpool dense:3"
    settings = smooth | {"normalize": "standard", "optimizer": "sgd", "lr": 0.1, "no_shuffle": True}
    run(**settings, net=net, epochs=2, first_size=4)
    run(**settings | {"out": tmp_path / "small"}, net=f"resize:4:5 {net}", epochs=1)
    start = tmp_path / "small/last.safetensors"
    run(**settings | {"out": tmp_path / "whole"}, net=net, epochs=1, init_from=start)
    found = tensors(smooth["out"])
    np.testing.assert_equal(found, {name: tensors(tmp_path / "whole")[name] for name in found})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"net": "conv:4:3 dense:3"}, "changes the shape of dense1.weight"),
        ({"net": "conv:4:6:pad=0 avgpool dense:3"}, "does not work at --first-size 4: layer conv1"),
        ({"first_size": 7}, "must be smaller than the input, 7x9x2"),
        ({"epochs": "inf"}, "needs a run with an end"),
        ({"hybrid": "adam"}, "cannot go together"),
    ],
)
def test_what_cannot_start_small_is_refused(smooth, settings, message):
    with pytest.raises(InputError, match=message):
        run(**smooth | {"net": "conv:4:3 avgpool dense:3", "first_size": 4} | settings)
    assert not smooth["out"].exists()
