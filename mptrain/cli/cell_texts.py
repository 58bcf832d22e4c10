"""Columns of results as the cells of CSV or of JSON, many cells at a time.

A masked cell of an array, and None in a list, is empty.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from mptrain.data.spreadsheet import as_text
from mptrain.inference.requests import Columns

# So many cells are made into text at a time.
BLOCK_CELLS = 2**16
# Within these, nine digits need only powers of ten that a double holds exactly.
LEAST_QUICK = 1e-13
MOST_QUICK = 1e6
LEAST_POSITIONAL = 1e-4
FLOAT32_DIGITS = 9
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
# A cell of CSV needs care if it has one of the first, or begins with one of the second.
QUOTED = (",", '"', "\r", "\n")
FORMULA_STARTS = "=+-@\t"

TextRule = Callable[[list[str]], list[str]]


def float_texts(values: np.ndarray) -> list[str]:
    """Return what `str` makes of each float32: the fewest digits that are read back as it."""
    doubles, is_sure = _shortest(values)
    texts = msgspec.json.encode(doubles.tolist()).decode()[1:-1].split(",")
    small = np.flatnonzero(is_sure & (abs(values) < np.float64(LEAST_POSITIONAL)))
    for place, text in zip(small.tolist(), map(repr, doubles[small].tolist()), strict=True):
        texts[place] = text
    for place in np.flatnonzero(~is_sure).tolist():
        texts[place] = str(values[place])
    return texts[: len(values)]


def _shortest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the doubles that have those digits, and for which of them that is sure."""
    sizes = abs(values)
    is_sure = (sizes > LEAST_QUICK) & (sizes < MOST_QUICK)
    # Below a power of two, floats lie closer together, so the nearest digits may not be the fewest.
    is_sure &= (sizes.view(np.uint32) & 0x7FFFFF != 0) | (sizes == 1)
    is_sure &= sizes != np.float32(LEAST_POSITIONAL)
    doubles = np.zeros(len(values))
    left = np.flatnonzero(is_sure)
    exact = sizes[left].astype(np.float64)
    decimals = FLOAT32_DIGITS - 1 - np.floor(np.log10(exact)).astype(np.intp)
    while len(left):
        scales = POWERS_OF_TEN[decimals]
        scaled = exact * scales
        digits = np.rint(scaled)
        rounded = digits / scales
        fits = rounded.astype(np.float32) == exact
        doubles[left[fits]] = rounded[fits]
        is_sure[left[fits & (abs(scaled - digits) > 0.499999)]] = False
        fits &= decimals > 0
        left, exact, decimals = left[fits], exact[fits], decimals[fits] - 1
    return np.where(np.signbit(values), -doubles, doubles), is_sure | (values == 0)


def each_block(
    columns: Columns, of_texts: TextRule, of_other: Callable[[Any], str], empty: str
) -> Iterator[list[list[str]]]:
    """Yield the texts of each column, for some rows at a time."""
    step = max(1, BLOCK_CELLS // len(columns))
    for start in range(0, len(columns[0][1]), step):
        block = [cells[start : start + step] for _, cells in columns]
        count = len(block[0])
        floats = [np.asarray(own) for own in block if getattr(own, "dtype", "") == "float32"]
        numbers = float_texts(np.concatenate(floats)) if floats else []
        done = 0
        texts = []
        for cells in block:
            if getattr(cells, "dtype", "") == "float32":
                own = numbers[done : done + count]
                done += count
                for place in np.flatnonzero(~np.isfinite(np.asarray(cells))).tolist():
                    own[place] = of_other(float(own[place]))
                for place in np.flatnonzero(np.ma.getmask(cells)).tolist():
                    own[place] = empty
                texts.append(own)
            else:
                texts.append(_texts(cells, of_texts, of_other, empty))
        yield texts


def _texts(
    cells: Sequence[Any] | np.ndarray,
    of_texts: TextRule,
    of_other: Callable[[Any], str],
    empty: str,
) -> list[str]:
    plain = cells.tolist() if isinstance(cells, np.ndarray) else list(cells)
    kinds = set(map(type, plain))
    if kinds == {str}:
        return of_texts(plain)
    if kinds == {int}:
        return list(map(str, plain))
    own = iter(of_texts([cell for cell in plain if isinstance(cell, str)]))
    others = {True: of_other(True), False: of_other(False), None: empty}
    return [
        next(own)
        if isinstance(cell, str)
        else (others[cell] if cell is None or type(cell) is bool else of_other(cell))
        for cell in plain
    ]


def _each_distinct(rule: Callable[[str], str], texts: list[str]) -> list[str]:
    made = {text: rule(text) for text in set(texts)}
    return list(map(made.__getitem__, texts))


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def csv_cell(text: str) -> str:
    text = as_text(text)
    return quoted(text) if any(mark in text for mark in QUOTED) else text


def csv_cells(texts: list[str]) -> list[str]:
    joined = "\0" + "\0".join(texts)
    may_be_formula = any(mark in joined and f"\0{mark}" in joined for mark in FORMULA_STARTS)
    is_plain = not (may_be_formula or any(mark in joined for mark in QUOTED))
    return texts if is_plain else _each_distinct(csv_cell, texts)


def _json_string(text: str) -> str:
    # Only escapes can carry the half of a surrogate pair that stands for a byte of a file's name.
    return json.dumps(text, ensure_ascii=not text.isprintable())


def json_rows(columns: Columns) -> list[str]:
    """Return a JSON object for each row."""
    keys = (_json_string(name).replace("%", "%%") for name, _ in columns)
    template = "{" + ",".join(f"{key}:%s" for key in keys) + "}"

    def of_other(cell: Any) -> str:
        return msgspec.json.encode(np.asarray(cell).item()).decode()

    rows: list[str] = []
    blocks = each_block(columns, lambda own: _each_distinct(_json_string, own), of_other, "null")
    for texts in blocks:
        rows += map(template.__mod__, zip(*texts, strict=True))
    return rows
