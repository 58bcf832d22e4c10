"""Decides which columns are left out, because they name or count rows and do not describe them.

Such a column can give the target away in validation, and is of no use on new rows.
"""

from typing import NamedTuple

import numpy as np

from mptrain.data.tables.raw import Texts
from mptrain.errors import InputError
from mptrain.runtime.patterns import deferred

MIN_IDENTIFIERS = 10
# Fewer different whole numbers than this may fill their range by chance.
MIN_COUNTED_ROWS = 30
# A counter stays one if rows were dropped: down to one number in so many.
MAX_COUNTER_GAP = 20
# The target follows a column if it changes along it at most this often, as a share of chance.
MAX_CHANGES = 0.1
YEARS = (1800, 2100)

STORED_INDEX = deferred(r"__index_level_\d+__|__null_dask_index__|(?i:row[._ ]?names?)")
ID_NAME = deferred(r"(?i:(.*[\W_])?(uu)?id|key|index|idx|row|no\.?|nr|#|unnamed.*)|.*[a-z]I[dD]")
# Names that may as well be a count's, so that they are a reason only together with a leak.
ENTITY_NAME = deferred(
    r"(?i)id[\W_].*|.*[\W_](no\.?|nr|nbr|num|number|key|#)|(patient|subject|participant|person"
    r"|customer|client|user|account|member|student|case|sample|session|record)[\W_]?"
    r"(id|no|nr|num|number|code|name|#)?"
)
# Whole numbers under these names are labels without an order.
LABEL_NAME = deferred(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")
SERIAL = deferred(r"[^\d\s]{0,12}\d{2,}")

IDENTIFIER = "looks like an identifier (--keep keeps it)"
INDEX = "is a stored row index (--keep keeps it)"
ORDER_LEAK = "counts rows that are sorted by the target, which gives it away (--keep keeps it)"
GROUP_LEAK = "names groups of rows with one target, which gives it away (--keep keeps it)"
COPY = "is a copy of the target, which gives it away (--keep keeps it)"
CONSTANT = "is the same in all training rows"
UNNAMED = "has no name"


class Target(NamedTuple):
    values: np.ndarray  # Numbers to regress on, or class numbers.
    is_classes: bool


def reason_for_texts(name: str, texts: Texts, target: Target | None) -> str | None:
    """Why a column of categories is left out, if it is. `texts` has a code for each target."""
    if STORED_INDEX.fullmatch(name):
        return INDEX
    filled = texts.filled
    codes = texts.codes[filled]
    count = np.count_nonzero(np.bincount(codes))
    named = ID_NAME.fullmatch(name)
    if 2 * count > len(codes) and (named or count >= MIN_IDENTIFIERS):
        return IDENTIFIER
    serial = all(SERIAL.fullmatch(text) for text in texts.distinct if text)
    suspect = named or ENTITY_NAME.fullmatch(name) or (serial and count >= MIN_COUNTED_ROWS)
    if target and suspect and groups_share_target(codes, target.values[filled]):
        return GROUP_LEAK
    return None


def reason_for_numbers(
    name: str, values: np.ndarray, target: Target | None, alone: bool
) -> str | None:
    """Why a column of numbers is left out, if it is. It is `alone` if there is no other input."""
    if STORED_INDEX.fullmatch(name):
        return INDEX
    if (values[:100] % 1 > 0).any():
        return None
    known = ~np.isnan(values)
    values = values[known]
    if not len(values) or (values != np.floor(values)).any():
        return None
    target = target and Target(target.values[known], target.is_classes)
    counting = 0 <= values[0] <= 3 and counts_rows(values)
    if counting and not alone and len(values) >= MIN_IDENTIFIERS:
        return IDENTIFIER
    named = ID_NAME.fullmatch(name)
    if named and 2 * len(np.unique(values)) > len(values):
        return IDENTIFIER
    if target and not alone and _is_counter(values) and _sorted_by(values, target):
        return ORDER_LEAK
    suspect = named or ENTITY_NAME.fullmatch(name)
    if target and suspect and groups_share_target(values, target.values):
        return GROUP_LEAK
    return None


def refuse_group_counter(name: str, values: np.ndarray, target: Target) -> None:
    """Refuses numbers that could as well count groups as be a quantity that decides the target."""
    if (values[:100] % 1 > 0).any():
        return
    known = ~np.isnan(values)
    if _counts_groups(values[known], Target(target.values[known], target.is_classes)):
        raise InputError(
            f"{name!r} may number groups of rows with one target, which would give it away: "
            "name it in --drop or --keep"
        )


def are_labels(name: str, values: np.ndarray) -> bool:
    """Whether the numbers are categories, as those of a `store_id` are."""
    return bool(LABEL_NAME.fullmatch(name)) and not (values % 1 > 0).any()


def is_constant(values: np.ndarray) -> bool:
    """Whether all rows have one value, of which a missing cell is one."""
    return bool((values == values[0]).all() or np.isnan(values).all())


def counts_rows(values: np.ndarray) -> bool:
    """Whether they rise, mostly by one: rows without a target are not among them."""
    steps = np.diff(values)
    return bool((steps > 0).all() and 2 * (steps == 1).sum() > len(steps))


def _is_counter(values: np.ndarray) -> bool:
    """Whether they are all different, and closer together than measurements would be."""
    count = len(values)
    lowest = values.min()
    highest = values.max()
    span = highest - lowest + 1
    if count < MIN_COUNTED_ROWS or span < count or (lowest >= YEARS[0] and highest <= YEARS[1]):
        return False
    steps = np.diff(np.sort(values))
    if steps.min() == 0:
        return False
    # Drawn at random from that span, so many pairs would be equal.
    expected_ties = count**2 / (2 * span)
    return bool(span <= MAX_COUNTER_GAP * count and expected_ties >= 5)


def _sorted_by(values: np.ndarray, target: Target) -> bool:
    steps = np.diff(target.values[np.argsort(values)])
    if target.is_classes:
        changes = np.count_nonzero(steps)
        in_blocks = changes < len(np.unique(target.values)) <= len(values) / 5
        seldom = changes / len(steps) <= MAX_CHANGES * chance_to_differ(target.values)
        return bool(in_blocks or seldom)
    return bool((steps >= 0).all() or (steps <= 0).all())


def groups_share_target(groups: np.ndarray, targets: np.ndarray) -> bool:
    """Whether two rows of one group seldom differ in their target, in whatever order they come."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    neighbours = len(groups) - len(sizes)
    if min(neighbours, len(sizes)) < MIN_IDENTIFIERS:
        return False
    target = np.unique(targets, return_inverse=True)[1]
    cells, counts = np.unique(target * len(sizes) + group, return_counts=True)
    # So many neighbours would be alike on average, if each group's rows were shuffled.
    alike = (counts * (counts - 1) / sizes[cells % len(sizes)]).sum()
    return bool(1 - alike / neighbours <= MAX_CHANGES * chance_to_differ(targets))


def _counts_groups(values: np.ndarray, target: Target) -> bool:
    """Whether they rise by one from each run of rows to the next, and a run has one target."""
    steps = np.diff(values)
    rises = np.count_nonzero(steps)
    if rises < MIN_COUNTED_ROWS or not ((steps == 0) | (steps == 1)).all():
        return False
    return groups_share_target(values, target.values)


def chance_to_differ(targets: np.ndarray) -> float:
    shares = np.unique(targets, return_counts=True)[1] / len(targets)
    return 1 - float(np.square(shares).sum())
