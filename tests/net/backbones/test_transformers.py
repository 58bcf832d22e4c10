"""DINOv2 and the plain ViT: their features, the files that describe them, and what is refused."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from mptrain.engines.cpu.engine import CpuEngine
from mptrain.engines.engine import Samples, State
from mptrain.errors import InputError
from mptrain.net.backbones.families import open_photo_backbone
from mptrain.net.backbones.hub import DEFAULT, HubUnreachable
from mptrain.net.layers.base import Shape
from mptrain.runtime.pool import WorkerPool
from tests.net.backbones.examples import dinov2, vit


def random_photos(*shape):
    return np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)


def assert_same_vectors(name, photos, tokens):
    backbone = open_photo_backbone(str(name))
    graph = backbone.encoder(Shape(*photos.shape[1:]))
    engine = CpuEngine(graph, None, WorkerPool())
    engine.set_state(State(backbone.tensors(graph)))
    samples = Samples({"x": photos}, np.arange(len(photos)))
    ours = engine.infer(samples, [graph.output], scored=False).outputs[graph.output][:, 0, 0]
    theirs = np.concatenate([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
    assert abs(ours - theirs).max() < 1e-4 * abs(theirs).max()


def edit(path, **changes):
    earlier = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(earlier | changes))


@pytest.mark.parametrize("size", [(98, 98), (14, 14), (42, 140), (60, 75)])
def test_a_vector_is_the_class_token_and_the_mean_patch_at_any_size(tmp_path, size):
    photos = random_photos(*size, 3)
    assert_same_vectors(dinov2.write(tmp_path), photos, dinov2.tokens(tmp_path, photos))


def test_a_grey_photo_is_three_equal_channels(tmp_path):
    photos = random_photos(56, 56, 1)
    dinov2.write(tmp_path)
    assert_same_vectors(tmp_path, photos, dinov2.tokens(tmp_path, photos.repeat(3, 3)))


def test_a_classifiers_checkpoint_without_biases_of_attention(tmp_path):
    vit.write(tmp_path, vit.CONFIG | {"qkv_bias": False})
    own = load_file(tmp_path / "model.safetensors")
    tensors = {f"vit.{name}": values.astype(np.float16) for name, values in own.items()}
    tensors["classifier.weight"] = np.ones((5, 24), np.float16)
    save_file(tensors, tmp_path / "model.safetensors")
    photos = random_photos(32, 32, 3)
    assert_same_vectors(tmp_path, photos, vit.tokens(tmp_path, photos))


@pytest.mark.parametrize(
    ("settings", "mean", "deviation"),
    [
        ({"image_mean": [0.1, 0.2, 0.7], "image_std": 0.3}, (0.1, 0.2, 0.7), 0.3),
        ({"do_normalize": False, "image_mean": 0.4}, 0, 1),
        ({"do_rescale": False, "image_mean": 51, "image_std": 102}, 0.2, 0.4),
        ({"rescale_factor": 2 / 255}, 0.25, 0.25),
    ],
)
def test_the_preprocessors_statistics_are_followed(tmp_path, settings, mean, deviation):
    edit(vit.write(tmp_path) / "preprocessor_config.json", **settings)
    photos = random_photos(32, 32, 3)
    assert_same_vectors(tmp_path, photos, vit.tokens(tmp_path, photos, mean, deviation))


@pytest.mark.parametrize(
    ("image_size", "settings", "size"),
    [
        (98, {}, (98, 98)),
        (518, {}, (224, 224)),
        (98, {"size": 70}, (70, 70)),
        (98, {"size": {"height": 28, "width": 42}}, (28, 42)),
        (98, {"size": {"shortest_edge": 70}, "crop_size": 56}, (56, 56)),
        (98, {"size": {"shortest_edge": 70}, "crop_size": 56, "do_center_crop": False}, (70, 70)),
    ],
)
def test_the_size_of_photos_is_read_from_the_files(tmp_path, image_size, settings, size):
    vit.write(tmp_path, dinov2.CONFIG | {"image_size": image_size})
    edit(tmp_path / "preprocessor_config.json", **settings)
    assert open_photo_backbone(str(tmp_path)).input.size == size


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden_act": "gelu_new"}, "hidden_act set to 'gelu_new'"),
        ({"use_swiglu_ffn": True}, "use_swiglu_ffn set to True"),
        ({"num_register_tokens": 4}, "num_register_tokens set to 4"),
        ({"num_channels": 1}, "num_channels set to 1"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map set to"),
        ({"model_type": "dinov2_with_registers"}, "is a 'dinov2_with_registers'"),
        ({"num_attention_heads": 5}, "no multiple of its num_attention_heads"),
        ({"num_attention_heads": "two"}, "num_attention_heads"),
        ({"layer_norm_eps": -1}, "layer_norm_eps"),
        ({"patch_size": [14, 7]}, "patch_size is not square"),
        ({"image_size": 112}, "no embeddings.position_embeddings of the shape"),
        ({"mlp_ratio": 4}, "no encoder.layer.0.mlp.fc1.weight of the shape"),
        ({"num_hidden_layers": 4}, "no encoder.layer.3"),
        ({"num_hidden_layers": 2}, "a tensor 'encoder.layer.2"),
        ({"qkv_bias": False}, "key.bias', which its config leaves out"),
    ],
)
def test_a_config_that_cannot_be_followed_exactly_is_refused(tmp_path, change, cause):
    edit(dinov2.write(tmp_path) / "config.json", **change)
    with pytest.raises(InputError, match=cause):
        open_photo_backbone(str(tmp_path))


@pytest.mark.slow
def test_published_weights(real_data):
    from PIL import Image

    try:
        backbone = open_photo_backbone(DEFAULT)
    except HubUnreachable as error:
        pytest.skip(str(error))
    assert (backbone.input.size, backbone.origin.licence) == ((224, 224), "apache-2.0")
    photo = Image.open(real_data / "photos/astronaut.png").convert("RGB").resize((224, 224))
    photos = np.array(photo)[np.newaxis]
    assert_same_vectors(DEFAULT, photos, dinov2.tokens(backbone.checkpoint.path.parent, photos))
