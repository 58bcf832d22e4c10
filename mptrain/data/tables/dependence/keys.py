"""Gives each row a 64-bit key, which depends on nothing but its cells and their columns' names."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from mptrain.data.tables.categories import near_key, texts_for
from mptrain.data.tables.columns import Column
from mptrain.data.tables.parsing.cells import Cells
from mptrain.data.tables.raw import folded

# Of a missing cell, among `group_keys`.
NO_KEY = 0


def mixed(bits: np.ndarray) -> np.ndarray:
    """Return SplitMix64's finaliser of each uint64, so that sums of the results seldom collide."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def number_bits(values: np.ndarray) -> np.ndarray:
    """Return a uint64 for each number, with one for both zeros and one for every NaN."""
    return np.where(np.isnan(values), np.inf, values.astype(np.float64) + 0.0).view(np.uint64)


def cell_keys(name: str, bits: np.ndarray) -> np.ndarray:
    """Return what each cell of a column adds to its row's key."""
    return mixed(bits + _digests([folded(name)]))


def key_name(column: Column) -> str:
    """Return text that two columns share if equal cells of them give equal keys."""
    return f"{column.kind}:{folded(column.name)}"


def keyed_columns(columns: Sequence[Column], names: Sequence[str]) -> list[Column]:
    """Return the columns with those key names, or all if one of the names is missing."""
    named = [column for column in columns if key_name(column) in names]
    return named if names and len(named) == len(names) else list(columns)


def row_keys(
    cells: Cells,
    columns: Sequence[Column],
    values: Sequence[np.ndarray],
    rows: np.ndarray,
    names: Sequence[str] | None = None,
) -> np.ndarray:
    """Return the key of each of those rows, from a model's columns and their values there.

    In a warm start only the earlier model's columns count, so that it knows rows that gain one.
    `names` takes the place of those.
    """
    keyed = set(
        map(key_name, keyed_columns(columns, cells.key_columns if names is None else names))
    )
    keys = np.zeros(len(rows), np.uint64)
    for column, own in zip(columns, values, strict=True):
        if key_name(column) not in keyed:
            continue
        if column.kind in ("number", "date"):
            keys += cell_keys(column.name, number_bits(own))
            continue
        # A category's value is its place in one model's list, and rare ones have none.
        texts = texts_for(cells, cells.raw_table.find(column.name, ""), column)
        spelt = texts.distinct
        if column.kind == "category":
            spelt = [str(near_key(text)) for text in spelt]
        keys += cell_keys(column.name, _digests(spelt))[texts.codes[rows]]
    return keys


def group_keys(cells: Cells, index: int) -> np.ndarray:
    """Return a key for each cell of a column, which equal cells have in any chunk."""
    plain = cells.plain(index)
    if plain and not (abs(plain.values) >= 2**53).any():
        return np.where(np.isnan(plain.values), NO_KEY, mixed(~number_bits(plain.values)))
    distinct, codes = cells.texts(index)
    near = list(map(near_key, distinct))
    numbers = np.array([np.nan if isinstance(key, str) else key for key in near])
    keys = np.where(np.isnan(numbers), _digests(map(str, near)), mixed(~number_bits(numbers)))
    return np.where(np.array(distinct, object) == "", NO_KEY, keys)[codes]


def with_targets(keys: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return keys that are equal only for rows whose targets are equal too."""
    for target in targets.reshape(len(keys), -1).T:
        keys = mixed(keys + mixed(number_bits(target)))
    return keys


def _digests(texts: Iterable[str]) -> np.ndarray:
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    joined = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in encoded)
    return np.frombuffer(joined, "<u8")
