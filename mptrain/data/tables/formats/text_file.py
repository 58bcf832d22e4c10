"""Decodes a text file or a pipe, gzipped or not, into UTF-8 with one kind of line end."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mptrain.data.arrays.access import open_input
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from mptrain.runtime.patterns import deferred

MAX_LINE_BYTES = 2_000_000
# Under MAX_LINE_BYTES even if each becomes four, so a line that is too long spans pieces.
BLOCK_BYTES = 2**18
# Where rows may be rejected, this noncharacter stands for bytes that are no text.
NOT_TEXT = "\uffff"
UNDECODED = deferred("[\0\ud800-\udfff]")

# Bytes, with None wherever a pipe pauses.
Pieces = Iterator[bytes | None]


def file_blocks(path: Path) -> Iterator[bytes]:
    with open_input(path) as stored:
        file = gzip.open(stored) if path.suffix.lower() == ".gz" else stored  # noqa: SIM115
        try:
            while block := file.read(BLOCK_BYTES):
                yield block
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}") from None


def whole_lines(pieces: Pieces, where: str) -> Pieces:
    """Yield the text in pieces of whole lines, each line ending in a line feed."""
    rest = b""
    for piece in pieces:
        if piece is None:
            yield None
            continue
        piece = rest + piece
        first_end = piece.find(b"\n")
        if (len(piece) if first_end < 0 else first_end) > MAX_LINE_BYTES:
            raise InputError(f"{where} has a line of over {MAX_LINE_BYTES:,} bytes")
        end = piece.rfind(b"\n") + 1
        rest = piece[end:]
        if end:
            yield piece[:end]
    if rest:
        yield rest + b"\n"


def count_lines(text: bytes | bytearray) -> int:
    """Return the number of line feeds, several times as fast as `bytes.count` does."""
    every = np.frombuffer(text, np.uint8)
    starts = range(0, len(text), BLOCK_BYTES)
    return sum(int(np.count_nonzero(every[n : n + BLOCK_BYTES] == ord("\n"))) for n in starts)


def check_room(size: int, room: int, where: str) -> None:
    if size > room:
        raise InputError(f"{where} has over {room:,} bytes of text, too many for this memory")


def decoded(blocks: Iterable[bytes | None], where: str, read_options: ReadOptions) -> Pieces:
    """Yield the text in pieces that end anywhere."""
    encoding = read_options.encoding
    line = 1
    for text in _texts(blocks, where, encoding):
        if text is None:
            yield None
            continue
        if not (text.isascii() and "\0" not in text) and (found := UNDECODED.search(text)):
            own = line + text.count("\n", 0, found.start())
            # Under a wrong encoding, not even the header can be found.
            if not read_options.on_rejects or own == 1:
                is_nul = found[0] == "\0"
                place = f", as line {own} has a NUL character" if is_nul else f" in line {own}"
                raise _not_text(where, encoding, place)
            text = UNDECODED.sub(NOT_TEXT, text)
        piece = text.encode()
        line += count_lines(piece)
        yield piece


def _texts(
    blocks: Iterable[bytes | None], where: str, encoding: str | None
) -> Iterator[str | None]:
    try:
        # It refuses a codec that is not for text, such as hex.
        name = io.TextIOWrapper(io.BytesIO(), encoding or "utf-8").encoding
    except LookupError:
        raise InputError(
            f"--encoding cannot be {encoding!r}: it takes a name such as cp1252 or utf-16"
        ) from None
    # Bytes that do not decode are passed on as surrogates, so that their line can be named.
    characters = codecs.getincrementaldecoder(name)("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    mark = "\ufeff"
    try:
        for block in blocks:
            if block is None:
                yield None
            elif text := decoder.decode(block):
                yield text.removeprefix(mark)
                mark = ""
        if text := decoder.decode(b"", final=True):
            yield text
    except UnicodeError:
        raise _not_text(where, encoding, "") from None


def not_text_reason(read_options: ReadOptions) -> str:
    return f"has bytes that are not {read_options.encoding or 'UTF-8'} text: see --encoding"


def _not_text(where: str, encoding: str | None, place: str) -> InputError:
    return InputError(
        f"{where} is not {encoding or 'UTF-8'} text{place}: name its --encoding, "
        "such as cp1252 for Excel's CSV or utf-16 for its Unicode Text"
    )
