"""Embeddings of tokens and of positions, pooling, and the zeros of a text's padding.

An operand has its samples `stride` apart, and their tokens `pitch` apart.
"""

import numpy as np

from mptrain.kernels.transformer.rows import clear_row, copy_row, text_length
from mptrain.kernels.vector import load, load_bytes, store_first
from mptrain.runtime.jit import Floats, cast_pointer, inline, kernel
from mptrain.runtime.target import LANES


@inline
def _add_rows(target: Floats, a: Floats, b: Floats, channels: int) -> None:
    for at in range(0, channels, LANES):
        store_first(target + at, load(a + at) + load(b + at), channels - at)


@inline
def _divide_row(target: Floats, source: Floats, divisor: int, channels: int) -> None:
    for at in range(0, channels, LANES):
        store_first(target + at, load(source + at) / divisor, channels - at)


@kernel
def clear_padding(
    y: Floats,
    y_stride: int,
    y_pitch: int,
    channels: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Write zeros from the end of each text on."""
    for sample in range(samples):
        for token in range(text_length(ids, ids_stride, sample, tokens), tokens):
            clear_row(y + sample * y_stride + token * y_pitch, channels)


@kernel
def embed(
    y: Floats,
    y_stride: int,
    y_pitch: int,
    table: Floats,
    table_pitch: int,
    in_bytes: int,
    count: int,
    channels: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Look up each id. A row `in_bytes` is its scale, and then its values plus 128."""
    for sample in range(samples):
        for token in range(text_length(ids, ids_stride, sample, tokens)):
            target = y + sample * y_stride + token * y_pitch
            number = ids[sample * ids_stride + token]
            if number >= count:
                clear_row(target, channels)
                continue
            row = table + int(number) * table_pitch
            if not in_bytes:
                copy_row(target, row, channels)
                continue
            values = cast_pointer(row + 1, np.uint8)
            for at in range(0, channels, LANES):
                store_first(target + at, (load_bytes(values + at) - 128.0) * row[0], channels - at)


@kernel
def add_positions(
    x: Floats,
    x_stride: int,
    x_pitch: int,
    y: Floats,
    y_stride: int,
    y_pitch: int,
    table: Floats,
    table_pitch: int,
    class_tokens: int,
    channels: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Write the table's first `class_tokens` rows, and then each token plus its row."""
    for sample in range(samples):
        out = y + sample * y_stride
        for place in range(class_tokens):
            copy_row(out + place * y_pitch, table + place * table_pitch, channels)
        for token in range(text_length(ids, ids_stride, sample, tokens)):
            place = class_tokens + token
            source = x + sample * x_stride + token * x_pitch
            _add_rows(out + place * y_pitch, source, table + place * table_pitch, channels)


@kernel
def sum_positions(
    dy: Floats,
    dy_stride: int,
    dy_pitch: int,
    out: Floats,
    out_pitch: int,
    start: int,
    stop: int,
    channels: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Write the sums over the samples of the tokens from `start` to `stop`."""
    for token in range(start, stop):
        clear_row(out + token * out_pitch, channels)
    for sample in range(samples):
        for token in range(start, min(stop, text_length(ids, ids_stride, sample, tokens))):
            row = out + token * out_pitch
            _add_rows(row, row, dy + sample * dy_stride + token * dy_pitch, channels)


@kernel
def pool(
    x: Floats,
    x_stride: int,
    x_pitch: int,
    y: Floats,
    y_stride: int,
    y_pitch: int,
    start: int,
    stop: int,
    channels: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Write the mean of each sample's real tokens from `start` to `stop`; of none, zeros."""
    for sample in range(samples):
        out = y + sample * y_stride
        end = min(stop, text_length(ids, ids_stride, sample, tokens))
        clear_row(out, channels)
        for token in range(start, end):
            _add_rows(out, out, x + sample * x_stride + token * x_pitch, channels)
        _divide_row(out, out, max(end - start, 1), channels)


@kernel
def pool_back(
    dy: Floats,
    dy_stride: int,
    dy_pitch: int,
    dx: Floats,
    dx_stride: int,
    dx_pitch: int,
    start: int,
    stop: int,
    channels: int,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Write the gradient of every token, whether `pool` read it or not."""
    for sample in range(samples):
        end = min(stop, text_length(ids, ids_stride, sample, tokens))
        for token in range(tokens):
            target = dx + sample * dx_stride + token * dx_pitch
            if start <= token < end:
                _divide_row(target, dy + sample * dy_stride, end - start, channels)
            else:
                clear_row(target, channels)
