"""What a publisher's config and model card say of a ResNet."""

import json

import pytest

from mptrain.errors import InputError
from mptrain.net.backbones.families import open_backbone
from tests.data.images.making import write_resnet

HALVES = {"mean": [0.5] * 3, "std": [0.25] * 3}


def opened(folder, **config):
    write_resnet(folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18", **config}))
    return open_backbone(str(folder))


@pytest.mark.parametrize(
    "config", [HALVES, {"pretrained_cfg": HALVES}, {"pretrained_cfg": HALVES, "mean": [0] * 3}]
)
def test_the_statistics_are_read_where_timm_reads_them(tmp_path, config):
    assert opened(tmp_path, **config).input[1:] == ((0.5,) * 3, (0.25,) * 3)


@pytest.mark.parametrize(
    "arguments",
    [
        {"act_layer": "silu"},
        {"output_stride": 16},
        {"aa_layer": "blur"},
        {"norm_layer": "layernorm2d"},
        {"num_classes": 3, "avg_down": True},
        {"invented_later": 1},
    ],
)
def test_arguments_that_change_the_body_are_refused(tmp_path, arguments):
    with pytest.raises(InputError, match=f"was built with '{list(arguments)[-1]}'"):
        opened(tmp_path, model_args=arguments)


def test_arguments_that_leave_the_body_alone_are_taken(tmp_path):
    arguments = {"num_classes": 3, "drop_path_rate": 0.1, "act_layer": "relu", "output_stride": 32}
    assert opened(tmp_path, model_args=arguments).layers == opened(tmp_path).layers


@pytest.mark.parametrize("name", ["resnetblur18", "resnetaa50.a1h_in1k", "my_ResNet_blur"])
def test_a_bare_file_with_the_name_of_a_lookalike_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="anti-aliased"):
        open_backbone(str(write_resnet(tmp_path / f"{name}.safetensors")))


@pytest.mark.parametrize(
    ("front_matter", "licence"),
    [
        ("license: 'mit'", "mit"),
        ("license:\n- cc-by-4.0", "cc-by-4.0"),
        ("license: [mit]", "mit"),
        ("license_name: research-only\nlicense: other", "research-only"),
        ("license: other", "other"),
        ("license:\ntags:\n- timm", None),
    ],
)
def test_the_licence_comes_from_the_card(tmp_path, front_matter, licence):
    (tmp_path / "README.md").write_text(f"---\n{front_matter}\n---\n")
    assert opened(tmp_path).origin.licence == licence
