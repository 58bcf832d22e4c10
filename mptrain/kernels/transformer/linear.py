"""The three passes of a linear map of each real token, for weights that learn.

The weights are panels of PANEL units, each with a row for each of `depth` inputs. An operand has
its samples `stride` apart, and their tokens `pitch` apart.
"""

from mptrain.kernels.tile import transpose_square
from mptrain.kernels.transformer.contract import DEPTH, PANEL
from mptrain.kernels.transformer.rows import clear_row, copy_row, text_length
from mptrain.kernels.transformer.strided import product
from mptrain.kernels.vector import load, store_first
from mptrain.runtime.jit import Floats, kernel
from mptrain.runtime.target import LANES

# The units and the tokens of a weights' gradient that stay in the cache together.
GRADIENT_UNITS = 128
GRADIENT_TOKENS = 96


@kernel
def forward(
    x: Floats,
    x_stride: int,
    x_pitch: int,
    y: Floats,
    y_stride: int,
    y_pitch: int,
    weights: Floats,
    bias: Floats,
    units: int,
    depth: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """y = x · weightsᵀ + bias"""
    for sample in range(samples):
        for token in range(text_length(ids, ids_stride, sample, tokens)):
            copy_row(y + sample * y_stride + token * y_pitch, bias, units)
    for start in range(0, depth, DEPTH):
        steps = min(DEPTH, depth - start)
        for unit in range(0, units, PANEL):
            panel = weights + unit * depth + start * PANEL
            columns = min(PANEL, units - unit)
            for sample in range(samples):
                length = text_length(ids, ids_stride, sample, tokens)
                a = x + sample * x_stride + start
                c = y + sample * y_stride + unit
                product(a, x_pitch, 1, panel, PANEL, c, y_pitch, length, columns, steps, 1)


@kernel
def backward_data(
    dy: Floats,
    dy_stride: int,
    dy_pitch: int,
    dx: Floats,
    dx_stride: int,
    dx_pitch: int,
    weights: Floats,
    units: int,
    depth: int,
    scratch: Floats,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """dx = dy · weights. `scratch` takes a panel of DEPTH rows of the transposed weights."""
    for start in range(0, units, DEPTH):
        steps = min(DEPTH, units - start)
        for first in range(0, depth, PANEL):
            columns = min(PANEL, depth - first)
            for step in range(0, steps, LANES):
                lane = step % PANEL
                square = weights + (start + step - lane) * depth + first * PANEL + lane
                for at in range(0, columns, LANES):
                    transpose_square(square + at * PANEL, PANEL, scratch + step * PANEL + at, PANEL)
            for sample in range(samples):
                length = text_length(ids, ids_stride, sample, tokens)
                a = dy + sample * dy_stride + start
                c = dx + sample * dx_stride + first
                product(a, dy_pitch, 1, scratch, PANEL, c, dx_pitch, length, columns, steps, start)


@kernel
def backward_weights(
    x: Floats,
    x_stride: int,
    x_pitch: int,
    dy: Floats,
    dy_stride: int,
    dy_pitch: int,
    out: Floats,
    first_unit: int,
    end_unit: int,
    depth: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Write the gradient of the panels from `first_unit` to `end_unit`, in the tokens' order."""
    for group in range(first_unit, end_unit, GRADIENT_UNITS):
        end = min(group + GRADIENT_UNITS, end_unit)
        for unit in range(group, end, PANEL):
            clear_row(out + unit * depth, PANEL * depth)
        for sample in range(samples):
            length = text_length(ids, ids_stride, sample, tokens)
            for token in range(0, length, GRADIENT_TOKENS):
                steps = min(GRADIENT_TOKENS, length - token)
                a = x + sample * x_stride + token * x_pitch
                for unit in range(group, end, PANEL):
                    b = dy + sample * dy_stride + token * dy_pitch + unit
                    columns = min(PANEL, end - unit)
                    panel = out + unit * depth
                    product(a, 1, x_pitch, b, dy_pitch, panel, PANEL, depth, columns, steps, 1)


@kernel
def sum_tokens(
    x: Floats,
    x_stride: int,
    x_pitch: int,
    out: Floats,
    start: int,
    stop: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Write the sums of the channels from `start` to `stop` over all real tokens."""
    clear_row(out + start, stop - start)
    for sample in range(samples):
        for token in range(text_length(ids, ids_stride, sample, tokens)):
            row = x + sample * x_stride + token * x_pitch
            for at in range(start, stop, LANES):
                store_first(out + at, load(out + at) + load(row + at), stop - at)
