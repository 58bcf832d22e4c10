"""Layers that judge each pixel: a segmentation's loss, and the best of a pixel's channels."""

from mptrain.errors import InputError
from mptrain.net.layers.base import Amount, Pointwise, Shape
from mptrain.net.layers.losses import Loss

# In pixels, added above and below the Dice ratio, so that it is 1 for a class rightly left out.
DICE_SMOOTHING = 1.0


class Maxout(Pointwise, frozen=True, kw_only=True, tag="maxout"):
    """The largest of each pixel's channels. Of equal ones, the first gets the gradient."""

    def output_shape(self, shapes: list[Shape]) -> Shape:
        return shapes[0]._replace(channels=1)


class DiceCrossEntropy(Loss, frozen=True, kw_only=True, tag="dice_cross_entropy"):
    """The mean cross-entropy of a sample's pixels, plus `dice` times 1 − its soft Dice score.

    The score is the mean over all classes but the first, which is the background. The error is
    the share of pixels that get a wrong class. A pixel whose target is all zeros is ignored.
    """

    arity = (2, 2)
    reports_rmse = False
    link = "softmax"
    target_kind = None

    dice: Amount = 1.0

    def check(self, shape: Shape) -> None:
        if shape.channels < 2:
            raise InputError("it takes a channel for the background, and one for each class")
