"""The order of an epoch's samples, worked out piece by piece so that it takes no memory."""

import math

import numpy as np

ROUNDS = 3
RUN_ROWS = 2**7
WINDOW_ROWS = 2**17


def shuffled(places: np.ndarray, count: int, seed: int, epoch: int) -> np.ndarray:
    """Return which of `count` samples come at those places of an epoch.

    It is a Feistel network: the samples lie in a square whose rows and columns are turned by
    random amounts, in turn. A place that lands on a spare cell of the square goes round again.
    """
    side = math.isqrt(count - 1) + 1
    turns = np.random.default_rng([seed, epoch]).integers(side, size=(2 * ROUNDS, side))
    wrapped = np.arange(2 * side) % side

    def mix(cells: np.ndarray) -> np.ndarray:
        row, column = np.divmod(cells, side)
        for turn in turns:
            row, column = column, wrapped[row + turn[column]]
        return row * side + column

    rows = mix(places)
    spare = np.flatnonzero(rows >= count)
    while len(spare):
        rows[spare] = mix(rows[spare])
        spare = spare[rows[spare] >= count]
    return rows


def in_runs(places: np.ndarray, count: int, seed: int, epoch: int) -> np.ndarray:
    """Return an order like `shuffled` that a disk can follow.

    Runs of successive samples are shuffled, and then the samples within each window of runs.
    """
    rows = np.empty_like(places)
    windows = places // WINDOW_ROWS
    for window in range(windows.min(), windows.max() + 1):
        own = windows == window
        first = window * WINDOW_ROWS
        size = min(WINDOW_ROWS, count - first)
        rows[own] = first + shuffled(places[own] - first, size, seed, (epoch + 1) << 32 | window)
    if runs := count // RUN_ROWS:
        whole = rows < runs * RUN_ROWS
        run, within = np.divmod(rows[whole], RUN_ROWS)
        rows[whole] = shuffled(run, runs, seed, epoch) * RUN_ROWS + within
    return rows


def alternating(places: np.ndarray, count: int, seed: int, epoch: int) -> np.ndarray:
    """Return an order like `shuffled`, in which a sample's position is odd every other epoch.

    The samples fall into two random halves for the whole run, which take turns within an epoch.
    """
    halves = (epoch * count + places + epoch) % 2
    members = np.empty_like(places)
    for half in range(min(2, count)):
        own = halves == half
        size = (count + 1 - half) // 2
        members[own] = 2 * shuffled(places[own] // 2, size, seed, 2 * epoch + half + 1) + half
    return shuffled(members, count, seed, 0)


def by_weight(weights: np.ndarray, count: int, seed: int = 0, epoch: int = 0) -> np.ndarray:
    """Return `count` samples in their order, each as often as its weight says, to within one.

    This is systematic resampling: marks are spread evenly over the running totals. Those are of
    a random order, or weights with a period, such as 9, 1, 9, 1, would be hit or missed together.
    """
    rng = np.random.default_rng([seed, epoch])
    order = rng.permutation(len(weights))
    totals = np.cumsum(weights[order])
    marks = (np.arange(count) + rng.random()) * (totals[-1] / count)
    return np.sort(order[np.searchsorted(totals, marks, "right").clip(max=len(totals) - 1)])
