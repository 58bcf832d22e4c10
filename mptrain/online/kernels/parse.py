"""Lines of text to examples: see `layout.EXAMPLE`."""

from typing import Any

import numpy as np

from mptrain.online import layout
from mptrain.online.kernels.header import read_header, record_event
from mptrain.online.kernels.memory import (
    as_chunk,
    as_example,
    as_syntax,
    bounded,
    f32,
    floats,
    i64,
    run_header,
    run_size,
    words_for,
)
from mptrain.online.kernels.tokens import (
    BAR,
    COLON,
    LINE_FEED,
    RETURN,
    SPACE,
    WINDOW,
    eight_bytes,
    ends_feature,
    hash_name,
    is_blank,
    is_space,
    name_end,
    read_number,
)
from mptrain.online.layout import EXAMPLE_WORDS, NAME_BYTES, EventCode
from mptrain.runtime.jit import Bytes, Ints, Longs, cast_pointer, given, inline, kernel

SAVE = int.from_bytes(b"save", "little")
FULL = -1


@inline
def _record_name(syntax: Any, text: Any, start: int, end: int, seed: int) -> None:
    """Record the first two names with one index. A race here can only cost a warning."""
    namespace_index = i64(text[start])
    if syntax.first_hash[namespace_index] == seed + 1 or syntax.merged[namespace_index]:
        return
    second = syntax.first_hash[namespace_index] != 0
    place = 2 * namespace_index + 1 if second else 2 * namespace_index
    for index in range(NAME_BYTES):
        byte = text[start + index] if start + index < end else 0
        syntax.names[place * NAME_BYTES + index] = byte
    if second:
        syntax.merged[namespace_index] = 1
    else:
        syntax.first_hash[namespace_index] = seed + 1


@inline
def read_features(
    syntax: Any, text: Any, at: int, example: Any, out: Ints, used: int, room: int, spans: Ints
) -> tuple[int, int]:
    """Write a run for each namespace from the bar at `at` on. Returns `at` and `used`."""
    words = bounded(out, room)
    values = bounded(floats(out), room)
    hash_all = syntax.hash_all
    token = at
    while text[at] == BAR:
        at += 1
        token = at
        end = name_end(text, at)
        if text[at] == COLON:
            break
        namespace_index = i64(text[at]) if end > at else SPACE
        seed = hash_name(text, at, end, syntax.hash_seed, hash_all if end > at else 1)
        if end > at and syntax.watched[namespace_index]:
            _record_name(syntax, text, at, end, seed)
        at = end
        scale = f32(1)
        if text[at] == COLON:
            scale, at = read_number(text, at + 1)
            if scale != scale:
                scale = f32(1)
                record_event(example, EventCode.NOT_A_NUMBER, token)
        run = used
        namespace = token
        anonymous = 0
        used += 1
        while is_blank(text[at]):
            at += 1
            if ends_feature(text[at]):
                continue
            if used + 2 > room:
                return at, FULL
            token = at
            end = name_end(text, at)
            key = hash_name(text, at, end, seed, hash_all)
            named = end > at
            at = end
            value = scale
            if text[at] == COLON:
                value, at = read_number(text, end + 1)
                if at > end + 1:
                    if value != value:
                        value = f32(0)
                        record_event(example, EventCode.NOT_A_NUMBER, token)
                    value *= scale
                else:
                    value = f32(1)
                    while is_space(text[at]) and text[at] != LINE_FEED:
                        at += 1
                    chained = at
                    while not is_space(text[at]):
                        at += 1
                    if at > chained:
                        key = hash_name(text, chained, at, key, hash_all)
                        end = at
                        named = True
                if not named:
                    key = seed + anonymous
                    anonymous += 1
            words[used] = key
            values[used + 1] = value
            if given(spans):
                spans[used] = token
                spans[used + 1] = end
            used += 2 if value != 0 else 0
        if used == run + 1:
            used = run
        else:
            words[run] = run_header((used - run) // 2, namespace_index)
            if given(spans):
                spans[run] = namespace
    if text[at] == RETURN:
        if not is_space(text[at + 1]):
            record_event(example, EventCode.CARRIAGE_RETURN, token)
    elif text[at] != LINE_FEED:
        record_event(example, EventCode.JUNK, token)
    return at, used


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
