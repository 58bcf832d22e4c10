"""Which samples are held out for validation."""

import numpy as np

from mptrain.errors import InputError


def table_share(rows: int) -> float:
    """What a table holds out unless it is told otherwise."""
    return 0.2 if rows < 10_000 else 0.1


def held_out(count: int, classes: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """A mask of that share of the samples, and of each class number; none is held out whole."""
    held = np.zeros(count, bool)
    if not share:
        return held
    order = np.random.default_rng(seed).permutation(count)
    if classes is not None:
        # NumPy sorts the narrowest whole numbers fastest.
        numbers = classes.astype(np.min_scalar_type(classes.max()))[order]
        by_class = np.argsort(numbers, kind="stable")
        # The first of each class stays behind.
        sizes = np.bincount(numbers)
        order = np.delete(order[by_class], (np.cumsum(sizes) - sizes)[sizes > 0])
    wanted = max(1, round(share * count))
    if wanted > min(len(order), count - 1):
        raise InputError(
            f"holding out {share:.0%} of {count:,} leaves too little to train on: "
            "give a lower --val-split, or 0"
        )
    # The middles of `wanted` equal stretches, so that each class gives its share.
    middles = (2 * np.arange(wanted) + 1) * len(order) // (2 * wanted)
    held[order[middles]] = True
    return held
