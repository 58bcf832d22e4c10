"""A layer that lets each member of an ensemble turn its inputs up or down."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from mptrain.errors import InputError
from mptrain.net.layers.base import Amount, Key, Layer, ReceptiveField, Shape, Trainable
from mptrain.net.layers.ensemble import Members, check_members
from mptrain.net.layers.tensors import TensorSpec


class Gate(Trainable, frozen=True, kw_only=True, tag="gate"):
    """Each channel times the square of a weight. So a gate at 0 has no gradient, and stays shut.

    The weights are members × channels. With `init=screen`, a run on a table starts them by each
    column's effect on the target, and with `varied` in a different way for each member. All members
    read an input of width 1.
    """

    positional = ("members",)
    is_affine = False
    accepts_post_op = False

    members: Members | None = None  # By default, as many as the input has.
    init: Literal["equal", "screen", "varied"] = "equal"
    init_scale: Amount = 1.0  # The factor that it starts with.

    def output_shape(self, shapes: list[Shape]) -> Shape:
        (shape,) = shapes
        check_members(shape)
        members = self.members or shape.width
        if shape.width not in (1, members):
            raise InputError(f"it has {members} members, and its input has {shape.width}")
        return shape._replace(width=members)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        shape = self.output_shape(shapes)[1:]
        return {"weight": self.weight_tensor("table", shape, self.init_scale**0.5, 0.0)}

    def macs(self, shapes: list[Shape]) -> int:
        return self.output_shape(shapes).size

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        return None

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return sources[0]


def screened_gates(layers: Mapping[str, Layer]) -> dict[str, Gate]:
    gates = {name: layer for name, layer in layers.items() if isinstance(layer, Gate)}
    return {name: gate for name, gate in gates.items() if gate.init != "equal"}
