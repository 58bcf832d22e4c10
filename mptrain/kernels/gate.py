"""Gates: a weight for each channel of each member. A member's are `pitch` after the last one's.

Tables give the offset of each sample's first value. A `step` is the distance from one member's
values to the next one's, which is 0 where all members share them.
"""

from mptrain.kernels.vector import first_lanes, fma, load, splat, store, store_first, where
from mptrain.runtime.jit import Floats, Ints, kernel
from mptrain.runtime.target import LANES


@kernel
def multiply(
    x: Floats,
    x_at: Ints,
    x_step: int,
    y: Floats,
    y_at: Ints,
    y_step: int,
    weights: Floats,
    pitch: int,
    members: int,
    channels: int,
    samples: int,
) -> None:
    """Multiply each member's values by its weights' squares. Members that share `y` are summed."""
    for sample in range(samples):
        for member in range(members):
            source = x + x_at[sample] + member * x_step
            target = y + y_at[sample] + member * y_step
            roots = weights + member * pitch
            for at in range(0, channels, LANES):
                root = load(roots + at)
                value = load(source + at) * (root * root)
                if member > 0 and y_step == 0:
                    value += load(target + at)
                store_first(target + at, value, channels - at)


@kernel
def backward_weights(
    x: Floats,
    x_at: Ints,
    x_step: int,
    dy: Floats,
    dy_at: Ints,
    weights: Floats,
    gradient: Floats,
    pitch: int,
    first_member: int,
    end_member: int,
    channels: int,
    samples: int,
) -> None:
    for member in range(first_member, end_member):
        for at in range(0, channels, LANES):
            values = x + member * x_step + at
            slopes = dy + member * channels + at
            sums = splat(0.0)
            for sample in range(samples):
                sums = fma(load(values + x_at[sample]), load(slopes + dy_at[sample]), sums)
            sums *= 2.0 * load(weights + member * pitch + at)
            store(gradient + member * pitch + at, where(first_lanes(channels - at), sums, 0.0))
