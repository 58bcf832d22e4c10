"""Finds strings among a column's categories, as `places_among` does.

ONNX cannot fold text. So the likely spellings are looked up, and other cells are matched against
a regular expression for each category.
"""

import functools
import re
import unicodedata
from collections import Counter

import numpy as np
from onnx import TensorProto

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.categories import near_key, places_among, texts_for
from mptrain.data.tables.columns import Column, Table
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import MemoryTable
from mptrain.export.nodes import Nodes
from mptrain.export.raw_columns import texts
from mptrain.export.raw_columns.texts import SPACE, SPACES, Reading

UNSEEN = np.float64(-1)
UNDECIDED = np.float64(-2)
# These keep each regular expression within RE2's memory.
GROUP_PATTERNS = 255
MAX_PATTERN_CHARACTERS = 100
# With more categories, telling which pattern matched would slow every call.
MAX_MATCHED_CATEGORIES = 4 * GROUP_PATTERNS
GAP = f"[{SPACES}_]"
SHORT_NUMBER = rf"{SPACE}*[-+]?(?:[0-9]{{1,15}}|[0-9]{{1,9}}\.[0-9]{{0,6}}){SPACE}*"
LAST_FOLDED_CHARACTER = 0x2FFFF
HANGUL_LETTERS = range(0x1160, 0x1200)

Patterns = list[tuple[str, float]]


def read_categories(add: Nodes, table: Table, column: Column) -> Reading:
    cells = column.name
    places = texts.looked_up(add, cells, _likely_spellings(table, column), float(UNDECIDED))
    rest = add("Where", add("Equal", places, UNDECIDED), cells, texts.text(""))
    keys = list(map(near_key, column.categories))
    missing = texts.missing_words(table)
    loose = _loose_patterns(keys)
    doubts = [f"(?s:.*{_unfoldable()}.*)"]
    if any(len(str(key)) > MAX_PATTERN_CHARACTERS for key in keys):
        doubts.append(f"(?s:.{{{MAX_PATTERN_CHARACTERS},}})")
    if len(loose) > MAX_MATCHED_CATEGORIES:
        doubts += ["|".join(pattern for pattern, _ in group) for group in _groups(loose)]
        loose = []
    # In the order in which `predict` tries them.
    for patterns in (
        _exact_patterns(column, keys, missing),
        [(texts.any_case(missing), np.nan)],
        loose,
    ):
        for group in _groups(patterns):
            places = add(
                "Where", add("Equal", places, UNDECIDED), _matched(add, rest, group), places
            )

    masks = [texts.matches(add, rest, pattern) for pattern in doubts]
    if any(isinstance(key, float) for key in keys):  # As $3 or 3e0 would be the category 3.
        has_digit = texts.matches(add, rest, "(?s:.*[0-9].*)")
        masks.append(add("And", has_digit, add("Not", texts.matches(add, rest, SHORT_NUMBER))))
    is_undecided = add("Equal", places, UNDECIDED)
    is_doubted = add.any_of(masks)
    return Reading(add("Where", is_undecided, UNSEEN, places), add("And", is_undecided, is_doubted))


def _likely_spellings(table: Table, column: Column) -> dict[str, float]:
    """The values of some spellings, by `predict`'s own code."""
    spellings = [""]
    for name in column.categories:
        spellings += [name, name.lower(), name.upper(), name.title(), f" {name}", f"{name} "]
        spellings.append(unicodedata.normalize("NFD", name))
        if isinstance(key := near_key(name), float):
            spellings.append(str(key))
    spellings = list(dict.fromkeys(spellings))
    options = ReadOptions(missing=table.missing, not_missing=table.not_missing)
    cells = Cells(MemoryTable({column.name: spellings}), options)
    places = places_among(texts_for(cells, 0, column), column.categories).tolist()
    known = dict(zip(spellings, places, strict=True))
    if "none" not in map(near_key, column.categories):
        known["None"] = np.nan  # What onnxruntime makes of Python's None.
    return known


def _exact_patterns(column: Column, keys: list[str | float], missing: set[str]) -> Patterns:
    """Patterns for the categories that only their case tells from another or a missing cell."""
    counts = Counter(keys)
    return [
        (f"{SPACE}*{texts.spaced(name)}{SPACE}*", place)
        for place, (name, key) in enumerate(zip(column.categories, keys, strict=True))
        if (counts[key] > 1 or name.lower() in missing) and len(name) <= MAX_PATTERN_CHARACTERS
    ]


def _loose_patterns(keys: list[str | float]) -> Patterns:
    """A pattern for the cells that have each key. Of categories that share one, the last counts."""
    patterns: Patterns = []
    for key, place in {key: place for place, key in enumerate(keys)}.items():
        if isinstance(key, float):
            patterns.append((f"{SPACE}*{_number_pattern(key)}{SPACE}*", place))
        elif len(key) <= MAX_PATTERN_CHARACTERS:
            patterns.append((rf"{GAP}*(?i:{texts.spaced(key, GAP)})\.*{GAP}*", place))
    return patterns


def _number_pattern(value: float) -> str:
    if not value:
        return r"[-+]?0+(?:\.0*)?"
    whole, _, fraction = np.format_float_positional(abs(value)).partition(".")
    sign = "-" if value < 0 else r"\+?"
    return f"{sign}0*{whole.lstrip('0')}" + (rf"\.{fraction}0*" if fraction else r"(?:\.0*)?")


def _groups(patterns: Patterns) -> list[Patterns]:
    starts = range(0, len(patterns), GROUP_PATTERNS)
    return [patterns[start : start + GROUP_PATTERNS] for start in starts]


def _matched(add: Nodes, cells: str, patterns: Patterns) -> str:
    """The value of the one pattern that a cell matches. A match gives each bit of its number."""
    bits = []
    for bit in range(len(patterns).bit_length()):
        chosen = [pattern for number, (pattern, _) in enumerate(patterns, 1) if number >> bit & 1]
        is_set = texts.matches(add, cells, "|".join(chosen))
        bits.append(add("Mul", add("Cast", is_set, to=TensorProto.INT64), 2**bit))
    values = np.full(2 ** len(bits), UNDECIDED)
    values[1 : len(patterns) + 1] = [value for _, value in patterns]
    return add("Gather", values, functools.reduce(functools.partial(add, "Add"), bits))


@functools.cache
def _unfoldable() -> str:
    """A class of the characters that folding does more to than lower their case: ß, ﬁ, accents."""
    found = set(HANGUL_LETTERS)
    for code in range(0x80, LAST_FOLDED_CHARACTER):
        character = chr(code)
        parts = unicodedata.decomposition(character).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            found.add(int(parts[1], 16))
        folded = unicodedata.normalize("NFKC", character).casefold()
        if (folded != character.lower() or len(folded) > 1) and not character.isspace():
            found.add(code)
    firsts = sorted(code for code in found if code - 1 not in found)
    lasts = sorted(code for code in found if code + 1 not in found)
    ranges = (
        f"{re.escape(chr(a))}-{re.escape(chr(b))}" for a, b in zip(firsts, lasts, strict=True)
    )
    return f"[{''.join(ranges)}]"
