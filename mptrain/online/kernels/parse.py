"""Lines of text to examples: see `layout.EXAMPLE`."""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.features import FULL, read_features
from mptrain.online.kernels.header import read_header
from mptrain.online.kernels.memory import (
    as_chunk,
    as_example,
    as_syntax,
    bounded,
    i64,
    run_size,
    words_for,
)
from mptrain.online.kernels.tokens import (
    BAR,
    LINE_FEED,
    RETURN,
    WINDOW,
    eight_bytes,
    is_blank,
)
from mptrain.online.layout import EXAMPLE_WORDS, EventCode
from mptrain.runtime.jit import Bytes, Ints, Longs, cast_pointer, inline, kernel

SAVE = int.from_bytes(b"save", "little")


@inline
def new_example(out: Ints, used: int, room: int) -> Any:
    for index in range(EXAMPLE_WORDS):
        bounded(out, room)[used + index] = 0
    example = as_example(out + used)
    example.form = layout.UNLABELED
    return example


@inline
def header_end(text: Any, start: int) -> tuple[int, int]:
    """Return where a line's first bar or line feed is, and where its header ends before that."""
    at = start
    while text[at] != BAR and text[at] != LINE_FEED:
        at += 1
    crlf = text[at] == LINE_FEED and at > start and text[at - 1] == RETURN
    return at, at - 1 if crlf else at


@inline
def is_all_blank(text: Any, start: int, end: int) -> bool:
    while start < end and is_blank(text[start]):
        start += 1
    return start == end


@inline
def says_save(text: Any, tag: int, length: int) -> bool:
    return length >= 4 and np.uint32(eight_bytes(text, tag)) == SAVE


@inline
def end_example(text: Any, tag: int, length: int, words: Ints, used: int, room: int) -> int:
    """Append the tag to the `used` words of the example at `words`. Returns all its words."""
    example = as_example(words)
    tags = bounded(cast_pointer(words, np.uint8), 4 * room)
    example.tag_start = used
    example.tag_length = length
    for index in range(4 * words_for(length)):
        tags[4 * used + index] = text[tag + index] if index < length else 0
    example.words = used + words_for(length)
    return i64(example.words)


@inline
def next_line(text: Any, at: int) -> int:
    while text[at] != LINE_FEED:
        at += 1
    return at + 1


@kernel
def parse(syntax: Bytes, source: Bytes, chunk: Longs, out: Ints, room: int, spans: Ints) -> int:
    """Parse the chunk's lines into `out`, and count them. Returns the words used, or FULL.

    `spans`, if given, is as long as `out`: it gets each namespace's start and each name's ends.
    """
    config = as_syntax(syntax)
    place = as_chunk(chunk)
    text = bounded(source, place.end + WINDOW)
    at = place.start
    used = 0
    lines = 0
    while at < place.end:
        if used + EXAMPLE_WORDS > room:
            return FULL
        start = at
        first = used
        example = new_example(out, used, room)
        example.importance = 1
        at, end = header_end(text, start)
        has_bar = text[at] == BAR
        tag, tag_end = read_header(text, start, end, example)
        at, used = read_features(config, text, at, example, out, used + EXAMPLE_WORDS, room, spans)
        length = tag_end - tag
        if used == FULL or 4 * used + length > 4 * room:
            return FULL
        if not has_bar and is_all_blank(text, start, end):
            example.form = layout.EMPTY
        elif used == first + EXAMPLE_WORDS and says_save(text, tag, length):
            example.form = layout.SAVE_COMMAND
        # A label alone, as in "1 ", is an example without features.
        is_foreign = not has_bar and (length > 0 or example.parse_event > 0)
        if is_foreign and example.form >= layout.UNLABELED:
            example.parse_event = EventCode.NO_BAR.value
        used = first + end_example(text, tag, length, out + first, used - first, room - first)
        at = next_line(text, at)
        lines += 1
    place.lines = lines
    return used


@kernel
def verify(chunk: Longs, examples: Ints, size: int) -> int:
    """Count a cached chunk's lines. Returns `size`, or -1 if a length in it points astray."""
    words = bounded(examples, size)
    at = 0
    lines = 0
    while at < size:
        if at + EXAMPLE_WORDS > size:
            return -1
        example = as_example(examples + at)
        runs_end = i64(example.tag_start)
        length = i64(example.tag_length)
        if length < 0 or runs_end < EXAMPLE_WORDS or example.parse_event >= EventCode.HUGE.value:
            return -1
        if example.words != runs_end + words_for(length) or at + example.words > size:
            return -1
        run = EXAMPLE_WORDS
        while run < runs_end and run_size(words[at + run]) > 0:
            run += 1 + 2 * run_size(words[at + run])
        if run != runs_end or example.form > layout.LABELED:
            return -1
        at += example.words
        lines += 1
    as_chunk(chunk).lines = lines
    return size
