"""Embeddings of ids and of numbers."""

import jax.numpy as jnp
from jax import Array

from mptrain.engines.xla.layers.base import EXACT, LayerCall
from mptrain.net.layers.embedding import Embedding, Piecewise


def _as_members(vectors: Array) -> Array:
    """The layer's output, from vectors that are N × inputs × members × units."""
    count, _, members, _ = vectors.shape
    return vectors.swapaxes(2, 3).reshape(count, -1, 1, members)


def _embedding(layer: Embedding, call: LayerCall) -> Array:
    ids = call.inputs[0][:, :, 0, 0]
    known = (ids >= 0) & (ids < layer.count)
    rows = jnp.where(known, ids, 0).astype(jnp.int32)
    known = known[:, :, None, None]
    vectors = jnp.where(known, call.tensors["weight"][rows], 0)
    if layer.mode == "bag":
        found = jnp.maximum(known.sum(1, keepdims=True), 1)
        vectors = vectors.sum(1, keepdims=True) / jnp.sqrt(found)
    return _as_members(vectors)


def _piecewise(layer: Piecewise, call: LayerCall) -> Array:
    places = (call.inputs[0][:, :, 0] - layer.low) * layer.bins_per_unit
    fills = jnp.clip(places - jnp.arange(layer.bins), 0, 1) - layer.mean_fill
    return _as_members(jnp.einsum("nib,mibu->nimu", fills, call.tensors["weight"], precision=EXACT))


IMPLEMENTATIONS = {"embedding": _embedding, "piecewise": _piecewise}
