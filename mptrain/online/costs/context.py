"""Tells when the features of the shared lines can change no choice."""

import logging
import re

from mptrain.online.interactions import WILDCARD
from mptrain.online.model.hyperparameters import Hyperparameters

# The first letter of a namespace that has a feature, or "" if it has no name.
NAMESPACE = re.compile(r"\|(?=([^\s|:]?)[^\s|]*[ \t]+[^\s|])")

log = logging.getLogger("mptrain")


def _indices(lines: list[str], recipe: Hyperparameters) -> list[str]:
    dropped = recipe.dropped()
    found = dict.fromkeys(letter or " " for letter in NAMESPACE.findall("\n".join(lines)))
    return [index for index in found if not dropped[ord(index)]]


def warn_if_uncrossed(opening: bytes, recipe: Hyperparameters, name: str) -> None:
    """Warn if no interaction joins a shared line to an action, in the first events of a log."""
    lines = opening.decode("latin-1").split("\n")
    context = _indices([line for line in lines if _is_shared(line)], recipe)
    actions = _indices([line for line in lines if not _is_shared(line)], recipe)
    if not (context and actions):
        return
    for terms in map(set, recipe.interactions):
        if terms & {WILDCARD, *context} and terms & {WILDCARD, *actions}:
            return
    pair = context[0] + actions[0]
    example = pair if pair.isascii() and pair.isalnum() else 2 * WILDCARD
    log.warning(
        f"warning: the shared lines of {name} add the same to every action's score, so they "
        f"change no choice: cross them with the actions, as with -q {example}"
    )


def _is_shared(line: str) -> bool:
    return line.lstrip().lower().startswith("shared")
