"""Decision trees as a layer."""

from typing import Annotated

from msgspec import Meta

from mptrain.errors import InputError
from mptrain.net.layers.base import LARGEST, Count, Key, ReceptiveField, Shape, Stateless
from mptrain.net.layers.ensemble import Members
from mptrain.net.layers.tensors import TensorSpec

# The threshold of a node that does not split: all samples go left.
NO_SPLIT = LARGEST
# A step down a tree takes about as long as so many multiply-adds of a matrix product.
STEP_MACS = 32


class Forest(Stateless, frozen=True, kw_only=True, tag="forest"):
    """For each of `units` outputs, the sum of some complete binary trees. It has no gradient.

    Each member has its own trees, and the members are joined as by `ensemble`: by their mean, or
    by the fold in a second input. All tensors are members × units × trees × 2^depth. The root is
    node 1. From node n, a sample goes to 2n + 1 if its value number `features[n]` is above
    `thresholds[n]`, and else to 2n. Node 2^depth + n is `leaves[n]`.
    """

    positional = ("units", "trees", "depth")
    arity = (1, 2)

    units: Count
    trees: Count
    depth: Annotated[int, Meta(ge=1, le=12)] = 6
    members: Members = 1

    def output_shape(self, shapes: list[Shape]) -> Shape:
        if shapes[0][:2] != (1, 1):
            raise InputError(f"it takes a vector, not an image of {shapes[0]}")
        if len(shapes) > 1 and shapes[1].size != 1:
            raise InputError("its second input is one value: the fold")
        return Shape(1, 1, self.units)

    def tensors(self, shapes: list[Shape]) -> dict[str, TensorSpec]:
        shape = (self.members, self.units, self.trees, 2**self.depth)
        middle = shapes[0].channels / 2
        return {
            "features": TensorSpec("table", shape, middle, middle),
            "thresholds": TensorSpec("table", shape, 0.0, 1.0),
            "leaves": TensorSpec("table", shape, 0.0, self.trees**-0.5),
        }

    def macs(self, shapes: list[Shape]) -> int:
        return self.members * self.units * self.trees * self.depth * STEP_MACS

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def channel_keys(self, sources: list[list[Key]]) -> list[Key] | None:
        return None
