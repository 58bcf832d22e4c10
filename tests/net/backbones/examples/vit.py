import json

import numpy as np
import torch
from safetensors.numpy import save_file

from tools.benchmarks.vit_peer import ATTENTION, BLOCK_NAMES, ViT

# Its count of heads is only in its config.
NEEDS_CONFIG = True
CONFIG = {
    "model_type": "vit",
    "hidden_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 40,
    "layer_norm_eps": 1e-12,
    "image_size": 32,
    "patch_size": 8,
}


def tensors_of(config):
    """Random weights, of which none is so small or so plain that a mistake could hide."""
    random = np.random.default_rng(0)
    width, patch = config["hidden_size"], config["patch_size"]
    units = config.get("intermediate_size") or width * config["mlp_ratio"]
    positions = 1 + (config["image_size"] // patch) ** 2
    tensors = {
        "embeddings.cls_token": random.normal(size=(1, 1, width)),
        "embeddings.position_embeddings": random.normal(0, 0.5, (1, positions, width)),
    }

    def add(name, *shape):
        drawn = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        tensors[f"{name}.weight"] = drawn if len(shape) > 1 else random.uniform(0.5, 1.5, shape)
        tensors[f"{name}.bias"] = random.normal(0, 0.2, shape[0])

    add("embeddings.patch_embeddings.projection", width, 3, patch, patch)
    add("layernorm", width)
    shapes = {"norm1": (width,), "norm2": (width,), "fc1": (units, width), "fc2": (width, units)}
    for number in range(config["num_hidden_layers"]):
        block = f"encoder.layer.{number}"
        for part, name in (ATTENTION | BLOCK_NAMES[config["model_type"]]).items():
            add(f"{block}.{name}", *shapes.get(part, (width, width)))
            if part in ("query", "key", "value") and not config.get("qkv_bias", True):
                del tensors[f"{block}.{name}.bias"]
        for half in (1, 2) if config["model_type"] == "dinov2" else ():
            tensors[f"{block}.layer_scale{half}.lambda1"] = random.uniform(0.2, 1, width)
    return {name: values.astype(np.float32) for name, values in tensors.items()}


def write(folder, config=CONFIG):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors_of(config), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def tokens(folder, photos, mean=0.5, deviation=0.5):
    scaled = torch.tensor((photos / 255 - mean) / deviation).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        return ViT.from_folder(folder, photos.shape[1:3]).tokens(scaled).numpy()


def features(folder, photos):
    return tokens(folder, photos)[:, 1:].reshape(len(photos), 4, 4, -1)
