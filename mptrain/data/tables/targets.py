"""Reads the column that is to be predicted."""

import functools
import logging
import re
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from mptrain.data import samples
from mptrain.data.preprocessing import Label, ReadOptions, TargetKind
from mptrain.data.tables.categories import merged_texts, places_among
from mptrain.data.tables.columns import Spelling
from mptrain.data.tables.counts import MAX_NUMBERED_CLASSES, are_classes
from mptrain.data.tables.missing_codes import NINES, shown, without_codes
from mptrain.data.tables.parsing import spelling, times
from mptrain.data.tables.parsing.cells import Cells, Form
from mptrain.data.tables.parsing.forms import form_of
from mptrain.data.tables.raw import listed
from mptrain.errors import InputError

# A few targets are wild if they are so many times as large as all others.
WILD_FACTOR = 1000
MAX_WILD_SHARE = 0.002
MIN_ROWS_FOR_WILD = 50
WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.0*)?", re.ASCII)

log = logging.getLogger("mptrain")


class Targets(NamedTuple):
    rows: np.ndarray  # Those that have a target.
    values: np.ndarray  # For each of them, an int32 class number, or float64 to regress on.
    classes: tuple[Label, ...] | None = None
    spellings: tuple[Spelling | None, ...] = (None,)


def learn_targets(cells: Cells, read_options: ReadOptions) -> Targets | None:
    """The targets, in the rows that have all of them."""
    raw_table = cells.raw_table
    indexes = raw_table.find_each(read_options.target, "--target")
    kind = read_options.target_kind
    if not indexes:
        if kind == "none":
            return None
        raise InputError(
            f"--target must name the column to predict: one of {listed(raw_table.names)}"
        )
    if len(indexes) == 1:
        [index] = indexes
        if not kind and index in raw_table.find_all(read_options.numeric, "--numeric"):
            kind = "numbers"
        exact = index in raw_table.find_all(read_options.categorical, "--categorical")
        return _one_target(cells, index, kind, exact)
    for index in indexes:
        name = raw_table.names[index]
        if indexes.count(index) > 1:
            raise InputError(f"--target names {name!r} twice")
        if kind == "classes" or not form_of(cells, index, "leave it out", "--target takes numbers"):
            raise InputError(
                f"several targets must all be numbers, but {name!r} is taken as classes: "
                "train a model for it alone"
            )
    each = [_one_target(cells, index, kind or "numbers", False) for index in indexes]
    rows = functools.reduce(np.intersect1d, [own.rows for own in each])
    if len(rows) < 2:
        raise InputError(f"fewer than two rows of {raw_table.where} have all the targets")
    values = np.stack([own.values[np.searchsorted(own.rows, rows)] for own in each], 1)
    return Targets(rows, values, spellings=tuple(own.spellings[0] for own in each))


def refuse_wild(name: str, values: np.ndarray, real_numbers: Set[float]) -> None:
    """Refuses a target that is mistyped or else outweighs all other rows in a squared error."""
    if len(values) < MIN_ROWS_FOR_WILD:
        return
    sizes = abs(values)
    ordinary = len(values) - max(1, round(MAX_WILD_SHARE * len(values))) - 1
    largest = np.sort(np.partition(sizes, ordinary)[ordinary:])
    jumps = (largest[1:] > WILD_FACTOR * largest[:-1]) & (largest[:-1] > 0)
    if not jumps.any():
        return
    wild = set(values[sizes > largest[jumps.argmax()]].tolist())
    if wild <= real_numbers:
        return
    numbers = ",".join(map(shown, sorted(wild)))
    raise InputError(
        f"the target {name!r} has {shown(max(wild, key=abs))}, over "
        f"{WILD_FACTOR:,} times as large as its other values: give --missing={numbers} if that is "
        f"a mistake, or else --not-missing={numbers}"
    )


def _one_target(cells: Cells, index: int, kind: TargetKind | None, exact: bool) -> Targets:
    """One column's targets. `exact` says that --categorical names the column."""
    name = cells.raw_table.names[index]
    if kind == "none":
        raise InputError("--task autoencode has no --target: --drop leaves a column out")
    if exact and not kind:
        kind = "classes"
    form: Form | None = None
    if kind == "numbers":
        is_time = times.seconds(_first_text(cells, index), "h:mm") is not None
        form = "time" if is_time else "number"
        is_read = is_time or cells.plain(index) or cells.take_measure(index)
        if not is_read and not cells.readings(index, form, sampled=True):
            raise InputError(
                f"the target {name!r} holds text, but --task, --loss or the network's loss layer "
                "asks for numbers: leave that out, to learn its classes"
            )
    elif not kind:
        form = form_of(cells, index, "give --task classify", "--task regress overrides it")
    elif not exact and _has_negative_code(cells, index):
        form = "number"
    if form == "date":
        raise InputError(
            f"the target {name!r} holds dates: make it a number, such as of days, "
            "or give --task classify"
        )
    if form is None:
        return _texts_as_classes(cells, index, kind, exact)

    found = cells.values(index, form)
    if form == "number":
        found = without_codes(cells, index, found, is_target=True)
    values, written = found
    rows = known_rows(cells, index, ~np.isnan(values))
    values = values[rows]
    distinct = np.unique(values)
    if len(distinct) < 2:
        raise InputError(f"the target {name!r} is the same in every row")
    if kind != "classes" and (kind or form != "number" or not are_classes(name, values)):
        refuse_wild(name, values, cells.real_numbers)
        return Targets(rows, values, spellings=(written,))
    samples.classes_of(np.arange(len(distinct)), f"the target {name!r}")  # Checks their number.
    if not kind:
        log.info(
            f"{name!r} has {len(distinct)} whole values, taken as classes; "
            "--task regress overrides it"
        )
    numbers = np.searchsorted(distinct, values).astype(np.int32)
    return Targets(rows, numbers, tuple(map(int, distinct)), (written,))


def _has_negative_code(cells: Cells, index: int) -> bool:
    """Whether a column of class numbers has one such as -999."""
    plain = cells.plain(index)
    if not plain or (plain.values % 1 > 0).any():
        return False
    lowest = np.fmin.reduce(plain.values)
    return bool(lowest < 0 and NINES.fullmatch(shown(lowest)))


def _first_text(cells: Cells, index: int) -> str:
    return "" if cells.plain(index) else next(filter(None, cells.texts(index).distinct), "")


def _texts_as_classes(cells: Cells, index: int, kind: TargetKind | None, exact: bool) -> Targets:
    name = cells.raw_table.names[index]
    texts = merged_texts(cells, index, exact, is_target=True)
    rows = known_rows(cells, index, texts.filled, classes=texts.distinct)
    present = [text for text in texts.distinct if text]
    labels: dict[str, Label] = {text: text for text in present}
    if cells.raw_table.is_boolean(index) and set(map(str.lower, present)) <= {"true", "false"}:
        labels = {text: text.lower() == "true" for text in present}
    elif all(map(WHOLE_NUMBER.fullmatch, present)):
        labels = {text: int(spelling.number(text, ".") or 0) for text in present}
    elif not kind and len(texts.distinct) > max(MAX_NUMBERED_CLASSES, len(rows) // 2):
        raise InputError(
            f"the target {name!r} has {len(present):,} different texts in {len(rows):,} rows: "
            "if they are classes, give --task classify"
        )
    classes = tuple(sorted(set(labels.values())))
    samples.classes_of(np.arange(len(classes)), f"the target {name!r}")  # Checks their number.
    numbers = {label: number for number, label in enumerate(classes)}
    by_code = [numbers[labels[text]] if text else -1 for text in texts.distinct]
    return Targets(rows, np.array(by_code, np.int32)[texts.codes[rows]], classes)


def class_numbers(
    cells: Cells, index: int, classes: tuple[Label, ...], trained: Spelling | None
) -> np.ndarray:
    """Each row's place among a model's `classes`, or NaN if it has no target."""
    if type(classes[0]) is int:
        values = cells.values(index, "number", trained).values
        distinct, codes = np.unique(values, return_inverse=True)
        numbers = {label: place for place, label in enumerate(classes)}
        places = np.array([numbers.get(own, -1) for own in distinct.tolist()], float)[codes]
        places[np.isnan(values)] = np.nan
        unknown = shown(values[np.argmax(places < 0)])
    else:
        names = [str(label) for label in classes]
        texts = cells.texts_among(index, names)
        places = places_among(texts, names)
        unknown = repr(texts.distinct[texts.codes[np.argmax(places < 0)]])
    if (is_unknown := places < 0).any():
        message = f"{cells.raw_table.where} has the class {unknown}, which the training data lacks"
        cells.refuse(index, is_unknown, "is a class that the training data lacks", message)
        places[is_unknown] = np.nan
    return places


def known_rows(
    cells: Cells, index: int, known: np.ndarray, classes: Sequence[str] = ()
) -> np.ndarray:
    """The rows whose target is `known`. A warning counts the others."""
    gaps = TargetGaps()
    gaps.add(cells, index, known, classes)
    gaps.report()
    return np.flatnonzero(known)


class TargetGaps:
    """Counts the rows that lack one target, in all the chunks of a table."""

    def __init__(self) -> None:
        self._rows = 0
        self._gaps = 0
        self._words: dict[str, None] = {}  # Those that count as missing, and might be classes.

    def add(self, cells: Cells, index: int, known: np.ndarray, classes: Sequence[str] = ()) -> None:
        self._name = cells.raw_table.names[index]
        self._where = cells.raw_table.where
        self._rows += len(known)
        self._gaps += int((~known).sum())
        if classes and not known.all():
            words = cells.taken_for_missing(index)
            self._words |= dict.fromkeys(word for word in words if word not in classes)

    def report(self) -> None:
        if not self._gaps:
            return
        if self._gaps == self._rows:
            raise InputError(f"the target {self._name!r} is empty in every row of {self._where}")
        message = f"left out {self._gaps:,} of the {self._rows:,} rows of {self._where}"
        message += f": they have no {self._name!r}"
        if words := list(self._words):
            message += f", or {listed(words)} (--not-missing {words[0]} makes that a class)"
        log.warning(message)
