"""A few points that lie near all of many, chosen from a stream of them."""

import numpy as np

# Of a part, only so many times as many points as are to be chosen are looked at closely.
CANDIDATES = 8
ROWS_AT_ONCE = 512


class Coreset:
    """Greedy k-centre selection: the point farthest from all those chosen is chosen next."""

    def __init__(self, size: int, channels: int, seed: int) -> None:
        self.points = np.zeros((size, channels), np.float32)
        self.places = np.zeros(size, np.int64)  # Where each was in the part that it came from.
        self.count = 0
        self._random = np.random.default_rng(seed)

    def grow(
        self, points: np.ndarray, count: int, distances: np.ndarray | None = None
    ) -> np.ndarray:
        """Choose among these until there are `count` in all. Return the places of the candidates.

        `distances` are their square distances from those chosen so far, if the caller has them.
        """
        if not self.count:
            self.places[0] = self._random.integers(len(points))
            self.points[0] = points[self.places[0]]
            self.count = 1
        if distances is None:
            distances = square_distances(points, self.points[: self.count])
        # The farthest points are alike, so the candidates are drawn, with far ones likelier.
        keys = np.square(distances, dtype=np.float64) / self._random.exponential(size=len(points))
        candidates = np.argsort(-keys, kind="stable")[: CANDIDATES * (count - self.count)]
        points = points[candidates]
        away = distances[candidates]
        lengths = np.square(points).sum(1)
        while self.count < count:
            farthest = away.argmax()
            self.points[self.count] = points[farthest]
            self.places[self.count] = candidates[farthest]
            self.count += 1
            from_new = lengths + lengths[farthest] - 2 * (points @ points[farthest])
            away = np.minimum(away, from_new)
        return candidates


def square_distances(points: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return each point's square distance from the nearest of the chosen."""
    if not len(chosen):
        return np.full(len(points), np.inf, np.float32)
    halves = np.square(chosen).sum(1) / 2
    distances = np.square(points).sum(1)
    for start in range(0, len(points), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        products = points[rows] @ chosen.T
        products -= halves
        distances[rows] -= 2 * products.max(1)
    return distances.clip(0)
