"""Batch normalisation: sums for each sample, float64 totals in sample order, then scaling.

`sums` has two rows of `channels` values for each sample. `coefficients` has the rows below,
each `channels` long. Tables give the offsets of one sample's pixels. A kernel with `start` and
`stop` does only those channels.
"""

import math

from mptrain.kernels.contract import LIVE, SAMPLES
from mptrain.kernels.functions import at_least
from mptrain.kernels.vector import fma, load, splat, store_first
from mptrain.runtime.jit import Doubles, Floats, Ints, given, kernel, prefetch
from mptrain.runtime.target import LANES

MEAN, INVERSE_DEVIATION, SCALE, BACK_SCALE, BACK_OFFSET = range(5)
# A minibatch's activations are in far memory, and are fetched this many values ahead.
AHEAD = 1024


@kernel
def moments(
    x: Floats,
    x_stride: int,
    x_at: Ints,
    sums: Floats,
    sums_stride: int,
    samples: int,
    pixels: int,
    channels: int,
) -> None:
    """Write each sample's mean, and its sum of squares around that mean."""
    for sample in range(samples):
        for at in range(0, channels, LANES):
            source = x + sample * x_stride + at
            target = sums + sample * sums_stride + at
            mean = splat(0.0)
            squares = splat(0.0)
            for pixel in range(pixels):
                mean += load(source + x_at[pixel])
            mean /= pixels
            for pixel in range(pixels):
                offset = load(source + x_at[pixel]) - mean
                squares = fma(offset, offset, squares)
            store_first(target, mean, channels - at)
            store_first(target + channels, squares, channels - at)


@kernel
def total_moments(
    sums: Floats,
    sums_stride: int,
    totals: Doubles,
    pixels: int,
    channels: int,
    start: int,
    stop: int,
    step: Doubles,
) -> None:
    """Write Σx and Σx² over the live samples."""
    for channel in range(start, stop):
        totals[channel] = 0.0
        totals[channels + channel] = 0.0
    for sample in range(int(step[LIVE])):
        source = sums + sample * sums_stride
        for channel in range(start, stop):
            share = source[channel] * float(pixels)
            totals[channel] += share
            totals[channels + channel] += source[channels + channel] + share * source[channel]


@kernel
def compute_scale(
    totals: Doubles,
    running_mean: Floats,
    running_var: Floats,
    weight: Floats,
    coefficients: Floats,
    pixels: int,
    channels: int,
    start: int,
    stop: int,
    eps: float,
    average_rate: float,
    step: Doubles,
) -> None:
    """Write the coefficients of the forward pass.

    With `totals` they come from the minibatch, and the running statistics move. Without, they come
    from the running statistics.
    """
    count = step[SAMPLES] * pixels
    for channel in range(start, stop):
        mean = running_mean[channel] + 0.0
        variance = running_var[channel] + 0.0
        if given(totals) and count > 1:
            mean = totals[channel] / count
            variance = max(totals[channels + channel] / count - mean * mean, 0.0)
            unbiased = variance * count / (count - 1)
            running_mean[channel] += average_rate * (mean - running_mean[channel])
            running_var[channel] += average_rate * (unbiased - running_var[channel])
        inverse = 1.0 / math.sqrt(variance + eps)
        coefficients[MEAN * channels + channel] = mean
        coefficients[INVERSE_DEVIATION * channels + channel] = inverse
        coefficients[SCALE * channels + channel] = inverse * weight[channel]


@kernel
def normalize(
    x: Floats,
    x_at: Ints,
    y: Floats,
    y_at: Ints,
    coefficients: Floats,
    bias: Floats,
    pixels: int,
    channels: int,
    relu: int,
) -> None:
    """Write y = (x − mean) · scale + bias. Here the tables cover the pixels of all samples."""
    floor = splat(0.0 if relu else -math.inf)
    for pixel in range(pixels):
        source = x + x_at[pixel]
        target = y + y_at[pixel]
        for at in range(0, channels, LANES):
            prefetch(source + at + AHEAD, 2)
            prefetch(target + at + AHEAD, 2)
            centred = load(source + at) - load(coefficients + MEAN * channels + at)
            value = fma(centred, load(coefficients + SCALE * channels + at), load(bias + at))
            store_first(target + at, at_least(value, floor), channels - at)


@kernel
def gradient_sums(
    x: Floats,
    x_stride: int,
    x_at: Ints,
    dy: Floats,
    dy_stride: int,
    dy_at: Ints,
    coefficients: Floats,
    sums: Floats,
    sums_stride: int,
    samples: int,
    pixels: int,
    channels: int,
) -> None:
    """Write each sample's part of the bias's gradient, then of the weight's."""
    for sample in range(samples):
        for at in range(0, channels, LANES):
            source = x + sample * x_stride + at
            gradients = dy + sample * dy_stride + at
            mean = load(coefficients + MEAN * channels + at)
            plain = splat(0.0)
            weighted = splat(0.0)
            # The passes over one sample's channels together fetch the next, from start to end.
            coming = x + (sample + 1) * x_stride + at * pixels
            for pixel in range(pixels):
                prefetch(coming + pixel * LANES, 2)
                gradient = load(gradients + dy_at[pixel])
                plain += gradient
                weighted = fma(gradient, load(source + x_at[pixel]) - mean, weighted)
            weighted *= load(coefficients + INVERSE_DEVIATION * channels + at)
            store_first(sums + sample * sums_stride + at, plain, channels - at)
            store_first(sums + sample * sums_stride + channels + at, weighted, channels - at)


@kernel
def total_gradients(
    sums: Floats,
    sums_stride: int,
    totals: Doubles,
    bias_gradient: Floats,
    weight_gradient: Floats,
    channels: int,
    start: int,
    stop: int,
    step: Doubles,
) -> None:
    for channel in range(start, stop):
        totals[channel] = 0.0
        totals[channels + channel] = 0.0
    for sample in range(int(step[LIVE])):
        source = sums + sample * sums_stride
        for channel in range(start, stop):
            totals[channel] += source[channel]
            totals[channels + channel] += source[channels + channel]
    for channel in range(start, stop):
        if given(bias_gradient):
            bias_gradient[channel] = totals[channel]
        if given(weight_gradient):
            weight_gradient[channel] = totals[channels + channel]


@kernel
def compute_backward_scale(
    totals: Doubles,
    coefficients: Floats,
    pixels: int,
    channels: int,
    start: int,
    stop: int,
    step: Doubles,
) -> None:
    """Write the coefficients of the gradient through the minibatch's mean and variance."""
    count = step[SAMPLES] * pixels
    for channel in range(start, stop):
        share = -coefficients[SCALE * channels + channel] / count if count > 1 else 0.0
        inverse = coefficients[INVERSE_DEVIATION * channels + channel]
        coefficients[BACK_OFFSET * channels + channel] = share * totals[channel]
        coefficients[BACK_SCALE * channels + channel] = share * inverse * totals[channels + channel]


@kernel
def normalize_backward(
    x: Floats,
    x_stride: int,
    x_at: Ints,
    dy: Floats,
    dy_stride: int,
    dy_at: Ints,
    dx: Floats,
    dx_stride: int,
    dx_at: Ints,
    coefficients: Floats,
    first: int,
    samples: int,
    pixels: int,
    channels: int,
    step: Doubles,
) -> None:
    for sample in range(samples):
        live = splat(1.0 if first + sample < step[LIVE] else 0.0)
        for pixel in range(pixels):
            source = x + sample * x_stride + x_at[pixel]
            gradients = dy + sample * dy_stride + dy_at[pixel]
            target = dx + sample * dx_stride + dx_at[pixel]
            for at in range(0, channels, LANES):
                prefetch(source + at + AHEAD, 2)
                prefetch(gradients + at + AHEAD, 2)
                own = coefficients + at
                centred = load(source + at) - load(own + MEAN * channels)
                back_scale = load(own + BACK_SCALE * channels)
                back_offset = load(own + BACK_OFFSET * channels)
                through_statistics = fma(centred, back_scale, back_offset) * live
                value = fma(load(gradients + at), load(own + SCALE * channels), through_statistics)
                store_first(target + at, value, channels - at)
