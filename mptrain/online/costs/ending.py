"""Tells a file that was cut inside its last event from one that only lacks the last blank line."""

import logging
from collections.abc import Callable
from typing import Any

from mptrain.errors import InputError
from mptrain.online.costs.layout import POLICY
from mptrain.online.io.source import Source, Text
from mptrain.online.layout import Record
from mptrain.online.vetting import GO_ON
from mptrain.online.workspace import Workspace

# A file with this many events was written by a program, so its last should be like the others.
MANY_EVENTS = 10

log = logging.getLogger("mptrain")


def _shortfall(policy: Any) -> str:
    """Return what the last event lacks that all the others have, if anything."""
    if policy.closed_labeled == policy.closed and not policy.labeled:
        return "no cost, while all the others have one"
    if policy.actions < policy.fewest_actions == policy.most_actions:
        return f"only {policy.actions} of the {policy.most_actions} actions that all others have"
    return ""


def check_ending(
    workspace: Workspace, source: Source, place: Callable[[int], str], lenient: bool
) -> None:
    """Refuse a last event that is open and falls short of the others. Warn if it only might."""
    policy = Record(workspace.arrays["variant_memory"], POLICY)
    if not (policy.is_open and policy.closed):
        return
    where = place(int(workspace.totals.line))
    shortfall = _shortfall(policy)
    if shortfall and policy.closed >= MANY_EVENTS:
        cause = f"{where}: the file is cut inside an event, which has {shortfall}"
        if not lenient:
            raise InputError(f"{cause}. If it is whole, end it with a blank line, or {GO_ON}")
        log.warning(f"warning: {cause}")
        return
    ends_in_line = isinstance(source, Text) and source.lacks_line_feed
    if ends_in_line or shortfall or policy.actions < policy.most_actions:
        log.warning(
            f"warning: {where}: no blank line ends the last event, so the file may be cut inside "
            "it; the event is used as it is"
        )
