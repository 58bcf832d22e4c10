"""Operations on string tensors, and regular expressions that RE2 and Python both read."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from mptrain.data.tables.columns import Table
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.parsing.cells import listed_texts
from mptrain.export.nodes import ML_DOMAIN, Nodes

# What `str.split` takes for white space.
SPACES = "\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
SPACE = f"[{SPACES}]"
NAN = np.float64("nan")


class Reading(NamedTuple):
    values: str  # N of float64.
    unread: str  # Marks the cells that the graph cannot be sure to read as `predict` does.


def text(value: str | list[str]) -> np.ndarray:
    return np.array(value, object)


def spaced(words: str, gap: str = SPACE) -> str:
    """A pattern for the words, with any gaps between them."""
    return f"{gap}+".join(map(re.escape, words.split(" ")))


def missing_words(table: Table) -> set[str]:
    """The texts of a missing cell, in lower case."""
    return spelling.MISSING - listed_texts(table.not_missing) | listed_texts(table.missing)


def any_case(words: Iterable[str]) -> str:
    return f"(?i:{SPACE}*(?:{'|'.join(map(spaced, sorted(words)))}){SPACE}*)"


def matches(add: Nodes, texts: str, pattern: str) -> str:
    return add("RegexFullMatch", texts, pattern=pattern)


def looked_up(add: Nodes, texts: str, known: dict[str, float], default: float) -> str:
    found = add(
        "LabelEncoder",
        texts,
        domain=ML_DOMAIN,
        keys_strings=list(known),
        values_floats=list(known.values()),
        default_float=default,
    )
    return add("Cast", found, to=TensorProto.DOUBLE)


def split(add: Nodes, texts: str, delimiter: str, count: int, filler: str = "") -> list[str]:
    """The first parts of each text, of which `filler` stands in for any that are absent."""
    padded = add("StringConcat", texts, text((delimiter + filler) * count))
    # Without any text, the parts would have no second axis.
    padded = add("Concat", padded, text([delimiter.join("0" * count)]), axis=0)
    parts = add("StringSplit", padded, delimiter=delimiter, more_outputs=1)
    return [add("Slice", add("Gather", parts, place, axis=1), [0], [-1]) for place in range(count)]
