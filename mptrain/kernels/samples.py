"""Samples in and out of the network, and the random draws that depend on their positions.

`first` is the first sample's place in the minibatch. The draws are those of `net.rng`.
"""

import numpy as np

from mptrain.kernels.contract import BYTES, CLASSES, FIRST, LIVE, POSITION
from mptrain.kernels.member_words import MEMBER
from mptrain.kernels.vector import load, load_bytes, store_first
from mptrain.runtime.jit import (
    Bytes,
    Doubles,
    Floats,
    Ints,
    Longs,
    cast_pointer,
    given,
    inline,
    kernel,
    prefetch,
)
from mptrain.runtime.target import LANES

GOLDEN = 0x9E3779B9
# Shuffled samples come from far memory: ask for the start of each one this many samples early.
SAMPLES_AHEAD = 4
BYTES_AHEAD = 3072


@inline
def _scramble(key: int, index: int) -> int:
    value = np.uint32(np.int64(key) + index * GOLDEN)
    value = np.uint32((value ^ value >> np.uint32(16)) * np.uint32(0x7FEB352D))
    value = np.uint32((value ^ value >> np.uint32(15)) * np.uint32(0x846CA68B))
    return np.uint32(value ^ value >> np.uint32(16))  # type: ignore[return-value]


@inline
def _drawn(key: int, index: int) -> int:
    return np.int64(_scramble(key, index))  # type: ignore[return-value]


@inline
def _real(step: Doubles, sample: int) -> int:
    """The sample whose data fills a place in the minibatch.

    A filler repeats the last live sample, so that it cannot be the only one to overflow.
    """
    return max(min(sample, int(step[LIVE]) - 1), 0)


@inline
def _clear(values: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store_first(values + at, 0.0, count - at)


@inline
def _mirror(row: Floats, width: int, channels: int) -> None:
    for pixel in range(width // 2):
        left = row + pixel * channels
        right = row + (width - 1 - pixel) * channels
        for channel in range(channels):
            left[channel], right[channel] = right[channel], left[channel]


@kernel
def gather(
    data: Bytes,
    encoding: Longs,
    source_height: int,
    source_width: int,
    channels: int,
    mean: Floats,
    deviation: Floats,
    out: Floats,
    out_stride: int,
    out_row: int,
    height: int,
    width: int,
    top: int,
    left: int,
    mirrored: int,
    drawn: int,
    alternate: int,
    key: int,
    rows: Longs,
    first: int,
    samples: int,
    step: Doubles,
) -> None:
    """Decode, normalise and crop `data[rows[…]]`. `mean` and `deviation` are whole images.

    The window is at `top`, `left`; if `drawn`, that is its first place and `mirrored` says
    whether it may be: at random, or at odd positions if the flips `alternate`.
    """
    size = source_height * source_width * channels
    kind = encoding[0]
    if kind == CLASSES:
        sample_bytes = 4
    elif kind == BYTES:
        sample_bytes = size
    else:
        sample_bytes = 4 * size
    for n in range(samples):
        sample = _real(step, first + n)
        listed = rows + int(step[FIRST]) + sample
        target = out + n * out_stride
        for at in range(0, min(sample_bytes, BYTES_AHEAD) + 63, 64):
            prefetch(data + listed[SAMPLES_AHEAD] * sample_bytes + at, 2)
        source = data + listed[0] * sample_bytes
        if kind == CLASSES:
            _clear(target, channels)
            target[cast_pointer(source, np.int32)[0]] = 1.0
            continue
        down = top
        across = left
        mirror = mirrored != 0
        if drawn:
            position = int(step[POSITION]) + sample
            own = _scramble(key, position)
            down += _drawn(own, 0) % (source_height - height - 2 * top + 1)
            across += _drawn(own, 1) % (source_width - width - 2 * left + 1)
            mirror = mirror and (position if alternate else _drawn(own, 2)) % 2 == 1
        before = max(-across, 0)
        length = (min(width, source_width - across) - before) * channels
        for y in range(height):
            row = target + y * out_row
            inside = 0 <= y + down < source_height
            if not inside or length < width * channels:
                _clear(row, width * channels)
            start = ((y + down) * source_width + across + before) * channels
            for at in range(0, length if inside else 0, LANES):
                if kind == BYTES:
                    value = load_bytes(source + start + at) * (1 / 255)
                else:
                    value = load(cast_pointer(source, np.float32) + start + at)
                if given(mean):
                    value -= load(mean + start + at)
                if given(deviation):
                    value /= load(deviation + start + at)
                store_first(row + before * channels + at, value, length - at)
            if mirror:
                _mirror(row, width, channels)


@kernel
def emit(
    x: Floats,
    x_at: Ints,
    runs: int,
    length: int,
    out: Floats,
    first: int,
    samples: int,
    step: Doubles,
) -> None:
    """Copy the live samples, `runs` runs each, to their places in the packed array `out`."""
    target = out + (int(step[FIRST]) + first) * runs * length
    for n in range(min(samples, int(step[LIVE]) - first) * runs):
        for at in range(0, length, LANES):
            store_first(target + n * length + at, load(x + x_at[n] + at), length - at)


@kernel
def dropout(
    x: Floats,
    x_at: Ints,
    y: Floats,
    y_at: Ints,
    runs: int,
    length: int,
    key: int,
    threshold: int,
    factor: float,
    first: int,
    samples: int,
    step: Doubles,
) -> None:
    """Drop values at random. The backward pass is the same call: the mask is drawn again."""
    # A member that trains apart draws as it would among the others.
    before = int(step[MEMBER]) * runs * length
    for sample in range(samples):
        own = _scramble(key, int(step[POSITION]) + _real(step, first + sample))
        for run in range(runs):
            source = x + x_at[sample * runs + run]
            target = y + y_at[sample * runs + run]
            for at in range(length):
                kept = _scramble(own, before + run * length + at) >= np.uint32(threshold)
                target[at] = source[at] * (np.float32(factor) if kept else np.float32(0.0))
