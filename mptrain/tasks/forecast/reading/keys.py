"""Tells a table's series apart, and finds the columns that do so."""

import itertools
import logging
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mptrain.data.tables.categories import Vocabulary
from mptrain.data.tables.raw import RawTable, Texts, listed, tidy
from mptrain.tasks.forecast.grid import Integers

WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
MAX_KEY_COLUMNS = 3
MAX_CANDIDATES = 10
# Keys are looked for in the rows of so many consecutive times.
SAMPLE_TIMES = 12
# With more rows than this for each time, a table has several series, and no stray repeats.
MIN_ROWS_A_TIME = 1.2

Keys = dict[str, NDArray[Any]]

log = logging.getLogger("mptrain")


def read_keys(
    table: RawTable, columns: dict[str, int], times: Integers, trained: Keys | None = None
) -> tuple[Keys, Integers]:
    """The keys of the series, in their order, and each row's series.

    Tea and TEA are one series, unless both have a row for some time.
    """
    # A key such as NA is a name, and no missing cell.
    exact = {name: table.texts(index).map(tidy) for name, index in columns.items()}
    merged = {name: _in_one_case(texts, name, trained) for name, texts in exact.items()}
    if changed := [name for name in exact if merged[name] is not exact[name]]:
        keys, series = _keys_of(merged, table.rows, trained)
        order = np.lexsort((times, series))
        if (np.diff(series[order]) | np.diff(times[order])).all():
            log.info(f"in {listed(changed)}, took spellings that differ in case for one")
            return keys, series
    return _keys_of(exact, table.rows, trained)


def _in_one_case(texts: Texts, name: str, trained: Keys | None) -> Texts:
    """The texts, each in its commonest case. Codes such as aB and Ab stay apart."""
    if len(set(map(str.lower, texts.distinct))) == len(texts.distinct):
        return texts
    known = set(trained[name].tolist()) if trained else set()
    sizes = dict(zip(texts.distinct, np.bincount(texts.codes).tolist(), strict=True))
    usual: dict[str, str] = {}
    renamed = {}
    for text in sorted(sizes, key=lambda own: (own not in known, -sizes[own], own)):
        if text in (text.lower(), text.upper(), text.title(), text.capitalize()):
            renamed[text] = usual.setdefault(text.lower(), text)
    return texts.map(lambda text: text if text in known else renamed.get(text, text))


def _keys_of(columns: dict[str, Texts], rows: int, trained: Keys | None) -> tuple[Keys, Integers]:
    series = np.zeros(rows, np.int64)
    keys: Keys = {}
    for name, texts in columns.items():
        if trained:
            texts = _spelt_as(texts, list(dict.fromkeys(trained[name].tolist())))
        distinct = np.array(texts.distinct, object)
        order = np.argsort(typed(distinct), kind="stable")
        pairs = series * len(order) + np.argsort(order)[texts.codes]
        found, series = _numbered(pairs)
        earlier, places = np.divmod(found, len(order))
        keys = {key: cells[earlier] for key, cells in keys.items()}
        keys[name] = distinct[order][places]
    return keys, series


def typed(cells: NDArray[Any]) -> NDArray[Any]:
    """A key's texts as whole numbers, if they all are."""
    texts = cells.tolist()
    if all(map(WHOLE_NUMBER.fullmatch, texts)):
        return np.array(list(map(int, texts)), np.int64)
    return cells


def places_among(keys: Keys, trained: Keys) -> Integers:
    """Each series' place among those of a model, or -1 if it is new."""
    if not keys:
        return np.zeros(1, np.int64)
    rows = zip(*(trained[name].tolist() for name in keys), strict=True)
    places = {row: place for place, row in enumerate(rows)}
    own = zip(*(cells.tolist() for cells in keys.values()), strict=True)
    return np.array([places.get(row, -1) for row in own], np.int64)


def _spelt_as(texts: Texts, known: list[str]) -> Texts:
    """The texts with a model's spelling, such as 007 for 7, where that confuses no two."""
    strangers = sorted(set(texts.distinct).difference(known, [""]))
    taken = set(texts.distinct)
    renamed = {}
    for text, place in zip(strangers, Vocabulary(known).places(strangers), strict=True):
        if place >= 0 and known[int(place)] not in taken:
            renamed[text] = known[int(place)]
            taken.add(renamed[text])
    return texts.map(lambda text: renamed.get(text, text))


def _numbered(numbers: Integers) -> tuple[Integers, Integers]:
    """The distinct numbers and each one's place among them, without sorting if they are small."""
    if numbers.max() > 8 * len(numbers):
        return np.unique(numbers, return_inverse=True)
    is_found = np.bincount(numbers) > 0
    return np.flatnonzero(is_found), (np.cumsum(is_found) - 1)[numbers]


def find_keys(table: RawTable, times: Integers, others: Sequence[int]) -> list[int] | None:
    """The columns among `others` that leave one row for each series and time, if any do.

    Of several choices, that with the fewest series is taken, and then that with the fewest columns.
    """
    distinct, counts = np.unique(times, return_counts=True)
    if len(times) <= MIN_ROWS_A_TIME * len(distinct):
        return []
    first = max(0, min(int(counts.argmax()), len(distinct) - SAMPLE_TIMES))
    sampled = distinct[first : first + SAMPLE_TIMES]
    rows = np.flatnonzero((times >= sampled[0]) & (times <= sampled[-1]))
    sample = table.among(rows)
    steps = np.searchsorted(sampled, times[rows])
    codes = {index: own for index in others if (own := _key_codes(sample, index)) is not None}
    candidates = sorted(codes, key=lambda index: sample.numbers(index) is not None)[:MAX_CANDIDATES]
    best, fewest = None, math.floor(len(rows) / 2) + 1
    for size in range(1, MAX_KEY_COLUMNS + 1):
        for columns in itertools.combinations(candidates, size):
            series = np.zeros(len(rows), np.int64)
            for index in columns:
                found, series = _numbered(series * (codes[index].max() + 1) + codes[index])
            pairs = _numbered(series * SAMPLE_TIMES + steps)[0]
            # A stray repeat is refused later, by the name of its series.
            if len(found) < fewest and len(rows) - len(pairs) <= max(1, len(rows) // 100):
                best, fewest = sorted(columns), len(found)
        if best and fewest == counts.max():
            break
    return best


def _key_codes(table: RawTable, index: int) -> Integers | None:
    """A code for each cell of a column that may be a key, as its texts or whole numbers repeat."""
    numbers = table.numbers(index)
    if not table.names[index] or (numbers and (numbers.values % 1 > 0).any()):
        return None
    distinct, codes = table.texts(index)
    return codes.astype(np.int64) if 1 < len(distinct) <= table.rows / 2 else None
