"""Turns the names of columns in the learner's flags into namespace indices, and back."""

import os
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from mptrain.data.tables.raw import RawTable
from mptrain.errors import InputError
from mptrain.online.interactions import WILDCARD, WILDCARD_INDICES
from mptrain.online.layout import MAX_TERMS, NAMESPACE_INDICES
from mptrain.online.options import Options
from mptrain.online.tables.schema import SHARED, Schema

# A digit would be read as part of a rank.
INDICES = [n for n in range(SHARED + 1, NAMESPACE_INDICES) if chr(n) not in "0123456789:"]
# Each flag's least and most columns, and an example.
FORMS = {
    "-q": (2, 2, "user,item"),
    "--cubic": (3, 3, "user,item,hour"),
    "--interactions": (2, MAX_TERMS, "user,item,hour"),
    "--lrq": (2, 2, "user,item,8"),
    "--lrqfa": (2, len(INDICES), "user,item,site,4"),
    "--ngram": (1, 1, "title,2"),
}
NUMBERED = re.compile(r"(?:(.*),)?\s*([0-9]+)", re.DOTALL)


def as_typed(value: str) -> str:
    """Return a namespace flag's value as text. It was read as a character for each byte."""
    return os.fsdecode(value.encode("latin-1"))


class Crossing:
    """Gives each column that a flag names an index of its own. `left_out` has reasons by name."""

    def __init__(self, schema: Schema, left_out: Mapping[str, str], where: str) -> None:
        self._schema = schema
        self._columns = list(schema.columns)
        self._left_out = left_out
        self._names = RawTable(
            where, [*(own.name for own in self._columns), *left_out, WILDCARD], 1
        )
        taken = {column.namespace for column in self._columns}
        self._free = [index for index in reversed(INDICES) if index not in taken]

    @property
    def schema(self) -> Schema:
        return replace(self._schema, columns=tuple(self._columns))

    def learning(self, options: Options) -> dict[str, Any]:
        """Return the learner's flags, with indices in place of names."""
        learning = {
            key: own for key, own in options.learning.items() if key not in ("ignore", "keep")
        }
        flags = dict.fromkeys(options.quadratic, "-q") | dict.fromkeys(options.cubic, "--cubic")
        if crosses := learning.get("interactions"):
            terms = (
                self._indices(flags.get(own, "--interactions"), as_typed(own)) for own in crosses
            )
            learning["interactions"] = tuple(terms)
            is_covered = all(own.namespace < WILDCARD_INDICES.stop for own in self._columns)
            if WILDCARD in "".join(learning["interactions"]) and not is_covered:
                raise InputError("with : among the crosses, flags can name at most 83 columns")
        for name in ("lrq", "lrqfa", "ngram"):
            if name in learning:
                each = (self._numbered(f"--{name}", as_typed(own)) for own in learning[name])
                learning[name] = tuple(text for texts in each for text in texts)
        return learning

    def _numbered(self, flag: str, text: str) -> list[str]:
        match = NUMBERED.fullmatch(text)
        if match and flag == "--ngram" and match[1] is None:
            places = [n for n, column in enumerate(self._columns) if column.kind == "text"]
            if not places:
                raise InputError("--ngram needs a column of texts: name one in --text")
            return [self._index(place) + match[2] for place in places]
        indices = self._indices(flag, match[1]) if match and match[1] else WILDCARD
        if not match or WILDCARD in indices:
            raise _misspelt(flag, text)
        return [indices + match[2]]

    def _indices(self, flag: str, text: str) -> str:
        least, most, _ = FORMS[flag]
        names = ",".join(text) if set(text) == {WILDCARD} else text
        if least > 1 and "," not in names:
            raise _misspelt(flag, text)
        places = self._names.find_each(names, flag)
        if not least <= len(places) <= most:
            raise _misspelt(flag, text)
        for name in (self._names.names[place] for place in places):
            if name in self._left_out:
                raise InputError(f"{flag} cannot take {name!r}: it {self._left_out[name]}")
        return "".join(map(self._index, places))

    def _index(self, place: int) -> str:
        if place >= len(self._columns):
            return WILDCARD
        if self._columns[place].namespace == SHARED:
            if not self._free:
                raise InputError(f"flags can name at most {len(INDICES)} columns: use : for all")
            self._columns[place] = replace(self._columns[place], namespace=self._free.pop())
        return chr(self._columns[place].namespace)


def _misspelt(flag: str, text: str) -> InputError:
    example = FORMS[flag][2]
    return InputError(f"for a table, {flag} takes full names, as in {flag} {example}; not {text!r}")
