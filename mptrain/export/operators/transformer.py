"""The layers on tokens. Within this file, values are N × tokens × channels."""

import functools
import math
from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from mptrain.export.nodes import Nodes
from mptrain.export.operators.base import Site
from mptrain.net.layers.tokens import (
    MIN_LENGTH,
    PositionEmbedding,
    TokenEmbedding,
    TokenGrid,
    TokenPool,
    UnitLength,
    token_count,
)
from mptrain.net.layers.transformer import Attention, LayerNorm, Transformer

# The score of a key that is padding. It is finite, so that an empty text gives no NaN.
IGNORED = -1e30


def _tokens(add: Nodes, site: Site) -> str:
    shape = site.shapes[0]
    flat = add("Reshape", site.inputs[0], [0, shape.channels, token_count(shape)])
    return add("Transpose", flat, perm=[0, 2, 1])


def _image(add: Nodes, tokens: str, site: Site) -> str:
    height, width, channels = site.shape
    return add("Reshape", add("Transpose", tokens, perm=[0, 2, 1]), [0, channels, height, width])


def _is_real(add: Nodes, ids: str) -> str:
    """N × tokens × 1: whether each comes before its text's first negative id."""
    is_end = add("Not", add("GreaterOrEqual", add("Squeeze", ids, [3]), 0.0))
    return add("Equal", add("CumSum", add("Cast", is_end, to=TensorProto.INT64), 1), 0)


def _without_padding(add: Nodes, tokens: str, site: Site) -> str:
    if len(site.inputs) == 1:
        return tokens
    return add("Where", _is_real(add, site.inputs[1]), tokens, 0.0)


def _on_tokens(function: Callable[..., str], add: Nodes, layer: Any, site: Site) -> str:
    """The output of a layer, from a function of the tokens."""
    result = function(add, layer, site, _tokens(add, site))
    return _image(add, _without_padding(add, result, site), site)


def _token_embedding(add: Nodes, layer: TokenEmbedding, site: Site) -> str:
    ids = add("Squeeze", site.inputs[0], [3])
    known = add("And", _is_real(add, site.inputs[0]), add("Less", ids, float(layer.count)))
    rows = add("Cast", add("Flatten", add("Where", known, ids, 0.0)), to=TensorProto.INT64)
    return _image(add, add("Where", known, add("Gather", site.own["weight"], rows), 0.0), site)


def _position_embedding(add: Nodes, layer: PositionEmbedding, site: Site, x: str) -> str:
    if layer.class_tokens:
        x = add("Pad", x, [0, layer.class_tokens, 0, 0, 0, 0])
    return add("Add", x, site.own["weight"])


def _token_pool(add: Nodes, layer: TokenPool, site: Site) -> str:
    span = layer.span(site.shapes[0])

    def total(tokens: str) -> str:
        return add("ReduceSum", add("Slice", tokens, [span.start], [span.stop], [1]), [1])

    count: str | float = float(len(span))
    if len(site.inputs) > 1:
        real = add("Cast", _is_real(add, site.inputs[1]), to=TensorProto.FLOAT)
        count = add("Max", total(real), 1.0)
    sums = total(_without_padding(add, _tokens(add, site), site))
    return _image(add, add("Div", sums, count), site)


def _token_grid(add: Nodes, layer: TokenGrid, site: Site, x: str) -> str:
    return add("Slice", x, [layer.start], [token_count(site.shapes[0])], [1])


def _unit_length(add: Nodes, layer: UnitLength, site: Site) -> str:
    (x,) = site.inputs
    return add("Div", x, add("Max", add("ReduceL2", x, [1]), MIN_LENGTH))


def _norm(add: Nodes, layer: LayerNorm | Transformer, site: Site, x: str, prefix: str = "") -> str:
    parts = (site.own[f"{prefix}{part}"] for part in ("weight", "bias"))
    return add("LayerNormalization", x, *parts, epsilon=float(layer.eps))


def _linear(add: Nodes, site: Site, x: str, matrix: str) -> str:
    product = add("MatMul", x, add("Transpose", site.own[f"{matrix}_weight"]))
    return add("Add", product, site.own[f"{matrix}_bias"])


def _attention(add: Nodes, layer: Attention, site: Site, x: str) -> str:
    channels = site.shape.channels
    size = channels // layer.heads
    qkv = _linear(add, site, x, "qkv")

    def by_head(index: int, order: list[int]) -> str:
        part = add("Slice", qkv, [index * channels], [(index + 1) * channels], [2])
        return add("Transpose", add("Reshape", part, [0, 0, layer.heads, size]), perm=order)

    products = add("MatMul", by_head(0, [0, 2, 1, 3]), by_head(1, [0, 2, 3, 1]))
    scores = add("Mul", products, size**-0.5)
    if len(site.inputs) > 1:
        keys = add("Reshape", _is_real(add, site.inputs[1]), [0, 1, 1, token_count(site.shape)])
        scores = add("Where", keys, scores, IGNORED)
    mixed = add("MatMul", add("Softmax", scores), by_head(2, [0, 2, 1, 3]))
    joined = add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, channels])
    return _linear(add, site, joined, "out")


def _mlp(add: Nodes, layer: Transformer, site: Site, x: str) -> str:
    hidden = _linear(add, site, x, "fc1")
    doubled = add("Mul", hidden, add("Add", add("Erf", add("Div", hidden, math.sqrt(2))), 1.0))
    return _linear(add, site, add("Mul", doubled, 0.5), "fc2")


def _transformer(add: Nodes, layer: Transformer, site: Site, x: str) -> str:
    for half, branch in enumerate((_attention, _mlp), start=1):
        norm = functools.partial(_norm, add, layer, site, prefix=f"norm{half}_")
        added = branch(add, layer, site, norm(x) if layer.norm_first else x)
        if layer.layer_scale:
            added = add("Mul", added, site.own[f"scale{half}"])
        x = add("Add", x, added)
        if not layer.norm_first:
            x = norm(x)
    return x


IMPLEMENTATIONS = {
    "token_embedding": _token_embedding,
    "position_embedding": functools.partial(_on_tokens, _position_embedding),
    "token_pool": _token_pool,
    "token_grid": functools.partial(_on_tokens, _token_grid),
    "unit_length": _unit_length,
    "layernorm": functools.partial(_on_tokens, _norm),
    "attention": functools.partial(_on_tokens, _attention),
    "transformer": functools.partial(_on_tokens, _transformer),
}
