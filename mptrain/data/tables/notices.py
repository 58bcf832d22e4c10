"""Tells the user what was made of a table's columns, and what in them looks wrong."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from mptrain.data.tables.columns import Column, Spelling
from mptrain.data.tables.raw import listed

HEADINGS = {"number": "numbers", "date": "dates", "category": "categories", "text": "texts"}
MIN_CODED_ROWS = 3
NINES = re.compile(r"-?99+(\.(9+|25))?")  # -999.25 is the code of well logs.
# With fewer other values than this, the column is a scale that may well have a far end.
MIN_OTHER_VALUES = 8

log = logging.getLogger("mptrain")


def describe(columns: Sequence[Column], values: Sequence[np.ndarray]) -> None:
    names: dict[str, list[str]] = {heading: [] for heading in HEADINGS.values()}
    for column in columns:
        heading = HEADINGS[column.kind]
        if column.spelling and column.spelling.clock:
            heading = f"times ({column.spelling.clock}), in seconds"
        names.setdefault(heading, []).append(column.name)
    for heading, own in names.items():
        if own:
            log.info(f"{heading}: {listed(own)}")
    gaps = list(map(missing_cells, values))
    if with_gaps := [column.name for column, gap in zip(columns, gaps, strict=True) if gap]:
        log.info(f"filled {sum(gaps):,} missing cells in {listed(with_gaps)}")


def missing_cells(values: np.ndarray) -> int:
    """An empty text is a text like any other."""
    return 0 if values.dtype == object else int(np.isnan(values).sum())


def report_left_out(reasons: dict[str, str]) -> None:
    """`reasons` has one for each column that is left out."""
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        log.warning(f"left out {listed(names, str)}: {'each' if names[1:] else 'it'} {reason}")


def report_missing_code(name: str, values: np.ndarray) -> None:
    """Warns of a number such as -999 that is repeated, and far from all others."""
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        code = repr(float(extreme)).removesuffix(".0")
        if extreme == 0 or not (extreme % 1 == 0 or NINES.fullmatch(code)):
            continue
        count = np.count_nonzero(values == extreme)
        if count >= MIN_CODED_ROWS and _is_apart(extreme, values[abs(values - extreme) > 0]):
            log.warning(
                f"{name!r} has {code} in {count:,} rows, far from all its other values: "
                f"if that marks a missing cell, give --missing={code}"
            )


def _is_apart(extreme: float, others: np.ndarray) -> bool:
    if not len(others):
        return False
    lowest = others.min()
    highest = others.max()
    gap = min(abs(extreme - lowest), abs(extreme - highest))
    nines = NINES.fullmatch(f"{extreme:.15g}") is not None
    # 99.99 may well be a price.
    if nines and (extreme % 1 == 0 or extreme < 0) and gap > highest - lowest:
        return True
    only_negative = extreme < 0 <= lowest and gap > 1
    far = only_negative or gap > 3 * (highest - lowest)
    return far and len(np.unique(others[:1000])) >= MIN_OTHER_VALUES


def report_other_unit(column: Column, found: Spelling, values: np.ndarray, where: str) -> None:
    """Warns if the column has another currency than in training, or has gained or lost its %."""
    if not column.spelling or column.spelling.unit == found.unit or not (abs(values) > 0).any():
        return
    trained = column.spelling.unit
    if trained == "%" and not found.unit:
        log.warning(
            f"{column.name!r} had % signs in training, and has none in {where}: "
            "0.9 is read as 0.9%, so write 90% or 90 if that is meant"
        )
    elif found.unit == "%" and not trained:
        log.warning(
            f"{column.name!r} has % signs in {where}, and had none in training: "
            "90% is read as 90, so write 0.9 if training had fractions"
        )
    elif trained and found.unit:
        log.warning(
            f"{column.name!r} was in {trained} in training, and is in {found.unit} in {where}: "
            "the amounts are not converted"
        )
