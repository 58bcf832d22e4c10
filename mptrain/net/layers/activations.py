"""Functions of each value alone, with PyTorch's formulas and gradients."""

from typing import Annotated

from msgspec import Meta

from mptrain.net.layers.base import Layer, Pointwise, Real, Shape


class Activation(Pointwise, frozen=True, kw_only=True):
    """A function of each value. Its kernels, in `kernels/pointwise.py`, are named by its tag."""

    is_nonlinearity = True

    @property
    def constants(self) -> tuple[float, ...]:
        """The numbers that its kernels take."""
        return ()


class Relu(Activation, frozen=True, kw_only=True, tag="relu"):
    """max(x, 0)"""

    post_op = "relu"

    def grad_density(self, shapes: list[Shape], output_density: float) -> float:
        return min(0.5, output_density)


class LeakyRelu(Activation, frozen=True, kw_only=True, tag="leaky_relu"):
    """x if it is positive, else slope·x"""

    positional = ("slope",)

    slope: Real = 0.01

    @property
    def constants(self) -> tuple[float, ...]:
        return (self.slope,)


class Relu6(Activation, frozen=True, kw_only=True, tag="relu6"):
    """min(max(x, 0), 6)"""


class Sigmoid(Activation, frozen=True, kw_only=True, tag="sigmoid"):
    """1 / (1 + e^−x)"""


class Tanh(Activation, frozen=True, kw_only=True, tag="tanh"):
    """tanh x"""


class Softplus(Activation, frozen=True, kw_only=True, tag="softplus"):
    """ln(1 + e^x)"""


class Gelu(Activation, frozen=True, kw_only=True, tag="gelu"):
    """x·Φ(x), with the exact normal distribution"""


class Silu(Activation, frozen=True, kw_only=True, tag="silu"):
    """x·sigmoid(x)"""


class Hardswish(Activation, frozen=True, kw_only=True, tag="hardswish"):
    """0 below −reach, x above it, and a parabola between: like `gelu`, at a fraction of its cost"""

    positional = ("reach",)

    reach: Annotated[float, Meta(ge=1e-3, le=1e3)] = 3.0

    @property
    def slope(self) -> float:
        """That of the factor on x, which rises from 0 to 1."""
        return 0.5 / self.reach

    @property
    def constants(self) -> tuple[float, ...]:
        return (self.slope, self.reach)


class Exp(Activation, frozen=True, kw_only=True, tag="exp"):
    """e^x"""


def is_exp(layer: Layer) -> bool:
    return isinstance(layer, Exp)


class Abs(Activation, frozen=True, kw_only=True, tag="abs"):
    """|x|"""


class Square(Activation, frozen=True, kw_only=True, tag="square"):
    """x²"""


class Sqrt(Activation, frozen=True, kw_only=True, tag="sqrt"):
    """√x; NaN below zero"""


class Linear(Activation, frozen=True, kw_only=True, tag="linear"):
    """x"""

    is_nonlinearity = False
