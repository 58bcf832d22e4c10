"""What `--lrq` and `--lrqfa` ask for: pairs of namespaces, and the slots of their factors."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from mptrain.errors import InputError

# Vowpal Wabbit sets these bits in the seed of --lrqdropout.
DROPOUT_SEED = 8675309


class Pair(NamedTuple):
    """Two namespace indices whose features have `rank` factors, at `offsets` after the weight.

    The first namespace is the one that even lines hold fixed first.
    """

    namespaces: str
    offsets: tuple[int, int]
    rank: int


def _plain_pair(text: str) -> Pair:
    if not re.fullmatch(r"[^:]{2}0*[1-9][0-9]{0,5}", text):
        raise InputError(f"--lrq takes two namespace indices and a rank, like ab4, not {text!r}")
    return Pair(text[:2], (1, 1), int(text[2:]))


def _field_pairs(text: str) -> list[Pair]:
    match = re.fullmatch(r"([^:]+[^:0-9])0*([1-9][0-9]{0,5})", text)
    if not match or len(set(match[1])) < len(match[1]):
        raise InputError(
            f"--lrqfa takes two or more different namespace indices and a rank, like abc4, "
            f"not {text!r}"
        )
    fields = match[1]
    rank = int(match[2])
    return [
        Pair(fields[later] + fields[earlier], (1 + earlier * rank, 1 + later * rank), rank)
        for earlier, later in itertools.combinations(range(len(fields)), 2)
    ]


def pairs_of(lrq: Sequence[str], lrqfa: Sequence[str]) -> list[Pair]:
    if lrq and lrqfa:
        raise InputError("--lrq and --lrqfa exclude each other")
    if len(set(lrqfa)) > 1:
        raise InputError("--lrqfa can be given only once: name all the namespaces in it")
    return _field_pairs(lrqfa[0]) if lrqfa else [_plain_pair(text) for text in sorted(set(lrq))]


def factor_slots(pairs: Sequence[Pair]) -> int:
    """Return the number of slots that follow each feature's weight."""
    return max((max(pair.offsets) + pair.rank - 1 for pair in pairs), default=0)
