"""Groups of photos, from the links between copies."""

import numpy as np

# A group with more than this share of the photos is a chain, as the frames of a film make. It is
# cut into parts of at most the second share. A burst of the last size is never one.
GIANT_SHARE = 0.25
PART_SHARE = 0.05
MAX_BURST = 10


def connected(count: int, links: np.ndarray, most: int | None = None) -> np.ndarray:
    """Return for each photo the first of those that links connect it with.

    A link is passed over if the earlier ones have made its groups larger than `most` together.
    """
    parents = list(range(count))
    sizes = [1] * count

    def root(photo: int) -> int:
        while parents[photo] != photo:
            parents[photo] = parents[parents[photo]]
            photo = parents[photo]
        return photo

    for pair in links.tolist():
        first, second = sorted(map(root, pair))
        if first != second and sizes[first] + sizes[second] <= (most or count):
            parents[second] = first
            sizes[first] += sizes[second]
    return np.array(list(map(root, range(count))))


def without_giants(groups: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Return the groups numbered from 0, with any giant cut where its links come last."""
    count = len(groups)
    is_giant = np.bincount(groups)[groups] > max(MAX_BURST, GIANT_SHARE * count)
    if is_giant.any():
        parts = connected(count, links, max(MAX_BURST, round(PART_SHARE * count)))
        groups = np.where(is_giant, parts, groups)
    return np.unique(groups, return_inverse=True)[1]
