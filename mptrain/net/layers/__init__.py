"""Every kind of layer. A layer is a record of settings that can work out shapes; engines run it."""

from mptrain.net.layers import activations, data, join, losses, normalize, spatial, weighted
from mptrain.net.layers.base import Layer

KINDS: dict[str, type[Layer]] = {
    tag: value
    for module in (data, weighted, spatial, normalize, join, activations, losses)
    for value in vars(module).values()
    if isinstance(value, type)
    and issubclass(value, Layer)
    and (tag := value.kind_name()) is not None
}
