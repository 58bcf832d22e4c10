"""Recognises instance masks, whose values number objects of one kind and are no classes."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mptrain.data.images.mask_coding import GREY, VOID, Mask
from mptrain.data.preprocessing import MaskCoding
from mptrain.errors import InputError

MAX_SIDE = 256  # Masks are thinned out to about this size.
MAX_OBJECTS = 64  # So many of each mask are measured.
MIN_OBJECTS = 3  # Two like things may well be a left and a right one.
# A rule holds if this share of the masks or objects follow it.
NEARLY_ALL = 0.85
# Classes look different: they explain this share of the variance of their colours or sizes.
MIN_EXPLAINED = 0.4
# Classes hardly come in one order up to so many, with each only where all before it are.
MAX_NESTED_CLASSES = 5
MIN_UNIQUE_VALUES = 16


class _Object(NamedTuple):
    value: int
    is_one_piece: bool
    looks: tuple[float, ...]  # The logarithm of its area, then its mean colour.


def object_coding(masks: Iterable[Mask]) -> MaskCoding:
    """Return the coding by which every value but the background's marks an object."""
    void = False
    for mask in masks:
        values = np.unique(mask.values)
        if len(values) > 2 and values[-1] == VOID and values[-2] < VOID - 1:
            void = True
    return MaskCoding("grey", (0, 255), (0, 255 * GREY), void, objects=True)


def number_objects(samples: Iterable[tuple[np.ndarray, Mask]], where: object) -> bool:
    """Return whether masks number their objects. Each comes with its photo, at any size."""
    objects: list[_Object] = []
    value_sets = []
    for photo, mask in samples:
        values = [value for value in np.unique(mask.values).tolist() if value]
        if values[-1:] == [VOID] and VOID - 1 not in values:
            values.pop()
        if mask.lossy:
            return False
        if values:
            value_sets.append(values)
            objects += _measure(photo, mask.values, values[:MAX_OBJECTS])
    counts = {len(values) for values in value_sets}
    if max(counts, default=0) < MIN_OBJECTS or not _nearly_all(o.is_one_piece for o in objects):
        return False
    masks_of = Counter(value for values in value_sets for value in values)
    if len(masks_of) >= MIN_UNIQUE_VALUES and _nearly_all(n == 1 for n in masks_of.values()):
        return True  # Numbered through the whole set, or coloured at random.
    # Tools count from 1, or hand out the same colours or grey levels in the same order.
    order = sorted(masks_of, key=lambda value: (-masks_of[value], value))
    if not _nearly_all(set(values) == set(order[: len(values)]) for values in value_sets):
        return False
    if len(counts) > 2 and max(counts) > MAX_NESTED_CLASSES:
        return True
    if _look_different(objects):
        return False
    if len(counts) > 2:
        return True
    raise InputError(
        f"each mask in {where} has one like object for each of its values, which may number the "
        "objects (instances) or name classes: give --mask-values objects or --mask-values classes"
    )


def _nearly_all(facts: Iterable[bool]) -> bool:
    found = list(facts)
    return sum(found) >= NEARLY_ALL * len(found)


def _measure(photo: np.ndarray, mask: np.ndarray, values: list[int]) -> list[_Object]:
    step = max(1, max(mask.shape) // MAX_SIDE)
    small = mask[::step, ::step]
    rows = np.arange(0, mask.shape[0], step) * photo.shape[0] // mask.shape[0]
    columns = np.arange(0, mask.shape[1], step) * photo.shape[1] // mask.shape[1]
    colours = photo[rows][:, columns]
    objects = []
    for value in values:
        inside = small == value
        if area := int(inside.sum()):
            looks = (np.log(area / inside.size), *colours[inside].mean(0))
            objects.append(_Object(value, _largest_piece(inside) >= NEARLY_ALL * area, looks))
    return objects


def _largest_piece(inside: np.ndarray) -> int:
    """Return the pixels of the largest connected piece, by joining runs that touch."""
    changes = np.diff(inside, axis=1, prepend=False, append=False)
    rows, columns = np.nonzero(changes)
    runs = list(zip(rows[::2].tolist(), columns[::2].tolist(), columns[1::2].tolist(), strict=True))
    parents = list(range(len(runs)))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    first_above = 0
    for run, (row, start, end) in enumerate(runs):
        while (runs[first_above][0], runs[first_above][2]) < (row - 1, start):
            first_above += 1
        for above in range(first_above, run):
            if runs[above][:2] > (row - 1, end):
                break
            parents[root(above)] = root(run)
    sizes: Counter[int] = Counter()
    for run, (_, start, end) in enumerate(runs):
        sizes[root(run)] += end - start
    return max(sizes.values())


def _look_different(objects: list[_Object]) -> bool:
    """Return whether an object's value tells much of its size or of its colour."""
    looks = np.array([each.looks for each in objects])
    _, groups = np.unique([each.value for each in objects], return_inverse=True)
    kinds = groups.max() + 1
    if len(objects) <= kinds:
        return True  # A single mask shows nothing to the contrary.
    means = np.array([looks[groups == group].mean(0) for group in range(kinds)])
    within = np.square(looks - means[groups]).sum(0) / (len(objects) - kinds)
    total = looks.var(0, ddof=1)
    return bool((within < (1 - MIN_EXPLAINED) * total - 1e-9).any())
