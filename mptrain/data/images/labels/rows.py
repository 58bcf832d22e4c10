"""Finds the photo that each row of a table of labels names."""

import itertools
import os
from pathlib import Path, PurePosixPath

from mptrain.data.images.classes import SPLIT_FLAGS
from mptrain.data.images.listing import Listing, stem_of, suffix_of
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.data.tables.raw import RawTable, tidy
from mptrain.errors import InputError

Key = tuple[str, ...]


def cells_of(table: RawTable, column: int) -> list[str]:
    distinct, codes = table.texts(column).map(tidy)
    return [distinct[code] for code in codes.tolist()]


def _key(name: str) -> Key:
    """Return a path's parts, however its slashes and letters are written, without a suffix."""
    text = tidy(name).replace("\\", "/").casefold()
    return PurePosixPath(stem_of(text) if suffix_of(text) in IMAGE_SUFFIXES else text).parts


def _unpadded(stem: str) -> str:
    """Return a name as a spreadsheet would leave it, which makes 7 of 0007."""
    return stem.lstrip("0") if stem.isdecimal() else stem


def _overlap(first: Key, second: Key) -> int:
    """Return how many folders two paths have in common, counted from their files."""
    pairs = zip(first[-2::-1], second[-2::-1], strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


class _Photos:
    """Looks up the photos that a cell may name."""

    def __init__(self, listing: Listing) -> None:
        self.keys = {photo: _key(photo) for photo in listing.images}
        folder = Path(os.path.abspath(listing.folder))
        self.top = tuple(tidy(name).casefold() for name in folder.parts)
        self.beside = [_subfolders(parent) for parent in folder.parents[:2]]
        self.by_name: dict[str, list[str]] = {}
        for photo, key in self.keys.items():
            self.by_name.setdefault(_unpadded(key[-1]), []).append(photo)

    def named(self, cell: str) -> list[str]:
        """Return those photos. A cell's path may have more folders in front, or fewer."""
        parts = _key(cell)
        found = self.by_name.get(_unpadded(parts[-1]), []) if parts else []
        found = [
            photo
            for photo in found
            if _overlap(self.keys[photo], parts) == min(len(self.keys[photo]), len(parts)) - 1
            and not self._in_another_folder(photo, parts)
        ]
        for narrower in (
            [photo for photo in found if self.keys[photo][-1] == parts[-1]],
            [photo for photo in found if suffix_of(photo) == suffix_of(cell)],
            [photo for photo in found if self.keys[photo] == parts],
        ):
            found = [photo for photo in found if photo in narrower] or found
        return found

    def fit(self, photo: str, cell: str) -> tuple[bool, int]:
        """Return how closely a cell names a photo: by its very name, and by how many folders."""
        parts = _key(cell)
        return self.keys[photo][-1] == parts[-1], _overlap(self.top + self.keys[photo], parts)

    def split_of(self, photo: str) -> str | None:
        """Return the flag of the part of the data set that the photo's folders name."""
        folders = (*self.top[-2:], *self.keys[photo][:-1])
        return next((SPLIT_FLAGS[name] for name in reversed(folders) if name in SPLIT_FLAGS), None)

    def _in_another_folder(self, photo: str, parts: Key) -> bool:
        """Return whether the cell names val/7.png, say, and the photo is train/7.png."""
        shared = _overlap(self.top + self.keys[photo], parts)
        level = shared + 1 - len(self.keys[photo])  # How far above the photos' folder they part.
        if shared + 2 > len(parts) or not 0 <= level < len(self.beside):
            return False
        theirs = parts[-shared - 2]
        ours = self.top[-level - 1]
        are_splits = theirs in SPLIT_FLAGS and ours in SPLIT_FLAGS
        is_other_split = are_splits and SPLIT_FLAGS[theirs] != SPLIT_FLAGS[ours]
        return is_other_split and theirs in self.beside[level]


def _subfolders(folder: Path) -> set[str]:
    return {name.casefold() for name in next(os.walk(folder), ("", [], []))[1]}


def split_column(table: RawTable) -> int | None:
    """Return the column that says which part of the data set each row is for, if there is one."""
    for column in range(len(table.names)):
        texts = {tidy(text).lower() for text in table.texts(column).distinct} - {""}
        if texts and texts <= SPLIT_FLAGS.keys():
            return column
    return None


def match_files(table: RawTable, listing: Listing) -> tuple[int, list[str | None]]:
    """Return the column that names the most photos, and the photo of each row."""
    photos = _Photos(listing)

    def score(column: int) -> tuple[int, int]:
        """Row numbers may match names such as 1.jpg as well as the names themselves do."""
        matching = [text for text in table.texts(column).distinct if photos.named(text)]
        with_suffix = sum(suffix_of(text) in IMAGE_SUFFIXES for text in matching)
        return with_suffix, len(matching) if table.names[column] else 0

    column = max(range(len(table.names)), key=score)
    if not any(score(column)):
        example = listing.images[0]
        raise InputError(f"no column of {table.where} names the images, such as {example!r}")
    cells = cells_of(table, column)
    _refuse_missing_header(table, column, photos.named(table.names[column]))
    found = list(map(photos.named, cells))
    for cell, own in zip(cells, found, strict=True):
        if len(own) > 1:
            raise InputError(f"{cell!r} in {table.where} could be {own[0]} or {own[1]}: add more")
    owners = [own[0] if own else None for own in found]
    return column, _closest_rows(table, photos, cells, owners)


def _closest_rows(
    table: RawTable, photos: _Photos, cells: list[str], owners: list[str | None]
) -> list[str | None]:
    """Return the owners, with None for a row whose photo other rows name more closely.

    One table may serve train/1.png and val/1.png, by their paths or by a column of splits.
    """
    column = split_column(table)
    splits = [""] * table.rows if column is None else cells_of(table, column)
    fits = {}
    best: dict[str, tuple[bool, int, bool]] = {}
    for row, photo in enumerate(owners):
        if photo:
            in_split = SPLIT_FLAGS.get(splits[row].lower()) == photos.split_of(photo)
            fits[row] = (*photos.fit(photo, cells[row]), in_split)
            best[photo] = max(best.get(photo, fits[row]), fits[row])
    return [
        photo if photo and fits[row] == best[photo] else None for row, photo in enumerate(owners)
    ]


def _refuse_missing_header(table: RawTable, column: int, named: list[str]) -> None:
    if table.has_header and named and Path(table.names[column]).suffix:
        raise InputError(
            f"{table.where} seems to have no header, since its first line names {named[0]}: "
            "give --no-header"
        )
