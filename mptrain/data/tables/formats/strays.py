"""Finds the notes below a report's rows, and knows the labels of its totals."""

import re

from mptrain.data.tables.formats.headers import FENCES, leading_rows
from mptrain.data.tables.formats.layout import Layout
from mptrain.data.tables.formats.subheaders import FIGURE
from mptrain.runtime.patterns import deferred

TOTALS = deferred(r"(grand |sub[- ]?)?(totals?|sum) ?:?")
STATISTICS = deferred(r"(all|overall|average|avg|mean|median|min|max|count|sd|std?( ?dev)?)\.? ?:?")
# Labels that no category has, and those that one may have, such as "Total loss".
SURE_LABEL = deferred(r"(grand |sub[- ]?)totals?\b.*|.+ sub[- ]?total:?")
GROUP_LABEL = deferred(r"(.+ )?totals? ?:?|totals?( for| of|:| -) .+")
NOTE = deferred(r"(sources?|notes?)\b ?\d*[:.]|\(\d+ rows?\b|©", re.IGNORECASE)
NOTE_MARK = deferred(r"[#*†‡¹²³]|[(\[]\w[)\]]|totals?\b", re.IGNORECASE)
MAX_NOTE_LINES = 300


def notes_start(text: bytearray, layout: Layout, keep_empty: bool) -> int:
    """The place where the notes below a table begin, or the text's end if there are none.

    With `keep_empty`, a whole row that holds only a phrase is a row: it may be one with just an id.
    """
    start = len(text)
    lines: list[tuple[int, list[str]]] = []
    width = len(layout.names)
    while start and len(lines) < MAX_NOTE_LINES and width > 1:
        end = start
        start = text.rfind(b"\n", 0, end - 1) + 1
        line = text[start:end].decode()
        rows = leading_rows([line], layout.separator)
        cells = rows[0].cells if rows else []
        if line.count('"') % 2 or (not rows and (len(line) > 2**16 or line.startswith(FENCES))):
            break
        filled = list(filter(None, cells))
        is_full = len(filled) > 1 and len(cells) >= width
        if is_full and 0 not in layout.phrase_columns and cells != layout.header:
            is_full = not NOTE.match(filled[0])
        if is_full or (filled and FIGURE.fullmatch(filled[0])):
            if cells == layout.header:
                break
            return _first_note(lines[::-1], layout, len(text), keep_empty)
        lines.append((start, cells))
    return len(text)


def _first_note(
    lines: list[tuple[int, list[str]]], layout: Layout, end: int, keep_empty: bool
) -> int:
    """The start of the first line that is a note, or is empty and has text below it."""
    for place, (start, cells) in enumerate(lines):
        if not cells:
            return start if any(cells for _, cells in lines[place:]) else end
        column, words = next((n, cell) for n, cell in enumerate(cells) if cell)
        is_usual = column in layout.phrase_columns
        is_short = len(cells) < len(layout.names)
        is_marked = NOTE_MARK.match(words) and (is_short or not is_usual)
        is_lone = sum(map(bool, cells)) == 1 and (is_short or not keep_empty)
        is_sentence = is_lone and words.count(" ") > 1 and not is_usual
        if NOTE.match(words) or is_marked or is_sentence:
            return start
    return end
