"""Layers that make tokens, and that turn them into vectors or images again.

Every pixel is a token, in reading order, so a sequence is 1×tokens×channels. A text is a vector
of ids that ends at the first negative one. The rest is padding: it changes no result, and its
tokens are zero.
"""

from collections.abc import Collection, Mapping
from typing import Literal, Self

import numpy as np
from msgspec.structs import replace

from mptrain.errors import InputError
from mptrain.net.layers.base import (
    Count,
    Key,
    Layer,
    Margin,
    Pointwise,
    ReceptiveField,
    Shape,
    Side,
    Stateless,
    Trainable,
)
from mptrain.net.layers.data import data_layers
from mptrain.net.layers.join import Add
from mptrain.net.layers.tensors import TensorSpec

# Embeddings start uniformly within this.
EMBEDDING_SPREAD = 0.05
# The least length that `unit_length` divides by, as in PyTorch.
MIN_LENGTH = 1e-12
# Undoes a data layer's division of bytes, and errs upward, since an id's fraction is dropped.
BYTE_TO_ID = 255.001


def token_count(shape: Shape) -> int:
    return shape.height * shape.width


def with_ids(
    inputs: tuple[str, ...], layers: Mapping[str, Layer], shapes: Mapping[str, Shape]
) -> tuple[str, ...]:
    """A layer's inputs, followed by the ids of the text that its tokens come from, if any."""
    name = inputs[0]
    sides = shapes[name][:2]
    while len(inputs) == 1 and layers[name].inputs and shapes[name][:2] == sides:
        if isinstance(layers[name], TokenEmbedding):
            return (*inputs, *layers[name].inputs)
        name = layers[name].inputs[0]
    return inputs


def check_ids(shapes: list[Shape]) -> None:
    count = token_count(shapes[0])
    if shapes[1:] not in ([], [(1, 1, count)]):
        raise InputError(f"its second input must be the {count} ids of the first, not {shapes[1]}")


class TokenLayer(Trainable, frozen=True, kw_only=True):
    """A layer that learns from tokens. A second input is their ids, which say where a text ends."""

    arity = (1, 2)
    is_affine = False
    accepts_post_op = False

    def with_implied_inputs(self, layers: Mapping[str, Layer], shapes: Mapping[str, Shape]) -> Self:
        return replace(self, inputs=with_ids(self.inputs, layers, shapes))

    def output_shape(self, shapes: list[Shape]) -> Shape:
        check_ids(shapes)
        return shapes[0]

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return None


class TokenEmbedding(Trainable, frozen=True, kw_only=True, tag="token_embedding"):
    """`nn.Embedding` of a text's ids, with sparse updates. An id from `count` up gives zeros."""

    positional = ("count", "units")
    is_affine = False
    accepts_post_op = False

    count: Count
    units: Count

    def output_shape(self, shapes: list[Shape]) -> Shape:
        if shapes[0][:2] != (1, 1):
            raise InputError(f"it takes a vector of ids, not an image of {shapes[0]}")
        return Shape(1, shapes[0].channels, self.units)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        shape = (self.count, self.units)
        return {"weight": self.weight_tensor("embedding", shape, 0.0, EMBEDDING_SPREAD)}

    def macs(self, shapes: list[Shape]) -> int:
        return shapes[0].channels * self.units

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return None

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return None


class PositionEmbedding(TokenLayer, frozen=True, kw_only=True, tag="position_embedding"):
    """Adds a learned vector to each token. The weights have a row for each token of the output.

    With `class_tokens`, the output is a sequence that begins with so many rows as they are.
    """

    class_tokens: Margin = 0

    def output_shape(self, shapes: list[Shape]) -> Shape:
        shape = super().output_shape(shapes)
        if not self.class_tokens:
            return shape
        if len(shapes) > 1:
            raise InputError("a text takes no class_tokens: begin each one with an id of its own")
        return Shape(1, self.class_tokens + token_count(shape), shape.channels)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        shape = (self.class_tokens + token_count(shapes[0]), shapes[0].channels)
        return {"weight": self.weight_tensor("table", shape, 0.0, EMBEDDING_SPREAD)}

    def macs(self, shapes: list[Shape]) -> int:
        return shapes[0].size


class TokenPool(Stateless, frozen=True, kw_only=True, tag="token_pool"):
    """The mean of the tokens from `start` on, or the first of them. Padding does not count."""

    positional = ("mode",)
    arity = (1, 2)

    mode: Literal["mean", "first"] = "mean"
    start: Margin = 0

    def with_implied_inputs(self, layers: Mapping[str, Layer], shapes: Mapping[str, Shape]) -> Self:
        return replace(self, inputs=with_ids(self.inputs, layers, shapes))

    def span(self, shape: Shape) -> range:
        """The tokens that it averages, of an input without padding."""
        return range(self.start, self.start + 1 if self.mode == "first" else token_count(shape))

    def output_shape(self, shapes: list[Shape]) -> Shape:
        check_ids(shapes)
        if self.start >= token_count(shapes[0]):
            raise InputError(f"start={self.start} is past its {token_count(shapes[0])} tokens")
        return Shape(1, 1, shapes[0].channels)

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None


class TokenGrid(Stateless, frozen=True, kw_only=True, tag="token_grid"):
    """The tokens from `start` on, as the pixels of an image."""

    positional = ("height", "width")

    height: Side
    width: Side
    start: Margin = 0

    def output_shape(self, shapes: list[Shape]) -> Shape:
        wanted = self.start + self.height * self.width
        if wanted != token_count(shapes[0]):
            raise InputError(f"it takes {wanted} tokens, not {token_count(shapes[0])}")
        return Shape(self.height, self.width, shapes[0].channels)

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None


class UnitLength(Pointwise, frozen=True, kw_only=True, tag="unit_length"):
    """`F.normalize`: each pixel divided by its Euclidean length."""


def with_bytes_as_ids(layers: dict[str, Layer], byte_arrays: Collection[str]) -> dict[str, Layer]:
    """A graph's layers, with one more wherever a data layer's bytes are the ids of a text."""
    embedded = {layer.inputs[0] for layer in layers.values() if isinstance(layer, TokenEmbedding)}
    scaled = {
        name: f"{name}_ids"
        for name, layer in data_layers(layers).items()
        if name in embedded and layer.array in byte_arrays
    }
    result: dict[str, Layer] = {}
    for name, layer in layers.items():
        if isinstance(layer, TokenEmbedding | TokenLayer | TokenPool):
            layer = replace(layer, inputs=tuple(scaled.get(each, each) for each in layer.inputs))
        result[name] = layer
        if name in scaled:
            result[scaled[name]] = Add(inputs=(name,), coefficients=(BYTE_TO_ID,))
    return result
