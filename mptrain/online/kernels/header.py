"""What stands before the first bar of a line."""

from typing import Any

from mptrain.online import layout
from mptrain.online.kernels.memory import f32, in_mask
from mptrain.online.kernels.tokens import (
    QUOTE,
    SPACE,
    TAB,
    is_digit,
    read_number,
)
from mptrain.online.layout import MALFORMED, EventCode
from mptrain.runtime.jit import inline


@inline
def record_event(example: Any, code: Any, token: int) -> None:
    """Keep the line's first event, or its first that `--strict_parse` refuses."""
    is_first_malformed = in_mask(MALFORMED, code.value) and not in_mask(
        MALFORMED, example.parse_event
    )
    if example.parse_event == 0 or is_first_malformed:
        example.parse_event = code.value
        example.token = token


@inline
def split_header(text: Any, start: int, end: int, example: Any) -> tuple[int, int, int, int]:
    """Return where the label starts and ends in `text[start:end]`, and where the tag does."""
    while start < end and text[start] == SPACE:
        start += 1
    for at in range(start, end):
        if text[at] == TAB:
            if text[start] != TAB and read_number(text, start)[1] > start:
                record_event(example, EventCode.LABEL_BEFORE_TAB, start)
            start = at + 1
            break
    tag_end = end
    while tag_end > start and text[tag_end - 1] == SPACE:
        tag_end -= 1
    tag = tag_end
    while tag > start and text[tag - 1] != SPACE:
        tag -= 1
    if tag < tag_end and (tag_end == end or text[tag] == QUOTE):
        end = tag
        if text[tag] == QUOTE:
            tag += 1
    else:
        tag = tag_end
    return start, end, tag, tag_end


@inline
def read_header(text: Any, start: int, end: int, example: Any) -> tuple[int, int]:
    """Read the label, importance and initial value from `text[start:end]`.

    Returns where the tag starts and ends.
    """
    start, end, tag, tag_end = split_header(text, start, end, example)
    at = start
    tokens = 0
    while at < end:
        if text[at] == SPACE:
            at += 1
            continue
        token = at
        value, read = read_number(text, at)
        while at < end and text[at] != SPACE:
            at += 1
        plain = read >= at and value == value
        if read == token or value != value:
            value = f32(0)
            record_event(example, EventCode.TEXT_AS_LABEL, token)
        elif read < at:
            record_event(example, EventCode.LABEL_JUNK, token)
        if tokens == 0:
            example.label = value
            example.form = layout.LABELED
            example.text_label = 0 if plain else 1
        elif tokens == 1:
            example.importance = value
            if value < 0:
                record_event(example, EventCode.NEGATIVE_IMPORTANCE, token)
        elif tokens == 2:
            example.initial = value
        else:
            example.form = layout.UNLABELED
            example.importance = 1
            example.initial = 0
            example.parse_event = EventCode.LONG_HEADER.value
            example.token = token
        tokens += 1
    touches = tokens == 0 and tag < tag_end and end == tag
    if touches and is_digit(text[tag_end - 1]):
        value, read = read_number(text, tag)
        if read == tag_end and (value == 0 or abs(value) == 1):
            record_event(example, EventCode.CLASS_AS_TAG, tag)
        elif read == tag_end:
            record_event(example, EventCode.LABEL_AS_TAG, tag)
    return tag, tag_end
