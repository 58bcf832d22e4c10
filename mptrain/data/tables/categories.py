"""From a column's texts to places among categories."""

import logging
from collections.abc import Sequence

import numpy as np

from mptrain.data.tables.columns import Column
from mptrain.data.tables.features.fit import MAX_ONE_HOT
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import Texts, folded, listed

MAX_PLAIN_CATEGORIES = 256
# Sodium, and the names of people and places: no program writes a missing cell so.
NAMES_LIKE_MISSING = {"Na", "Nan", "Nat"}
TRUTH_VALUES = {"true", "false", "yes", "no"}

log = logging.getLogger("mptrain")


def merged_texts(cells: Cells, index: int, exact: bool) -> Texts:
    """Male, male and MALE become the commonest of them. Aa and AA, or aB and Ab, stay two."""
    texts = cells.texts(index)
    if exact:
        return texts
    alike: dict[str, list[str]] = {}
    sizes = dict(zip(texts.distinct, np.bincount(texts.codes).tolist(), strict=True))
    for text in sorted(sizes, key=lambda text: (-sizes[text], text)):
        plain = text in (text.lower(), text.upper(), text.title(), text.capitalize())
        if plain and (len(key := folded(text).rstrip(".")) > 2 or key == "no"):
            alike.setdefault(key, []).append(text)
    merged = {text: group[0] for group in alike.values() for text in group[1:]}
    if merged:
        log.warning(
            f"in {cells.raw_table.names[index]!r}, took {listed(merged)} for "
            f"{listed(merged.values())} (--categorical keeps spellings apart)"
        )
    return texts.map(lambda text: merged.get(text, text))


def learn_categories(
    cells: Cells, index: int, training: np.ndarray, exact: bool, rich: bool
) -> tuple[Column, np.ndarray]:
    """The column as its `training` rows have it, and its values in all rows."""
    name = cells.raw_table.names[index]
    texts = merged_texts(cells, index, exact)
    if {text.lower() for text in texts.distinct if text} <= TRUTH_VALUES:
        texts = texts.map(str.lower)
    short_codes = all(len(text) == 2 and text.isupper() for text in texts.distinct if text)
    doubtful = {*NAMES_LIKE_MISSING, "NA"} if short_codes else NAMES_LIKE_MISSING
    if "" in texts.distinct and (words := doubtful.intersection(cells.taken_for_missing(index))):
        word = min(words)
        log.warning(
            f"in {name!r}, took {word!r} for a missing cell (--not-missing {word} keeps it)"
        )
    sizes = np.bincount(texts.codes[training], minlength=len(texts.distinct)).tolist()
    counts = {text: size for text, size in zip(texts.distinct, sizes, strict=True) if size}
    marked = bool(counts.pop("", 0))
    common = sorted(counts, key=lambda text: (-counts[text], text))
    if rich and len(counts) > MAX_ONE_HOT:
        # Those of one row share an embedding, which so learns what to make of an unseen one.
        common = [text for text in common if counts[text] > 1] or common[:1]
    elif len(counts) > MAX_PLAIN_CATEGORIES:
        common = common[:MAX_PLAIN_CATEGORIES]
        log.warning(
            f"{name!r} has {len(counts):,} categories: the {len(common)} commonest are kept"
        )
    column = Column(name, "category", categories=tuple(sorted(common)), marked=marked)
    return column, places_among(texts, column.categories)


def places_among(texts: Texts, known: Sequence[str]) -> np.ndarray:
    """Each row's value as a category. Failing an exact match, one that is spelt alike will do."""
    places = {"": np.nan} | {text: place for place, text in enumerate(known)}
    if others := [text for text in texts.distinct if text not in places]:
        near = {_near_key(text): place for place, text in enumerate(known)}
        places |= {text: near.get(_near_key(text), -1) for text in others}
    return np.array([places[text] for text in texts.distinct], float)[texts.codes]


def _near_key(text: str) -> str | float:
    value = spelling.number(text, ".")
    return value if value is not None and abs(value) < 2**53 else folded(text).rstrip(".")
