import json

from tests.net.backbones.examples import vit

NEEDS_CONFIG = True
CONFIG = {
    "model_type": "dinov2",
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "mlp_ratio": 2,
    "layer_norm_eps": 1e-6,
    "image_size": 98,
    "patch_size": 14,
}
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)


def write(folder):
    """As in the published models, its photos are smaller than those of its positions."""
    vit.write(folder, CONFIG)
    sizes = {"size": {"shortest_edge": 64}, "crop_size": {"height": 56, "width": 56}}
    (folder / "preprocessor_config.json").write_text(json.dumps(sizes))
    return folder


def tokens(folder, photos):
    return vit.tokens(folder, photos, MEAN, DEVIATION)


def features(folder, photos):
    return tokens(folder, photos)[:, 1:].reshape(len(photos), 4, 4, -1)
