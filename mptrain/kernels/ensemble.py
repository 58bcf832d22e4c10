"""Weighted sums of an ensemble's members, chosen by each sample's fold."""

from mptrain.kernels.vector import fma, load, splat, store_first
from mptrain.runtime.jit import Floats, Ints, given, kernel
from mptrain.runtime.target import LANES


@kernel
def mix(
    x: Floats,
    x_at: Ints,
    y: Floats,
    y_at: Ints,
    folds: Floats,
    folds_at: Ints,
    fold_count: int,
    fold_limit: int,
    matrices: Floats,
    inputs: int,
    outputs: int,
    channels: int,
    samples: int,
) -> None:
    """Multiply each sample's members by its fold's matrix.

    `matrices` is (fold_count + 1) × outputs × inputs. Tables give each sample's first member.
    """
    for sample in range(samples):
        fold = fold_count
        if given(folds) and 0 <= folds[folds_at[sample]] < fold_limit:
            fold = int(folds[folds_at[sample]]) % fold_count
        source = x + x_at[sample]
        for output in range(outputs):
            weights = matrices + (fold * outputs + output) * inputs
            target = y + y_at[sample] + output * channels
            for at in range(0, channels, LANES):
                sums = splat(0.0)
                for member in range(inputs):
                    sums = fma(load(source + member * channels + at), weights[member], sums)
                store_first(target + at, sums, channels - at)
