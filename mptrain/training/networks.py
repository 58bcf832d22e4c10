"""Pieces of `--net` text that several tasks build their networks from."""

import math

from mptrain.net.layers.base import Shape
from mptrain.runtime.integers import ceil_div

# Inputs with a shorter side than this get no convolutions.
MIN_IMAGE_SIDE = 8


def plain_net(source: Shape, outputs: int) -> str:
    """A small perceptron, or for images a small convolutional network."""
    side = min(source.height, source.width)
    if side < MIN_IMAGE_SIDE:
        return f"dense:128 relu dense:64 relu dense:{outputs}"
    halvings = max(1, math.ceil(math.log2(side / 7)))
    stages = [f"conv:{min(128, 32 * 2**stage)}:3 relu maxpool:2" for stage in range(halvings)]
    return f"{' '.join(stages)} dense:128 relu dense:{outputs}"


def normalized_conv(sizes: str, name: str | None = None) -> str:
    """A convolution such as `32:3`, a batch norm and a relu, which gets the name."""
    return f"conv:{sizes}:bias=false batchnorm relu" + (f":name={name}" if name else "")


def resize_to(source: Shape, stride: int) -> str:
    """A resize to the size of the maps that have this stride."""
    return f"resize:{ceil_div(source.height, stride)}:{ceil_div(source.width, stride)}"
