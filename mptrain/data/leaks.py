"""Keeps the copies of a photo or of an array's sample on one side of every split."""

import logging
from dataclasses import replace
from typing import Protocol

import numpy as np

from mptrain.data.arrays.copies import ExactCopies, inputs_of
from mptrain.data.dataset import Dataset

# With fewer groups than this, a score would say nothing.
MIN_GROUPS = 4
MAX_CLASS_SHARE = 0.75
SHORT_BURST = 5
# Smaller photos show too little to tell a near copy from a like photo.
MIN_SIDE = 16

log = logging.getLogger("mptrain")


class Search(Protocol):
    """Finds the copies of one data set's samples. Each result has a value for each stored row."""

    def numbers(self) -> np.ndarray:
        """Return a number from 0 for each sample, which only its copies share."""

    def has(self, other: Dataset) -> np.ndarray:
        """Return whether each sample of other data is a copy of one of these."""


def search_in(data: Dataset) -> Search:
    """Return what finds the copies in such data."""
    if data.preprocessing.table:
        from mptrain.data.tables.dependence.overlap import RowCopies  # Slow to import.

        return RowCopies(data)
    if data.files and (data.preprocessing.patches or min(inputs_of(data).shape[1:3]) >= MIN_SIDE):
        from mptrain.data.images.copies.search import NearCopies

        return NearCopies(data)
    return ExactCopies(data)


def list_copies(data: Dataset) -> list[np.ndarray]:
    """Return the stored rows of each set of copies, largest first. `data.files` names them."""
    numbers = data.splitter.copies if data.splitter else None
    if numbers is None:
        numbers = search_in(data).numbers()
    rows = np.arange(data.stored)
    if data.groups is not None:  # One patch stands for its photo.
        rows = np.unique(data.groups, return_index=True)[1]
    rows = rows[np.bincount(numbers[rows])[numbers[rows]] > 1]
    rows = rows[np.argsort(numbers[rows], kind="stable")]
    sets = np.split(rows, np.flatnonzero(np.diff(numbers[rows])) + 1) if len(rows) else []
    return sorted(sets, key=lambda own: (-len(own), own[0]))


def without_leaks(
    train: Dataset, given: dict[str, Dataset], splits: bool, folds: int
) -> tuple[Dataset, dict[str, Dataset]]:
    """Return the training data, and the parts `given` for scoring less the samples that it has.

    `splits` says that the training data will be split. A part of which nothing is left is missing.
    """
    search = search_in(train)
    if splits:
        train = _with_copies_together(train, search.numbers(), max(MIN_GROUPS, folds))
    overlaps = {}
    left = {}
    for key, part in given.items():
        is_seen = _seen(search, train, part)
        overlaps[key] = _count(part, is_seen)
        if is_seen.all():
            log.warning(f"there is no --{key} score: all its samples are in the training data too")
            continue
        left[key] = with_own_copies(part)
        if is_seen.any():
            total = _count(part, np.ones_like(is_seen))
            log.info(
                f"left {overlaps[key]:,} of the {total:,} samples of --{key} out of its score, "
                "as they are in the training data too; --split random scores them all"
            )
            left[key] = replace(left[key], subset=np.flatnonzero(~is_seen))
    return replace(train, overlaps=overlaps), left


def with_own_copies(data: Dataset) -> Dataset:
    """Return the data with its copies in groups, which folds and error bars respect."""
    return _with_copies_together(data, search_in(data).numbers(), MIN_GROUPS)


def _seen(search: Search, train: Dataset, part: Dataset) -> np.ndarray:
    """Return whether the training data has each of a part's samples.

    A class whose photos are all alike, such as an empty belt, is a scene: only equal ones count.
    """
    is_seen = search.has(part)
    if not train.files or train.preprocessing.table or train.groups is not None:
        return is_seen
    if "y" in part.arrays and "y" not in train.arrays:
        # A detector has learnt no defect. Those that look like a good photo are its hardest.
        return is_seen & (np.asarray(part.arrays["y"]) == 0)
    ours, theirs = (data.any_splitter().classes for data in (train, part))
    if ours is None or theirs is None or np.isin(theirs, theirs[~is_seen]).all():
        return is_seen
    scenes = ours[_fills_class(search.numbers(), ours, None)]
    return np.where(np.isin(theirs, scenes), ExactCopies(train).has(part), is_seen)


def overlap_facts(train: Dataset) -> dict[str, int]:
    """Return for a run's result how many samples of --val and --test were left out of a score."""
    return {f"{key}_overlap": count for key, count in train.overlaps.items()}


def _count(data: Dataset, chosen: np.ndarray) -> int:
    """Return how many samples a mask has, where all patches of a photo count as one."""
    return int(chosen.sum()) if data.groups is None else len(np.unique(data.groups[chosen]))


def _with_copies_together(data: Dataset, copies: np.ndarray, fewest: int) -> Dataset:
    """Return the data with a splitter that keeps copies together, or as it is if it has none."""
    total = _count(data, np.ones(data.stored, bool))
    repeats = total - (int(copies.max()) + 1)
    if not repeats:
        return data
    splitter = data.any_splitter()._replace(copies=copies)
    what = "photos are near copies" if data.files else "samples are copies"
    found = f"{repeats:,} of the {total:,} {what} of others"
    given = np.arange(data.stored) if splitter.groups is None else splitter.groups
    # A class that is mostly one group could not be both learnt and scored.
    is_loose = _fills_class(copies, splitter.classes, data.groups)
    groups = _joined(given, np.where(is_loose, data.stored + np.arange(data.stored), copies))
    classes = 0 if splitter.classes is None else len(np.unique(splitter.classes))
    if groups.max() + 1 < max(fewest, classes + 1) or is_loose.all():
        kept = "random samples" if splitter.groups is None else splitter.reason
        reason = f"{kept}: {found}, but too few differ to keep them together, which may flatter"
        return replace(data, splitter=splitter._replace(reason=reason))
    if splitter.column:
        reason = f"{splitter.reason}; {found}, and stay with them"
    else:
        reason = f"{'photos' if data.files else 'samples'} with all their copies, as {found}"
    if is_loose.any():
        reason += f"; but {_count(data, is_loose):,} are split, as they are most of their class"
    kind = splitter.kind if splitter.column else "copies"
    splitter = splitter._replace(groups=groups, kind=kind, reason=reason, evens_classes=True)
    return replace(data, splitter=splitter)


def _fills_class(
    copies: np.ndarray, classes: np.ndarray | None, owners: np.ndarray | None
) -> np.ndarray:
    """Return whether each sample's copies are most of its class, and more than a short burst.

    `owners` gives the photo of each sample, if those are patches.
    """
    if classes is None:
        return np.zeros(len(copies), bool)
    photos = np.arange(len(copies)) if owners is None else owners
    _, firsts, places = np.unique(photos, return_index=True, return_inverse=True)
    keys = classes[firsts].astype(np.int64) * len(copies) + copies[firsts]
    _, sets, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    totals = np.bincount(classes[firsts])[classes[firsts]]
    fills = (sizes[sets] > MAX_CLASS_SHARE * totals) & (sizes[sets] > SHORT_BURST)
    return np.isin(copies, copies[fills[places]])


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return numbers from 0 that samples share if a chain of either numbering connects them."""
    numbers = np.arange(len(first))
    while True:
        before = numbers
        for groups in (first, second):
            least = np.full(groups.max() + 1, len(numbers))
            np.minimum.at(least, groups, numbers)
            numbers = least[groups]
        numbers = numbers[numbers]
        if (numbers == before).all():
            return np.unique(numbers, return_inverse=True)[1]
