"""The layer through which samples enter."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mptrain.engines.xla.layers.base import LayerCall
from mptrain.net import rng
from mptrain.net.layers.data import Data


def _data(layer: Data, call: LayerCall) -> Array:
    values = call.arrays[layer.array]
    if values.dtype == jnp.int32:
        values = jax.nn.one_hot(values, layer.source.channels)
    elif values.dtype == jnp.uint8:
        values = values.astype(jnp.float32) / 255
    x = values.reshape(-1, *layer.source).transpose(0, 3, 1, 2)
    x = (x - call.tensors.get("mean", 0.0)) / call.tensors.get("deviation", 1.0)
    if not (layer.crop or layer.shift or layer.flip):
        return x
    height, width, channels = layer.output_shape([])

    def window(image: Array, top: Array, left: Array, mirrored: Array) -> Array:
        corner = 0, top + layer.shift, left + layer.shift
        image = lax.dynamic_slice(image, corner, (channels, height, width))
        return jnp.where(mirrored, image[:, :, ::-1], image)

    x = jnp.pad(x, [(0, 0)] * 2 + [(layer.shift, layer.shift)] * 2)
    if isinstance(call.mode, rng.EvalCrop):
        return jax.vmap(window, (0, None, None, None))(x, *call.mode.place(layer))
    key = rng.stream_key(call.mode.seed, rng.AUGMENT)
    return jax.vmap(window)(x, *rng.augmentation(key, call.mode.positions, layer))


IMPLEMENTATIONS = {"data": _data}
