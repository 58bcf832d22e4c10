"""What follows the first bar of a line: namespaces and their features."""

from typing import Any

from mptrain.online.kernels.header import record_event
from mptrain.online.kernels.memory import bounded, f32, floats, i64, run_header
from mptrain.online.kernels.tokens import (
    BAR,
    COLON,
    LINE_FEED,
    RETURN,
    SPACE,
    ends_feature,
    first_stop,
    hash_name,
    hash_word,
    is_blank,
    is_space,
    name_end,
    read_number,
    stops_at,
    token_number,
)
from mptrain.online.layout import NAME_BYTES, EventCode
from mptrain.runtime.jit import Ints, given, kernel

FULL = -1
NO_NAME = -1


@kernel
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


@kernel
def _any_namespace(syntax: Any, text: Any, at: int, example: Any) -> tuple[int, Any, int]:
    """Return the hash and the scale of the namespace at `at`, and where they end."""
    end = name_end(text, at)
    seed = hash_name(text, at, end, syntax.hash_seed, syntax.hash_all if end > at else 1)
    if end > at and syntax.watched[i64(text[at])]:
        _record_name(syntax, text, at, end, seed)
    if text[end] != COLON:
        return seed, f32(1), end
    scale, end = read_number(text, end + 1)
    if scale != scale:
        scale = f32(1)
        record_event(example, EventCode.NOT_A_NUMBER, at)
    return seed, scale, end


@kernel
def _any_feature(
    text: Any, token: int, seed: int, scale: Any, hash_all: int, example: Any
) -> tuple[int, Any, int, int]:
    """Return a feature's hash or NO_NAME, its value, where its name ends, and where it ends."""
    end = name_end(text, token)
    key = hash_name(text, token, end, seed, hash_all)
    if text[end] != COLON:
        return key, scale, end, end
    value, at = read_number(text, end + 1)
    if at == end + 1:
        # A text in place of the value is chained to the name.
        while is_space(text[at]) and text[at] != LINE_FEED:
            at += 1
        chained = at
        while not is_space(text[at]):
            at += 1
        if at > chained:
            return hash_name(text, chained, at, key, hash_all), f32(1), at, at
        return key if end > token else NO_NAME, f32(1), end, at
    if value != value:
        value = f32(0)
        record_event(example, EventCode.NOT_A_NUMBER, token)
    return key if end > token else NO_NAME, value * scale, end, at


@kernel
def read_features(
    syntax: Any, text: Any, at: int, example: Any, out: Ints, used: int, room: int, spans: Ints
) -> tuple[int, int]:
    """Write a run for each namespace from the bar at `at` on. Returns `at` and `used`.

    A *plain* token is a short name, perhaps with a colon and a number, before a space. Its end is
    found apart from its reading, so the CPU can work on several. Others take a slower call.
    """
    words = bounded(out, room)
    values = bounded(floats(out), room)
    hash_all = syntax.hash_all
    token = at
    while text[at] == BAR:
        at += 1
        token = at
        if text[at] == COLON:
            break
        namespace_index = SPACE if ends_feature(text[at]) else i64(text[at])
        stops = stops_at(text, token)
        length = first_stop(stops.name)
        at = token + length
        scale = f32(1)
        if length and text[at] == SPACE:
            seed = hash_word(text, token, length, stops, syntax.hash_seed, hash_all)
            if syntax.watched[namespace_index] and syntax.first_hash[namespace_index] != seed + 1:
                _record_name(syntax, text, token, at, seed)
        else:
            seed, scale, at = _any_namespace(syntax, text, token, example)
        run = used
        namespace = token
        anonymous = 0
        used += 1
        while is_blank(text[at]):
            start = at + 1
            stops = stops_at(text, start)
            length = first_stop(stops.name)
            if length == 0 and ends_feature(text[start]):
                at = start
                continue
            if used + 2 > room:
                return at, FULL
            token = start
            end = token + length
            at = end
            value = scale
            is_plain = text[end] == SPACE or text[end] == LINE_FEED
            if not is_plain and length and text[end] == COLON:
                at = token + first_stop(stops.token)
                if at > end + 1 and (text[at] == SPACE or text[at] == LINE_FEED):
                    value = token_number(text, end + 1, at, stops.digits >> (length + 1))
                    is_plain = value == value
                    value *= scale
            if is_plain:
                key = hash_word(text, token, length, stops, seed, hash_all)
            else:
                key, value, end, at = _any_feature(text, token, seed, scale, hash_all, example)
                if key == NO_NAME:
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
