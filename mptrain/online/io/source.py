"""Text from a file, gzip or a pipe, as batches of whole lines."""

import codecs
import contextlib
import errno
import fcntl
import gzip
import io
import os
import select
import stat
import sys
import threading
import zlib
from typing import Any, Protocol

from mptrain.errors import InputError
from mptrain.online.io.batch import BATCH_BYTES, BatchBuffer
from mptrain.online.io.line_ends import last_end, replace_returns

LINE_BYTES = BATCH_BYTES
POLL_SECONDS = 0.1
PIPE_BYTES = 2**20
GZIP_MAGIC = b"\x1f\x8b"
# The starts of files that hold no lines of UTF-8.
FOREIGN = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "is UTF-16 text: save it as UTF-8",
    (b"PAR1\x15",): "is a Parquet table, not text: name its label in --target",
    (b"PK\x03\x04",): "is a zip archive or a workbook: unpack it, or name its label in --target",
    (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "is compressed, but not by gzip: unpack it",
}


class Stopped(Exception):
    """The run was asked to stop."""


class LongLine(Exception):
    """The next line or event is past the limit."""


class Unreadable(Exception):
    """The input fails from the next line on, as a gzip does where it was cut."""


class Source(Protocol):
    size: int | None

    @property
    def position(self) -> int:
        """The bytes read so far."""

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        """Load the next batch. Returns False at the end or, without `wait`, if none is at hand."""


class Stream(io.RawIOBase):
    """A file, a descriptor that it then owns, or stdin. Waiting on it ends when the run stops."""

    def __init__(self, path: str | int | None, stop: threading.Event) -> None:
        self.name = str(path or "stdin")
        self._stop = stop
        self._file: Any = io.BytesIO()
        if not path and sys.__stdin__ is None:  # Descriptor 0 is then some other file of ours.
            raise InputError("stdin is closed: name a file with -d")
        try:
            self._file = io.FileIO(path or 0, closefd=bool(path))
        except OSError as error:
            advice = "; a table in parts needs --target" if error.errno == errno.EISDIR else ""
            raise InputError(f"cannot read {self.name}: {error.strerror}{advice}") from None
        status = os.fstat(self._file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self._is_terminal = self._file.isatty()
        self.position = 0
        self._head = b""
        if self.size is None and hasattr(fcntl, "F_SETPIPE_SZ"):
            with contextlib.suppress(OSError):  # It is only quicker, and only for pipes.
                fcntl.fcntl(self._file, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def starts_with(self, *prefixes: bytes) -> bool:
        """Test the first bytes. It reads no more than it must, so no conversation is held up."""
        while any(len(p) > len(self._head) and p.startswith(self._head) for p in prefixes):
            byte = bytearray(1)
            if not self._read_ready(memoryview(byte)):
                break
            self._head += byte
        return self._head.startswith(prefixes)

    def is_empty(self) -> bool:
        self.starts_with(GZIP_MAGIC)
        return not self._head

    def take_share(self, part: int, parts: int) -> int:
        """Keep to the lines that start in one of a file's equal parts. Returns their offset."""
        ends = []
        for edge in (part, part + 1):
            with open(self.name, "rb") as file:
                file.seek(max((self.size or 0) * edge // parts - 1, 0))
                start = file.tell()
                line = bytearray(file.readline(LINE_BYTES if edge else 0))
                replace_returns(line, 0, is_complete=False)
                ends.append(start + (line.find(b"\n") + 1 or len(line)))
        self._file.seek(ends[0])
        self._head = b""
        self.size = ends[1] - ends[0]
        return ends[0]

    def ready(self, seconds: float = 0) -> bool:
        return self.size is not None or bool(select.select([self._file], [], [], seconds)[0])

    def _read_ready(self, target: memoryview) -> int:
        while not self.ready(POLL_SECONDS):
            if self._stop.is_set():
                raise Stopped
        try:
            return self._file.readinto(target)
        except OSError as error:
            if self._is_terminal and error.errno == errno.EIO:  # It has hung up.
                return 0
            raise

    def fileno(self) -> int:
        return self._file.fileno()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._head:
            count = min(len(buffer), len(self._head))
            buffer[:count] = self._head[:count]
            self._head = self._head[count:]
        else:
            left = None if self.size is None else self.size - self.position
            count = self._read_ready(memoryview(buffer)[:left])
        self.position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


class Text:
    """Reads a stream, or bytes in memory. `by_event` keeps the lines of an event together."""

    def __init__(self, stream: Stream | io.BytesIO, by_event: bool = False) -> None:
        self.lacks_line_feed = False
        self._stream = stream
        self._by_event = by_event
        self._failure = ""
        self._rest = b""
        self._first = True
        self._ended = False
        self._has_line_feeds = False
        self._read = stream.readinto
        self._ready = lambda: True
        self.size = None
        if isinstance(stream, Stream):
            self.size = stream.size
            for starts, cause in FOREIGN.items():
                if stream.starts_with(*starts):
                    raise InputError(f"{stream.name} {cause}")
            if stream.starts_with(GZIP_MAGIC):
                self._read = gzip.GzipFile(fileobj=io.BufferedReader(stream)).readinto1
            else:
                self._ready = stream.ready

    @property
    def position(self) -> int:
        return getattr(self._stream, "position", 0)

    def _ends_with_return(self, buffer: BatchBuffer, size: int) -> bool:
        """Return whether the text ends with a CR for which no LF is to be expected."""
        return not self._has_line_feeds and buffer.text[max(size - 1, 0) : size] == b"\r"

    def _end_lines(self, buffer: BatchBuffer, size: int) -> None:
        """Give every complete line a line feed, if it ends with a carriage return."""
        self._has_line_feeds |= buffer.text.find(b"\n", 0, size) >= 0
        first = buffer.text.find(b"\r", 0, size)
        if first >= 0:
            is_complete = self._ended or self._ends_with_return(buffer, size)
            replace_returns(buffer.room()[:size], first, is_complete)

    def _read_lines(self, room: memoryview, size: int, buffer: BatchBuffer, wait: bool) -> int:
        """Append what is at hand; with `wait`, at least to a line's end. Returns the new size."""
        searched = 0
        while size < len(room) and not (self._ended or self._failure):
            if not self._ready():
                has_line = last_end(buffer.text, searched, size, self._by_event) > 0
                if not wait or has_line or self._ends_with_return(buffer, size):
                    break
                searched = size
            try:
                count = self._read(room[size:])
            except (OSError, EOFError, zlib.error) as error:
                self._failure = str(error)
                break
            size += count
            self._ended = not count
        return size

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        while True:
            room = buffer.room(min(2 * len(self._rest), LINE_BYTES))
            room[: len(self._rest)] = self._rest
            size = self._read_lines(room, len(self._rest), buffer, wait)
            self._end_lines(buffer, size)
            if self._ended and size and room[size - 1] != ord("\n"):
                room[size] = ord("\n")
                size += 1
                self.lacks_line_feed = True
            end = size if self._ended else last_end(buffer.text, 0, size, self._by_event)
            self._rest = bytes(room[end:size])
            if end:
                break
            if self._ended or not wait:
                return False
            if self._failure:
                raise Unreadable(self._failure)
            if size >= LINE_BYTES:
                raise LongLine
        if self._first and room[:3] == codecs.BOM_UTF8:
            end -= 3
            buffer.text.move(0, 3, end)
        self._first = False
        buffer.load_lines(end, self._by_event)
        return True
