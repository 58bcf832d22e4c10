"""What holds for every family that reads photos. A new one is found, and needs an example."""

import importlib
import json
import shutil
import sys

import numpy as np
import pytest
from msgspec.structs import replace

import mptrain.net.backbones
from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.engine import Samples, State
from mptrain.errors import InputError
from mptrain.net.backbones.base import INPUT, PhotoBackbone
from mptrain.net.backbones.families import families, open_backbone
from mptrain.net.graph import Graph, decode_layers, encode_layers
from mptrain.net.layers.base import Shape
from mptrain.net.layers.losses import SquaredError
from mptrain.runtime.pool import WorkerPool
from tests.data.images.making import write_resnet

PHOTO_FAMILIES = [family for family in families() if issubclass(family, PhotoBackbone)]


@pytest.fixture(scope="module", params=PHOTO_FAMILIES, ids=lambda family: family.__name__)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def example(family):
    name = family.__module__.rpartition(".")[2]
    return importlib.import_module(f"tests.net.backbones.examples.{name}")


@pytest.fixture(scope="module")
def folder(example, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    example.write(folder)
    return folder


def graph_of(backbone, last=None):
    """Its layers up to a feature layer, at its own size."""
    names = list(backbone.layers)
    last = last or names[-1]
    shape = Shape(*backbone.input.size, 3)
    layers = backbone.below({"cost": SquaredError(inputs=(last, last))}, shape)
    layers[INPUT] = replace(layers[INPUT], shape=shape)
    return Graph(layers)


def test_one_family_alone_takes_its_config_and_its_bare_weights(family, example, folder, tmp_path):
    config = json.loads((folder / "config.json").read_text())
    assert [each for each in families() if each.matches(config)] == [family]
    assert not family.matches({}) and not family.matches({"architecture": ["odd"]})
    bare = shutil.copy(folder / "model.safetensors", tmp_path / "bare.safetensors")
    assert type(open_backbone(str(folder))) is family
    if getattr(example, "NEEDS_CONFIG", False):
        with pytest.raises(InputError, match=r"config\.json"):
            open_backbone(str(bare))
    else:
        assert type(open_backbone(str(bare))) is family


def test_feature_layers_have_the_strides_that_it_declares(folder):
    backbone = open_backbone(str(folder))
    strides = list(backbone.strides.values())
    assert strides == sorted(strides) and list(backbone.strides)[-1] == list(backbone.layers)[-1]
    for name, stride in backbone.strides.items():
        shape = graph_of(backbone, name).shapes[name]
        assert shape[:2] == tuple(-(-side // stride) for side in backbone.input.size)
        assert backbone.strides[backbone.feature_layer(stride)] == stride
    assert backbone.feature_layer(10 * strides[-1]) == list(backbone.strides)[-1]


@pytest.mark.parametrize("finetune", [False, True])
def test_it_gives_every_tensor_of_any_part_of_itself(folder, finetune):
    backbone = open_backbone(str(folder), finetune)
    assert decode_layers(encode_layers(backbone.layers)) == backbone.layers
    assert bool(graph_of(backbone).requires_grad) == finetune
    for name in backbone.strides:
        graph = graph_of(backbone, name)
        given = {key: (each.shape, each.dtype) for key, each in backbone.tensors(graph).items()}
        assert given == {key: (each.shape, np.float32) for key, each in graph.tensors.items()}


@pytest.mark.parametrize("finetune", [False, True])
def test_its_features_are_those_of_another_implementation(example, folder, finetune):
    backbone = open_backbone(str(folder), finetune)
    graph = graph_of(backbone)
    photos = np.random.default_rng(0).integers(256, size=(2, *backbone.input.size, 3), dtype="u1")
    engine = CpuEngine(graph, None, WorkerPool())
    engine.set_state(State(backbone.tensors(graph)))
    result = engine.infer(Samples({"x": photos}, np.arange(2)), [graph.output], scored=False)
    theirs = example.features(folder, photos)
    assert abs(result.outputs[graph.output] - theirs).max() < 1e-4 * abs(theirs).max()


def test_a_new_file_is_a_new_family(tmp_path, monkeypatch):
    (tmp_path / "trial.py").write_text(
        "from mptrain.net.backbones.resnet import ResNet\n"
        "class Trial(ResNet):\n"
        "    matches = classmethod(lambda cls, config: config.get('model_type') == 'trial')\n"
    )
    write_resnet(tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "trial"}')
    package = mptrain.net.backbones
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    assert type(open_backbone(str(tmp_path))).__name__ == "Trial"
    del sys.modules["mptrain.net.backbones.trial"]
