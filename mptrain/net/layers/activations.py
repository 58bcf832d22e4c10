"""Functions of each value alone, with PyTorch's formulas and gradients."""

from mptrain.net.layers.base import Pointwise, Real, Shape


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


class Abs(Activation, frozen=True, kw_only=True, tag="abs"):
    """|x|"""


class Square(Activation, frozen=True, kw_only=True, tag="square"):
    """x²"""


class Sqrt(Activation, frozen=True, kw_only=True, tag="sqrt"):
    """√x; NaN below zero"""


class Linear(Activation, frozen=True, kw_only=True, tag="linear"):
    """x"""

    is_nonlinearity = False
