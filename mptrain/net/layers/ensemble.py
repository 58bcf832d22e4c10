"""Layers for an ensemble of networks that train side by side.

The members lie along the width, so an ensemble's values are 1×members×channels. In a bagged
ensemble each sample has a *fold*, a whole number below 2²⁴. Its remainder by the number of members
is the one member that must not learn from the sample. A new sample has the fold −1.
"""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta

from mptrain.errors import InputError
from mptrain.net.layers.base import Count, Layer, ReceptiveField, Shape, Stateless
from mptrain.net.layers.join import Slice
from mptrain.net.layers.tensors import MatrixShape
from mptrain.net.layers.weighted import Weighted

MAX_MEMBERS = 64
FOLD_LIMIT = 2**24
Members = Annotated[int, Meta(ge=1, le=MAX_MEMBERS)]


def check_members(shape: Shape) -> None:
    if shape.height != 1 or shape.width > MAX_MEMBERS:
        raise InputError(f"it takes 1xMEMBERSxVALUES with up to {MAX_MEMBERS} members, not {shape}")


class MemberDense(Weighted, frozen=True, kw_only=True, tag="member_dense"):
    """A dense layer for each member. All members read an input of width 1.

    The weights are members × units × channels, and the bias is one member's after another's.
    """

    positional = ("units", "members")
    is_affine = False
    fan_in_axes = (2,)
    shard_axis = None

    units: Count
    members: Members | None = None  # By default, as many as the input has.

    def shape_from(self, shape: Shape) -> Shape:
        check_members(shape)
        members = self.members or shape.width
        if shape.width not in (1, members):
            raise InputError(f"it has {members} members, and its input has {shape.width}")
        return Shape(1, members, self.units)

    def weight_shape(self, shape: Shape) -> tuple[int, ...]:
        return (self.shape_from(shape).width, self.units, shape.channels)

    def matrix_shape(self, shape: Shape) -> MatrixShape:
        return MatrixShape(*self.weight_shape(shape))

    def fan_in(self, shape: Shape) -> int:
        return shape.channels

    def weight_reuse(self, shape: Shape) -> int:
        return 1

    def bias_size(self, output: Shape) -> int:
        return output.size

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None

    def filter_images(self, weight: np.ndarray, shape: Shape) -> np.ndarray | None:
        """The first member's weights."""
        return weight[0, :, :, None, None]


def member_widths(layers: Mapping[str, Layer]) -> list[int]:
    """The units of each layer that the members have for themselves."""
    return [layer.units for layer in layers.values() if isinstance(layer, MemberDense)]


class MemberMixing(Stateless, frozen=True, kw_only=True):
    """A weighted sum of members. The second input, the sample's fold, chooses the weights."""

    def mixing(self, members: int) -> np.ndarray:
        """The weights, folds × outputs × members. The last matrix is for a sample in no fold."""
        raise NotImplementedError

    def output_shape(self, shapes: list[Shape]) -> Shape:
        check_members(shapes[0])
        if len(shapes) > 1 and (shapes[1].size != 1 or shapes[0].width < 2):
            raise InputError("it takes two members or more, and then one value: the fold")
        return shapes[0]._replace(width=self.mixing(shapes[0].width).shape[1])

    def receptive_field(self, shapes: list[Shape]) -> ReceptiveField | None:
        return None


class Ensemble(MemberMixing, frozen=True, kw_only=True, tag="ensemble"):
    """The mean of the members; for a sample in a fold, only the member that has not learnt it."""

    arity = (1, 2)

    def mixing(self, members: int) -> np.ndarray:
        mean = np.full(members, 1 / members)
        return np.vstack([np.eye(members), mean])[:, None].astype(np.float32)


def ensemble_layers(layers: Mapping[str, Layer]) -> dict[str, Ensemble]:
    return {name: layer for name, layer in layers.items() if isinstance(layer, Ensemble)}


class InFold(MemberMixing, frozen=True, kw_only=True, tag="in_fold"):
    """The members that may learn from the sample. With no fold, all but the last."""

    arity = (2, 2)

    def mixing(self, members: int) -> np.ndarray:
        identity = np.eye(members, dtype=np.float32)
        left_out = [*range(members), members - 1]
        return np.stack([np.delete(identity, member, 0) for member in left_out])


def members_and_fold(layers: Mapping[str, Layer], name: str) -> tuple[str, Slice | None]:
    """For an `in_fold` whose fold is a slice, its members and that slice. Otherwise the layer."""
    layer = layers[name]
    if isinstance(layer, InFold) and isinstance(fold := layers[layer.inputs[1]], Slice):
        return layer.inputs[0], fold
    return name, None
