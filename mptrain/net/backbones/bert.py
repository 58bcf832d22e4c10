"""Sentence encoders in the style of BERT: BERT itself, DistilBERT, RoBERTa and XLM-RoBERTa."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from mptrain.data.tokenizer import TextInput
from mptrain.errors import InputError, import_extra
from mptrain.net.backbones import hub, sentences
from mptrain.net.backbones.base import INPUT, Backbone
from mptrain.net.backbones.checkpoint import Checkpoint, Config, LazyTensors
from mptrain.net.graph import MAX_LAYERS, Graph
from mptrain.net.layers.base import Layer
from mptrain.net.layers.data import Data
from mptrain.net.layers.tokens import PositionEmbedding, TokenEmbedding, TokenPool, UnitLength
from mptrain.net.layers.transformer import LayerNorm, Transformer

# These count positions from after their padding token.
ROBERTAS = ("roberta", "xlm-roberta", "camembert")
MODEL_TYPES = ("bert", "distilbert", *ROBERTAS)
# DistilBERT's names for BERT's keys.
DISTILLED_KEYS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}
# The only values of these keys that are followed. `auto_map` names a model's own code.
FIXED_KEYS: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("gelu", "gelu_python"),
    "position_embedding_type": ("absolute", None),
    "is_decoder": (False, None),
    "add_cross_attention": (False, None),
    "pruned_heads": ({}, None),
    "auto_map": ({}, None),
    "quantization_config": (None,),
}
WORDS = "embeddings.word_embeddings.weight"
POSITIONS = "embeddings.position_embeddings.weight"
TYPES = "embeddings.token_type_embeddings.weight"
FIRST_NORM = "embeddings.LayerNorm"
# For each part of a `transformer` layer, the modules of a block that are stacked to make it.
BLOCK = "encoder.layer.{}."
PARTS = {
    "qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "out": ("attention.output.dense",),
    "norm1": ("attention.output.LayerNorm",),
    "fc1": ("intermediate.dense",),
    "fc2": ("output.dense",),
    "norm2": ("output.LayerNorm",),
}
DISTILLED_BLOCK = "transformer.layer.{}."
DISTILLED_PARTS = {
    "qkv": ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    "out": ("attention.out_lin",),
    "norm1": ("sa_layer_norm",),
    "fc1": ("ffn.lin1",),
    "fc2": ("ffn.lin2",),
    "norm2": ("output_layer_norm",),
}

Size = Annotated[int, Meta(ge=1)]


class _Sizes(Struct):
    """The keys of a `config.json`, with the defaults of transformers."""

    model_type: str
    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_attention_heads: Size = 12
    num_hidden_layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS // 2)] = 12
    layer_norm_eps: Annotated[float, Meta(gt=0, le=1)] = 1e-12
    pad_token_id: Annotated[int, Meta(ge=0)] | None = 1


def _sizes(config: Config, name: str) -> _Sizes:
    if config["model_type"] == "distilbert":
        renamed = {ours: config[key] for key, ours in DISTILLED_KEYS.items() if key in config}
        config = {**config, "num_hidden_layers": 6, **renamed, "layer_norm_eps": 1e-12}
    for key, followed in FIXED_KEYS.items():
        if key in config and config[key] not in followed:
            value = repr(config[key])[:60]
            raise InputError(f"cannot use {name}: its {hub.CONFIG} sets {key} to {value}")
    try:
        sizes = msgspec.convert(config, _Sizes)
    except msgspec.ValidationError as error:
        raise InputError(f"cannot read the {hub.CONFIG} of {name}: {error}") from None
    if sizes.hidden_size % sizes.num_attention_heads:
        raise InputError(f"cannot use {name}: its heads do not divide its width")
    return sizes


def _plain_names(stored: Mapping[str, object]) -> dict[str, str]:
    """The stored name of each tensor, by its name without a task's prefix or older words."""
    prefix = next((name.removesuffix(WORDS) for name in stored if name.endswith(WORDS)), "")
    names = {}
    for name in stored:
        if name.startswith(prefix):
            module, _, part = name.removeprefix(prefix).rpartition(".")
            part = {"gamma": "weight", "beta": "bias"}.get(part, part)
            names[f"{module}.{part}"] = name
    return names


class Bert(Backbone[TextInput]):
    """Gives one vector for each text, in its last layer."""

    description = "BERT sentence encoders"
    signature = WORDS
    files = sentences.FILES

    @classmethod
    def matches(cls, config: Config) -> bool:
        return config.get("model_type") in MODEL_TYPES

    @classmethod
    def check_config(cls, config: Config, name: str) -> None:
        _sizes(config, name)
        import_extra("tokenizers", "text")  # Without it, the download would be in vain.

    def __init__(self, checkpoint: Checkpoint, finetune: bool) -> None:
        super().__init__(checkpoint, finetune)
        name = checkpoint.origin.name
        if not self.matches(checkpoint.config):
            raise InputError(
                f"{name} reads texts, so it needs its {hub.CONFIG} and its tokenizer: "
                f"give the folder that has those and its {hub.WEIGHTS}"
            )
        self._sizes = sizes = _sizes(checkpoint.config, name)
        self._names = _plain_names(checkpoint.shapes)
        self._first_position = (sizes.pad_token_id or 0) + 1 if sizes.model_type in ROBERTAS else 0
        words = self._rows(WORDS)
        positions = self._rows(POSITIONS) - self._first_position
        self.input = sentences.read_text_input(checkpoint, positions, words)
        self.layers = self._layers(words, sentences.read_pooling(checkpoint))
        self._check_tensors(self.encoder())

    def encoder(self) -> Graph:
        """The network whose output is the vector of a text's ids."""
        return Graph(self.layers)

    def tensors(self, graph: Graph) -> Mapping[str, np.ndarray]:
        readers: dict[str, Callable[[], np.ndarray]] = {
            tensor: partial(self._stacked, sources) for tensor, sources in self._sources().items()
        }
        readers["positions.weight"] = partial(self._positions, graph.shapes["positions"].width)
        needed = {name: read for name, read in readers.items() if name in graph.tensors}
        words = partial(self.checkpoint.read_in_pieces, self._names[WORDS])
        return LazyTensors(needed, {"words.weight": words})

    def _layers(self, words: int, pooling: sentences.Pooling) -> dict[str, Layer]:
        sizes = self._sizes
        layers: dict[str, Layer] = {
            INPUT: Data(shape=(1, 1, self.input.max_tokens)),
            "words": TokenEmbedding(count=words, units=sizes.hidden_size, lr_scale=0.0),
            "positions": PositionEmbedding(lr_scale=0.0),
            "norm": LayerNorm(eps=sizes.layer_norm_eps, lr_scale=0.0),
        }
        for number in range(sizes.num_hidden_layers):
            layers[f"block{number + 1}"] = Transformer(
                heads=sizes.num_attention_heads,
                units=sizes.intermediate_size,
                norm_first=False,
                eps=sizes.layer_norm_eps,
                lr_scale=0.0,
            )
        layers["pooled"] = TokenPool(mode=pooling.mode)
        if pooling.has_unit_length:
            layers["unit"] = UnitLength()
        return layers

    def _sources(self) -> dict[str, list[str]]:
        """For each of its tensors but the positions, the checkpoint's that it stacks."""
        is_distilled = self._sizes.model_type == "distilbert"
        block, parts = (DISTILLED_BLOCK, DISTILLED_PARTS) if is_distilled else (BLOCK, PARTS)
        sources = {"words.weight": [WORDS]}
        for kind in ("weight", "bias"):
            sources[f"norm.{kind}"] = [f"{FIRST_NORM}.{kind}"]
            for number in range(self._sizes.num_hidden_layers):
                for part, modules in parts.items():
                    names = [f"{block.format(number)}{module}.{kind}" for module in modules]
                    sources[f"block{number + 1}.{part}_{kind}"] = names
        return sources

    def _shape(self, tensor: str) -> tuple[int, ...]:
        if tensor not in self._names:
            raise InputError(f"cannot use {self.origin.name}: it has no tensor {tensor}")
        return self.checkpoint.shapes[self._names[tensor]]

    def _rows(self, tensor: str) -> int:
        """The rows of one of the embeddings."""
        rows = max([1, *self._shape(tensor)[:1]])
        self._check_shape(tensor, (rows, self._sizes.hidden_size))
        return rows

    def _check_shape(self, tensor: str, wanted: tuple[int, ...]) -> None:
        if (shape := self._shape(tensor)) != wanted:
            raise InputError(
                f"cannot use {self.origin.name}: its {tensor} has the shape {shape}, "
                f"and by its {hub.CONFIG} needs {wanted}"
            )

    def _check_tensors(self, graph: Graph) -> None:
        """Refuses a missing tensor, and one more among the embeddings or the blocks."""
        used = {POSITIONS, "embeddings.position_ids", "embeddings.token_type_ids"}
        if self._sizes.model_type != "distilbert":
            self._rows(TYPES)
            used.add(TYPES)
        for tensor, sources in self._sources().items():
            rows, *rest = graph.tensors[tensor].shape
            for source in sources:
                self._check_shape(source, (rows // len(sources), *rest))
            used.update(sources)
        for name in sorted(self._names.keys() - used):
            if name.startswith(("embeddings.", "encoder.", "transformer.")):
                raise InputError(
                    f"cannot use {self.origin.name}: its {hub.CONFIG} has no place for its "
                    f"tensor {name[:100]!r}"
                )

    def _stacked(self, tensors: list[str]) -> np.ndarray:
        parts = [self.checkpoint.read(self._names[tensor]) for tensor in tensors]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def _positions(self, count: int) -> np.ndarray:
        """The positions' embeddings, with that of the first segment, which every token is in."""
        positions = self._stacked([POSITIONS])[self._first_position :][:count]
        return positions + self._stacked([TYPES])[0] if TYPES in self._names else positions
