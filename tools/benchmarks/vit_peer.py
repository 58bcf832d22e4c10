"""DINOv2 and the plain vision transformer in plain PyTorch, from a folder of `transformers`."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

# A block's modules, by their names in the checkpoints of each `model_type`.
ATTENTION = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "out": "attention.output.dense",
}
BLOCK_NAMES = {
    "dinov2": {"norm1": "norm1", "norm2": "norm2", "fc1": "mlp.fc1", "fc2": "mlp.fc2"},
    "vit": {
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "fc1": "intermediate.dense",
        "fc2": "output.dense",
    },
}


def module_of(tensors: dict[str, Tensor], name: str, eps: float) -> nn.Module:
    """The linear layer or the layer norm that has the tensors of that name."""
    weight = tensors[f"{name}.weight"]
    bias = tensors.get(f"{name}.bias", torch.zeros(len(weight)))
    module = nn.LayerNorm(len(weight), eps) if weight.ndim == 1 else nn.Linear(*weight.shape[::-1])
    module.load_state_dict({"weight": weight, "bias": bias})
    return module


class Block(nn.Module):
    def __init__(self, tensors: dict[str, Tensor], prefix: str, config: dict[str, Any]) -> None:
        super().__init__()
        self.heads = config["num_attention_heads"]
        names = ATTENTION | BLOCK_NAMES[config["model_type"]]
        eps = config["layer_norm_eps"]
        self.parts = nn.ModuleDict(
            {key: module_of(tensors, f"{prefix}.{name}", eps) for key, name in names.items()}
        )
        self.scales = [tensors.get(f"{prefix}.layer_scale{n}.lambda1") for n in (1, 2)]

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.parts
        normed = parts["norm1"](tokens)
        query, key, value = (
            parts[name](normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self._scaled(parts["out"](mixed.transpose(1, 2).flatten(2)), 0)
        hidden = functional.gelu(parts["fc1"](parts["norm2"](tokens)))
        return tokens + self._scaled(parts["fc2"](hidden), 1)

    def _scaled(self, values: Tensor, half: int) -> Tensor:
        scale = self.scales[half]
        return values if scale is None else values * scale


class ViT(nn.Module):
    """From normalised N×3×H×W photos of one `size` to their class tokens and mean patches."""

    def __init__(
        self, tensors: dict[str, Tensor], config: dict[str, Any], size: tuple[int, int]
    ) -> None:
        super().__init__()
        own = f"{config['model_type']}."
        tensors = {name.removeprefix(own): values.float() for name, values in tensors.items()}
        weight = tensors["embeddings.patch_embeddings.projection.weight"]
        bias = tensors["embeddings.patch_embeddings.projection.bias"]
        width, channels, patch, _ = weight.shape
        self.projection = nn.Conv2d(channels, width, patch, patch)
        self.projection.load_state_dict({"weight": weight, "bias": bias})
        self.class_token = tensors["embeddings.cls_token"]
        grid = (size[0] // patch, size[1] // patch)
        self.positions = resized_positions(tensors["embeddings.position_embeddings"], grid)
        self.blocks = nn.Sequential(
            *(
                Block(tensors, f"encoder.layer.{number}", config)
                for number in range(config["num_hidden_layers"])
            )
        )
        self.norm = module_of(tensors, "layernorm", config["layer_norm_eps"])

    @classmethod
    def from_folder(cls, folder: Path, size: tuple[int, int] = (224, 224)) -> "ViT":
        config = json.loads((folder / "config.json").read_text())
        return cls(load_file(folder / "model.safetensors"), config, size).eval()

    def forward(self, photos: Tensor) -> Tensor:
        tokens = self.tokens(photos)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

    def tokens(self, photos: Tensor) -> Tensor:
        """N×tokens×width, after the last norm."""
        patches = self.projection(photos).flatten(2).transpose(1, 2)
        first = self.class_token.expand(patches.shape[0], -1, -1)
        tokens: Tensor = self.norm(self.blocks(torch.cat([first, patches], 1) + self.positions))
        return tokens


def resized_positions(positions: Tensor, grid: tuple[int, int]) -> Tensor:
    """The class token's position, and those of the patches for another grid."""
    side = round((positions.shape[1] - 1) ** 0.5)
    square = positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    resized = functional.interpolate(square, grid, mode="bicubic", align_corners=False)
    return torch.cat([positions[:, :1], resized.flatten(2).transpose(1, 2)], 1)
