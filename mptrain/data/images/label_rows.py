"""Finds the photo that each row of a table of labels names."""

from pathlib import Path, PurePosixPath

from mptrain.data.images.listing import stem_of, suffix_of
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.data.tables.raw import RawTable, tidy
from mptrain.errors import InputError


def cells_of(table: RawTable, column: int) -> list[str]:
    distinct, codes = table.texts(column).map(tidy)
    return [distinct[code] for code in codes.tolist()]


def _key(name: str) -> tuple[str, ...]:
    """A path's parts, however its slashes and letters are written, without an image's suffix."""
    text = tidy(name).replace("\\", "/").casefold()
    return PurePosixPath(stem_of(text) if suffix_of(text) in IMAGE_SUFFIXES else text).parts


def match_files(table: RawTable, photos: list[str]) -> tuple[int, list[str | None]]:
    """The column that names the most photos, and the photo of each row."""
    by_name: dict[str, list[str]] = {}
    for photo in photos:
        by_name.setdefault(_key(photo)[-1], []).append(photo)

    def owners(cell: str) -> list[str]:
        """A row's path may have more folders in front than the photo's, or fewer."""
        parts = _key(cell)
        found = by_name.get(parts[-1], []) if parts else []
        found = [p for p in found if _key(p)[-len(parts) :] == parts[-len(_key(p)) :]]
        for narrower in (
            [p for p in found if suffix_of(p) == suffix_of(cell)],
            [p for p in found if _key(p) == parts],
        ):
            found = [p for p in found if p in narrower] or found
        return found

    def score(column: int) -> tuple[int, int]:
        """Row numbers may match names such as 1.jpg as well as the names themselves do."""
        texts = table.texts(column).distinct
        matching = [text for text in texts if owners(text)]
        with_suffix = sum(suffix_of(text) in IMAGE_SUFFIXES for text in matching)
        return with_suffix, len(matching) if table.names[column] else 0

    column = max(range(len(table.names)), key=score)
    if not any(score(column)):
        raise InputError(f"no column of {table.where} names the images, such as {photos[0]!r}")
    cells = cells_of(table, column)
    _refuse_missing_header(table, column, owners(table.names[column]))
    found = list(map(owners, cells))
    for cell, own in zip(cells, found, strict=True):
        if len(own) > 1:
            raise InputError(f"{cell!r} in {table.where} could be {own[0]} or {own[1]}: add more")
    return column, [own[0] if own else None for own in found]


def _refuse_missing_header(table: RawTable, column: int, named: list[str]) -> None:
    if table.has_header and named and Path(table.names[column]).suffix:
        raise InputError(
            f"{table.where} seems to have no header, since its first line names {named[0]}: "
            "give --no-header"
        )
