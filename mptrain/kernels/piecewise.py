"""Piecewise-linear embeddings of numbers.

A member's weights are inputs × bins × units, `pitch` after the last member's. Summed up along the
bins they are the values at the bins' edges, between which a sample only interpolates. A *job* is
one input of one member. Tables give the offset of each sample's first value.

`edges` is room for a vector at each edge. `bins_of` and `fills` are room for each sample's bin and
for how far it lies into that bin.
"""

import numpy as np

from mptrain.kernels.vector import first_lanes, fma, load, splat, store, store_first, where
from mptrain.runtime.jit import Floats, Ints, inline, kernel
from mptrain.runtime.target import LANES


@inline
def _locate(
    x: Floats,
    x_at: Ints,
    samples: int,
    low: float,
    scale: float,
    bins: int,
    bins_of: Ints,
    fills: Floats,
) -> None:
    """Find each sample's bin and fill. NaN gets a fill of NaN, so that it reaches the output."""
    for sample in range(samples):
        place = (x[x_at[sample]] - np.float32(low)) * np.float32(scale)
        index = int(min(place, bins - 1)) if place > 0 else 0
        fill = place - index
        bins_of[sample] = index * LANES
        fills[sample] = 0.0 if fill < 0 else 1.0 if fill > 1 else fill


@kernel
def forward(
    x: Floats,
    x_at: Ints,
    y: Floats,
    y_at: Ints,
    weights: Floats,
    mean_fill: Floats,
    edges: Floats,
    bins_of: Ints,
    fills: Floats,
    pitch: int,
    members: int,
    inputs: int,
    bins: int,
    units: int,
    low: float,
    scale: float,
    first_job: int,
    end_job: int,
    samples: int,
) -> None:
    for job in range(first_job, end_job):
        column, member = divmod(job, members)
        if member == 0 or job == first_job:
            _locate(x + column, x_at, samples, low, scale, bins, bins_of, fills)
        for at in range(0, units, LANES):
            rises = weights + member * pitch + column * bins * units + at
            value = splat(0.0)
            for index in range(bins):
                value = fma(load(rises + index * units), -mean_fill[index], value)
            for index in range(bins):
                store(edges + index * LANES, value)
                value += load(rises + index * units)
            store(edges + bins * LANES, value)
            out = y + (member * inputs + column) * units + at
            for sample in range(samples):
                left = load(edges + bins_of[sample])
                right = load(edges + bins_of[sample] + LANES)
                store_first(out + y_at[sample], fma(right - left, fills[sample], left), units - at)


@kernel
def backward_weights(
    x: Floats,
    x_at: Ints,
    dy: Floats,
    dy_at: Ints,
    gradient: Floats,
    mean_fill: Floats,
    edges: Floats,
    bins_of: Ints,
    fills: Floats,
    pitch: int,
    members: int,
    inputs: int,
    bins: int,
    units: int,
    low: float,
    scale: float,
    first_job: int,
    end_job: int,
    samples: int,
) -> None:
    """Write each bin's gradient: that of all edges above it, less its share of the mean."""
    for job in range(first_job, end_job):
        column, member = divmod(job, members)
        if member == 0 or job == first_job:
            _locate(x + column, x_at, samples, low, scale, bins, bins_of, fills)
        for at in range(0, units, LANES):
            for index in range(bins + 1):
                store(edges + index * LANES, 0.0)
            slopes = dy + (member * inputs + column) * units + at
            whole = splat(0.0)
            for sample in range(samples):
                slope = where(first_lanes(units - at), load(slopes + dy_at[sample]), 0.0)
                upper = slope * fills[sample]
                left = edges + bins_of[sample]
                store(left, load(left) + (slope - upper))
                store(left + LANES, load(left + LANES) + upper)
                whole += slope
            out = gradient + member * pitch + column * bins * units + at
            above = splat(0.0)
            for index in range(bins - 1, -1, -1):
                above += load(edges + (index + 1) * LANES)
                store_first(out + index * units, fma(whole, -mean_fill[index], above), units - at)


@kernel
def backward_data(
    x: Floats,
    x_at: Ints,
    dy: Floats,
    dy_at: Ints,
    dx: Floats,
    dx_at: Ints,
    weights: Floats,
    pitch: int,
    members: int,
    inputs: int,
    bins: int,
    units: int,
    low: float,
    scale: float,
    samples: int,
) -> None:
    for sample in range(samples):
        for column in range(inputs):
            place = (x[x_at[sample] + column] - np.float32(low)) * np.float32(scale)
            total = 0.0
            for member in range(members if 0 < place < bins else 0):
                rises = weights + member * pitch + (column * bins + int(place)) * units
                slopes = dy + dy_at[sample] + (member * inputs + column) * units
                for unit in range(units):
                    total += rises[unit] * slopes[unit]
            dx[dx_at[sample] + column] = total * scale
