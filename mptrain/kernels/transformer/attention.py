"""Softmax attention as one kernel, a head and a strip of queries at a time.

Scores are kept transposed: a row for each key, and a lane for each query. So the softmax needs
no sum across lanes and no mask, and the scores of a strip never leave the cache.

A token of `qkv` holds its query, its key and its value, each of `heads` runs of `size` values.
"""

import math

import numpy as np

from mptrain.kernels.functions import at_least, polynomial
from mptrain.kernels.tile import transpose_rows
from mptrain.kernels.transformer.contract import STRIP
from mptrain.kernels.transformer.rows import round_up, text_length
from mptrain.kernels.transformer.strided import product, spaced_rows
from mptrain.kernels.vector import (
    Vector,
    fma,
    load,
    nearest,
    power_of_two,
    splat,
    store,
    store_first,
)
from mptrain.runtime.jit import Floats, inline, kernel
from mptrain.runtime.target import LANES

# The keys whose weights and values stay in the first cache together.
KEYS = 192
# 2^x from −½ to ½, within 3e-7.
_FIT = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
EXP2_SERIES = tuple(_FIT.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())
LOG2_E = math.log2(math.e)


@inline
def _exp2(x: Vector) -> Vector:
    """2^x for an x that is not positive."""
    x = at_least(x, -125.0)
    twos = nearest(x)
    return polynomial(x - twos, EXP2_SERIES) * power_of_two(twos)


@inline
def _turn(turned: Floats, rows: Floats, pitch: int, count: int, size: int) -> None:
    """Write up to STRIP rows of `size` values as columns."""
    for first in range(0, count, LANES):
        for at in range(0, size, LANES):
            sources = spaced_rows(LANES, rows + first * pitch + at, pitch, count - first)
            transpose_rows(sources, turned + at * STRIP + first, STRIP)


@inline
def _exponentiate(scores: Floats, shares: Floats, length: int, count: int, size: int) -> None:
    """Turn each query's scores into powers. Its share makes them sum to one."""
    factor = splat(LOG2_E / math.sqrt(size))
    for lane in range(0, count, LANES):
        column = scores + lane
        even = load(column)
        odd = load(column + (length - 1) * STRIP)
        for key in range(1, length - 1, 2):
            even = at_least(even, load(column + key * STRIP))
            odd = at_least(odd, load(column + (key + 1) * STRIP))
        highest = at_least(even, odd)
        sums = splat(0.0)
        for key in range(length):
            power = _exp2((load(column + key * STRIP) - highest) * factor)
            store(column + key * STRIP, power)
            sums += power
        store(shares + lane, 1.0 / sums)


@kernel
def attend(
    query: Floats,
    channels: int,
    pitch: int,
    out: Floats,
    out_pitch: int,
    length: int,
    size: int,
    scratch: Floats,
) -> None:
    """One head of one sample. `query` is its first, and its key and value follow `channels` on.

    `scratch` has room for `attention_scratch` values.
    """
    padded = round_up(size, STRIP)
    shares = scratch
    turned = shares + STRIP
    mixed = turned + padded * STRIP
    scores = mixed + padded * STRIP
    keys = scores + length * STRIP
    values = keys + length * padded
    # Side by side, keys and values are read straight on by every strip of queries.
    for token in range(length):
        key = query + token * pitch + channels
        for at in range(0, size, LANES):
            lane = at % STRIP
            store(keys + token * padded + at, load(key + at))
            store(values + (at - lane) * length + token * STRIP + lane, load(key + channels + at))
    for first in range(0, length, STRIP):
        count = min(STRIP, length - first)
        _turn(turned, query + first * pitch, pitch, count, size)
        lanes = round_up(count, LANES)
        product(keys, padded, 1, turned, STRIP, scores, STRIP, length, lanes, size, 0)
        _exponentiate(scores, shares, length, count, size)
        for start in range(0, length, KEYS):
            weights = scores + start * STRIP
            depth = min(KEYS, length - start)
            for at in range(0, size, STRIP):
                strip = values + at * length + start * STRIP
                product(
                    weights, 1, STRIP, strip, STRIP, mixed + at, padded, count, STRIP, depth, start
                )
        for row in range(count):
            target = out + (first + row) * out_pitch
            for at in range(0, size, LANES):
                store_first(target + at, load(mixed + row * padded + at) * shares[row], size - at)


@kernel
def forward(
    qkv: Floats,
    qkv_stride: int,
    qkv_pitch: int,
    y: Floats,
    y_stride: int,
    y_pitch: int,
    heads: int,
    size: int,
    scratch: Floats,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Every head of every sample."""
    for sample in range(samples):
        length = text_length(ids, ids_stride, sample, tokens)
        for head in range(heads):
            query = qkv + sample * qkv_stride + head * size
            out = y + sample * y_stride + head * size
            attend(query, heads * size, qkv_pitch, out, y_pitch, length, size, scratch)


@inline
def _softmax_back(
    weights: Floats, slopes: Floats, shares: Floats, length: int, count: int, size: int
) -> None:
    """Make `weights` sum to one, and turn their gradient `slopes` into that of the scores."""
    factor = splat(1 / math.sqrt(size))
    for lane in range(0, count, LANES):
        mean = splat(0.0)
        for at in range(lane, length * STRIP, STRIP):
            weight = load(weights + at) * load(shares + lane)
            store(weights + at, weight)
            mean = fma(weight, load(slopes + at), mean)
        for at in range(lane, length * STRIP, STRIP):
            store(slopes + at, load(weights + at) * (load(slopes + at) - mean) * factor)


@kernel
def backward(
    qkv: Floats,
    qkv_stride: int,
    qkv_pitch: int,
    dy: Floats,
    dy_stride: int,
    dy_pitch: int,
    dqkv: Floats,
    dqkv_stride: int,
    dqkv_pitch: int,
    heads: int,
    size: int,
    scratch: Floats,
    ids: Floats,
    ids_stride: int,
    tokens: int,
    samples: int,
) -> None:
    """Write the gradient of `qkv`. The weights are worked out again, and so were never stored."""
    channels = heads * size
    shares = scratch
    turned = shares + STRIP
    weights = turned + round_up(size, STRIP) * STRIP
    slopes = weights + tokens * STRIP
    for job in range(samples * heads):
        sample, head = divmod(job, heads)
        length = text_length(ids, ids_stride, sample, tokens)
        queries = qkv + sample * qkv_stride + head * size
        keys = queries + channels
        values = keys + channels
        d_queries = dqkv + sample * dqkv_stride + head * size
        d_keys = d_queries + channels
        d_values = d_keys + channels
        for first in range(0, length, STRIP):
            count = min(STRIP, length - first)
            lanes = round_up(count, LANES)
            query = queries + first * qkv_pitch
            d_out = dy + sample * dy_stride + first * dy_pitch + head * size
            _turn(turned, query, qkv_pitch, count, size)
            product(keys, qkv_pitch, 1, turned, STRIP, weights, STRIP, length, lanes, size, 0)
            _exponentiate(weights, shares, length, count, size)
            _turn(turned, d_out, dy_pitch, count, size)
            product(values, qkv_pitch, 1, turned, STRIP, slopes, STRIP, length, lanes, size, 0)
            _softmax_back(weights, slopes, shares, length, count, size)
            d_query = d_queries + first * dqkv_pitch
            product(slopes, 1, STRIP, keys, qkv_pitch, d_query, dqkv_pitch, count, size, length, 0)
            product(
                slopes, STRIP, 1, query, qkv_pitch, d_keys, dqkv_pitch, length, size, count, first
            )
            product(
                weights, STRIP, 1, d_out, dy_pitch, d_values, dqkv_pitch, length, size, count, first
            )
