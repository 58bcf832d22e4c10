"""Warnings about lines: the wording, and the cap on repeats."""

import logging
import re
from collections.abc import Callable
from typing import Any

from mptrain.online.io.batch import BatchBuffer
from mptrain.online.layout import MAX_REPEATS, EventCode

TOKEN_BYTES = 60
# Lines count as sorted if a shuffle would change the label this many times as often.
SORTED_FACTOR = 10
# With fewer changes to expect than this, chance could explain it.
MIN_EXPECTED_CHANGES = 20

# The cause, and what is done about it.
WORDING = {
    EventCode.JUNK: ("{token} is malformed", "the rest of the line is dropped"),
    EventCode.NOT_A_NUMBER: ("{token} should be a number", "it counts as 0"),
    EventCode.LABEL_JUNK: ("{token} is not a plain number", "only its start is read"),
    EventCode.LONG_HEADER: (
        "{token} is a fourth value before the first |",
        "the line is unlabeled",
    ),
    EventCode.CARRIAGE_RETURN: (
        "a carriage return follows {token}",
        "all up to the next line feed is dropped: end the file's lines with LF or CR LF",
    ),
    EventCode.LABEL_AS_TAG: (
        "{token} has no space after it, so it is a tag and not a label",
        "nothing is learned from the line",
    ),
    EventCode.LABEL_BEFORE_TAB: (
        "a tab follows {token}",
        "all up to the tab is dropped: use spaces",
    ),
    EventCode.NEGATIVE_IMPORTANCE: (
        "the importance {token} is negative",
        "nothing is learned from it",
    ),
    EventCode.HUGE: ("a value is infinite or beyond 1.8e19", "nothing is learned from the line"),
    EventCode.TINY: ("a value is nearer to 0 than 1.1e-19", "its learning rate is limited"),
    EventCode.OVERFLOW: ("a prediction or an update overflowed", "it is left out, to stay finite"),
    EventCode.ZERO_LABEL: (
        "the label is 0 where -1 and 1 are expected",
        "0 does not mean negative",
    ),
    EventCode.ODD_LABEL: ("the label is outside the range of the loss", "it is used as it is"),
    EventCode.UNKNOWN_CLASS: (
        "the label is not one of the classes of --oaa",
        "no class is learned from it",
    ),
    EventCode.BAD_CLASS: (
        "the class is not a whole number: number the classes from 1, in place of {token}",
        "",
    ),
}
# These are habits of a whole file, so one line says it all.
ONCE = (EventCode.LABEL_AS_TAG, EventCode.LABEL_BEFORE_TAB, EventCode.ZERO_LABEL)

log = logging.getLogger("mptrain")


def quoted(text: bytes) -> str:
    return repr(text.decode(errors="replace"))


def token_at(buffer: BatchBuffer, start: int) -> str:
    if start < 0 or buffer.batch.from_cache:
        return "a token"
    return quoted(re.split(rb"[ \t\r\n|]", buffer.text[start : start + TOKEN_BYTES])[0])


def describe(code: EventCode, token: str, outcome: bool = True) -> str:
    cause, consequence = WORDING[code]
    text = f"{cause}; {consequence}" if outcome else cause
    return text.format(token=token)


def warn_if_sorted(totals: Any, name: str) -> None:
    """Long runs are no sign by themselves: a rare label leaves them in a shuffled file too."""
    counts = totals.label_counts.tolist()
    lines = sum(counts)
    expected = lines - sum(count**2 for count in counts) / max(lines, 1)
    if expected >= max(MIN_EXPECTED_CHANGES, SORTED_FACTOR * totals.label_changes):
        log.warning(
            f"warning: {name} has long runs of one label, so the model favours the last labels "
            "and the reported loss is too low: shuffle the lines"
        )


def warn_if_featureless(totals: Any, name: str, has_constant: bool) -> None:
    """Lines of another format are all header, since they have no bar."""
    constants = totals.examples if has_constant else 0
    if totals.examples and totals.features <= constants:
        log.warning(
            f"warning: no line of {name} has a feature in use: features follow a '|'. If it is in "
            "LIBSVM's format, put ' |' after each label; if it is a table, use `mptrain train`"
        )


class Warnings:
    def __init__(self, place: Callable[[int], str]) -> None:
        self._place = place
        self._reported: set[EventCode | bytes] = set()

    def report(self, event: Any, buffer: BatchBuffer) -> None:
        code = EventCode(event["code"])
        if code not in ONCE or code not in self._reported:
            cause = describe(code, token_at(buffer, int(event["token"])))
            log.warning(f"warning: {self._place(int(event['line']))}: {cause}")
        self._reported.add(code)

    def report_merged(self, pairs: list[tuple[bytes, bytes]]) -> None:
        for one, other in pairs:
            if one[:1] not in self._reported:
                self._reported.add(one[:1])
                names = " and ".join(map(quoted, sorted((one, other))))
                log.warning(
                    f"warning: the namespaces {names} start alike, so flags treat them as one"
                )

    def report_counts(self, counts: Any) -> None:
        """Say how many lines went unmentioned."""
        for code in WORDING:
            if code not in ONCE and (more := counts[code] - MAX_REPEATS) > 0:
                cause = describe(code, "a token", outcome=False)
                log.warning(f"warning: {more:,} more lines where {cause}")
