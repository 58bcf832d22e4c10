"""The nearest points to each of many, found in buckets of bounded size."""

from collections.abc import Iterator

import numpy as np

BUCKET_SIZE = 1024
# The points are dealt into buckets so many times, since each cut parts some neighbours.
DEALS = 6


def nearest(
    points: np.ndarray, asking: np.ndarray, offered: np.ndarray, groups: np.ndarray, count: int
) -> np.ndarray:
    """Return N×2 pairs: each point of the mask `asking`, with the `count` nearest of the mask
    `offered` that are in another group."""
    best = np.full((len(points), count), -1)
    distances = np.full(best.shape, np.inf, np.float32)
    used = np.flatnonzero(asking | offered)
    halves = np.square(points).sum(1) / 2
    random = np.random.default_rng(0)
    is_small = len(used) <= DEALS * BUCKET_SIZE
    deals = [[used]] if is_small else (_buckets(points, used, random) for _ in range(DEALS))
    for buckets in deals:
        for bucket in buckets:
            others = bucket[offered[bucket]]
            askers = bucket[asking[bucket]]
            for start in range(0, len(askers) if len(others) else 0, BUCKET_SIZE // 4):
                own = askers[start : start + BUCKET_SIZE // 4]
                table = halves[others] - points[own] @ points[others].T
                table[groups[own, None] == groups[others]] = np.inf
                found, away = _least(table, count)
                best[own], distances[own] = _merged(best[own], distances[own], others[found], away)
    firsts, places = np.nonzero(np.isfinite(distances))
    return np.stack([firsts, best[firsts, places]], 1)


def _buckets(
    points: np.ndarray, members: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the members in buckets. Each cut halves them, so points that are all alike fit too."""
    if len(members) <= BUCKET_SIZE:
        yield members
        return
    one, other = points[random.choice(members, 2, replace=False)]
    order = np.argsort(points[members] @ (one - other), kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _buckets(points, half, random)


def _least(table: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places and the values of each row's least entries, which are used up."""
    rows = np.arange(len(table))
    places = []
    values = []
    for _ in range(count):
        places.append(table.argmin(1))
        values.append(table[rows, places[-1]])
        table[rows, places[-1]] = np.inf
    return np.stack(places, 1), np.stack(values, 1)


def _merged(
    known: np.ndarray, distances: np.ndarray, found: np.ndarray, away: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest of two lists of neighbours for each point, none of them twice."""
    is_known = (found[:, :, None] == known[:, None]) & np.isfinite(distances)[:, None]
    both = np.concatenate([distances, np.where(is_known.any(2), np.inf, away)], 1)
    order = np.argsort(both, 1, kind="stable")[:, : known.shape[1]]
    neighbours = np.concatenate([known, found], 1)
    return np.take_along_axis(neighbours, order, 1), np.take_along_axis(both, order, 1)
