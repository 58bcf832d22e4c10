"""Lines of text to examples: see `layout.EXAMPLE`."""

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
from mptrain.runtime.jit import Bytes, Ints, Longs, cast_pointer, kernel

SAVE = int.from_bytes(b"save", "little")


@kernel
def parse(syntax: Bytes, source: Bytes, chunk: Longs, out: Ints, room: int, spans: Ints) -> int:
    """Parse the chunk's lines into `out`, and count them. Returns the words used, or FULL.

    `spans`, if given, is as long as `out`: it gets each namespace's start and each name's ends.
    """
    config = as_syntax(syntax)
    place = as_chunk(chunk)
    text = bounded(source, place.end + WINDOW)
    tags = bounded(cast_pointer(out, np.uint8), 4 * room)
    at = place.start
    used = 0
    lines = 0
    while at < place.end:
        if used + EXAMPLE_WORDS > room:
            return FULL
        start = at
        first = used
        example = as_example(out + used)
        for index in range(EXAMPLE_WORDS):
            bounded(out, room)[used + index] = 0
        example.form = layout.UNLABELED
        example.importance = 1
        while text[at] != BAR and text[at] != LINE_FEED:
            at += 1
        crlf = text[at] == LINE_FEED and at > start and text[at - 1] == RETURN
        end = at - 1 if crlf else at
        has_bar = text[at] == BAR
        tag, tag_end = read_header(text, start, end, example)
        at, used = read_features(config, text, at, example, out, used + EXAMPLE_WORDS, room, spans)
        length = tag_end - tag
        if used == FULL or 4 * used + length > 4 * room:
            return FULL
        while start < end and is_blank(text[start]):
            start += 1
        if start == end and not has_bar:
            example.form = layout.EMPTY
        elif used == first + EXAMPLE_WORDS and length >= 4:
            saves = np.uint32(eight_bytes(text, tag)) == SAVE
            example.form = layout.SAVE_COMMAND if saves else example.form
        # A label alone, as in "1 ", is an example without features.
        is_foreign = not has_bar and (length > 0 or example.parse_event > 0)
        if is_foreign and example.form >= layout.UNLABELED:
            example.parse_event = EventCode.NO_BAR.value
        example.tag_start = used - first
        example.tag_length = length
        for index in range(4 * words_for(length)):
            tags[4 * used + index] = text[tag + index] if index < length else 0
        used += words_for(length)
        example.words = used - first
        while text[at] != LINE_FEED:
            at += 1
        at += 1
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
