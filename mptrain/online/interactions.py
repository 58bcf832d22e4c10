"""The list of interactions: wildcards expanded, duplicates removed, in Vowpal Wabbit's order."""

import itertools
import math
from collections.abc import Iterable, Iterator

from mptrain.errors import InputError

WILDCARD = ":"
WILDCARD_INDICES = slice(32, 127)
MAX_INTERACTIONS = 2**18


def _normalized(interactions: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    for terms in sorted(interactions, key=lambda terms: (len(terms), terms)):
        ordered = "".join(sorted(terms))
        first.setdefault(ordered, ordered if len(set(terms)) < len(terms) else terms)
    return list(first.values())


def _filled(terms: str, indices: list[str]) -> Iterator[str]:
    wildcards = terms.count(WILDCARD)
    for choice in itertools.combinations_with_replacement(indices, wildcards):
        letters = iter(choice if wildcards == 2 else reversed(choice))
        yield "".join(next(letters) if term == WILDCARD else term for term in terms)


def expand_interactions(interactions: Iterable[str], indices: Iterable[str]) -> list[str]:
    """Return the interactions with each wildcard replaced by the namespace indices seen so far."""
    patterns = _normalized(interactions)
    seen = sorted(indices)
    wildcards = [terms.count(WILDCARD) for terms in patterns]
    count = sum(math.comb(len(seen) + n - 1, n) if n else 1 for n in wildcards)
    if count > MAX_INTERACTIONS:
        raise InputError(
            f"the flags make {count:,} interactions; the limit is {MAX_INTERACTIONS:,}"
        )
    return _normalized(filled for terms in patterns for filled in _filled(terms, seen))
