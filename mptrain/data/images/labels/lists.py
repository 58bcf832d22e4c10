"""Splits the cells of a column into labels, where they list several.

"rust scab" is a list beside "rust" and "scab", and "sea lion" beside "cat" is a name, so the
whole column decides what separates labels.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from mptrain.errors import InputError

# Names hardly contain these.
SURE = re.compile(r"[;|；、]")
COMMA = re.compile("[,，]")
SPACE = re.compile(r"\s+")
# Names may contain these, as "AC/DC" and "salt and pepper" do.
WEAK = (*map(re.compile, ("/", r"\+", "&", ":", r"\sand\s", r"\s-\s")), SPACE)
BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|\(([^()]*)\)", re.DOTALL)
QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
# Of the cells that a weak separator would split, this share must consist of known labels
# for all to be lists. Under the second share, all are names.
LIST_SHARE = 0.6
NAME_SHARE = 0.34


def split_cells(cells: Iterable[str], are_lists: bool, where: str) -> dict[str, list[str]]:
    """Return the labels of each training cell. `are_lists` says that the user asked for lists."""
    distinct = sorted(set(cells))
    items = {cell: bracketed_items(cell) for cell in distinct}
    if any(own is not None for own in items.values()):
        return {cell: [cell] if own is None else own for cell, own in items.items()}
    labels = {cell: _split(SURE, cell) for cell in distinct}
    is_split = any(SURE.search(cell) for cell in distinct)
    for separator in (COMMA,) if is_split else (COMMA, *WEAK):
        texts = sorted({text for own in labels.values() for text in own})
        if _separates(separator, texts, are_lists and not is_split, where):
            return {
                cell: [part for text in own for part in _split(separator, text)]
                for cell, own in labels.items()
            }
    return labels


def split_like(cell: str, known: Collection[str]) -> list[str]:
    """Return the labels of a cell of later data, split so that a model knows them if it can."""
    if cell in known:
        return [cell]
    if (items := bracketed_items(cell)) is not None:
        return items
    for separator in (SURE, COMMA, *WEAK):
        if separator.search(cell):
            labels = [own for part in _split(separator, cell) for own in split_like(part, known)]
            if separator in (SURE, COMMA) or all(label in known for label in labels):
                return labels
    return [cell]


def bracketed_items(cell: str) -> list[str] | None:
    """Return the items of a list as JSON, Python, NumPy or SQL write it; None for other text."""
    if cell == "set()":
        return []
    if not (match := BRACKETED.fullmatch(cell)):
        return None
    inside = match[match.lastindex or 0]
    quoted = list(QUOTED.finditer(inside))
    if quoted and not QUOTED.sub("", inside).strip(", \n"):
        return [_unescaped(item[item.lastindex or 0]) for item in quoted]
    if cell.startswith("(") and "," not in cell:
        return None  # As in "(none)".
    is_array = re.fullmatch(r"[\d\s]+", inside)
    return [item.strip("\"'") for item in _split(SPACE if is_array else COMMA, inside)]


def _unescaped(text: str) -> str:
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return re.sub(r"\\(.)", r"\1", joined)


def _split(separator: re.Pattern[str], text: str) -> list[str]:
    return [part.strip() for part in separator.split(text) if part.strip()]


def _separates(separator: re.Pattern[str], texts: list[str], are_lists: bool, where: str) -> bool:
    """Return whether that separator stands between labels in a column's distinct texts."""
    parts = {text: _split(separator, text) for text in texts}
    lists = {text: own for text, own in parts.items() if len(own) > 1}
    if not lists:
        return False
    alone = parts.keys() - lists.keys()
    uses = Counter(part for own in parts.values() for part in set(own))
    lengths = {len(own) for own in parts.values()}
    # A label that comes first in one list and last in another is no part of a name.
    movable = {own[0] for own in lists.values()} & {own[-1] for own in lists.values()}
    if len(parts) > len(uses) and (len(lengths) > 2 or movable):
        return True
    if separator is COMMA:
        has_no_space = not any(re.search(r",\s", text) for text in lists)
        known = [any(part in alone or part in movable for part in own) for own in lists.values()]
        if has_no_space or are_lists or sum(known) >= LIST_SHARE * len(lists):
            return True
    else:
        known = [set(own) <= alone for own in lists.values()]
        # "hot dog" may lie beside "hot" and "dog".
        enough = len(lists) > 1 or separator is not SPACE
        if enough and sum(known) >= LIST_SHARE * len(lists):
            return True
        if are_lists:
            return separator is SPACE or all(SPACE.search(part) is None for part in uses)
    if sum(known) < NAME_SHARE * len(lists):
        return False
    text = next(text for text, is_known in zip(lists, known, strict=True) if is_known)
    raise InputError(
        f"{text[:60]!r} in {where} may be one class or a list of labels: "
        "give --task classify or --task multilabel"
    )
