"""How each kind of layer becomes stages."""

from mptrain.engines.cpu.layers import (
    batchnorm,
    convolution,
    data,
    dense,
    losses,
    pointwise,
    spatial,
)
from mptrain.engines.cpu.layers.base import Lowering

LOWERINGS: dict[str, type[Lowering]] = {
    kind: value
    for module in (batchnorm, convolution, losses, data, dense, pointwise, spatial)
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, Lowering)
    for kind in value.kinds
}
