"""The layers on tokens. Within this file, values are N × tokens × channels."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mptrain.engines.xla.layers.base import EXACT, LayerCall, of_inputs
from mptrain.net.layers.tokens import (
    MIN_LENGTH,
    PositionEmbedding,
    TokenEmbedding,
    TokenGrid,
    TokenPool,
    UnitLength,
)
from mptrain.net.layers.transformer import Attention, LayerNorm, Transformer

# The score of a key that is padding. It is finite, so that an empty text gives no NaN.
IGNORED = -1e30


def _tokens(x: Array) -> Array:
    return x.reshape(*x.shape[:2], -1).swapaxes(1, 2)


def _image(tokens: Array, height: int) -> Array:
    return tokens.swapaxes(1, 2).reshape(len(tokens), tokens.shape[2], height, -1)


def _is_real(ids: Array) -> Array:
    """N × tokens × 1: whether each comes before its text's first negative id."""
    return jnp.cumsum(~(ids[:, :, 0] >= 0), 1) == 0


def _real_tokens(call: LayerCall) -> Array:
    if len(call.inputs) > 1:
        return _is_real(call.inputs[1])
    return jnp.ones((1, _tokens(call.inputs[0]).shape[1], 1), bool)


def _on_tokens(function: Callable[..., Array], layer: Any, call: LayerCall) -> Array:
    """The output of a layer that keeps the shape, from a function of the tokens."""
    x = call.inputs[0]
    return _image(jnp.where(_real_tokens(call), function(layer, call, _tokens(x)), 0), x.shape[2])


def _token_embedding(layer: TokenEmbedding, call: LayerCall) -> Array:
    ids = call.inputs[0][:, :, 0]
    known = _is_real(call.inputs[0]) & (ids < layer.count)
    rows = jnp.where(known, ids, 0).astype(jnp.int32)[:, :, 0]
    return _image(jnp.where(known, call.tensors["weight"][rows], 0), 1)


def _position_embedding(layer: PositionEmbedding, call: LayerCall) -> Array:
    if not layer.class_tokens:
        return _on_tokens(lambda layer, call, x: x + call.tensors["weight"], layer, call)
    padded = jnp.pad(_tokens(call.inputs[0]), ((0, 0), (layer.class_tokens, 0), (0, 0)))
    return _image(padded + call.tensors["weight"], 1)


def _token_pool(layer: TokenPool, call: LayerCall) -> Array:
    span = slice(layer.start, layer.start + 1 if layer.mode == "first" else None)
    real = _real_tokens(call)[:, span]
    sums = jnp.where(real, _tokens(call.inputs[0])[:, span], 0).sum(1, keepdims=True)
    return _image(sums / jnp.maximum(real.sum(1, keepdims=True), 1), 1)


def _token_grid(layer: TokenGrid, x: Array) -> Array:
    return _image(_tokens(x)[:, layer.start :], layer.height)


def _unit_length(layer: UnitLength, x: Array) -> Array:
    return x * lax.rsqrt(jnp.maximum(jnp.square(x).sum(1, keepdims=True), MIN_LENGTH**2))


def _norm(layer: LayerNorm | Transformer, call: LayerCall, x: Array, prefix: str = "") -> Array:
    centred = x - x.mean(2, keepdims=True)
    normed = centred * lax.rsqrt(jnp.square(centred).mean(2, keepdims=True) + layer.eps)
    return normed * call.tensors[f"{prefix}weight"] + call.tensors[f"{prefix}bias"]


def _linear(call: LayerCall, x: Array, matrix: str) -> Array:
    factors = (each.astype(call.dtype) for each in (x, call.tensors[f"{matrix}_weight"]))
    product = jnp.einsum("nti,ui->ntu", *factors, precision=EXACT)
    return product.astype(jnp.float32) + call.tensors[f"{matrix}_bias"]


def _attention(layer: Attention, call: LayerCall, x: Array) -> Array:
    by_head = _linear(call, x, "qkv").reshape(*x.shape[:2], 3, layer.heads, -1)
    queries, keys, values = jnp.moveaxis(by_head, 2, 0)
    scores = jnp.einsum("nqhc,nkhc->nhkq", queries, keys, precision=EXACT) * keys.shape[3] ** -0.5
    weights = jax.nn.softmax(jnp.where(_real_tokens(call)[:, None], scores, IGNORED), 2)
    mixed = jnp.einsum("nhkq,nkhc->nqhc", weights, values, precision=EXACT)
    return _linear(call, mixed.reshape(x.shape), "out")


def _mlp(layer: Transformer, call: LayerCall, x: Array) -> Array:
    return _linear(call, jax.nn.gelu(_linear(call, x, "fc1"), approximate=False), "fc2")


def _transformer(layer: Transformer, call: LayerCall, x: Array) -> Array:
    for half, branch in enumerate((_attention, _mlp), start=1):
        norm = functools.partial(_norm, layer, call, prefix=f"norm{half}_")
        scale = call.tensors.get(f"scale{half}", 1.0)
        if layer.norm_first:
            x = x + scale * branch(layer, call, norm(x))
        else:
            x = norm(x + scale * branch(layer, call, x))
    return x


IMPLEMENTATIONS = {
    "token_embedding": _token_embedding,
    "position_embedding": _position_embedding,
    "token_pool": _token_pool,
    "token_grid": of_inputs(_token_grid),
    "unit_length": of_inputs(_unit_length),
    "layernorm": functools.partial(_on_tokens, _norm),
    "attention": functools.partial(_on_tokens, _attention),
    "transformer": functools.partial(_on_tokens, _transformer),
}
