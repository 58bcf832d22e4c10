"""Reads the values of a JSON text one by one, however long the text is."""

import json
import logging
import re
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.faults import BadCell
from mptrain.data.tables.formats.text_file import NOT_TEXT, Pieces, check_room, not_text_reason
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory
from mptrain.runtime.patterns import deferred

SPACE = re.compile(r"\s*")
# No line of JSON can begin so, since its strings hold no line ends.
FENCE = deferred(r"^[ \t]*+(?:```|~~~).*", re.MULTILINE)
# A line of JSON lines, or else a flat object, is refused past this size before it is parsed.
MAX_OBJECT_BYTES = 32_000_000
# An object around the table is parsed whole, at some hundred bytes for each row.
MAX_WRAPPED_ROWS = 2_000_000
NEXT_OBJECT = deferred(r"}\s*{")
DECODER = json.JSONDecoder()

log = logging.getLogger("mptrain")


class Value(NamedTuple):
    value: Any
    line: int
    text: str
    is_item: bool  # Whether it is an item of an outer array.
    fault: str | None = None  # Only where rows may be rejected.


class JsonValues:
    """An outer array gives its items one by one: parsed whole, it takes up to 30 times its size."""

    def __init__(
        self, pieces: Pieces, where: str, read_options: ReadOptions, is_lines: bool
    ) -> None:
        """`is_lines` says that the file's name promises an object on each line."""
        self.room = usable_memory() // 8
        self._pieces = _bounded(pieces, where, is_lines)
        self._where = where
        self._options = read_options
        self._text = ""
        self._position = 0
        self._line = 1  # That of the place `_counted`.
        self._counted = 0
        self._has_ended = False
        self._is_paused = False
        self._is_first = True

    def __iter__(self) -> Iterator[Value | None]:
        """Yield each value, and None before a pipe is waited for."""
        yield from self._pass_space()
        self._take_out_fences()
        while (yield from self._pass_space()):
            if self._text[self._position] == "[":
                yield from self._items()
            else:
                yield (yield from self._value(is_item=False))
            self._is_first = False

    def is_at_end(self) -> bool:
        """Return whether nothing follows the last value, as far as that is known without a wait."""
        while not (self._has_more() or self._has_ended or self._is_paused):
            self._read()
        return self._has_ended and not self._has_more()

    def _items(self) -> Iterator[Value | None]:
        self._position += 1
        yield from self._pass_space()
        has_more = not self._text.startswith("]", self._position)
        while has_more:
            yield (yield from self._value(is_item=True))
            yield from self._pass_space()
            if has_more := self._text.startswith(",", self._position):
                self._position += 1
                yield from self._pass_space()
        if not self._text.startswith("]", self._position):
            raise self._refusal(self._position, _not_json("Expecting ',' delimiter"))
        self._position += 1

    def _value(self, is_item: bool) -> Generator[None, None, Value]:
        while True:
            text = self._text
            start = self._position
            if self._is_first and not is_item:
                self._check_wrapper()
            try:
                value, end = DECODER.raw_decode(text, start)
                break
            except ValueError as error:
                place = getattr(error, "pos", start)
                reason = _not_json(getattr(error, "msg", "A number is too long"))
            spans_lines = is_item or text.startswith("{\n", start)
            is_sent = self._is_paused and not spans_lines and text.endswith("\n")
            if not (self._has_ended or is_sent or text.find("\n", place) >= 0):
                yield from self._wait()  # The rest of the value may be yet to come.
            elif spans_lines or not self._options.on_rejects:
                raise self._refusal(place if spans_lines else start, reason)
            else:
                self._position = text.find("\n", start) + 1 or len(text)
                own = text[start : self._position].rstrip()
                return Value(None, self._line_of(start), own, is_item, reason)
        self._position = end
        own = text[start:end]
        if self._options.on_rejects and NOT_TEXT in own:
            return Value(None, self._line_of(start), own, is_item, not_text_reason(self._options))
        return Value(value, self._line_of(start), own, is_item)

    def _has_more(self) -> bool:
        match = SPACE.match(self._text, self._position)
        assert match
        self._position = match.end()
        return self._position < len(self._text)

    def _pass_space(self) -> Generator[None, None, bool]:
        """Return whether anything follows the space."""
        while not self._has_more():
            if self._has_ended:
                return False
            yield from self._wait()
        return True

    def _wait(self) -> Iterator[None]:
        if self._is_paused:
            yield None
        self._read()

    def _read(self) -> None:
        """Double the text that is left, so that a long value is not parsed again too often."""
        self._line_of(self._position)
        parts = [self._text[self._position :]]
        size = 0
        self._is_paused = False
        while size <= len(parts[0]) and not (self._has_ended or self._is_paused):
            piece = next(self._pieces, False)
            self._has_ended = piece is False
            self._is_paused = piece is None
            if isinstance(piece, bytes):
                parts.append(piece.decode())
                size += len(piece)
                check_room(len(parts[0]) + size, self.room, self._where)
        self._text = "".join(parts)
        self._position = self._counted = 0

    def _line_of(self, position: int) -> int:
        self._line += self._text.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def _take_out_fences(self) -> None:
        """Keep the text inside Markdown's fences, if the first piece has any, on the same lines."""
        if not (("```" in self._text or "~~~" in self._text) and FENCE.search(self._text)):
            return
        while not self._has_ended:
            self._read()
        self._line_of(self._position)
        parts = FENCE.split(self._text[self._position :])
        outside = parts[::2]
        lines = [line.strip() for part in outside for line in part.split("\n") if line.strip()]
        if any(line.startswith('{"') for line in lines):
            raise InputError(
                f"{self._where} has rows outside its Markdown fences: take the fences out"
            )
        log.warning(
            f"skipped {len(parts) - 1 + len(lines):,} of the lines of {self._where}: "
            "Markdown's fences and all outside them"
        )
        parts[::2] = ["\n" * part.count("\n") for part in outside]
        self._text = "".join(parts)
        self._position = self._counted = 0

    def _check_wrapper(self) -> None:
        """Refuse an object around more rows than can be parsed at once."""
        text = self._text
        if text.count("{") + text.count("[") > MAX_WRAPPED_ROWS and not NEXT_OBJECT.search(text):
            raise InputError(
                f"{self._where} has more than the limit of {MAX_WRAPPED_ROWS:,} objects and lists "
                "inside one object: save the rows as JSON lines, or as one array"
            )

    def _refusal(self, position: int, reason: str) -> BadCell:
        return line_refusal(self._where, self._line_of(position), reason)


def line_refusal(where: str, line: int, reason: str) -> BadCell:
    return BadCell(f"cannot read {where}: line {line} {reason}", f"line {line} {reason}")


def _not_json(cause: str) -> str:
    return f"is not JSON ({cause[0].lower()}{cause[1:]})"


def _bounded(pieces: Pieces, where: str, is_lines: bool) -> Pieces:
    """Pass the pieces on, as long as each line or each flat object ends within its limit."""
    end = None
    size = 0
    for piece in pieces:
        if piece:
            end = end or (b"\n" if is_lines and not piece.lstrip().startswith(b"[") else b"}")
            size = 0 if end in piece else size + len(piece)
        if size > MAX_OBJECT_BYTES:
            raise InputError(f"{where} has an object past the limit of {MAX_OBJECT_BYTES:,} bytes")
        yield piece
