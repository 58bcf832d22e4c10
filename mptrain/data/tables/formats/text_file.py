"""Decodes a text file, gzipped or not, into UTF-8 with one kind of line end."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

MAX_LINE_BYTES = 2_000_000
# Under MAX_LINE_BYTES even at four bytes for each, so a line that is too long spans pieces.
PIECE_CHARACTERS = 2**18


def read_pieces(path: Path, encoding: str | None) -> Iterator[bytes]:
    """The text in pieces of whole lines, each line ending in a line feed."""
    rest = b""
    for piece in read_within(path, encoding, usable_memory() // 2):
        piece = rest + piece
        first_end = piece.find(b"\n")
        if (len(piece) if first_end < 0 else first_end) > MAX_LINE_BYTES:
            raise InputError(f"{path} has a line of over {MAX_LINE_BYTES:,} bytes")
        end = piece.rfind(b"\n") + 1
        rest = piece[end:]
        yield piece[:end]
    if rest:
        yield rest + b"\n"


def read_within(path: Path, encoding: str | None, room: int) -> Iterator[bytes]:
    """The text in pieces that end anywhere, if it has no more than `room` bytes."""
    size = 0
    for piece in _decoded(path, encoding):
        size += len(piece)
        if size > room:
            raise InputError(f"{path} has over {room:,} bytes of text, too many for this memory")
        yield piece


def _decoded(path: Path, encoding: str | None) -> Iterator[bytes]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    line = 1
    try:
        # Bytes that do not decode are passed on as surrogates, so that their line can be named.
        with opener(path, "rt", encoding=encoding or "utf-8", errors="surrogateescape") as file:
            text = file.read(PIECE_CHARACTERS).removeprefix("\ufeff")
            while text:
                try:
                    piece = text.encode()
                except UnicodeEncodeError as error:
                    line += text.count("\n", 0, error.start)
                    raise _not_text(path, encoding, f" in line {line}") from None
                if b"\0" in piece:
                    line += piece.count(b"\n", 0, piece.index(b"\0"))
                    raise _not_text(path, encoding, f", as line {line} has a NUL character")
                line += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
                yield piece
                text = file.read(PIECE_CHARACTERS)
    except UnicodeError:
        raise _not_text(path, encoding, "") from None
    except LookupError:
        raise InputError(
            f"--encoding cannot be {encoding!r}: it takes a name such as cp1252 or utf-16"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}") from None


def _not_text(path: Path, encoding: str | None, place: str) -> InputError:
    return InputError(
        f"{path} is not {encoding or 'UTF-8'} text{place}: name its --encoding, "
        "such as cp1252 for Excel's CSV or utf-16 for its Unicode Text"
    )
