"""Holds the columns of new rows against a model's profiles."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mptrain.data.tables.columns import Column
from mptrain.data.tables.drift.evidence import MAX_SAMPLED_ROWS, MIN_ROWS, NEARLY_ALL, Drift, Sample
from mptrain.data.tables.drift.numbers import number_drift
from mptrain.data.tables.drift.profile import Profile, ratios_of
from mptrain.data.tables.drift.sampling import sampled_rows
from mptrain.data.tables.drift.units import unit_drift
from mptrain.data.tables.parsing.dates import MONTHS
from mptrain.data.tables.raw import listed
from mptrain.errors import InputError

# Zeros, missing cells or unlisted categories in more of the training rows than this are ordinary.
RARE = 0.1
MINORITY = 0.5
# Up to so many new categories may fill a file, as a few new shops would.
FEW_CATEGORIES = 5
EXAMPLES = 3
DIGITS = re.compile(r"\d+")


class NewColumn(NamedTuple):
    """A model's column as new rows have it."""

    column: Column
    values: np.ndarray
    unit: str | None = None  # The currency or percent sign of its numbers.
    unseen: Sequence[str] = ()  # The different texts that are none of its categories.


def check_drift(columns: Sequence[NewColumn], where: str) -> None:
    """Refuses the rows if a column's unit has changed, or one that matters has drifted."""
    others = {new.column.name: new for new in columns}
    drifts = {}
    for new in columns:
        drift = unit_drift(new.column, new.unit, new.values)
        if not drift and new.column.profile and new.column.profile.matters:
            drift = column_drift(new, others)
        if drift:
            drifts[new.column.name] = drift
    if not drifts:
        return
    name, *rest = sorted(drifts, key=lambda name: -drifts[name].share)
    more = f" (also changed: {listed(rest)})" if rest else ""
    raise InputError(
        f"column {name!r} of {where} {drifts[name].now}, but in training it {drifts[name].then}"
        f"{more}: write it as in training, or give --allow-drift"
    )


def column_drift(new: NewColumn, others: Mapping[str, NewColumn]) -> Drift | None:
    """How a column has left its training distribution, or None if it has not plainly done so.

    `others` are the columns of the same rows, by name. With them, more breaks can be told.
    """
    profile = new.column.profile
    if not profile or len(new.values) < MIN_ROWS:
        return None
    sample = Sample.of(new.values)
    is_missing = sample.values == "" if new.values.dtype == object else np.isnan(sample.values)
    if drift := _filled_with("empty", is_missing, profile.missing, profile, sample):
        return drift
    if new.column.kind == "category" and not new.column.hashed:  # Hashed cells name people.
        return _category_drift(new, profile, sample.where(~is_missing))
    if new.column.kind != "number":
        return None
    partner = others.get(profile.partner or "")
    partners = (
        Sample.of(partner.values).values if partner and partner.column.kind == "number" else None
    )
    drift = _zero_drift(profile, sample, is_missing, partners)
    return drift or number_drift(profile, sample, (own.column for own in others.values()), partners)


def _zero_drift(
    profile: Profile, sample: Sample, is_missing: np.ndarray, partners: np.ndarray | None
) -> Drift | None:
    """The drift of a column of zeros, if they were rare, or rare where its partner is not 0."""
    is_zero = sample.values[~is_missing] == 0
    if not sample.crowds(is_zero, NEARLY_ALL, 0):
        return None
    # A flag may well be 0 throughout, but a measure that mostly was not has been lost.
    is_measure = len(set(profile.quantiles)) > 2
    rare = MINORITY if is_measure and is_zero.all() else RARE
    drift = _filled_with("0", is_zero, profile.zeros, profile, sample, rare)
    if drift or partners is None or not profile.ratios:
        return drift
    ratios = ratios_of(sample.values, partners)
    is_zero = ratios[ratios >= 0] == 0
    was_rare = profile.ratios.zeros <= RARE * (profile.ratios.rows - profile.ratios.missing)
    if not (was_rare and sample.crowds(is_zero, NEARLY_ALL, profile.ratios.zeros)):
        return None
    then = f"was seldom 0 unless {profile.partner!r} was{_extent(profile)}"
    return Drift(float(is_zero.mean()), "is 0 in almost all rows", then)


def _extent(profile: Profile) -> str:
    return ", and ran from {:g} to {:g}".format(*profile.bounds) if profile.quantiles else ""


def _filled_with(
    filler: str,
    is_filler: np.ndarray,
    trained_rows: int,
    profile: Profile,
    sample: Sample,
    rare: float = RARE,
) -> Drift | None:
    """The drift of a column that holds almost nothing but what was rare in training."""
    trained_share = trained_rows / profile.rows
    if trained_share > rare or not sample.crowds(is_filler, NEARLY_ALL, trained_rows):
        return None
    share = float(is_filler.mean())
    then = f"was {filler} in {100 * trained_share:.2g}%{_extent(profile)}"
    return Drift(share, f"is {filler} in {share:.0%} of the rows", then)


def _category_drift(new: NewColumn, profile: Profile, sample: Sample) -> Drift | None:
    """The drift of a column in which unseen categories have taken the place of known ones."""
    known = new.column.categories
    is_unseen = sample.values < 0
    if profile.unlisted > RARE * profile.rows or not sample.crowds(
        is_unseen, 1 / 3, profile.unlisted
    ):
        return None
    share = float(is_unseen.mean())
    absent = len(known) - len(set(sample.values[~is_unseen].tolist()))
    replaced = min(absent, len(new.unseen))
    is_recoded = 2 * replaced >= len(known) or (share >= NEARLY_ALL and replaced > FEW_CATEGORIES)
    if (
        not is_recoded
        or _are_later_serials(new.unseen, known)
        or _are_other_months(new.unseen, known)
    ):
        return None
    now = (
        f"has unseen categories in {share:.0%} of the rows, such as {listed(new.unseen[:EXAMPLES])}"
    )
    more = " and others" if known[EXAMPLES:] else ""
    return Drift(share, now, f"had {listed(known[:EXAMPLES])}{more}")


def _are_later_serials(unseen: Sequence[str], known: Sequence[str]) -> bool:
    """Whether most differ from a known category only in their digits, as new ids or batches do."""
    patterns = {DIGITS.sub("0", text) for text in known}
    some = [unseen[place] for place in sampled_rows(len(unseen), MAX_SAMPLED_ROWS).tolist()]
    return 2 * sum(DIGITS.sub("0", text) in patterns for text in some) > len(some)


def _are_other_months(unseen: Sequence[str], known: Sequence[str]) -> bool:
    """Whether all are names of months, and no month is in both."""
    new = {text[:3].lower() for text in unseen}
    old = {text[:3].lower() for text in known}
    return new | old <= {month[:3] for month in MONTHS} and not new & old
