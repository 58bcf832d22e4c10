"""One client: bytes to whole lines, and replies to bytes, in bounded buffers. Nothing blocks."""

import codecs
import contextlib
import re
import selectors
import socket
import time
from collections.abc import Callable

from mptrain.online.io.line_ends import last_end, next_end, replace_returns, too_long
from mptrain.online.model.cost_options import CostOptions

# The longest line with its line feed, and also the most input that is held for one client.
LINE_BYTES = 2**20
READS_PER_TURN = 32
# Up to this many clients share a turn, if each has one line of up to this many bytes.
SHARING_CLIENTS = 256
SHORT_LINE_BYTES = LINE_BYTES // SHARING_CLIENTS
# A client with this many bytes of unsent replies is not read from until it takes some.
REPLY_BYTES = 2**20
BLANK_LINE = re.compile(rb"[ \t]*\r?\n")
# Streams whose start shows that they hold no lines of examples, which must not be learned.
FOREIGN = {
    re.compile(rb"\0"): "Vowpal Wabbit's binary protocol is not supported: send lines of text",
    re.compile(rb"\xff\xfe|\xfe\xff"): "this is UTF-16 text: send UTF-8",
    re.compile(rb"\x1f\x8b"): "this is gzip: send plain text",
    re.compile(rb"\x16\x03"): "this is TLS: send plain text",
    re.compile(rb"[A-Z]{3,7} [^ |\n]+ HTTP/\d"): "this is HTTP: send lines of examples over TCP",
}


class Connection:
    """A client's socket and buffers. `warn` takes a kind of trouble and a message about it.

    Where the model's events have several lines, a whole event takes the place of a line.
    """

    def __init__(
        self,
        channel: socket.socket,
        name: str,
        warn: Callable[[str, str], None],
        costs: CostOptions,
    ) -> None:
        self.channel = channel
        self.name = name
        self.replies = bytearray()
        self.turn_bytes = LINE_BYTES
        # Bytes that complete no line do not count, so a trickle cannot hold a place for ever.
        self.last_active = time.monotonic()
        self._warn = warn
        self._by_event = costs.is_multiline
        self._has_long_replies = costs.is_bandit or costs.is_multiline
        self._input = bytearray()
        self._whole = 0  # The bytes of `_input` that are whole lines.
        self._lines_done = 0
        self._in_first_line = True
        self._in_long_line = False
        self._has_line_feeds = False
        self._ended = False
        self._dismissed = False
        self._broken = False

    @property
    def has_lines(self) -> bool:
        """Whether there are lines to answer, and room for their replies."""
        return self._whole > 0 and len(self.replies) < REPLY_BYTES

    @property
    def can_share_turn(self) -> bool:
        """Whether all that it has sent is one short line, whose reply is one line."""
        is_short = 0 < self._whole <= SHORT_LINE_BYTES
        is_single = is_short and self._input.find(b"\n") == self._whole - 1
        return is_single and not self._has_long_replies and not BLANK_LINE.match(self._input)

    @property
    def wants_input(self) -> bool:
        has_room = len(self._input) < LINE_BYTES and len(self.replies) < REPLY_BYTES
        return has_room and not self._ended

    @property
    def events(self) -> int:
        """The events to wait for; none once the conversation is over.

        Lines that are left after a turn wait for the socket to be writable, which it usually is.
        """
        reading = selectors.EVENT_READ if self.wants_input else 0
        writing = selectors.EVENT_WRITE if self.replies or self._whole else 0
        return reading | writing

    def place(self, line: int) -> str:
        """Return how messages name a line, where 1 is the next to be answered."""
        return f"{self.name}, line {self._lines_done + line}"

    def receive(self, scratch: memoryview) -> None:
        """Read what has arrived. Large reads open TCP's window, and make for cheaper turns."""
        for _ in range(READS_PER_TURN):
            if self._read(scratch) < LINE_BYTES // READS_PER_TURN or not self.wants_input:
                break

    def _read(self, scratch: memoryview) -> int:
        try:
            count = self.channel.recv_into(scratch, LINE_BYTES - len(self._input))
        except BlockingIOError:
            return 0
        except OSError:
            self._broken = True
            count = 0
        if count == 0:
            self._ended = True
            # The last line needs no line feed, unless a reset may have cut it short.
            if len(self._input) > self._whole and not self._broken:
                self._append(b"\n\n" if self._by_event else b"\n")
        elif not self._dismissed:
            self._append(scratch[:count])
        return count

    def _append(self, data: bytes | memoryview) -> None:
        start = len(self._input)
        self._input += data
        if self._end_lines(start):
            start = self._whole
        if self._in_long_line:
            end = self._input.find(b"\n") + 1
            self._in_long_line = end == 0
            del self._input[: end or len(self._input)]
        if self._in_first_line:
            self._check_start()
            start = 0
        self._whole = max(
            self._whole, last_end(self._input, start, len(self._input), self._by_event)
        )
        is_too_long = len(self._input) == LINE_BYTES and not self._whole
        if is_too_long and self._by_event:
            self.dismiss(too_long(self._by_event, LINE_BYTES))
        elif is_too_long:
            self._input.clear()
            self._in_first_line = False
            self._in_long_line = True
            self.refuse_next(too_long(self._by_event, LINE_BYTES))

    def _end_lines(self, start: int) -> bool:
        """Give lines that end with CR a line feed. Returns whether the new input has any CR."""
        self._has_line_feeds = self._has_line_feeds or self._input.find(b"\n", start) >= 0
        first = self._input.find(b"\r", self._whole)
        if first < 0:
            return False
        is_complete = not self._has_line_feeds and self._input.endswith(b"\r")
        replace_returns(self._input, first, is_complete)
        return True

    def _check_start(self) -> None:
        for pattern, cause in FOREIGN.items():
            if pattern.match(self._input):
                self.dismiss(cause)
        if self._input.startswith(codecs.BOM_UTF8):
            del self._input[: len(codecs.BOM_UTF8)]
        self._in_first_line = b"\n" not in self._input

    def next_lines(self) -> bytes:
        """Return the whole lines for one turn: at least one."""
        end = last_end(self._input, 0, self.turn_bytes, self._by_event) or self._first_end()
        return bytes(memoryview(self._input)[:end])

    def _first_end(self) -> int:
        return next_end(self._input, 0, self._whole, self._by_event) or self._whole

    def offer(self, size: int) -> None:
        self.turn_bytes = min(size, LINE_BYTES)

    def consume(self, size: int, lines: int, replies: bytes | bytearray) -> None:
        """Exchange the first lines for their replies."""
        del self._input[:size]
        self._whole -= size
        self._lines_done += lines
        self.replies += replies
        self.last_active = time.monotonic()

    def refuse_next(self, cause: str, ahead: int = 0) -> None:
        """Reply to the next line with an error, so that the client stays in step.

        In an event, the line at fault is `ahead` lines further on.
        """
        self._warn("refused lines", f"{self.place(1 + ahead)}: {cause}")
        size = self._first_end()
        if self._by_event:
            cause = f"line {self._lines_done + 1 + ahead}: {cause}"
        self.consume(size, max(self._input.count(b"\n", 0, size), 1), self._error(cause))

    def _error(self, cause: str) -> bytes:
        return f"error: {cause}\n".encode() + (b"\n" if self._has_long_replies else b"")

    def dismiss(self, cause: str) -> None:
        """Give a last reply. Input is still read and dropped, since closing a socket with unread
        input resets it, and the client might never see the reply."""
        self._dismissed = True
        self._input.clear()
        self._whole = 0
        self.replies += self._error(cause)
        self._warn("closed connections", f"{self.name}: {cause}")

    def send(self) -> None:
        if not self.replies:
            return
        try:
            del self.replies[: self.channel.send(self.replies)]
        except BlockingIOError:
            return
        except OSError:
            # The client has gone, but the whole lines that it sent are still learned.
            self._broken = True
            self.replies.clear()
        self.last_active = time.monotonic()
        if self._dismissed and not self.replies:
            with contextlib.suppress(OSError):
                self.channel.shutdown(socket.SHUT_WR)
