"""Decides what a table's target is: two classes, several, or a number."""

import logging
from typing import NamedTuple

import numpy as np

from mptrain.data.preprocessing import Label, ReadOptions, class_number
from mptrain.data.samples import positive_of
from mptrain.data.tables import notices
from mptrain.data.tables.categories import near_key
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import MemoryTable, RawTable, listed
from mptrain.data.tables.targets import Targets, learn_targets
from mptrain.errors import InputError
from mptrain.online.tables.schema import Column
from mptrain.runtime.patterns import deferred

# Each class of two, with the other that usually goes with it.
PARTNERS = {"0": "1", "-1": "1", "1": "0", "false": "true", "true": "false"}
PARTNERS |= {"no": "yes", "yes": "no"}
DENIAL = deferred(r"(not|non|no|un)[\W_]*(.+)")
# Beside two such classes, others with less than this share of the rows may be mistakes.
MAX_STRAY_SHARE = 0.01

log = logging.getLogger("mptrain")


class Target(NamedTuple):
    column: Column
    place: int  # Among the table's columns.
    known: Targets  # Its values in the sample. A row past its end has a pipe's other class.
    positive: int | None

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.known.classes or ()


def find_target(table: RawTable, read_options: ReadOptions) -> int:
    places = table.find_each(read_options.target, "--target")
    if len(places) != 1:
        raise InputError(f"--target must name the one column to predict, of {listed(table.names)}")
    return places[0]


def learn_target(
    table: RawTable, read_options: ReadOptions, count: int | None, is_pipe: bool
) -> Target:
    """Return the target of a sample's rows. It has `count` classes, if that is given."""
    place = find_target(table, read_options)
    name = table.names[place]
    cells = Cells(table, read_options)
    if is_pipe and not table.is_whole and (other := _other_class(cells, place, read_options)):
        distinct, codes = table.texts(place)
        texts = [*map(distinct.__getitem__, codes.tolist()), other]
        cells = Cells(MemoryTable({name: texts}, table.where), read_options)
    with notices.quiet():
        known = learn_targets(cells, read_options)
    assert known
    spelling = known.spellings[0]
    if not known.classes:
        return Target(Column(name, "number", spelling), place, known, None)
    if count and count != len(known.classes):
        raise InputError(
            f"--oaa is {count}, but the target {name!r} has {len(known.classes):,} classes"
        )
    if not count:
        _refuse_strays(name, known)
    positive = _affirmed(known.classes)
    if positive is None:
        positive = positive_of(known.classes, known.values)
    if read_options.positive is not None:
        if positive is None:
            raise InputError(
                f"--positive needs two classes, but {name!r} has {len(known.classes):,}"
            )
        positive = class_number(known.classes, read_options.positive)
    cased = len({str(label).lower() for label in known.classes}) < len(known.classes)
    return Target(Column(name, "category", spelling, cased=cased), place, known, positive)


def _affirmed(classes: tuple[Label, ...]) -> int | None:
    """Return the place of `click` beside `no click`, or of `clicked` beside `not_clicked`."""
    if len(classes) == 2:
        words = [str(label).lower() for label in classes]
        for place in range(2):
            if (denial := DENIAL.fullmatch(words[1 - place])) and denial[2] == words[place]:
                return place
    return None


def _other_class(cells: Cells, place: int, read_options: ReadOptions) -> str | None:
    """Return the class that is yet to come, if all of a pipe's first rows have one."""
    found = {near_key(text): text for text in cells.texts(place).distinct if text}
    if len(found) != 1:
        return None
    [text] = found.values()
    if read_options.positive and near_key(read_options.positive) not in found:
        return read_options.positive
    if partner := PARTNERS.get(text.lower().removesuffix(".0")):
        return partner.title() if text.istitle() else partner
    table = cells.raw_table
    raise InputError(
        f"the target {table.names[place]!r} is {text!r} in all the first rows of {table.where}: "
        "name the other class in --positive"
    )


def _refuse_strays(name: str, known: Targets) -> None:
    """Refuse a few rows of other classes beside 0 and 1, or the like."""
    assert known.classes
    sizes = np.bincount(known.values)
    one, other, *rest = (str(known.classes[place]) for place in np.argsort(-sizes, kind="stable"))
    strays = np.sort(sizes)[:-2].sum()
    are_partners = PARTNERS.get(one.lower()) == other.lower() or {one, other} == {"-1", "1"}
    if rest and are_partners and strays <= max(1, MAX_STRAY_SHARE * sizes.sum()):
        raise InputError(
            f"the target {name!r} has {listed(rest)} in only {strays:,} rows, beside {one!r} and "
            f"{other!r}: give --missing={','.join(rest[:5])} if that is no class, "
            f"or else --oaa {len(sizes)}"
        )


def describe(target: Target) -> None:
    name = target.column.name
    labels = list(map(str, target.classes))
    if target.positive is not None:
        positive, other = labels[target.positive], labels[1 - target.positive]
        log.info(f"learning the probability that {name!r} is {positive!r}, and not {other!r}")
    elif labels:
        log.info(f"learning the {len(labels):,} classes of {name!r}, from 1: {listed(labels)}")
    else:
        log.info(f"learning {name!r} as a number")
