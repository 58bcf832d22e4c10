"""Chooses the samples that a run is validated on."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.data.splits import table_share
from mptrain.errors import InputError
from mptrain.inference.scored import Scored
from mptrain.inference.summary import Optimism
from mptrain.net.model import Model
from mptrain.settings.groups import DataSettings
from mptrain.training.inputs import Inputs, listed_classes

# A bagged model is validated on its own rows, up to so many.
MAX_OUT_OF_FOLD_ROWS = 2**15
# Fewer photos than this have none to spare.
MIN_SPLIT_PHOTOS = 10
# A tenth of the photos is held out: more of a few, to reach the first count, and at most the last.
WANTED_PHOTOS = 50
MAX_HELD_OUT_PHOTOS = 2000

log = logging.getLogger("mptrain")


class Validation(NamedTuple):
    """How a run was scored."""

    # Each model, with samples that it has not learnt. Cross-validation has several.
    parts: list[tuple[Model, Dataset]]
    scored: Scored  # The results on all of those samples.
    optimism: Optimism  # What choices made on them have taken off their scores.


def photo_share(data: Dataset) -> float:
    """The share of a folder's photos that a long run holds out unasked."""
    photos = len(set(data.files or ()))
    spare = photos - len(data.preprocessing.labels.get("y", ()))  # Each class keeps one.
    if photos < MIN_SPLIT_PHOTOS or spare < photos / 2:
        return 0.0
    usual = min(0.2, max(0.1, WANTED_PHOTOS / photos))
    return round(min(usual, MAX_HELD_OUT_PHOTOS / photos), 4)


def plain_share(data: Dataset) -> float:
    """The share that any network holds out unasked, which is none unless the data is a table."""
    table = data.preprocessing.table
    return table_share(data.stored) if table and not table.bagged else 0.0


def out_of_fold(train: Dataset) -> Dataset:
    """Rows that a member has not learnt. If there are none, any: those can only choose a block."""
    ids = train.ids(np.arange(len(train)))
    spent = train.any_splitter().spent
    if spent is not None and not spent[ids].all():
        ids = ids[~spent[ids]]
    return replace(train, subset=ids[spread(len(ids), MAX_OUT_OF_FOLD_ROWS)])


def held_out(inputs: Inputs, settings: DataSettings, default_share: float) -> Inputs:
    """The inputs with validation data, which is split off unless it was given."""
    train, val, test = inputs
    table = train.preprocessing.table
    share = default_share if settings.val_split is None else settings.val_split
    if val is None and table and table.bagged:
        spent = train.any_splitter().spent
        val = out_of_fold(train) if spent is None or not spent.all() else None
    elif val is None and share:
        rest, held = train.split(share, settings.split_seed)
        if len(held):  # A warm start may have nothing to hold out.
            train, val = rest, held
    return Inputs(train, val, test)


def report_absent_classes(train: Dataset, val: Dataset) -> None:
    absent = np.flatnonzero(val.class_sizes() == 0)
    if len(absent):
        classes = train.preprocessing.labels["y"]
        names = listed_classes([classes[n] for n in absent], train.class_sizes()[absent])
        log.warning(
            f"the validation data has no sample of {names}, so its figures say nothing of "
            f"{'that class' if len(absent) == 1 else 'those classes'}: "
            "give a larger --val-split, or a --val that has some"
        )


def check_rankable(metric: str, val: Dataset | None) -> None:
    if val is None or "y" not in val.preprocessing.labels:
        raise InputError(f"--metric {metric} needs a classifier, and --val or --val-split")
    if np.count_nonzero(val.class_sizes()) < 2:
        raise InputError(f"--metric {metric} needs two classes in the validation data: give more")


def split_facts(inputs: Inputs) -> dict[str, str]:
    """Which kind of split scores the run, and why."""
    if inputs.val is not None and inputs.val.is_separate:
        return {"split": "given", "split_reason": "the samples of --val, as given"}
    splitter = inputs.train.any_splitter()
    return {"split": splitter.kind, "split_reason": splitter.reason}
