"""Splits all rows of a long table in the way that its sample has shown, in little memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mptrain.data.splits import Splitter
from mptrain.data.tables.columns import Column
from mptrain.data.tables.dependence.choice import Choice, with_copies
from mptrain.data.tables.dependence.copies import numbers_rows
from mptrain.data.tables.dependence.evidence import Evidence
from mptrain.data.tables.dependence.keys import NO_KEY, group_keys, mixed, row_keys, with_targets
from mptrain.data.tables.features.spec import MAX_IDS
from mptrain.data.tables.notices import quiet
from mptrain.data.tables.parsing.cells import Cells, Form
from mptrain.data.tables.parsing.forms import form_of
from mptrain.runtime.spill import on_disk

# Rows are worked on so many at a time.
PIECE_ROWS = 2**19
# Up to so many groups are dealt into even folds. More are even by chance.
MAX_DEALT_GROUPS = 2**18
# Equal rows are taken for copies, unless over this share of the sample's coincide by chance.
MAX_COINCIDENT_SHARE = 0.001
# Keys show the sample's copies if they tell at least this share of the sets apart.
MIN_TOLD_APART = 0.9


class LongSplit:
    """Takes from each chunk what the split needs of its rows."""

    def __init__(
        self,
        choice: Choice,
        cells: Cells,
        columns: Sequence[Column],
        values: Sequence[np.ndarray],
        rows: np.ndarray,
        targets: np.ndarray | None,
        seeks_copies: bool,
    ) -> None:
        """All but `seeks_copies` are the sample's."""
        self._choice = choice
        self._columns = columns
        self._form: Form | None = None
        if choice.splitter.times is not None:
            index = cells.raw_table.find(choice.splitter.column or "", "")
            with quiet():
                remedy = "give another --split-time"
                self._form = form_of(cells, index, remedy, "--numeric overrides it") or "number"
                self._spelling = cells.values(index, self._form).spelling
        # A serial number would tell all copies apart.
        self._telling = [
            place
            for place, (column, own) in enumerate(zip(columns, values, strict=True))
            if not numbers_rows(Evidence(place, column.name, column.kind, own))
        ] or list(range(len(columns)))
        # The keys of the rows that come again by chance, and whether the targets tell rows apart.
        self._chance: np.ndarray | None = None
        self._heeds_targets = False
        if seeks_copies:
            self._choose_copy_keys(self._copy_keys(cells, values, rows, None), targets)

    def _choose_copy_keys(self, keys: np.ndarray, targets: np.ndarray | None) -> None:
        copies = self._choice.splitter.copies
        is_copied = np.zeros(len(keys), bool) if copies is None else np.bincount(copies)[copies] > 1
        for heeds_targets in (False,) if targets is None else (False, True):
            own = with_targets(keys, targets) if heeds_targets and targets is not None else keys
            _, sets, sizes = np.unique(own, return_inverse=True, return_counts=True)
            is_chance = (sizes[sets] > 1) & ~is_copied
            if copies is None:
                suits = is_chance.mean() <= MAX_COINCIDENT_SHARE
            else:
                told, found = (len(np.unique(each[is_copied])) for each in (sets, copies))
                suits = told >= MIN_TOLD_APART * found
            if suits:
                self._chance = np.unique(own[is_chance])
                self._heeds_targets = heeds_targets
                return

    def _copy_keys(
        self, cells: Cells, values: Sequence[np.ndarray], rows: np.ndarray, keys: np.ndarray | None
    ) -> np.ndarray:
        if keys is not None and len(self._telling) == len(values) and not cells.key_columns:
            return keys
        columns = [self._columns[place] for place in self._telling]
        return row_keys(cells, columns, [values[place] for place in self._telling], rows, ())

    def of_chunk(
        self,
        cells: Cells,
        values: Sequence[np.ndarray],
        rows: np.ndarray,
        targets: np.ndarray | None,
    ) -> dict[str, np.ndarray]:
        """Return those rows' keys, and any times and keys of groups or of copies."""
        found = {"keys": row_keys(cells, self._columns, values, rows)}
        if self._chance is not None:
            keys = self._copy_keys(cells, values, rows, found["keys"])
            if self._heeds_targets and targets is not None:
                keys = with_targets(keys, targets)
            found["copies"] = np.where(np.isin(keys, self._chance), NO_KEY, keys)
        if name := self._choice.splitter.column:
            index = cells.raw_table.find(name, "to split by")
            if self._form:
                times = cells.values(index, self._form, self._spelling).values[rows]
                found["times"] = np.nan_to_num(times, nan=-np.inf)
            else:
                found["groups"] = group_keys(cells, index)[rows]
        return found

    def splitter(self, arrays: dict[str, np.ndarray], classes: np.ndarray | None) -> Splitter:
        """Return the splitter of all rows, from their `rows` and what `of_chunk` has given."""
        choice = self._choice
        groups = None
        if "groups" in arrays:
            keys = arrays.pop("groups")
            if choice.is_told:  # Rows with an empty cell are one group.
                keys[keys == NO_KEY] = NO_KEY + 1
            groups = _numbered(keys)
            del keys
        copies = _numbered(arrays.pop("copies")) if "copies" in arrays else None
        if copies is not None and copies.max() + 1 == len(copies):
            copies = None
        splitter = choice.plain._replace(
            rows=arrays.pop("rows"),
            classes=classes,
            groups=groups,
            times=arrays.pop("times", None),
            copies=copies,
            keys=arrays.pop("keys"),
        )
        if choice.plain.evens_classes:
            splitter = with_copies(splitter, choice.note)
        fields = {
            key: own for key, own in splitter._asdict().items() if isinstance(own, np.ndarray)
        }
        # The groups may be the very array of the copies.
        distinct = {id(own): own for own in fields.values()}
        stored: dict[int, Any] = {key: on_disk(own) for key, own in distinct.items()}
        return splitter._replace(**{key: stored[id(own)] for key, own in fields.items()})


def _numbered(keys: np.ndarray) -> np.ndarray:
    """Return a number from 0 for each different key, and one of its own for each `NO_KEY`."""
    rising = np.sort(keys)
    is_first = np.append(True, rising[1:] != rising[:-1]) & (rising != NO_KEY)
    distinct = rising[is_first]
    del rising, is_first
    numbers = np.empty(len(keys), np.int32 if len(keys) < 2**31 else np.int64)
    for start in range(0, len(keys), PIECE_ROWS):
        piece = keys[start : start + PIECE_ROWS]
        order = np.argsort(piece)  # Rising keys are found several times as fast.
        numbers[start + order] = np.searchsorted(distinct, piece[order])
    alone = np.flatnonzero(keys == NO_KEY)
    numbers[alone] = len(distinct) + np.arange(len(alone))
    return numbers


def folds_of(splitter: Splitter, seed: int) -> np.ndarray:
    """Return a number for each row that its group shares, and whose remainders make folds."""
    groups = splitter.groups
    if groups is not None and groups.max() < MAX_DEALT_GROUPS:
        return splitter.dealt(seed).astype(np.int32)
    folds = np.empty(len(splitter.rows), np.int32)
    salt = mixed(np.array([seed + 1], np.uint64))
    for start in range(0, len(folds), PIECE_ROWS):
        piece = slice(start, start + PIECE_ROWS)
        units = (splitter.rows if groups is None else groups)[piece]
        folds[piece] = mixed(units.astype(np.uint64) + salt) % MAX_IDS
    return folds
