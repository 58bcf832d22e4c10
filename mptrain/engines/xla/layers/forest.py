"""Decision trees."""

import jax
import jax.numpy as jnp
from jax import Array

from mptrain.engines.xla.layers import ensemble
from mptrain.engines.xla.layers.base import LayerCall
from mptrain.net.layers.ensemble import Ensemble
from mptrain.net.layers.forest import Forest


def _forest(layer: Forest, call: LayerCall) -> Array:
    """One tree of every member and unit at a time, so that memory does not grow with the trees."""
    x = call.inputs[0][:, :, 0, 0]
    count, channels = x.shape
    size = 2**layer.depth
    sums = layer.members * layer.units
    each = jnp.arange(sums)

    def add_trees(total: Array, trees: list[Array]) -> tuple[Array, None]:
        features, thresholds, leaves = trees
        is_known = (features > -1) & (features < channels)
        features = jnp.where(is_known, features, channels - 1).astype(jnp.int32)
        nodes = jnp.ones((count, sums), jnp.int32)
        for _ in range(layer.depth):
            values = jnp.take_along_axis(x, features[each, nodes], 1)
            nodes = 2 * nodes + (values > thresholds[each, nodes])
        return total + leaves[each, nodes - size], None

    parts = (call.tensors[part] for part in ("features", "thresholds", "leaves"))
    by_tree = [part.reshape(sums, layer.trees, size).swapaxes(0, 1) for part in parts]
    total, _ = jax.lax.scan(add_trees, jnp.zeros((count, sums), jnp.float32), by_tree)
    members = total.reshape(count, layer.members, 1, layer.units).swapaxes(1, 3)
    return ensemble.mix(Ensemble(), members, *call.inputs[1:])


IMPLEMENTATIONS = {"forest": _forest}
