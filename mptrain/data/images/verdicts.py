"""Tells good photos from defective ones, by the names of their folders or else of their files."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mptrain.data.images import verdict_words as vocabulary
from mptrain.errors import InputError
from mptrain.runtime.patterns import deferred

# File names give verdicts only if this share of them does, since a hash may well spell "bad".
MIN_NAMED_FILES = 0.02
DATE = deferred(r"\d{6}|\d+[-_. ]\d+|(19|20)\d\d")
# As in goodParts, OKImages, OK品 and badparts.
WORD_BREAK = deferred(
    r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])|(?<=[A-Za-z])(?=[\u3040-\ud7a3])"
    r"|(?=(images|parts|photos|samples)\b)"
)

log = logging.getLogger("mptrain")

Folders = tuple[str, ...]  # The subfolders that lead to a photo.


class Verdict(NamedTuple):
    defective: bool
    outright: bool  # Whether the name says nothing else, as "0_ok" does and "ok_light" does not.


def defective_photos(folder: Path, names: Sequence[str]) -> list[bool] | None:
    """Return whether each photo is defective, or None if no name tells of any of them.

    `names` are paths below `folder`. A folder that tells of only some photos is refused.
    """
    found = verdicts(folder, names)
    if all(verdict is None for verdict in found):
        return None
    if None in found:
        raise _unclear(folder, names[found.index(None)])
    return [bool(verdict) for verdict in found]


def good_photos(folder: Path, names: Sequence[str], chosen: bool = False) -> list[str]:
    """Return the names of the photos that a detector of defects may learn from.

    `chosen` says that the user picked them by a pattern, so that those in doubt are good.
    """
    found = verdicts(folder, names)
    named = set(found) - {None}
    if chosen and found.count(True) == len(names) and verdict_of(folder.name):
        return list(names)
    if not named and not chosen:
        _refuse_two_kinds(folder, names)
    if chosen or not named:
        found = [bool(verdict) for verdict in found]
    elif None in found and len(named) == 1:
        raise _unclear(folder, names[found.index(None)])
    good = [name for name, verdict in zip(names, found, strict=True) if verdict is False]
    if not good:
        raise InputError(
            f"only good photos can be learnt from, but the names in {folder} say that all are "
            f"defective, such as {folder / names[0]}: give the folder of the good ones"
        )
    if others := sorted(set(names) - set(good)):
        log.info(
            f"learning from the {len(good):,} good photos of {folder}, and not from "
            f"{len(others):,} others, such as {others[0]!r}"
        )
    return good


def verdicts(folder: Path, names: Sequence[str]) -> list[bool | None]:
    """Return for each photo whether it is defective, or None where the names leave that open."""
    paths = [PurePosixPath(name).parent.parts for name in names]
    own_name = os.path.basename(os.path.abspath(folder))
    own = verdict_of(own_name)
    # The top folder may be named after the project, as "defect_photos" or "tiles_ok_ng" are.
    top = (own_name,) if own and own.outright and not own.defective else ()
    said = {path: _innermost((*top, *path)) for path in set(paths)}
    named = {path: verdict for path, verdict in said.items() if verdict is not None}
    if named:
        siblings = _Siblings(named)
        said = {path: named[path] if path in named else siblings.verdict(path) for path in said}
        return [said[path] for path in paths]
    if by_file := _by_file_name(names):
        return by_file
    return [True if own and own.outright else None] * len(names)


def verdict_of(name: str) -> Verdict | None:
    """Return what one name says, such as "NG", "0_ok", "no defect" or "n.i.O."."""
    for pattern, defective in vocabulary.UNSPACED:
        if pattern.search(vocabulary.plain(name)):
            return Verdict(defective, outright=True)
    words = [word for word in _words(name) if not vocabulary.FILLERS.fullmatch(word)]
    # Dots and capitals may have split one word: n.i.O., NoK.
    if len("".join(words)) <= 3 and (joined := _word_verdict("".join(words))):
        return joined
    negated = any(map(vocabulary.NEGATIONS.fullmatch, words))
    words = [word for word in words if not vocabulary.NEGATIONS.fullmatch(word)]
    found = [verdict for verdict in map(_word_verdict, words) if verdict]
    if len({verdict.defective for verdict in found}) > 1:
        found = [verdict for verdict in found if verdict.outright]  # As in "good_but_dirty".
    if len({verdict.defective for verdict in found}) != 1:
        return None
    outright = len(found) == len(words) and any(verdict.outright for verdict in found)
    return Verdict(found[0].defective != negated, outright)


def _words(name: str) -> list[str]:
    spaced = WORD_BREAK.sub(" ", re.sub(r"(?i)\bw[-_]o(?![a-z])", "wo", name))
    return re.findall(r"(?:[^\W\d_]|[\u0e31-\u0e4e])+", vocabulary.plain(spaced))


def _word_verdict(word: str) -> Verdict | None:
    stem = vocabulary.NEGATING_PREFIX.sub("", word, count=1)
    # "defectfree" would pass for a form of "defect", so its stem is tried first.
    for text, negated in ((stem, stem != word), (word, False)):
        if vocabulary.GOOD.fullmatch(text):
            return Verdict(negated, outright=True)
        if vocabulary.DEFECTIVE.fullmatch(text):
            return Verdict(not negated, outright=True)
        if vocabulary.CLEAN.fullmatch(text):
            return Verdict(negated, outright=False)
        if vocabulary.DEFECT_KINDS.fullmatch(text):
            return Verdict(not negated, outright=False)
    return None


def _innermost(path: Folders) -> bool | None:
    """Return the verdict of the last folder that has an outright one, or else that has any."""
    found = [verdict for verdict in map(verdict_of, reversed(path)) if verdict]
    return max(found, key=lambda verdict: verdict.outright).defective if found else None


class _Siblings:
    """Judges the folders whose names say nothing by the folders that lie beside them."""

    def __init__(self, named: dict[Folders, bool]) -> None:
        self.any_good = not all(named.values())
        self.ancestors = {path[:depth] for path in named for depth in range(len(path))}
        self.beside_good: set[Folders] = set()
        self.words: set[str] = set()
        for path, defective in named.items():
            self.words.update(word for name in path for word in _words(name))
            if not defective:
                self.beside_good.update(path[:n] for n, name in enumerate(path) if verdict_of(name))

    def verdict(self, path: Folders) -> bool | None:
        depth = max(n for n in range(len(path) + 1) if path[:n] in self.ancestors or not n)
        name = path[depth] if depth < len(path) else ""
        words = _words(name)
        if any(map(vocabulary.UNDECIDED.fullmatch, words)):
            return None
        is_batch = not name or DATE.search(name) or any(map(vocabulary.BATCHES.fullmatch, words))
        if not self.any_good:
            # The defective ones were moved out: from "bolts" to "bolts_NG", or to "rejects".
            return False if is_batch or self.words.issuperset(words) else None
        # In MVTec's layout, each folder beside "good" is a kind of defect.
        may_be_defect = any(map(vocabulary.ALSO_DEFECTS.fullmatch, words))
        is_kind = not is_batch or (may_be_defect and not re.search(r"\d", name))
        return True if path[:depth] in self.beside_good and is_kind else None


def _by_file_name(names: Sequence[str]) -> list[bool | None] | None:
    """Return the verdicts of names such as "ok_12.png" and "13-NG.png", if they differ."""
    found = [verdict_of(_without_hashes(PurePosixPath(name).stem)) for name in names]
    defective = [verdict.defective if verdict else None for verdict in found]
    if not MIN_NAMED_FILES * len(names) <= defective.count(True) < len(names):
        return None
    # Where only one kind is marked, the rest are of the other; where both are, they stay open.
    return defective if False in defective else [bool(verdict) for verdict in defective]


def _without_hashes(stem: str) -> str:
    return re.sub(r"(?i)[0-9a-f-]{16,}", " ", stem)


def _refuse_two_kinds(folder: Path, names: Sequence[str]) -> None:
    """Refuse two subfolders that may be the good and the defective ones, in unknown words."""
    children: dict[Folders, set[str]] = {}
    for path in {PurePosixPath(name).parent.parts for name in names}:
        for depth, name in enumerate(path):
            children.setdefault(path[:depth], set()).add(name)
    for parent, pair in sorted(children.items()):
        if len(pair) == 2 and not _are_batches(*pair):
            first, second = sorted(pair)
            inside = folder.joinpath(*parent)
            raise InputError(
                f"the subfolders {first!r} and {second!r} of {inside} may be good and defective "
                f"photos: give the good one, or --data '{folder}/**' if all photos are good"
            )


def _are_batches(first: str, second: str) -> bool:
    words = set(_words(first))
    others = set(_words(second))
    if words == others:
        digits = {re.sub(r"\D", "", name) for name in (first, second)}
        return digits != {"0", "1"} or any(map(vocabulary.BATCHES.fullmatch, words))
    if any(map(vocabulary.NEGATIONS.fullmatch, words ^ others)):
        return False
    if not all(map(vocabulary.FILLERS.fullmatch, words & others)):
        return True
    return all(map(_is_neutral, (first, second)))


def _is_neutral(name: str) -> bool:
    patterns = (vocabulary.BATCHES, vocabulary.VIEWS)
    known = any(pattern.fullmatch(word) for word in _words(name) for pattern in patterns)
    return known or bool(DATE.search(name))


def _unclear(folder: Path, name: str) -> InputError:
    return InputError(
        f"some subfolders or files of {folder} are named as good or defective, but nothing says "
        f"which {name} is: move it to a subfolder such as good or defective, or out of the folder"
    )
