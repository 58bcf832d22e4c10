"""Turns texts into hashed tokens: words, pairs of words, and character n-grams of each word."""

import functools
import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from mptrain.runtime.patterns import deferred

MAX_TOKENS = 256
MAX_BUCKETS = 2**15
NGRAM_SIZES = (3, 4)
# A column holds sentences if its different cells have so many words, on average.
MIN_WORDS = 2.5
# Scripts that are written without spaces count each character as a word.
WORD = deferred(
    r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+"
)


def words_of(text: str) -> list[str]:
    return WORD.findall(text.casefold())


def has_words(texts: Sequence[str]) -> bool:
    """Whether they are phrases, and not codes such as `AB-12-x9`."""
    found = [word for text in texts for word in words_of(text) if word.isalpha()]
    spaced = [text for text in texts if " " in text or not text.isascii()]
    return len(found) >= MIN_WORDS * len(texts) and 2 * len(spaced) > len(texts)


def _hash(token: str) -> int:
    return zlib.crc32(token.encode("utf-8", "replace"))


@functools.lru_cache(maxsize=2**17)
def _ngram_hashes(word: str) -> list[int]:
    marked = f"<{word}>"
    return [
        _hash(marked[start : start + size])
        for size in NGRAM_SIZES
        for start in range(len(marked) - size + 1)
    ]


def token_hashes(text: str) -> list[int]:
    """Each different token's hash. N-grams come last, since a long text loses its end."""
    words = words_of(text)[:MAX_TOKENS]
    hashes = [_hash(f" {word}") for word in words]
    hashes += [_hash(f" {first} {second}") for first, second in itertools.pairwise(words)]
    for word in words:
        hashes += _ngram_hashes(word)
    return list(dict.fromkeys(hashes))


def token_ids(texts: Sequence[str], tokens: int, buckets: int) -> np.ndarray:
    """The texts × tokens buckets, filled up with −1."""
    ids = np.full((len(texts), tokens), -1, np.int32)
    for row, text in zip(ids, texts, strict=True):
        hashes = token_hashes(text)[:tokens]
        row[: len(hashes)] = np.array(hashes, np.int64) % buckets
    return ids
