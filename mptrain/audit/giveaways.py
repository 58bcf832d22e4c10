"""Finds the columns of a table that alone nearly give its target away."""

from typing import NamedTuple

import numpy as np

from mptrain.data.tables.learn import TableValues
from mptrain.data.tables.raw import factorize

FOLDS = 5
MIN_ROWS = 20
MAX_ROWS = 5000
NEIGHBOURS = 9
# Rarer classes count as one.
MAX_CLASSES = 64
# The share of the target's variance that a column must explain. A copy of a class with 4% of its
# cells wrong passes the first; honest measures of one size often explain 90% of each other.
ENOUGH_OF_CLASSES = 0.8
ENOUGH_OF_NUMBERS = 0.95


class Giveaway(NamedTuple):
    column: str
    explained: float
    why: str


def giveaways(found: TableValues) -> list[Giveaway]:
    """The columns whose cross-validated one-column model is nearly perfect, the best first."""
    splitter = found.splitter
    # A lone input that decides the target is what the user wants to learn from.
    if found.targets is None or splitter is None or len(found.values) < 2:
        return []
    rows = np.random.default_rng(0).permutation(len(found.targets))[:MAX_ROWS]
    folds = splitter.dealt(0)[rows] % FOLDS
    if len(rows) < MIN_ROWS or np.ptp(folds) == 0:
        return []
    enough = ENOUGH_OF_CLASSES if found.classes else ENOUGH_OF_NUMBERS
    targets = _as_vectors(found, rows)
    listed = []
    for column, values in zip(found.table.columns, found.values, strict=True):
        # A series follows its date closely, and is scored on its latest rows for that reason.
        if splitter.times is not None and column.name == splitter.column:
            continue
        is_text = column.kind == "text"
        keys = factorize(values[rows])[1].astype(float) if is_text else values[rows]
        is_missing = np.isnan(keys)
        is_ordered = column.kind in ("number", "date")
        neighbours = int(np.clip(len(rows) // 30, 1, NEIGHBOURS)) if is_ordered else 0
        views = {"whether it is missing": (is_missing, 0)} if is_missing.any() else {}
        views["its value"] = (np.where(is_missing, np.inf, keys), neighbours)
        for subject, (own, reach) in views.items():
            best, name = max((_explained(own, each, folds, reach), name) for name, each in targets)
            if best >= enough:
                why = f"{subject} alone explains {best:.1%} of {name!r} in held-out rows"
                listed.append(Giveaway(column.name, best, why))
                break
    return sorted(listed, key=lambda giveaway: -giveaway.explained)


def _as_vectors(found: TableValues, rows: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each target's name and rows × values: a class one-hot, and a number as it is and by rank."""
    assert found.targets is not None
    names = [column.name for column in found.table.targets]
    targets = found.targets[rows]
    if found.classes:
        ranks = np.argsort(np.argsort(-np.bincount(targets), kind="stable"))
        numbers = ranks[targets].clip(0, MAX_CLASSES - 1)
        return [(names[0], np.eye(numbers.max() + 1)[numbers])]
    vectors = []
    for name, values in zip(names, targets.reshape(len(rows), -1).T, strict=True):
        vectors.append((name, (values - values.mean())[:, None]))
        vectors.append((name, np.searchsorted(np.sort(values), values)[:, None].astype(float)))
    return vectors


def _explained(keys: np.ndarray, targets: np.ndarray, folds: np.ndarray, neighbours: int) -> float:
    """The share of the targets' variance that is explained in each fold from the other folds.

    A row gets the mean of the rows with its key, or of so many `neighbours` if those are fewer.
    """
    order = np.argsort(keys, kind="stable")
    keys, targets, folds = keys[order], targets[order], folds[order]
    missed = 0.0
    for fold in np.unique(folds):
        is_held = folds == fold
        known = keys[~is_held]
        sums = np.insert(targets[~is_held].cumsum(0), 0, 0, axis=0)
        starts = np.searchsorted(known, keys[is_held], "left")
        ends = np.searchsorted(known, keys[is_held], "right")
        is_few = ends - starts < neighbours
        around = ((starts + ends - neighbours) // 2).clip(0, max(0, len(known) - neighbours))
        starts = np.where(is_few, around, starts)
        ends = np.where(is_few, np.minimum(around + neighbours, len(known)), ends)
        is_new = starts == ends
        starts[is_new] = 0
        ends[is_new] = len(known)
        means = (sums[ends] - sums[starts]) / (ends - starts)[:, None]
        missed += np.square(targets[is_held] - means).sum()
    variance = np.square(targets - targets.mean(0)).sum()
    return float(1 - missed / variance) if variance else 0.0
