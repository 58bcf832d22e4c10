"""What `OnlineLearner` is given, and what it returns, where the labels are costs."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mptrain.errors import InputError
from mptrain.online.costs.outcomes import Outcomes
from mptrain.online.model.cost_options import CostOptions

TEXT = (str, bytes, bytearray)
BLANK_LINE = re.compile(rb"\n[ \t\r]*\n")


def _encoded(text: str | bytes | bytearray) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(text)


def _is_event(item: Any) -> bool:
    """Return whether an item of a list is several lines, and not just one."""
    if isinstance(item, TEXT):
        return b"\n" in _encoded(item).removesuffix(b"\n")
    return isinstance(item, list | tuple)


def check_single(events: Iterable[bytes]) -> None:
    """Refuse an item that is not one event: it would shift the answers of the others."""
    for number, text in enumerate(events, 1):
        if not text.strip():
            raise InputError(f"event {number} is empty")
        if BLANK_LINE.search(text.strip()):
            raise InputError(f"event {number} has a blank line inside, which would end it")


def events_text(given: Any, as_text: Callable[[Any], io.BytesIO]) -> tuple[io.BytesIO, bool]:
    """Return the text of events of several lines, and whether they came as a list of events.

    `as_text` checks and joins lines.
    """
    if isinstance(given, TEXT):
        return io.BytesIO(_encoded(given)), False
    is_plain = isinstance(given, Iterable) and not hasattr(given, "keys")
    items = list(given) if is_plain else given
    if not (is_plain and any(map(_is_event, items))):
        return as_text(items), False
    texts = [_encoded(item) if isinstance(item, TEXT) else as_text(item).read() for item in items]
    check_single(texts)
    return io.BytesIO(b"".join(text.rstrip(b"\r\n") + b"\n\n" for text in texts)), True


def _answers_of(parts: Sequence[Outcomes], options: CostOptions) -> list[Any]:
    """Return each event's choice, or if -p lists all actions, their answers in their own order."""
    if options.ranks:
        return [answers["answer"].copy() for part in parts for answers, _ in part.each()]
    return [
        best for part in parts for best in (part.events["best"] + options.first_action).tolist()
    ]


def result_of(parts: Sequence[Outcomes], options: CostOptions, is_list: bool) -> Any:
    """Return one event's answer, or several: as an array, if all are sure to have one shape."""
    answers = _answers_of(parts, options)
    if len(answers) == 1 and not is_list:
        return answers[0]
    return answers if options.ranks and options.is_multiline else np.array(answers)
