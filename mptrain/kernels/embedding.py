"""Embeddings of ids. A row of the table is `pitch` values, with `units` for each member.

A sample has `slots` ids, as floats. Tables give the offset of each sample's first value.
"""

import math

from mptrain.kernels.vector import fma, load, splat, store, store_first
from mptrain.runtime.jit import Floats, Ints, given, inline, kernel
from mptrain.runtime.target import LANES


@inline
def _row(value: float, count: int) -> int:
    """The table's row for an id, or −1 for what is no id, such as NaN."""
    return int(value) if 0 <= value < count else -1


@inline
def _bag_scale(ids: Floats, slots: int, count: int) -> float:
    found = 0
    for slot in range(slots):
        if _row(ids[slot], count) >= 0:
            found += 1
    return 1 / math.sqrt(max(found, 1))


@inline
def _add_scaled(target: Floats, source: Floats, scale: float, length: int) -> None:
    whole = length - length % LANES
    for at in range(0, whole, LANES):
        store(target + at, fma(load(source + at), scale, load(target + at)))
    if whole < length:
        last = fma(load(source + whole), scale, load(target + whole))
        store_first(target + whole, last, length - whole)


@kernel
def forward(
    x: Floats,
    x_at: Ints,
    y: Floats,
    y_at: Ints,
    table: Floats,
    count: int,
    pitch: int,
    members: int,
    units: int,
    slots: int,
    bag: int,
    samples: int,
) -> None:
    """Look up each sample's ids. A sample of `y` is members × slots × units; a `bag` has one
    slot."""
    for sample in range(samples):
        ids = x + x_at[sample]
        out = y + y_at[sample]
        if bag:
            scale = _bag_scale(ids, slots, count)
            for at in range(0, members * units, LANES):
                store_first(out + at, 0.0, members * units - at)
            for slot in range(slots):
                row = _row(ids[slot], count)
                if row >= 0:
                    _add_scaled(out, table + row * pitch, scale, members * units)
            continue
        for slot in range(slots):
            row = _row(ids[slot], count)
            for member in range(members):
                source = table + row * pitch + member * units
                target = out + (member * slots + slot) * units
                for at in range(0, units, LANES):
                    value = load(source + at) if row >= 0 else splat(0.0)
                    store_first(target + at, value, units - at)


@kernel
def backward(
    x: Floats,
    x_at: Ints,
    dy: Floats,
    dy_at: Ints,
    gradient: Floats,
    rows: Ints,
    listed: Ints,
    count: int,
    pitch: int,
    members: int,
    units: int,
    slots: int,
    bag: int,
    samples: int,
    part: int,
    parts: int,
) -> None:
    """Sum the gradient of the rows whose number is `part` modulo `parts`, in the samples' order.

    With `rows` the gradient must be zero beforehand; `rows` gets a count and then the rows that
    were used, and `listed` is a zero for each row of the table. Without, it is cleared first.
    """
    used = 0
    if not given(rows):
        for row in range(part, count, parts):
            for at in range(0, pitch, LANES):
                store(gradient + row * pitch + at, 0.0)
    for sample in range(samples):
        ids = x + x_at[sample]
        slopes = dy + dy_at[sample]
        scale = _bag_scale(ids, slots, count) if bag else 1.0
        for slot in range(slots):
            row = _row(ids[slot], count)
            if row < 0 or row % parts != part:
                continue
            if given(rows) and not listed[row]:
                listed[row] = 1
                used += 1
                rows[used] = row
            target = gradient + row * pitch
            if bag:
                _add_scaled(target, slopes, scale, members * units)
                continue
            for member in range(members):
                source = slopes + (member * slots + slot) * units
                _add_scaled(target + member * units, source, 1.0, units)
    if given(rows):
        rows[0] = used
        for n in range(used):
            listed[rows[n + 1]] = 0
