"""A vision transformer's checkpoint, as `transformers` saves it, as layers and tensors."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from mptrain.errors import InputError
from mptrain.net.backbones.base import INPUT, VECTOR, ImageInput, PhotoBackbone
from mptrain.net.backbones.checkpoint import Checkpoint, Config, LazyTensors
from mptrain.net.backbones.positions import resized_positions
from mptrain.net.backbones.vit_config import PREPROCESSOR, Preprocessor, VitConfig, converted
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer, Shape
from mptrain.net.layers.data import Data
from mptrain.net.layers.tokens import PositionEmbedding, TokenGrid
from mptrain.net.layers.transformer import LayerNorm, Transformer
from mptrain.net.layers.weighted import Conv

STEM = "patch_embedding"
POSITIONS = "positions"
TOKENS = "tokens"
GRID = "grid"
PROJECTION = "embeddings.patch_embeddings.projection"
CLASS_TOKEN = "embeddings.cls_token"
POSITION_TABLE = "embeddings.position_embeddings"
# The tensors of heads, and the token that hides a patch in pretraining.
UNUSED = re.compile(r"(classifier|pooler\.dense)\.(weight|bias)|embeddings\.mask_token")
# Fine-tuning's rates, as multiples of the run's, from the last block backwards. Larger steps
# destroy what a transformer has learnt.
BLOCK_RATES = (0.02, 0.015)

Reader = Callable[[], np.ndarray]


class Vit(PhotoBackbone):
    """A plain ViT. `tokens` is its output, and `grid` the patches among those as a map.

    `block1` and so on are the tokens after each block, and `grid1` and so on their patches.
    """

    description = "vision transformers of the type vit"
    signature = CLASS_TOKEN
    files = (PREPROCESSOR,)
    vector_net = (
        f"token_pool:mode=first:inputs={TOKENS}:name=class_token "
        f"token_pool:start=1:inputs={TOKENS}:name=mean_patch "
        f"concat:inputs=class_token,mean_patch:name={VECTOR}"
    )
    is_transformer = True

    model_type: ClassVar[str] = "vit"
    config_type: ClassVar[type[VitConfig]] = VitConfig
    # A block's parts that have a weight and a bias, with their names in the checkpoint.
    parts: ClassVar[dict[str, str]] = {
        "norm1": "layernorm_before",
        "out": "attention.output.dense",
        "norm2": "layernorm_after",
        "fc1": "intermediate.dense",
        "fc2": "output.dense",
    }
    # The vectors that scale each half of a block, if it has those.
    scales: ClassVar[dict[str, str]] = {}

    @classmethod
    def matches(cls, config: Config) -> bool:
        return config.get("model_type") == cls.model_type

    @classmethod
    def check_config(cls, config: Config, name: str) -> None:
        converted(config, cls.config_type, name)

    def __init__(self, checkpoint: Checkpoint, finetune: bool) -> None:
        super().__init__(checkpoint, finetune)
        name = self.origin.name
        if not self.matches(checkpoint.config):
            raise InputError(
                f"{name} is a transformer, whose count of heads only its config.json gives: "
                "name the folder that has that and model.safetensors"
            )
        self.config = converted(checkpoint.config, self.config_type, name)
        # A classifier keeps its backbone under the type's name.
        prefix = f"{self.model_type}."
        self._prefix = prefix if prefix + CLASS_TOKEN in checkpoint.shapes else ""
        self._check_tensors()
        preprocessor = converted(checkpoint.settings(PREPROCESSOR), Preprocessor, name)
        size = preprocessor.sides or self.config.usual_size
        self.input = ImageInput(size, *preprocessor.statistics(self.config))
        self.side_unit = self.config.patch
        self.layers = self.layers_for(Shape(*size, 3))
        grids = [name for name in self.layers if name.startswith(GRID)]
        self.strides = dict.fromkeys(grids, self.config.patch)

    def layers_for(self, photos: Shape) -> dict[str, Layer]:
        config = self.config
        patch = config.patch
        if min(photos[:2]) < patch:
            raise InputError(f"{self.origin.name} needs photos of at least {patch}x{patch} pixels")
        count = config.num_hidden_layers
        rates = dict(zip(range(count, 0, -1), BLOCK_RATES if self.finetune else (), strict=False))
        layers: dict[str, Layer] = {INPUT: Data(normalize="standard")}
        layers[STEM] = Conv(
            inputs=(INPUT,),
            filters=config.hidden_size,
            size=patch,
            stride=patch,
            pad=0,
            lr_scale=0.0,
        )
        layers[POSITIONS] = PositionEmbedding(inputs=(STEM,), class_tokens=1, lr_scale=0.0)
        height, width = photos.height // patch, photos.width // patch
        grid = functools.partial(TokenGrid, height=height, width=width, start=1)
        last = POSITIONS
        for number in range(1, count + 1):
            layers[f"block{number}"] = Transformer(
                inputs=(last,),
                heads=config.num_attention_heads,
                units=config.units,
                layer_scale=bool(self.scales),
                eps=config.layer_norm_eps,
                lr_scale=rates.get(number, 0.0),
            )
            last = f"block{number}"
            if number < count:
                layers[f"{GRID}{number}"] = grid(inputs=(last,))
        eps = config.layer_norm_eps
        layers[TOKENS] = LayerNorm(inputs=(last,), eps=eps, lr_scale=rates.get(count, 0.0))
        layers[GRID] = grid(inputs=(TOKENS,))
        return layers

    def _expected_shapes(self) -> dict[str, tuple[int, ...]]:
        """The tensors that the config implies, by their names in the checkpoint."""
        config = self.config
        width = config.hidden_size
        rows, columns = config.grid
        weights = {PROJECTION: (width, 3, config.patch, config.patch), "layernorm": (width,)}
        shapes = {CLASS_TOKEN: (1, 1, width), POSITION_TABLE: (1, 1 + rows * columns, width)}
        of_parts = {"out": (width, width), "fc1": (config.units, width)}
        of_parts["fc2"] = (width, config.units)
        expected: dict[str, tuple[int, ...]] = dict(shapes)
        for index in range(config.num_hidden_layers):
            block = f"encoder.layer.{index}"
            for part, key in self.parts.items():
                weights[f"{block}.{key}"] = of_parts.get(part, (width,))
            for key in _qkv_names(block):
                expected[f"{key}.weight"] = (width, width)
                if config.qkv_bias:
                    expected[f"{key}.bias"] = (width,)
            expected |= {f"{block}.{key}": (width,) for key in self.scales.values()}
        for key, shape in weights.items():
            expected |= {f"{key}.weight": shape, f"{key}.bias": shape[:1]}
        return {self._prefix + key: shape for key, shape in expected.items()}

    def _check_tensors(self) -> None:
        name = self.origin.name
        shapes = self.checkpoint.shapes
        expected = self._expected_shapes()
        for key, shape in expected.items():
            if shapes.get(key) != shape:
                raise InputError(f"{name} has no {key} of the shape {shape} that its config gives")
        for key in sorted(shapes.keys() - expected.keys()):
            if not UNUSED.fullmatch(key.removeprefix(self._prefix)):
                raise InputError(f"{name} has a tensor {key[:60]!r}, which its config leaves out")

    def tensors(self, graph: Graph) -> Mapping[str, np.ndarray]:
        stem = {f"{STEM}.{part}": self._read(f"{PROJECTION}.{part}") for part in ("weight", "bias")}
        first = self.with_input(stem, STEM, graph)
        readers: dict[str, Reader] = {key: values.copy for key, values in first.items()}
        readers[f"{POSITIONS}.weight"] = lambda: self._positions(graph.shapes[STEM])
        for part in ("weight", "bias"):
            readers[f"{TOKENS}.{part}"] = functools.partial(self._read, f"layernorm.{part}")
        for index in range(self.config.num_hidden_layers):
            own = self._block_readers(f"encoder.layer.{index}")
            readers |= {f"block{index + 1}.{key}": reader for key, reader in own.items()}
        return LazyTensors({key: each for key, each in readers.items() if key in graph.tensors})

    def _read(self, key: str) -> np.ndarray:
        return self.checkpoint.read(self._prefix + key)

    def _block_readers(self, block: str) -> dict[str, Reader]:
        keys = dict(self.scales)
        for part, key in self.parts.items():
            keys |= {f"{part}_weight": f"{key}.weight", f"{part}_bias": f"{key}.bias"}
        readers: dict[str, Reader] = {
            own: functools.partial(self._read, f"{block}.{key}") for own, key in keys.items()
        }
        for part in ("weight", "bias"):
            readers[f"qkv_{part}"] = functools.partial(self._stacked_qkv, block, part)
        return readers

    def _stacked_qkv(self, block: str, part: str) -> np.ndarray:
        if part == "bias" and not self.config.qkv_bias:
            return np.zeros(3 * self.config.hidden_size, np.float32)
        return np.concatenate([self._read(f"{key}.{part}") for key in _qkv_names(block)])

    def _positions(self, patches: Shape) -> np.ndarray:
        """The class token with its position, and then the positions of so many patches."""
        table = self._read(POSITION_TABLE)[0]
        first = table[:1] + self._read(CLASS_TOKEN)[0]
        stored = table[1:].reshape(*self.config.grid, -1)
        resized = resized_positions(stored, patches.height, patches.width)
        return np.concatenate([first, resized.reshape(-1, patches.channels)])


def _qkv_names(block: str) -> list[str]:
    return [f"{block}.attention.attention.{name}" for name in ("query", "key", "value")]
