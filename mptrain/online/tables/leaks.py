"""Finds the columns that would flatter a model, or only fill its table.

These are the rules of `train`, less those that the first rows of a long log cannot decide: there a
user may come only once, and a rare class hardly at all.
"""

import numpy as np

from mptrain.data.tables.raw import Texts
from mptrain.data.tables.screening import exclusion
from mptrain.data.tables.screening.copies import MIN_ROWS, is_copy
from mptrain.online.tables.sample import Sample
from mptrain.runtime.patterns import deferred

# With fewer rows outside the commonest class, a column can follow the target by chance.
MIN_RARE_ROWS = 5
# So many pairs of rows with one identifier must be expected to differ in their targets.
MIN_DIFFERING_PAIRS = 10
ROW_NAME = deferred(
    r"(?i)((row|line|record|event|log|request|impression|click|transaction)[\W_]?)?"
    r"((uu|gu)?id|key|index|idx|no\.?|nr|#)"
)


def telling(target: exclusion.Target) -> exclusion.Target | None:
    """Return the target, if it varies enough to judge columns by."""
    sizes = np.unique(target.values, return_counts=True)[1]
    return target if sizes.sum() - sizes.max(initial=0) >= MIN_RARE_ROWS else None


def reason_to_leave_out(
    name: str,
    values: np.ndarray,
    texts: Texts | None,
    target: exclusion.Target | None,
    sample: Sample,
) -> str | None:
    """Return why a column is left out, if it is. With `texts`, the values are their codes."""
    is_whole = sample.table.is_whole
    if is_whole and exclusion.is_constant(values):
        return exclusion.CONSTANT
    known = values[~np.isnan(values)]
    repeats = len(known) - len(np.unique(known))
    if texts:
        reason = exclusion.reason_for_texts(name, texts, target)
    else:
        reason = exclusion.reason_for_numbers(name, values, target, alone=False)
    counts = not texts and len(known) >= MIN_ROWS and exclusion.counts_rows(known)
    if reason == exclusion.IDENTIFIER or counts:
        names_rows = not repeats and (is_whole or counts or ROW_NAME.fullmatch(name))
        reason = exclusion.IDENTIFIER if names_rows else None
    if sample.is_sorted and not (reason or texts) and len(known) >= MIN_ROWS and _rises(known):
        reason = exclusion.ORDER_LEAK
    if reason == exclusion.GROUP_LEAK and target:
        is_sure = repeats * exclusion.chance_to_differ(target.values) >= MIN_DIFFERING_PAIRS
        reason = reason if is_sure else None
    if not reason and target and len(known) and _copies(values, bool(texts), target):
        return exclusion.COPY
    return reason


def _rises(values: np.ndarray) -> bool:
    """Return whether they are whole numbers that rise from each row to the next."""
    return bool((np.diff(values) > 0).all() and not (values % 1).any())


def _copies(values: np.ndarray, is_category: bool, target: exclusion.Target) -> bool:
    """Return whether it is the target, or is only filled for one class, as a click's time is."""
    if is_copy(values, is_category, target):
        return True
    if not target.is_classes or target.values.max() > 1:
        return False
    is_empty = np.isnan(values) if is_category else np.isnan(values) | (values == 0)
    agreeing = np.count_nonzero(is_empty == target.values)
    return len(values) >= MIN_ROWS and agreeing in (0, len(values))
