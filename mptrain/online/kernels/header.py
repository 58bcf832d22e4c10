"""What stands before the first bar of a line."""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.memory import f32
from mptrain.online.kernels.tokens import (
    QUOTE,
    SPACE,
    TAB,
    read_number,
)
from mptrain.online.layout import EventCode
from mptrain.runtime.jit import inline


@inline
def complain(example: Any, note: Any, token: int) -> None:
    """Keep the line's first problem, or its first that `--strict_parse` refuses."""
    if example.problem == 0 or note.value <= EventCode.CARRIAGE_RETURN.value < example.problem:
        example.problem, example.token = note.value, token


@inline
def read_header(text: Any, start: int, end: int, example: Any) -> tuple[int, int]:
    """Read the label, importance and initial value from `text[start:end]`; the tag's span."""
    for at in range(start, end):
        if text[at] == TAB:
            if text[start] != TAB and read_number(text, start)[1] > start:
                complain(example, EventCode.LABEL_BEFORE_TAB, start)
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
        tag += text[tag] == QUOTE
    else:
        tag = tag_end
    at, tokens = start, 0
    while at < end:
        if text[at] == SPACE:
            at += 1
            continue
        token = at
        value, read = read_number(text, at)
        while at < end and text[at] != SPACE:
            at += 1
        if read == token or value != value:
            value = f32(0)
            complain(example, EventCode.NOT_A_NUMBER, token)
        elif read < at:
            complain(example, EventCode.LABEL_JUNK, token)
        if tokens == 0:
            example.label, example.form = value, layout.LABELED
        elif tokens == 1:
            example.importance = value
            if value < 0:
                complain(example, EventCode.NEGATIVE_IMPORTANCE, token)
        elif tokens == 2:
            example.initial = value
        else:
            example.form, example.importance, example.initial = layout.UNLABELED, 1, 0
            example.problem, example.token = EventCode.LONG_HEADER.value, token
        tokens += 1
    touches = tokens == 0 and tag < tag_end and end == tag
    if touches and np.uint8(text[tag_end - 1] - 48) < 10 and read_number(text, tag)[1] == tag_end:
        complain(example, EventCode.LABEL_AS_TAG, tag)
    return tag, tag_end
