"""A few points that lie near all of many, chosen from a stream of them."""

import numpy as np

# Of a part, only so many times as many points as are to be chosen are looked at closely.
CANDIDATES = 8
ROWS_AT_ONCE = 512


class Coreset:
    """Greedy k-centre selection: the point farthest from all those chosen is chosen next."""

    def __init__(self, size: int, channels: int, seed: int) -> None:
        self.points = np.zeros((size, channels), np.float32)
        self.count = 0
        self._random = np.random.default_rng(seed)

    def grow(self, points: np.ndarray, count: int) -> None:
        """Choose among these until there are `count` in all."""
        if not self.count:
            self.points[0] = points[self._random.integers(len(points))]
            self.count = 1
        distances = self._square_distances(points)
        # The farthest points are alike, so the candidates are drawn, with far ones likelier.
        keys = np.square(distances, dtype=np.float64) / self._random.exponential(size=len(points))
        candidates = np.argsort(-keys, kind="stable")[: CANDIDATES * (count - self.count)]
        points = points[candidates]
        distances = distances[candidates]
        lengths = np.square(points).sum(1)
        while self.count < count:
            farthest = distances.argmax()
            self.points[self.count] = points[farthest]
            self.count += 1
            from_new = lengths + lengths[farthest] - 2 * (points @ points[farthest])
            distances = np.minimum(distances, from_new)

    def _square_distances(self, points: np.ndarray) -> np.ndarray:
        chosen = self.points[: self.count]
        halves = np.square(chosen).sum(1) / 2
        distances = np.square(points).sum(1)
        for start in range(0, len(points), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            products = points[rows] @ chosen.T
            products -= halves
            distances[rows] -= 2 * products.max(1)
        return distances.clip(0)
