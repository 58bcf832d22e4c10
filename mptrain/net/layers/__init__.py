"""Every kind of layer. A layer is a record of settings that can work out shapes; engines run it."""

from mptrain.net.layers.base import Layer
from mptrain.net.layers.discovery import modules_of

KINDS: dict[str, type[Layer]] = {
    tag: value
    for module in modules_of(__name__)
    for value in vars(module).values()
    if isinstance(value, type)
    and issubclass(value, Layer)
    and (tag := value.kind_name()) is not None
}
