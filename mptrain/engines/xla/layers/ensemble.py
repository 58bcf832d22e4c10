"""An ensemble's layers. The members lie along the last axis."""

import jax.numpy as jnp
from jax import Array

from mptrain.engines.xla.layers.base import EXACT, LayerCall, of_inputs
from mptrain.net.layers.ensemble import FOLD_LIMIT, MemberDense, MemberMixing
from mptrain.net.layers.weighted import weight_name


def _member_dense(layer: MemberDense, call: LayerCall) -> Array:
    total = 0.0
    for index, x in enumerate(call.inputs):
        weight = call.tensors[weight_name(index)].astype(call.dtype)
        values = jnp.broadcast_to(x[:, :, 0], (*x.shape[:2], len(weight))).astype(call.dtype)
        total += jnp.einsum("ncm,muc->num", values, weight, precision=EXACT).astype(jnp.float32)
    if layer.bias:
        total += call.tensors["bias"].reshape(-1, layer.units).T
    return jnp.expand_dims(total, 2)


def mix(layer: MemberMixing, x: Array, folds: Array | None = None) -> Array:
    members = x.shape[3]
    chosen = jnp.full(len(x), members)
    if folds is not None:
        folds = folds.ravel()
        known = (folds >= 0) & (folds < FOLD_LIMIT)
        chosen = jnp.where(known, folds.astype(jnp.int32) % members, members)
    matrices = jnp.asarray(layer.mixing(members))[chosen]
    return jnp.einsum("nchm,nom->ncho", x, matrices, precision=EXACT)


IMPLEMENTATIONS = {
    "member_dense": _member_dense,
    "ensemble": of_inputs(mix),
    "in_fold": of_inputs(mix),
}
