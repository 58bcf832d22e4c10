"""Whole runs of networks whose layers name devices."""

import json
from unittest import mock

import pytest

import mptrain
from mptrain.engines import factory
from mptrain.net.model import read_model
from mptrain.runtime.pool import WorkerPool
from mptrain.settings.groups import MachineSettings
from mptrain.sweep.jobs.job import JobFactory
from mptrain.sweep.performers import sizing
from mptrain.sweep.performers.machine import Machine
from tests.data.images.making import write_classes, write_resnet
from tests.engines.networks import classifier
from tests.mpi import finish, start_ranks
from tests.training import runs
from tests.training.conftest import base, command, files  # noqa: F401

PLAIN = "conv:4:3:bias=false batchnorm tanh dense:8 tanh dropout:0.2 dense:3"
PLACED = "conv:4:3:bias=false:device=0 batchnorm tanh dense:8:device=1 tanh dropout:0.2 dense:3"
REVERSED = "conv:4:3:device=1:bias=false batchnorm tanh dense:8 tanh dropout:0.2:device=0 dense:3"


@pytest.fixture
def train(request, tmp_path):
    """Trains into a folder of that name, and gives the finished command."""
    run = request.getfixturevalue("command")
    common = request.getfixturevalue("base") | {"optimizer": "sgd", "momentum": 0.9, "workers": 1}
    common |= {"net": PLACED, "engine": "xla", "epochs": 1}

    def train(name, *words, **settings):
        given = {key: value for key, value in (common | settings).items() if value is not None}
        return run("train", *words, **given, out=tmp_path / name)

    train.command = run
    train.settings = common
    return train


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"net": "dense:4 dense:3:device=2"},
            "dense2: there is no device 2; JAX has devices 0 to 1",
        ),
        ({"net": "dense:3:device=gpu"}, "its device must be one whole number"),
        ({"net": "dense:3:device=-1"}, "its device must be one whole number >= 0"),
        ({"devices": 2}, "layer conv1: its device cannot go with --devices"),
        ({"engine": "cpu", "device_wire": "half"}, "--device-wire needs --engine xla"),
    ],
)
def test_refusals_come_before_the_data_is_read(two_devices, train, tmp_path, settings, message):
    done = train("run", data=tmp_path / "absent.npz", **settings)
    assert done.returncode == 2 and message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_the_files_of_a_run_do_not_depend_on_the_placement(train, tmp_path):
    """The CPU engine ignores it, so here even the bits must agree."""
    done = train("placed", engine="cpu")
    assert done.returncode == 0 and done.stderr.count("devices are ignored") == 1
    assert "ignored" not in train("plain", engine="cpu", net=PLAIN).stderr
    assert train("placed", "--resume", engine="cpu", net=REVERSED, epochs=2).returncode == 0
    assert train("plain", "--resume", engine="cpu", net=PLAIN, epochs=2).returncode == 0
    runs.assert_same_run(tmp_path / "placed", tmp_path / "plain")
    assert b"device" not in (tmp_path / "placed/last.safetensors").read_bytes()
    changed = train("placed", "--resume", net=PLACED.replace("0.2", "0.3"), engine="cpu")
    assert "cannot resume: --net was" in changed.stderr


def test_jobs_and_ranks_take_as_many_gpus_as_the_layers_name(train, monkeypatch):
    monkeypatch.setattr(sizing, "find_gpus", lambda: ["4", "5", "6", "7"])
    nets = [PLACED, PLAIN, "dense:3:device=4"]
    maker = JobFactory("train", {"data": train.settings["data"], "engine": "xla"})
    performers = sizing.create_performers(maker.make_all({"net": net} for net in nets), Machine())
    assert [",".join(performer.gpus) for performer in performers] == ["4,5", "6,7"]
    monkeypatch.setattr(factory, "claim_gpus", claim := mock.Mock())
    graph = classifier("1x1x2", "dense:3:device=40").graph
    ranks = mock.Mock(size=2)
    with pytest.raises(mptrain.InputError, match="layer dense0: there is no device 40"):
        factory.make_engine(MachineSettings(engine="xla"), graph, None, WorkerPool(), ranks)
    claim.assert_called_once_with(ranks, 41)


@pytest.mark.slow
def test_a_placed_run_resumes_exactly_and_on_any_placement(two_devices, train, tmp_path):
    assert "device 1 (" in train("whole", epochs=3).stderr
    for epochs, net, engine in [(1, PLACED, "xla"), (2, REVERSED, "xla"), (3, PLACED, "cpu")]:
        assert train("moved", "--resume", epochs=epochs, net=net, engine=engine).returncode == 0
    train("plain", epochs=3, net=PLAIN)
    train("cut")
    resumed = train.command("train", "--resume", epochs=3, out=tmp_path / "cut")
    assert "device 1 (" in resumed.stderr
    for other in ("moved", "plain", "cut"):
        runs.assert_close_runs(tmp_path / "whole", tmp_path / other, 1e-4)
    if two_devices[0].platform == "cpu":  # A GPU's convolutions add in an order that varies.
        runs.assert_same_run(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.slow
def test_init_from_and_onnx_know_no_placement(two_devices, train, tmp_path):
    train("first")
    exported = set()
    for name, net in (("plain", PLAIN), ("reversed", REVERSED)):
        done = train(name, net=net, init_from=tmp_path / "first", epochs=0)
        assert "took conv1, batchnorm1, dense1, dense2" in done.stderr
        assert runs.bits(tmp_path / name, "best") == runs.bits(tmp_path / "first", "best")
        train.command("export", tmp_path / name, out=tmp_path / f"{name}.onnx")
        exported.add((tmp_path / f"{name}.onnx").read_bytes())
    assert len(exported) == 1
    assert {layer.device for layer in read_model(tmp_path / "first").graph.layers.values()} == {
        None
    }


@pytest.mark.slow
def test_a_config_places_layers_and_may_move_them(two_devices, train, tmp_path):
    config = tmp_path / "placed.toml"
    for epochs, (first, second) in enumerate([(0, 1), (1, 0)], 1):
        config.write_text(
            f'[layers]\nbody = {{ kind = "dense", units = 5, device = {first} }}\n'
            f'head = {{ kind = "dense", units = 3, device = {second} }}\n'
        )
        done = train("run", config, "--resume", net=None, epochs=epochs, device_wire="half")
        assert done.returncode == 0
        assert f"device {second} ({two_devices[second].device_kind}) with 18 param" in done.stderr
    assert "resuming after 300 samples" in done.stderr


@pytest.mark.slow
def test_a_head_on_stored_features_follows_the_layer_that_made_them(two_devices, train, tmp_path):
    write_classes(tmp_path / "photos")
    photos = {"data": tmp_path / "photos", "shape": "32x32x3", "augment": "none"}
    backbone = write_resnet(tmp_path / "tiny.safetensors")
    done = train("run", **photos, backbone=backbone, net="avgpool:device=1 dense:3")
    assert done.returncode == 0, done.stderr
    assert "XLA runs on device 1 (" in done.stderr.partition("computing the features")[2]


@pytest.mark.slow
def test_gradcheck(two_devices, train):
    done = train.command("gradcheck", data=train.settings["data"], net=PLACED, engine="xla")
    assert done.returncode == 0 and "device 1 (" in done.stderr


@pytest.mark.slow
def test_ranks_and_sweeps_run_placed_networks(train, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    for name, net in (("placed", PLACED), ("plain", PLAIN)):
        flags = runs.flags(**train.settings | {"net": net}, out=tmp_path / name, sync_every=4)
        done = finish(start_ranks(2, "-m", "mptrain", "train", "--mpi", *flags))
        assert done.returncode == 0, done.stderr
    runs.assert_close_runs(tmp_path / "placed", tmp_path / "plain", 1e-4)
    (table := tmp_path / "jobs.csv").write_text(f"net\n{PLACED}\n{PLAIN}\ndense:3:device=2\n")
    flags = runs.flags(**{key: value for key, value in train.settings.items() if key != "net"})
    sweep = ["sweep", "--jobs", table, "--performers", 1, "--out", tmp_path / "sweep"]
    done = train.command(*sweep, "--", "train", *flags)
    assert "layer dense1: there is no device 2" in done.stderr
    results = [json.loads(path.read_text()) for path in tmp_path.glob("sweep/*/result.json")]
    one, other = (result["train_loss"] for result in results)
    assert one == pytest.approx(other, rel=1e-4)
