"""Reads the column that is to be predicted."""

import logging
import re
from typing import NamedTuple

import numpy as np

from mptrain.data import samples
from mptrain.data.preprocessing import Label, Task
from mptrain.data.tables import dates, spelling
from mptrain.data.tables.categories import merged_texts, places_among
from mptrain.data.tables.cells import Cells, Form
from mptrain.data.tables.columns import Spelling
from mptrain.data.tables.forms import form_of
from mptrain.data.tables.raw import listed
from mptrain.errors import InputError

# A target of whole numbers is one of classes if it has no more different values than this.
MAX_NUMBERED_CLASSES = 20
WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.0*)?", re.ASCII)

log = logging.getLogger("mptrain")


class Targets(NamedTuple):
    rows: np.ndarray  # Those that have a target.
    values: np.ndarray  # For each of them, a float64 to regress on or an int32 class number.
    classes: tuple[Label, ...] | None = None
    spelling: Spelling | None = None


def learn_targets(cells: Cells, index: int, task: Task | None, exact: bool) -> Targets:
    """`exact` says that --categorical names the column."""
    name = cells.raw_table.names[index]
    if task == "autoencode":
        raise InputError("--task autoencode has no --target: --drop leaves a column out")
    if exact and not task:
        task = "classify"
    form: Form | None = None
    if task == "regress":
        is_time = dates.seconds(_first_text(cells, index), "h:mm") is not None
        form = "time" if is_time else "number"
    elif not task:
        form = form_of(cells, index, "give --task classify", "--task regress overrides it")
    if form == "date":
        raise InputError(
            f"the target {name!r} holds dates: make it a number, such as of days, "
            "or give --task classify"
        )
    if form is None:
        return _texts_as_classes(cells, index, task, exact)

    values, written = cells.values(index, form)
    rows = known_rows(cells, index, ~np.isnan(values))
    values = values[rows]
    distinct = np.unique(values)
    if len(distinct) < 2:
        raise InputError(f"the target {name!r} is the same in every row")
    few = len(distinct) <= max(2, min(MAX_NUMBERED_CLASSES, len(rows) // 5))
    whole = form == "number" and not (distinct % 1).any() and abs(distinct).max() < 2**53
    if task or not (whole and few):
        return Targets(rows, values, spelling=written)
    log.info(
        f"{name!r} has {len(distinct)} whole values, taken as classes; --task regress overrides it"
    )
    numbers = np.searchsorted(distinct, values).astype(np.int32)
    return Targets(rows, numbers, tuple(map(int, distinct)), written)


def _first_text(cells: Cells, index: int) -> str:
    return "" if cells.plain(index) else next(filter(None, cells.texts(index).distinct), "")


def _texts_as_classes(cells: Cells, index: int, task: Task | None, exact: bool) -> Targets:
    name = cells.raw_table.names[index]
    texts = merged_texts(cells, index, exact)
    rows = known_rows(cells, index, texts.filled, among_texts=True)
    present = [text for text in texts.distinct if text]
    labels: dict[str, Label] = {text: text for text in present}
    if cells.raw_table.is_boolean(index) and set(map(str.lower, present)) <= {"true", "false"}:
        labels = {text: text.lower() == "true" for text in present}
    elif all(map(WHOLE_NUMBER.fullmatch, present)):
        labels = {text: int(spelling.number(text, ".") or 0) for text in present}
    elif not task and len(texts.distinct) > max(MAX_NUMBERED_CLASSES, len(rows) // 2):
        raise InputError(
            f"the target {name!r} has {len(present):,} different texts in {len(rows):,} rows: "
            "if they are classes, give --task classify"
        )
    classes = tuple(sorted(set(labels.values())))
    samples.classes_of(np.arange(len(classes)), f"the target {name!r}")  # Checks their number.
    numbers = {label: number for number, label in enumerate(classes)}
    by_code = [numbers[labels[text]] if text else -1 for text in texts.distinct]
    return Targets(rows, np.array(by_code, np.int32)[texts.codes[rows]], classes)


def read_classes(
    cells: Cells, index: int, classes: tuple[Label, ...], trained: Spelling | None
) -> Targets:
    """The targets as numbers of a model's `classes`."""
    if type(classes[0]) is int:
        values = cells.values(index, "number", trained).values
        rows = known_rows(cells, index, ~np.isnan(values))
        where = cells.raw_table.where
        numbers = samples.converted({"y": values[rows]}, {"y": classes}, where)["y"]
        return Targets(rows, np.asarray(numbers), classes)
    texts = cells.texts(index)
    places = places_among(texts, [str(label) for label in classes])
    rows = known_rows(cells, index, ~np.isnan(places), among_texts=True)
    if len(unknown := texts.codes[places < 0]):
        raise InputError(
            f"{cells.raw_table.where} has the class {texts.distinct[unknown[0]]!r}, "
            "which the training data lacks"
        )
    return Targets(rows, places[rows].astype(np.int32), classes)


def known_rows(
    cells: Cells, index: int, known: np.ndarray, among_texts: bool = False
) -> np.ndarray:
    name = cells.raw_table.names[index]
    where = cells.raw_table.where
    if not known.any():
        raise InputError(f"the target {name!r} is empty in every row of {where}")
    if gaps := int((~known).sum()):
        message = f"left out {gaps:,} of the {len(known):,} rows of {where}: they have no {name!r}"
        if among_texts and (words := cells.taken_for_missing(index)):
            message += f", or {listed(words)} (--not-missing {words[0]} makes that a class)"
        log.warning(message)
    return np.flatnonzero(known)
