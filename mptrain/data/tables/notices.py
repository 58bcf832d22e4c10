"""Tells the user what was made of a table's columns."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from mptrain.data.tables.columns import Column
from mptrain.data.tables.raw import listed

HEADINGS = {"number": "numbers", "date": "dates", "category": "categories", "text": "texts"}

Item = TypeVar("Item")

_is_quiet = ContextVar("is_quiet", default=False)
log = logging.getLogger("mptrain")
log.addFilter(lambda record: not _is_quiet.get())


@contextmanager
def quiet() -> Iterator[None]:
    """Drop what this thread logs, since another reading of the same rows tells it."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def quietly(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, and drop what making them logs."""
    while True:
        with quiet():
            made = list(itertools.islice(items, 1))
        if not made:
            return
        yield made.pop()


def describe(columns: Sequence[Column], gaps: Sequence[int]) -> None:
    """Tells the columns' kinds, and how many cells each lacks."""
    names: dict[str, list[str]] = {heading: [] for heading in HEADINGS.values()}
    for column in columns:
        heading = HEADINGS[column.kind]
        if column.spelling and column.spelling.clock:
            heading = f"times ({column.spelling.clock}), in seconds"
        names.setdefault(heading, []).append(column.name)
    for heading, own in names.items():
        if own:
            log.info(f"{heading}: {listed(own)}")
    if with_gaps := [column.name for column, gap in zip(columns, gaps, strict=True) if gap]:
        log.info(f"filled {sum(gaps):,} missing cells in {listed(with_gaps)}")


def missing_cells(values: np.ndarray) -> int:
    """The number of missing cells. An empty text is a text like any other."""
    return 0 if values.dtype == object else int(np.isnan(values).sum())


def report_left_out(reasons: dict[str, str]) -> None:
    """Warns of the columns that are left out, once for each reason."""
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        log.warning(f"left out {listed(names, str)}: {'each' if names[1:] else 'it'} {reason}")
