"""From a column's texts to places among categories."""

import functools
import json
import logging
import re
from collections.abc import Sequence

import numpy as np

from mptrain.data.tables.columns import Column
from mptrain.data.tables.features.fit import MAX_ONE_HOT
from mptrain.data.tables.parsing import spelling
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import Texts, folded, listed
from mptrain.data.tables.screening.private import bucket_of
from mptrain.errors import InputError

MAX_PLAIN_CATEGORIES = 256
# The categories' names are in a model's header, which safetensors limits to 100 MB.
MAX_CATEGORY_BYTES = 90_000_000
# Each word for a missing cell that may be a code, such as North America or sodium, with the shape
# of the codes that it would then stand among.
CODE_SHAPES = {"NA": r"[A-Z]{2,5}", "na": r"[a-z]{2,5}", "Na": r"[A-Z][a-z]?"}
NAMES_LIKE_MISSING = {"Nan", "Nat"}
REGIONS = {"apac", "emea", "latam", "amer", "apj", "anz", "mea", "mena", "asia", "row"}
WORDS = {"yes", "no", "true", "false", "ok", "ng", "on", "off", "up", "down", "in", "out", "y", "n"}
WORDS |= {"pass", "fail", "good", "bad", "hi", "lo", "high", "low", "med", "mid", "pos", "neg"}
TRUTH_VALUES = {"true", "false", "yes", "no"}

log = logging.getLogger("mptrain")


def codes_like_missing(cells: Cells, index: int, is_target: bool) -> list[str]:
    """The column's words for a missing cell that are codes like its others: NA beside EU."""
    distinct = cells.texts(index).distinct
    if "" not in distinct:
        return []
    others = [text for text in distinct if text]
    codes = []
    for word in cells.taken_for_missing(index):
        shape = r"[A-Z][a-z]+" if word in NAMES_LIKE_MISSING else CODE_SHAPES.get(word)
        alike = [text for text in others if shape and re.fullmatch(shape, text)]
        unknown = [text for text in alike if text.lower() not in WORDS]
        if not unknown or 2 * len(alike) < len(others):
            continue
        if word in CODE_SHAPES and any(len(t) == 2 or t.lower() in REGIONS for t in unknown):
            codes.append(word)
        elif is_target and word != "na":
            raise InputError(
                f"the target {cells.raw_table.names[index]!r} has {word!r} beside {unknown[0]!r}: "
                f"give --not-missing {word} if that is a class, or else --missing {word}"
            )
    return codes


def merged_texts(cells: Cells, index: int, exact: bool, is_target: bool = False) -> Texts:
    """The texts, with Male, male and MALE as the commonest of them. Aa and AA stay two."""
    codes = codes_like_missing(cells, index, is_target)
    for code in codes:
        name = cells.raw_table.names[index]
        log.info(f"in {name!r}, took {code!r} for a code (--missing {code} overrides it)")
    texts = cells.texts_among(index, codes)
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
        log.info(
            f"in {cells.raw_table.names[index]!r}, took {listed(merged)} for "
            f"{listed(merged.values())} (--categorical keeps spellings apart)"
        )
    return texts.map(lambda text: merged.get(text, text))


def learn_categories(
    cells: Cells, index: int, training: np.ndarray, exact: bool, rich: bool, hashed: bool
) -> tuple[Column, np.ndarray]:
    """The column as its `training` rows have it, and its values in all rows."""
    name = cells.raw_table.names[index]
    if hashed:
        texts = cells.texts(index).map(bucket_of)
        log.info(f"hashed {name!r}, to keep its cells out of the model (--categorical keeps them)")
    else:
        texts = merged_texts(cells, index, exact)
    if {text.lower() for text in texts.distinct if text} <= TRUTH_VALUES:
        texts = texts.map(str.lower)
    sizes = np.bincount(texts.codes[training], minlength=len(texts.distinct)).tolist()
    counts = {text: size for text, size in zip(texts.distinct, sizes, strict=True) if size}
    marked = bool(counts.pop("", 0))
    categories = kept_categories(counts, rich)
    if not rich and len(categories) < len(counts):
        log.warning(
            f"{name!r} has {len(counts):,} categories: the {len(categories)} commonest are kept"
        )
    column = Column(name, "category", categories=categories, marked=marked, hashed=hashed)
    return column, places_among(texts, column.categories)


def kept_categories(counts: dict[str, int], rich: bool) -> tuple[str, ...]:
    """The categories that a model lists, given each one's number of rows."""
    common = sorted(counts, key=lambda text: (-counts[text], text))
    if rich and len(counts) > MAX_ONE_HOT:
        # Those of one row share an embedding, which so learns what to make of an unseen one.
        return tuple(sorted([text for text in common if counts[text] > 1] or common[:1]))
    return tuple(sorted(common[:MAX_PLAIN_CATEGORIES]))


def check_category_names(columns: list[Column]) -> None:
    sizes = [len(json.dumps(json.dumps(column.categories))) for column in columns]
    if sum(sizes) > MAX_CATEGORY_BYTES:
        raise InputError(
            f"the names of the categories take {sum(sizes):,} bytes, and a model holds "
            f"{MAX_CATEGORY_BYTES:,}: shorten those of {columns[np.argmax(sizes)].name!r}, "
            "or name it in --drop"
        )


def texts_for(cells: Cells, index: int, column: Column) -> Texts:
    """The texts that are looked up among a model's categories."""
    if column.hashed:
        return cells.texts(index).map(bucket_of)
    return cells.texts_among(index, column.categories)


def places_among(texts: Texts, known: Sequence[str]) -> np.ndarray:
    """Each row's value as a category."""
    return Vocabulary(known).places(texts.distinct)[texts.codes]


class Vocabulary:
    """Some categories. Failing an exact match, one that is spelt alike will do."""

    def __init__(self, known: Sequence[str]) -> None:
        self.known = list(known)
        self._exact = {"": np.nan} | {text: place for place, text in enumerate(known)}

    @functools.cached_property
    def _near(self) -> dict[str | float, int]:
        return {near_key(text): place for place, text in enumerate(self.known)}

    def places(self, texts: Sequence[str]) -> np.ndarray:
        """Each text's place: NaN for an empty one, and −1 for one that is not known."""
        exact = self._exact
        places = (exact[t] if t in exact else self._near.get(near_key(t), -1) for t in texts)
        return np.fromiter(places, float, len(texts))

    def extend(self, texts: Sequence[str], most: int) -> None:
        """Add those texts that are not known, while there are fewer than `most`."""
        for text in texts:
            is_new = text not in self._exact and len(self.known) < most
            if is_new and (key := near_key(text)) not in self._near:
                self._exact[text] = self._near[key] = len(self.known)
                self.known.append(text)


def near_key(text: str) -> str | float:
    """What texts that are spelt alike have in common."""
    value = spelling.number(text, ".")
    if value is not None and abs(value) < 2**53:
        return value
    if text.startswith("[") or ", " in text:  # A list, which each format punctuates in its own way.
        text = re.sub(r"[][,'\"]", " ", text)
    return folded(text).rstrip(".")
