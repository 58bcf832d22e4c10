"""Keeps the samples that an earlier model has learnt out of a warm start's scores."""

import logging
from dataclasses import replace

import numpy as np

from mptrain.data.dataset import Dataset
from mptrain.data.learnt import NEW, NO_MEMBER, UNKNOWN, UNRECORDED, Learnt
from mptrain.data.splits import Splitter
from mptrain.settings.groups import DataSettings
from mptrain.training.inputs import Inputs
from mptrain.training.warm_start.record import Hashes, folds_of, hashed_columns, hashes_of

# Fewer new samples than this are only learnt, since a score on them would say nothing.
MIN_SCORED = 10
# Data has few values if this share of its samples repeat another by chance.
MIN_COINCIDING = 0.05

log = logging.getLogger("mptrain")


def without_learnt(inputs: Inputs, settings: DataSettings, earlier: Learnt) -> Inputs:
    """The inputs, with only such samples left to score as the earlier model has not learnt."""
    if earlier.columns and earlier.columns != hashed_columns(inputs.train, earlier):
        earlier = UNKNOWN  # A column that its hashes cover has gone.
    train = replace(inputs.train, earlier=earlier)
    hashes = hashes_of(train, settings.data)
    splitter = train.any_splitter()
    may_coincide = splitter.copies is None and settings.split != "random"
    members = np.full(train.stored, NO_MEMBER)
    has_few_values = False
    if hashes:
        has_few_values = may_coincide and (hashes.plain != hashes.by_turn).mean() > MIN_COINCIDING
        members = _members(earlier, hashes, has_few_values)
    if not earlier.is_complete:
        members[:] = NO_MEMBER
    train.splitter = _marked(train, splitter, members)
    given = [
        part if part is None or has_few_values else _new_samples(part, key, settings, earlier)
        for key, part in (("val", inputs.val), ("test", inputs.test))
    ]
    return Inputs(train, *given)


def report_no_score(train: Dataset, is_split: bool) -> None:
    """Says why a warm start that would be validated is not, if so, and what to give."""
    table = train.preprocessing.table
    is_bagged = bool(table and table.bagged)
    splitter = train.any_splitter()
    barred = splitter.spent if is_bagged and splitter.times is None else splitter.learnt
    is_scored = train.earlier and (barred is None or not barred.all())
    if is_scored or not (is_split or is_bagged):
        return
    cause = "the model of --init-from has learnt nearly all of these samples"
    cause += "" if splitter.times is None else ", or later ones"
    if not (train.earlier and train.earlier.is_complete):
        cause = "it is not known which of these samples the model of --init-from has learnt"
    log.warning(f"there is no validation score, as {cause}: give --val with new samples")


def _members(earlier: Learnt, hashes: Hashes, has_few_values: bool) -> np.ndarray:
    """For each sample, the member that has not learnt it, or else NO_MEMBER, NEW or UNRECORDED."""
    members = earlier.members_of(hashes.by_turn)
    if not has_few_values:
        members = np.where(members < 0, earlier.members_of(hashes.plain), members)
    return _settled(members)


def _settled(members: np.ndarray) -> np.ndarray:
    """Where none of the samples that the record could hold is in it, the others are new too."""
    return members if (members >= 0).any() else np.full_like(members, NEW)


def _marked(train: Dataset, splitter: Splitter, members: np.ndarray) -> Splitter:
    """The splitter with its masks. A bagged table's rows are put in their earlier folds."""
    groups = np.arange(len(members)) if splitter.groups is None else splitter.groups
    # A group follows its known samples, and one of which none is known may have unrecorded ones.
    lowest = np.full(groups.max() + 1, NO_MEMBER)
    highest = np.full(groups.max() + 1, NEW)
    np.minimum.at(lowest, groups[members >= 0], members[members >= 0])
    np.maximum.at(highest, groups, members)
    of_group = np.where((lowest == highest) | (highest == NEW), highest, NO_MEMBER)
    is_in_doubt = np.bincount(groups, members == UNRECORDED) > 0
    of_group[is_in_doubt & (of_group == NEW)] = NO_MEMBER
    followed = of_group[groups]
    learnt = followed != NEW
    if not learnt.any():
        return splitter
    if splitter.times is not None:
        learnt = splitter.times <= splitter.times[learnt].max()
    learnt |= (~learnt).sum() < MIN_SCORED
    note = f"only among the {(~learnt).sum():,} that are new to the model of --init-from"
    table = train.preprocessing.table
    if not (table and table.bagged):
        return splitter._replace(learnt=learnt, reason=f"{splitter.reason}; {note}")
    own = np.where((members >= 0) & (members != NO_MEMBER), members, followed)
    _refold(train, own, (own >= 0) & (own != NO_MEMBER))
    spent = followed == NO_MEMBER
    spent |= (~spent).sum() < MIN_SCORED
    if splitter.times is None:
        note = "each by a member that has not learnt it, here or in the model of --init-from"
        note += f", which leaves {(~spent).sum():,}" if spent.any() else ""
    return splitter._replace(learnt=learnt, spent=spent, reason=f"{splitter.reason}; {note}")


def _refold(train: Dataset, folds: np.ndarray, chosen: np.ndarray) -> None:
    """Changes the chosen rows' folds in place: nothing else has the data yet."""
    features = train.arrays["x"]
    if isinstance(features, np.ndarray):
        features.flags.writeable = True
    folds_of(train)[chosen] = folds[chosen]
    if isinstance(features, np.ndarray):
        features.flags.writeable = False


def _new_samples(
    part: Dataset, key: str, settings: DataSettings, earlier: Learnt
) -> Dataset | None:
    """The samples of --val or --test that the record does not have, or None if none is left."""
    hashes = hashes_of(part, getattr(settings, key)) if earlier.hashes else None
    if hashes is None:
        return part
    ids = part.ids(np.arange(len(part)))
    is_new = _settled(earlier.members_of(hashes.plain[ids])) == NEW
    if is_new.all():
        return part
    if not is_new.any():
        log.warning(f"there is no --{key} score: the model of --init-from has learnt its samples")
        return None
    log.info(
        f"left {(~is_new).sum():,} of the {len(ids):,} samples of --{key} out of its score, "
        "as the model of --init-from has learnt them"
    )
    return replace(part, subset=ids[is_new])
