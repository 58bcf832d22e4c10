"""Lines whose labels are costs, to examples: see the roles in `costs.layout`."""

import math
from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.costs.layout import BARLESS, LISTED, MALFORMED, NAMED, PLAIN, SHARED, TOUCHING
from mptrain.online.kernels.header import split_header
from mptrain.online.kernels.listing import HUGE
from mptrain.online.kernels.memory import (
    as_chunk,
    as_syntax,
    bounded,
    f32,
    floats,
    i64,
    run_header,
)
from mptrain.online.kernels.parse import (
    FULL,
    end_example,
    header_end,
    is_all_blank,
    new_example,
    next_line,
    read_features,
    says_save,
)
from mptrain.online.kernels.tokens import (
    BAR,
    COLON,
    QUOTE,
    SPACE,
    WINDOW,
    ZERO,
    eight_bytes,
    ends_feature,
    is_digit,
    read_number,
)
from mptrain.online.layout import EXAMPLE_WORDS
from mptrain.runtime.jit import Bytes, Ints, Longs, inline, kernel

SHARED_LABEL = np.uint64(int.from_bytes(b"shared", "little"))
SHARED_BYTES = len(b"shared")
SHARED_MASK = np.uint64(2 ** (8 * SHARED_BYTES) - 1)
LOWER_CASE = np.uint64(int.from_bytes(b" " * SHARED_BYTES, "little"))
LARGEST_NUMBER = 2**31 - 1


@inline
def _says_shared(text: Any, at: int) -> bool:
    starts_so = (eight_bytes(text, at) | LOWER_CASE) & SHARED_MASK == SHARED_LABEL
    return starts_so and ends_feature(text[at + SHARED_BYTES])


@kernel
def _read_entry(text: Any, start: int, end: int) -> tuple[int, Any, Any, bool]:
    """Read `action[:cost[:probability]]`. The last result is whether the token is just that."""
    number = 0
    at = start
    while at < end and text[at] != COLON:
        counts = is_digit(text[at]) and number != NAMED
        number = min(10 * number + (i64(text[at]) - ZERO), LARGEST_NUMBER) if counts else NAMED
        at += 1
    is_valid = at > start
    cost = f32(math.nan)
    probability = f32(math.nan)
    for field in range(2):
        if at < end and text[at] == COLON:
            value, read = read_number(text, at + 1)
            is_valid &= read > at + 1 and abs(value) < HUGE
            cost = cost if field else value
            probability = value if field else probability
            at = read
    return number, cost, probability, is_valid and at == end


@inline
def _read_label(text: Any, at: int, end: int, example: Any, out: Ints, room: int) -> int:
    """Set the line's role, and write the run of its label at `out`. Returns the words used."""
    words = bounded(out, room)
    costs = bounded(floats(out), room)
    entries = 0
    while at < end and example.text_label <= SHARED:
        token = at
        while at < end and text[at] != SPACE:
            at += 1
        if at > token:
            number, cost, probability, is_valid = _read_entry(text, token, at)
            is_shared = _says_shared(text, token)
            if not is_valid or example.text_label == SHARED or (is_shared and entries):
                example.text_label = MALFORMED
            else:
                example.text_label = SHARED if is_shared else LISTED
            if cost == cost or not entries or example.text_label == MALFORMED:
                example.features = token
                example.importance = probability
            words[1 + 2 * entries] = number
            costs[2 + 2 * entries] = cost
            entries += 1
        at += 1
    if example.text_label != LISTED:
        return 0
    words[0] = run_header(entries, i64(0))
    return 1 + 2 * entries


@inline
def _is_label_as_tag(text: Any, tag: int, tag_end: int) -> bool:
    """Return whether a tag that touches the bar, and has no quote, reads like a label."""
    if _says_shared(text, tag):
        return True
    number, cost, _, is_valid = _read_entry(text, tag, tag_end)
    return is_valid and number != NAMED and cost == cost


@kernel
def parse_costs(
    syntax: Bytes, source: Bytes, chunk: Longs, out: Ints, room: int, spans: Ints
) -> int:
    """Parse the chunk's lines, in place of `parse`. `features` is where a line's label starts."""
    config = as_syntax(syntax)
    place = as_chunk(chunk)
    text = bounded(source, place.end + WINDOW)
    at = place.start
    used = 0
    lines = 0
    while at < place.end:
        while text[at] == SPACE:
            at += 1
        start = at
        at, end = header_end(text, start)
        # A label's entry takes two words, and at least two bytes with its space.
        if used + EXAMPLE_WORDS + (at - start) + 2 > room:
            return FULL
        first = used
        example = new_example(out, used, room)
        used += EXAMPLE_WORDS
        example.features = start
        has_bar = text[at] == BAR
        label, label_end, tag, tag_end = split_header(text, start, end, example)
        length = tag_end - tag
        if example.parse_event or (label > start and _says_shared(text, start)):
            example.parse_event = 0
            example.text_label = MALFORMED  # A tab has hidden the label.
        elif length and text[max(tag - 1, start)] != QUOTE and _is_label_as_tag(text, tag, tag_end):
            example.features = tag
            example.text_label = TOUCHING
        used += _read_label(text, label, label_end, example, out + used, room - used)
        at, used = read_features(config, text, at, example, out, used, room, spans)
        if used == FULL or 4 * used + length > 4 * room:
            return FULL
        is_bare = used == first + EXAMPLE_WORDS and example.text_label == PLAIN
        if not has_bar and is_all_blank(text, start, end):
            example.form = layout.EMPTY
        elif is_bare and says_save(text, tag, length):
            example.form = layout.SAVE_COMMAND
        elif not has_bar:
            example.text_label = BARLESS
            used = first + EXAMPLE_WORDS
        used = first + end_example(text, tag, length, out + first, used - first, room - first)
        at = next_line(text, at)
        lines += 1
    place.lines = lines
    return used
