"""Where lines and events end. The parser knows only LF and CR LF."""

import mmap
import re

import numpy as np

RETURN, LINE_FEED, SPACE, BAR = b"\r\n |"
# An event of several lines ends with a blank one, or with one that only says `save`.
CLOSING_LINE = rb"(?:[ \t]*|save[^\s|]*(?:\|[ \t]*)?)\r?\n"
EVENT_END = re.compile(rb"\n" + CLOSING_LINE)
WHOLE_EVENTS = re.compile(rb"(?ms).*^" + CLOSING_LINE)

Searchable = bytes | bytearray | mmap.mmap


def next_end(text: Searchable, start: int, stop: int, by_event: bool) -> int:
    """Return where the first line or event ends after `start`, or 0 if none does by `stop`."""
    if not by_event:
        return text.find(b"\n", start, stop) + 1
    match = EVENT_END.search(text, start, stop)
    return match.end() if match else 0


def last_end(text: Searchable, start: int, stop: int, by_event: bool) -> int:
    """Return where the last line or event ends between `start` and `stop`, or 0 if none does."""
    if not by_event:
        return text.rfind(b"\n", start, stop) + 1
    match = WHOLE_EVENTS.match(text, text.rfind(b"\n", 0, start) + 1, stop)
    return match.end() if match else 0


def too_long(by_event: bool, limit: int) -> str:
    cause = f"is longer than the limit of {limit // 2**20} MiB"
    return f"the event {cause}: end each with a blank line" if by_event else f"the line {cause}"


def _next_after(positions: np.ndarray, text: np.ndarray, byte: int) -> np.ndarray:
    """Return where the byte next occurs after each position, or else the length of the text."""
    places = np.append(np.flatnonzero(text == byte), len(text))
    return places[np.searchsorted(places, positions)]


def replace_returns(content: memoryview | bytearray, start: int, is_complete: bool) -> None:
    """Turn each lone CR from `start` on into a line feed, or into a space if it ends no line.

    Text that was pasted into a line can hold a CR, so one ends a line only if a bar comes before
    the next LF. If neither has arrived, the CR is left for a later call, unless `is_complete`.
    """
    text = np.frombuffer(content, np.uint8)[start:]
    returns = np.flatnonzero(text == RETURN)
    lone = returns[text[np.minimum(returns + 1, len(text) - 1)] != LINE_FEED]
    if not len(lone):
        return
    bars = _next_after(lone, text, BAR)
    feeds = _next_after(lone, text, LINE_FEED)
    text[lone[bars < feeds]] = LINE_FEED
    text[lone[feeds < bars]] = SPACE
    if is_complete:
        text[lone[feeds == bars]] = LINE_FEED
