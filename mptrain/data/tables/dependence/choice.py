"""Chooses how a table is split, and says why."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.splits import Splitter, table_share
from mptrain.data.tables.dependence.copies import find_copies
from mptrain.data.tables.dependence.evidence import Evidence, groups_of, numbered
from mptrain.data.tables.dependence.groups import MIN_GROUPS, find_grouping, find_key
from mptrain.data.tables.dependence.series import find_series
from mptrain.data.tables.screening import exclusion

# The latest rows cannot be scored if more of them than this are of classes that came only then.
MAX_LATE_CLASSES_SHARE = 0.2
OVERRIDE = "(--split random overrides it)"
NAMES_GROUPS = "names the groups, so it says nothing of new ones (--keep keeps it)"


class Choice(NamedTuple):
    splitter: Splitter
    left_out: dict[int, str]  # The columns that this split makes useless, each with the reason.
    # For the other rows of a long table: the splitter before `with_copies`, and that one's note.
    plain: Splitter
    note: str = ""
    is_told: bool = False  # Whether a flag has chosen it.


def _choice(plain: Splitter, left_out: dict[int, str], note: str = "") -> Choice:
    return Choice(with_copies(plain, note), left_out, plain, note)


def with_copies(plain: Splitter, note: str) -> Splitter:
    """Return the splitter with each row's copies on its side, and the note after its reason."""
    splitter = _at_random(plain) if plain.kind == "random" else _with_copies(plain)
    return splitter._replace(reason=splitter.reason + note)


def as_told(splitter: Splitter) -> Splitter:
    """Return the splitter with the kind and the reason of the flag that it follows."""
    name = splitter.column
    if splitter.times is not None:
        reason = f"the latest rows by {name!r}, as --split-time asks"
        return splitter._replace(kind="time", reason=reason)
    if splitter.groups is not None:
        reason = f"whole groups of {name!r}, as --split-by asks"
        return splitter._replace(kind="groups", reason=reason)
    return splitter._replace(reason="random rows, as --split random asks")


def choose_split(
    told: Splitter, columns: Sequence[Evidence], targets: Sequence[Evidence]
) -> Choice:
    """Return the split that keeps dependent rows together. `told` has what the flags ask for."""
    if not any(column.is_input for column in columns):
        return Choice(told, {}, told)
    copies = find_copies(columns, targets)
    splitter = told._replace(copies=copies, evens_classes=True)
    firsts = slice(None) if copies is None else np.unique(copies, return_index=True)[1]
    distinct = [column.among(firsts) for column in columns]
    left_out = {} if copies is None else _identifiers(distinct)
    if told.column:
        return _choice(as_told(splitter), left_out)._replace(is_told=True)
    distinct = [own._replace(is_input=False) if own.place in left_out else own for own in distinct]
    distinct_targets = [target.among(firsts) for target in targets]
    whole = {column.place: column.values for column in columns}

    grouping = find_grouping(distinct, distinct_targets)
    # Later rows of a group with one target give nothing new to predict.
    if not (grouping and grouping.shares_target) and (
        series := find_series(distinct, distinct_targets)
    ):
        name = series.column.name
        dated = splitter._replace(
            times=np.nan_to_num(whole[series.column.place], nan=-np.inf),
            kind="time",
            column=name,
            reason=f"the latest rows by {name!r}, as {series.sign} {OVERRIDE}",
        )
        if _has_classes_early(dated):
            return _choice(dated, left_out, _key_note(distinct))
    if grouping:
        column = grouping.column
        if not grouping.is_informative:
            left_out[column.place] = (
                exclusion.GROUP_LEAK if grouping.shares_target else NAMES_GROUPS
            )
        shared = "one target" if grouping.shares_target else "nearly the same features"
        grouped = splitter._replace(
            groups=groups_of(whole[column.place]),
            kind="groups",
            column=column.name,
            reason=f"whole groups of {column.name!r}, as the rows of each have {shared} {OVERRIDE}",
        )
        return _choice(grouped, left_out)
    return _choice(splitter, left_out, _key_note(distinct))


def _at_random(splitter: Splitter) -> Splitter:
    copies = splitter.copies
    reason = "random rows, as nothing shows that they depend on each other"
    if copies is not None:
        count = len(copies) - copies.max() - 1
        repeat = "1 row repeats" if count == 1 else f"{count:,} rows repeat"
        reason = f"random rows with their copies, as {repeat} another {OVERRIDE}"
        splitter = splitter._replace(kind="copies", groups=copies)
    return splitter._replace(reason=reason)


def _key_note(columns: Sequence[Evidence]) -> str:
    """Return the end of a reason, which says so if the score is for known shops or users."""
    key = find_key(columns)
    if not key:
        return ""
    return f"; the score is for known values of {key.name!r} (--split-by scores new ones)"


def _identifiers(distinct: Sequence[Evidence]) -> dict[int, str]:
    """Return the categories that would be identifiers if each row were there once."""
    found = {}
    for column in distinct:
        if column.is_input and column.kind == "category":
            known = column.values[~np.isnan(column.values)]
            count = len(np.unique(known))
            if 2 * count > len(known) and count >= exclusion.MIN_IDENTIFIERS:
                found[column.place] = exclusion.IDENTIFIER
    return found if len(found) < sum(column.is_input for column in distinct) else {}


def _has_classes_early(dated: Splitter) -> bool:
    if dated.classes is None:
        return True
    latest = dated.held_out(table_share(len(dated.rows)), 0)
    is_late = ~np.isin(dated.classes[latest], dated.classes[~latest])
    return bool(is_late.mean() <= MAX_LATE_CLASSES_SHARE)


def _with_copies(splitter: Splitter) -> Splitter:
    """Return the splitter of groups or times with each row's copies on its side."""
    copies = splitter.copies
    if copies is None:
        return splitter
    reason = splitter.reason + "; copies of a row stay together"
    if splitter.times is not None:
        # A copy is known from its first time on.
        times = _least_in_set(copies, splitter.times)
        if times.min() == times.max():
            return splitter
        return splitter._replace(groups=copies, times=times, reason=reason)
    assert splitter.groups is not None
    joined = _joined(splitter.groups, copies)
    sizes = np.bincount(joined)
    own = np.bincount(splitter.groups)
    are_enough = len(sizes) >= min(MIN_GROUPS, (len(own) + 3) // 2)
    if are_enough and sizes.max() <= max(len(joined) / 2, 2 * own.max()):
        return splitter._replace(groups=joined, reason=reason)
    return splitter._replace(reason=splitter.reason + "; copies link too many to stay together")


def _joined(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Return the groups, of which those that share a copy are one."""
    roots = np.arange(groups.max() + 1)
    while True:
        own = roots[groups]
        least = _least_in_set(copies, own)
        if np.array_equal(least, own):
            return numbered(own)
        np.minimum.at(roots, own, least)
        while not np.array_equal(roots[roots], roots):
            roots = roots[roots]


def _least_in_set(sets: np.ndarray, values: np.ndarray) -> np.ndarray:
    least = np.full(sets.max() + 1, values.max())
    np.minimum.at(least, sets, values)
    return least[sets]
