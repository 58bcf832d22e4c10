"""Kernels that judge each pixel. Tables give the offset of every pixel of one sample."""

import math

from mptrain.kernels.channels import softmax_terms
from mptrain.kernels.contract import FIRST, LIVE
from mptrain.kernels.functions import at_least, exp
from mptrain.kernels.losses import report, sample_weight
from mptrain.kernels.vector import (
    Vector,
    first_lanes,
    first_true,
    fma,
    largest,
    load,
    splat,
    store_first,
    total,
    where,
)
from mptrain.runtime.jit import Doubles, Floats, Ints, Longs, inline, kernel
from mptrain.runtime.target import LANES


@inline
def _part(values: Floats, at: int, count: int) -> Vector:
    """The vector at `at`, with zeros past the last of `count` values."""
    return where(first_lanes(count - at), load(values + at), 0.0)


@inline
def _largest_of(values: Floats, count: int) -> float:
    peaks = splat(-math.inf)
    for at in range(0, count, LANES):
        peaks = at_least(where(first_lanes(count - at), load(values + at), peaks), peaks)
    return largest(peaks)


@inline
def _first_at(values: Floats, count: int, peak: float) -> int:
    for at in range(0, count, LANES):
        place = first_true(load(values + at) == peak)
        if at + place < count and values[at + place] == peak:
            return at + place
    return 0


@inline
def _sum_of(values: Floats, count: int) -> float:
    sums = splat(0.0)
    for at in range(0, count, LANES):
        sums += _part(values, at, count)
    return total(sums)


@kernel
def maxout(x: Floats, x_at: Ints, y: Floats, y_at: Ints, pixels: int, channels: int) -> None:
    for pixel in range(pixels):
        y[y_at[pixel]] = _largest_of(x + x_at[pixel], channels)


@kernel
def maxout_back(
    x: Floats,
    x_at: Ints,
    dy: Floats,
    dy_at: Ints,
    dx: Floats,
    dx_at: Ints,
    pixels: int,
    channels: int,
) -> None:
    for pixel in range(pixels):
        source = x + x_at[pixel]
        target = dx + dx_at[pixel]
        for at in range(0, channels, LANES):
            store_first(target + at, 0.0, channels - at)
        target[_first_at(source, channels, _largest_of(source, channels))] = dy[dy_at[pixel]]


@kernel
def dice_cross_entropy(
    y: Floats,
    y_stride: int,
    y_at: Ints,
    t: Floats,
    t_stride: int,
    t_at: Ints,
    slopes: Floats,
    slopes_stride: int,
    pixels: int,
    classes: int,
    dice: float,
    smoothing: float,
    coefficient: float,
    first: int,
    samples: int,
    step: Doubles,
    losses: Floats,
    errors: Floats,
    control: Longs,
) -> None:
    """Report each sample's loss, as the kernels of `losses` do.

    Each sample also leaves two rows of `classes` values in `slopes`: the slopes of its loss by a
    class's overlap Σpt, and by its mass Σp + Σt.
    """
    for sample in range(samples):
        overlaps = slopes + sample * slopes_stride
        masses = overlaps + classes
        for n in range(2 * classes):
            overlaps[n] = 0.0
        surprise = 0.0
        wrong = 0
        for pixel in range(pixels):
            logits = y + sample * y_stride + y_at[pixel]
            target = t + sample * t_stride + t_at[pixel]
            peak, divisor = softmax_terms(logits, classes)
            weight = _sum_of(target, classes)
            sums = splat(0.0)
            for at in range(0, classes, LANES):
                shifted = _part(logits, at, classes) - peak
                wanted = _part(target, at, classes)
                chances = exp(shifted) / divisor
                sums = fma(wanted, shifted, sums)
                overlap = fma(chances, wanted, load(overlaps + at))
                mass = fma(chances, weight, wanted) + load(masses + at)
                store_first(overlaps + at, overlap, classes - at)
                store_first(masses + at, mass, classes - at)
            surprise += weight * math.log(divisor) - total(sums)
            true = _first_at(target, classes, _largest_of(target, classes))
            if weight > 0 and _first_at(logits, classes, peak) != true:
                wrong += 1
        loss = surprise / pixels + dice
        share = dice / (classes - 1)
        overlaps[0] = 0.0
        masses[0] = 0.0
        for n in range(1, classes):
            below = masses[n] + smoothing
            score = (2 * overlaps[n] + smoothing) / below
            loss -= share * score
            overlaps[n] = -2 * share / below
            masses[n] = share * score / below
        if first + sample < step[LIVE]:
            place = int(step[FIRST]) + first + sample
            report(losses, errors, control, place, loss * coefficient, wrong / pixels)


@kernel
def dice_cross_entropy_back(
    y: Floats,
    y_stride: int,
    y_at: Ints,
    t: Floats,
    t_stride: int,
    t_at: Ints,
    slopes: Floats,
    slopes_stride: int,
    pixels: int,
    classes: int,
    out: Floats,
    out_stride: int,
    out_at: Ints,
    of_target: int,
    coefficient: float,
    first: int,
    samples: int,
    step: Doubles,
    losses: Floats,
) -> None:
    for sample in range(samples):
        by_overlap = slopes + sample * slopes_stride
        by_mass = by_overlap + classes
        share = sample_weight(step, losses, first + sample) * coefficient
        for pixel in range(pixels):
            logits = y + sample * y_stride + y_at[pixel]
            target = t + sample * t_stride + t_at[pixel]
            peak, divisor = softmax_terms(logits, classes)
            weight = _sum_of(target, classes)
            # The means, over the pixel's probabilities, of the slopes by those and by the mass.
            slope_sums = splat(0.0)
            mass_sums = splat(0.0)
            for at in range(0, classes, LANES):
                chances = where(first_lanes(classes - at), exp(load(logits + at) - peak), 0.0)
                mass_slope = _part(by_mass, at, classes)
                slope = _part(by_overlap, at, classes) * _part(target, at, classes)
                slope_sums = fma(chances, fma(mass_slope, weight, slope), slope_sums)
                mass_sums = fma(chances, mass_slope, mass_sums)
            for at in range(0, classes, LANES):
                shifted = load(logits + at) - peak
                chances = exp(shifted) / divisor
                wanted = load(target + at)
                if of_target:
                    value = (math.log(divisor) - shifted) / pixels + total(mass_sums) / divisor
                    value += fma(load(by_overlap + at), chances, load(by_mass + at))
                else:
                    slope = fma(load(by_mass + at), weight, load(by_overlap + at) * wanted)
                    value = fma(chances, weight, -wanted) / pixels
                    value += chances * (slope - total(slope_sums) / divisor)
                gradient = out + sample * out_stride + out_at[pixel]
                store_first(gradient + at, value * share, classes - at)
