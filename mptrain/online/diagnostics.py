"""Warnings about lines: the wording, and the cap on repeats."""

import logging
import re
from collections.abc import Callable
from typing import Any

from mptrain.online.io.batch import BatchBuffer
from mptrain.online.layout import MAX_REPEATS, EventCode
from mptrain.online.vetting import NUMERIC_TAGS

TOKEN_BYTES = 60
# Lines count as sorted if a shuffle would change the label this many times as often.
SORTED_FACTOR = 10
# With fewer changes to expect than this, chance could explain it.
MIN_EXPECTED_CHANGES = 20

UNKNOWN_LOSS = (
    "the model comes from a file of Vowpal Wabbit, which does not record its loss: "
    "give --loss_function to go on training it, or -t to predict"
)
NO_BAR = (
    "the line has no '|' before its features. If it is in LIBSVM's format, put ' |' after each "
    "label; if it is CSV or another table, name its label in --target"
)
NUMERIC_TAG = (
    "{token} has no space after it, so it is a tag and not a label: put a space before the '|', "
    "or start a tag with '"
)
UNLEARNED = "nothing is learned from the event"
# A label that is no number, and the flags that would read it.
OTHER_FORMATS = {
    r"'shared'": "it starts an event of --cb_explore_adf, --cb_adf or --csoaa_ldf",
    r"'\w+:[-+.\deE]+:[.\deE-]+'": (
        "it is a bandit's action:cost:probability, which needs --cb_explore_adf or --cb_adf, or "
        "with a line for each event --cb_explore K or --cb K"
    ),
    r"'\d+:[-+.\deE]+'": "it is a class's cost, which needs --csoaa K or --csoaa_ldf m",
}
LABEL_EVENTS = (
    EventCode.TEXT_AS_LABEL,
    EventCode.LABEL_JUNK,
    EventCode.LONG_HEADER,
    EventCode.BAD_CLASS,
)
# The cause, and what is done about it if the line is not refused.
WORDING = {
    EventCode.JUNK: ("{token} is malformed", "the rest of the line is dropped"),
    EventCode.NOT_A_NUMBER: ("{token} should be a number", "it counts as 0"),
    EventCode.TEXT_AS_LABEL: ("{token} should be a number", "it counts as 0"),
    EventCode.LABEL_JUNK: ("{token} is not a plain number", "only its start is read"),
    EventCode.LONG_HEADER: (
        "{token} is a fourth value before the first |",
        "the line is unlabeled",
    ),
    EventCode.CARRIAGE_RETURN: (
        "the cache has lost the lines after a carriage return: rebuild it with -k",
        "",
    ),
    EventCode.NO_BAR: (NO_BAR, ""),
    EventCode.LABEL_AS_TAG: (NUMERIC_TAG, ""),
    EventCode.CLASS_AS_TAG: (NUMERIC_TAG, ""),
    EventCode.LABEL_BEFORE_TAB: (
        "a tab follows {token}, where the format takes only spaces",
        "all up to the tab is dropped",
    ),
    EventCode.NEGATIVE_IMPORTANCE: (
        "the importance {token} is negative",
        "nothing is learned from it",
    ),
    EventCode.HUGE: ("a value is infinite or beyond 1.8e19", "nothing is learned from the line"),
    EventCode.TINY: ("a value is nearer to 0 than 1.1e-19", "its learning rate is limited"),
    EventCode.OVERFLOW: ("a prediction or an update overflowed", "it is left out, to stay finite"),
    EventCode.ODD_LABEL: (
        "the label is outside the range of the loss (-1 to 1 for logistic and hinge, "
        "0 or more for poisson)",
        "it is used as it is",
    ),
    EventCode.UNKNOWN_CLASS: (
        "the label is not one of the classes of --oaa",
        "no class is learned from it",
    ),
    EventCode.BAD_CLASS: (
        "the class is not a whole number: number the classes from 1, in place of {token}",
        "",
    ),
    EventCode.UNKNOWN_LOSS: (UNKNOWN_LOSS, ""),
    EventCode.BAD_COST: (
        "{token} is malformed here: a bandit's label is action:cost:probability, a class's is "
        "class:cost, and a space follows it",
        UNLEARNED,
    ),
    EventCode.COST_AS_TAG: (NUMERIC_TAG, UNLEARNED),
    EventCode.CUT_LINE: ("the line has no '|', so it is cut short or in another format", UNLEARNED),
    EventCode.NO_PROBABILITY: (
        "the cost in {token} has no probability above 0: write action:cost:probability",
        UNLEARNED,
    ),
    EventCode.TWO_COSTS: (
        "the event has a second cost, but only the action that was taken has one: remove it, or "
        "put a blank line between events",
        UNLEARNED,
    ),
    EventCode.BAD_ACTION: (
        "the label's number is missing or out of range: number the actions or classes from 1, up "
        "to the K of --cb, --cb_explore or --csoaa",
        UNLEARNED,
    ),
    EventCode.STRAY_SHARED: (
        "a shared line must follow a blank one, and needs --cb_explore_adf, --cb_adf or "
        "--csoaa_ldf",
        UNLEARNED,
    ),
    EventCode.NO_ACTIONS: ("no action follows the shared line: the event is cut short", UNLEARNED),
    EventCode.SOME_COSTS: ("only some of the event's classes have a cost", UNLEARNED),
    EventCode.HIGH_PROBABILITY: ("the probability in {token} is above 1", "it counts as 1"),
}
# These are habits of a whole file, so one line says it all.
ONCE = (EventCode.LABEL_AS_TAG, EventCode.CLASS_AS_TAG, EventCode.LABEL_BEFORE_TAB)

log = logging.getLogger("mptrain")


def quoted(text: bytes) -> str:
    return repr(text.decode(errors="replace"))


def token_at(buffer: BatchBuffer, start: int) -> str:
    if start < 0 or buffer.batch.from_cache:
        return "a token"
    return quoted(re.split(rb"[ \t\r\n|]", buffer.text[start : start + TOKEN_BYTES])[0])


def describe(code: EventCode, token: str, outcome: bool = True) -> str:
    cause, consequence = WORDING[code]
    for pattern, meaning in OTHER_FORMATS.items():
        if code in LABEL_EVENTS and re.fullmatch(pattern, token):
            cause = f"{{token}} is not a number: {meaning}"
    text = f"{cause}; {consequence}" if outcome and consequence else cause
    return text.format(token=token)


def has_long_runs(totals: Any) -> bool:
    """Return whether the label changes far less often than it would in shuffled lines."""
    counts = totals.label_counts.tolist()
    lines = sum(counts)
    expected = lines - sum(count**2 for count in counts) / max(lines, 1)
    return bool(expected >= max(MIN_EXPECTED_CHANGES, SORTED_FACTOR * totals.label_changes))


class Warnings:
    """Logs the events of lines. `first` has the place and cause of the first of each kind.

    With `hold`, nothing is logged before `release`, so that a refusal can be the only message.
    """

    def __init__(
        self, place: Callable[[int], str], expects_labels: bool, hold: bool = False
    ) -> None:
        self.first: dict[EventCode, str] = {}
        self.expects_labels = expects_labels
        self._place = place
        self._merged: set[bytes] = set()
        self._held: list[str] | None = [] if hold else None

    def _warn(self, message: str) -> None:
        if self._held is None:
            log.warning(f"warning: {message}")
        else:
            self._held.append(message)

    def release(self) -> None:
        held = self._held or []
        self._held = None
        for message in held:
            self._warn(message)

    def report(self, event: Any, buffer: BatchBuffer) -> None:
        code = EventCode(event["code"])
        is_said = code in ONCE and code in self.first
        if is_said or (code in NUMERIC_TAGS and not self.expects_labels):
            return
        place = self._place(int(event["line"]))
        token = token_at(buffer, int(event["token"]))
        self.first.setdefault(code, f"{place}: {describe(code, token, outcome=False)}")
        self._warn(f"{place}: {describe(code, token)}")

    def report_merged(self, pairs: list[tuple[bytes, bytes]]) -> None:
        for one, other in pairs:
            if one[:1] not in self._merged:
                self._merged.add(one[:1])
                names = " and ".join(map(quoted, sorted((one, other))))
                self._warn(f"the namespaces {names} start alike, so flags treat them as one")

    def report_counts(self, counts: Any) -> None:
        """Say how many lines went unmentioned."""
        for code in WORDING:
            if code not in ONCE and (more := counts[code] - MAX_REPEATS) > 0:
                cause = describe(code, "a token", outcome=False)
                self._warn(f"{more:,} more lines where {cause}")
