"""Decides what a table's target is: two classes, several, or a number."""

import logging
from collections.abc import Iterator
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

# Each class of two, with the other that usually goes with it.
PARTNERS = {"0": "1", "-1": "1", "1": "0", "false": "true", "true": "false"}
PARTNERS |= {"no": "yes", "yes": "no"}
# Beside two such classes, others with less than this share of the rows may be mistakes.
MAX_STRAY_SHARE = 0.01

log = logging.getLogger("mptrain")


class Target(NamedTuple):
    column: Column
    place: int  # Among the table's columns.
    known: Targets  # Its values in the first rows, and those of any later rows that were sought.
    positive: int | None

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.known.classes or ()


def learn_target(
    head: RawTable, later: Iterator[RawTable], read_options: ReadOptions, count: int | None
) -> Target:
    """Return the target, which has `count` classes if that is given.

    If the first rows lack a class, it is sought in the `later` chunks.
    """
    places = head.find_each(read_options.target, "--target")
    if len(places) != 1:
        raise InputError(f"--target must name the one column to predict, of {listed(head.names)}")
    name = head.names[places[0]]
    cells = Cells(head, read_options)
    if not head.is_whole and (more := _sought(cells, places[0], later, read_options, count or 2)):
        distinct, codes = head.texts(places[0])
        texts = [*map(distinct.__getitem__, codes.tolist()), *more]
        cells = Cells(MemoryTable({name: texts}, head.where), read_options)
    with notices.quiet():
        known = learn_targets(cells, read_options)
    assert known
    spelling = known.spellings[0]
    if not known.classes:
        return Target(Column(name, "number", spelling), places[0], known, None)
    if count and count != len(known.classes):
        raise InputError(
            f"--oaa is {count}, but the target {name!r} has {len(known.classes):,} classes"
        )
    if not count:
        _refuse_strays(name, known)
    positive = positive_of(known.classes, known.values)
    if read_options.positive is not None:
        if positive is None:
            raise InputError(
                f"--positive needs two classes, but {name!r} has {len(known.classes):,}"
            )
        positive = class_number(known.classes, read_options.positive)
    cased = len({str(label).lower() for label in known.classes}) < len(known.classes)
    return Target(Column(name, "category", spelling, cased=cased), places[0], known, positive)


def _sought(
    cells: Cells, place: int, later: Iterator[RawTable], read_options: ReadOptions, count: int
) -> list[str]:
    """Return the texts that it takes, beyond those of the first rows, to have so many classes."""
    name = cells.raw_table.names[place]
    found = {near_key(text): text for text in cells.texts(place).distinct if text}
    first = len(found)
    if first == 1 and read_options.positive:
        found.setdefault(near_key(read_options.positive), read_options.positive)
    while len(found) < count and (chunk := next(later, None)):
        texts = Cells(chunk, read_options).texts(chunk.find(name, "")) if chunk.has(name) else None
        for text in filter(None, texts.distinct if texts else ()):
            found.setdefault(near_key(text), text)
    if len(found) == 1 and count == 2:
        [text] = found.values()
        partner = PARTNERS.get(text.lower().removesuffix(".0"))
        if not partner:
            raise InputError(
                f"the target {name!r} is {text!r} in all the first rows of "
                f"{cells.raw_table.where}: name the other class in --positive"
            )
        found[partner] = partner.title() if text.istitle() else partner
    return list(found.values())[first:count]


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
