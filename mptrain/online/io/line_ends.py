"""Carriage returns that no line feed follows. The parser knows only LF and CR LF."""

import numpy as np

RETURN, LINE_FEED, SPACE, BAR = b"\r\n |"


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
