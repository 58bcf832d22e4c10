"""Estimates how far each column of a table moved each row's prediction."""

from collections.abc import Iterator

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.tasks.table.explanation import Predicts, Rows, Values

# Each row is compared with so many others.
BACKGROUND_ROWS = 32
# With more columns than this, a few walks first find each row's main ones.
MAX_WALKED_COLUMNS = 128
SCREENING_WALKS = 4
MAIN_COLUMNS = 64
MAX_BLOCK_ROWS = 1024


def typical_rows(predict: Predicts, rows: Rows, output: int | None) -> Values:
    """A few rows at even quantiles of the prediction, which stand for all better than a draw."""
    predictions = predict(rows.values)
    if output is None:
        order = np.lexsort((predictions.max(1), predictions.argmax(1)))
    else:
        order = np.argsort(predictions[:, output], kind="stable")
    count = min(rows.size, BACKGROUND_ROWS)
    chosen = order[(2 * np.arange(count) + 1) * rows.size // (2 * count)]
    return [own[chosen] for own in rows.values]


def row_blocks(predict: Predicts, rows: Rows) -> Iterator[slice]:
    """Splits the rows into blocks that are small enough for `effects`."""
    step = min(MAX_BLOCK_ROWS, predict.batch_rows)
    return (slice(start, start + step) for start in range(0, rows.size, step))


def effects(
    predict: Predicts, values: Values, background: Values, outputs: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Rows × columns of sampled Shapley values, for each row's own one of the `outputs`.

    A walk starts at a background row, and takes on the row's values one column at a time, in a
    random order. Each column is credited with the step that it causes. All rows take the same
    walks, so a row's effects do not depend on the other rows.
    """
    walker = _Walker(predict, predict.encode(values), outputs, np.random.default_rng(seed))
    starts = predict.encode(background)
    width = len(values)
    each_alone = np.arange(width)[None]
    if width <= MAX_WALKED_COLUMNS:
        return walker.mean_steps(starts, each_alone, both_ways=True)
    few_starts = starts[spread(len(starts), SCREENING_WALKS)]
    rough = walker.mean_steps(few_starts, each_alone, both_ways=False)
    # Each main column is a group of its own, and all the others take one step together.
    ranks = np.argsort(np.argsort(-abs(rough), 1, kind="stable"), 1)
    groups = np.minimum(ranks, MAIN_COLUMNS)
    steps = walker.mean_steps(starts, groups, both_ways=True)
    is_minor = groups == MAIN_COLUMNS
    minor = _adding_up_to(steps[:, MAIN_COLUMNS], rough, is_minor)
    return np.where(is_minor, minor, np.take_along_axis(steps, groups, 1))


def _adding_up_to(totals: np.ndarray, rough: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The chosen effects of each row, corrected in proportion to their sizes to give its total."""
    rough = np.where(chosen, rough, 0)
    sizes = np.where(rough.any(1, keepdims=True), abs(rough), chosen)
    shares = sizes / sizes.sum(1, keepdims=True)
    return rough + shares * (totals - rough.sum(1))[:, None]


class _Walker:
    """Walks from background rows to the rows that are explained, all given as features."""

    def __init__(
        self, predict: Predicts, rows: np.ndarray, outputs: np.ndarray, random: np.random.Generator
    ) -> None:
        self._predict = predict
        self._rows = rows
        self._outputs = outputs
        self._random = random

    def mean_steps(self, starts: np.ndarray, groups: np.ndarray, both_ways: bool) -> np.ndarray:
        """Rows × groups: the mean change of the prediction when a group takes the row's values.

        `groups` numbers each column's group, for each row or once for all. With `both_ways`, a
        second walk from each start takes the groups in reverse order.
        """
        count = int(groups.max()) + 1
        of_features = groups[:, self._predict.owners]
        steps = []
        for start in starts:
            forward = self._random.permutation(count)
            for turns in (forward, count - 1 - forward) if both_ways else (forward,):
                path = self._path(start, turns[of_features], count)
                steps.append(np.diff(path, axis=0)[turns].T)
        return np.mean(steps, 0)

    def _path(self, start: np.ndarray, turns: np.ndarray, count: int) -> np.ndarray:
        """Steps × rows of predictions. At step s, features with a turn below s are the row's."""
        each_row = np.arange(len(self._rows))
        at_once = max(1, self._predict.batch_rows // len(self._rows))
        parts = []
        for first in range(0, count + 1, at_once):
            steps = np.arange(first, min(first + at_once, count + 1))
            mixed = np.where(turns < steps[:, None, None], self._rows, start)
            parts.append(self._predict.of_features(mixed)[:, each_row, self._outputs])
        return np.concatenate(parts, dtype=np.float64)
