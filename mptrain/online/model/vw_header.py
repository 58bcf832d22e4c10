"""The header of a binary model of Vowpal Wabbit 9: packed, little-endian, with a checksum."""

import re
import struct
from typing import Any, BinaryIO, NamedTuple

from mptrain.errors import InputError
from mptrain.online.model.vw_options import NGRAM_BYTES

# The release whose files the tests compare with.
VERSION = b"9.11.9"
START = rb"(?s).\0\0\0\d+\.\d+\."
MAX_TEXT_BYTES = 2**22
MAX_NGRAMS = 2**12
CHECKSUM_BYTES = 4
WORD = 2**32


class Header(NamedTuple):
    low: float
    high: float
    bits: int
    ngrams: list[bytes]
    options: bytes


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) % WORD


def murmur(content: bytes, seed: int) -> int:
    """Return the 32-bit MurmurHash3. The parser's kernel has it too, but only for names."""
    state = seed
    for start in range(0, len(content), 4):
        block = content[start : start + 4]
        mixed = _rotated(int.from_bytes(block, "little") * 0xCC9E2D51 % WORD, 15)
        state ^= mixed * 0x1B873593 % WORD
        if len(block) == 4:
            state = (_rotated(state, 13) * 5 + 0xE6546B64) % WORD
    state ^= len(content)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        state = (state ^ state >> shift) * factor % WORD
    return state ^ state >> 16


def _checksum(pieces: list[bytes]) -> int:
    """Return the hash of all fields but the version's two. Each field's hash seeds the next."""
    checksum = 0
    for piece in pieces[2:]:
        checksum = murmur(piece, checksum)
    return checksum


def _count(number: int) -> bytes:
    return struct.pack("<I", number)


def _text(content: bytes) -> list[bytes]:
    return [_count(len(content) + 1), content + b"\0"]


def encode_header(header: Header) -> bytes:
    pieces = [*_text(VERSION), *_text(b""), b"m"]
    pieces += [struct.pack("<f", end) for end in (header.low, header.high)]
    pieces += [_count(header.bits), _count(0), _count(len(header.ngrams))]
    pieces += [ngram.ljust(NGRAM_BYTES, b"\0") for ngram in header.ngrams]
    pieces += [_count(0), *_text(header.options)]
    return b"".join([*pieces, _count(CHECKSUM_BYTES), _count(_checksum(pieces))])


def read_exactly(file: BinaryIO, size: int) -> bytes:
    if len(content := file.read(size)) < size:
        raise EOFError
    return content


class _Fields:
    """Reads fields, and keeps their bytes in `pieces`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.pieces: list[bytes] = []

    def raw(self, size: int) -> bytes:
        self.pieces.append(read_exactly(self._file, size))
        return self.pieces[-1]

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.raw(4))[0]

    def count(self, limit: int) -> int:
        if (number := self.number("I")) > limit:
            raise ValueError("a length in its header is out of range")
        return number

    def text(self) -> bytes:
        return self.raw(self.count(MAX_TEXT_BYTES)).removesuffix(b"\0")

    def ngrams(self) -> list[bytes]:
        return [self.raw(NGRAM_BYTES).rstrip(b"\0") for _ in range(self.count(MAX_NGRAMS))]


def read_header(file: BinaryIO) -> Header:
    """Return the header. Raises EOFError if it is cut short, and ValueError if it is damaged."""
    fields = _Fields(file)
    version = fields.text()
    if not re.fullmatch(rb"\d+\.\d+\.\d+", version):
        raise ValueError("it has no version")
    if not version.startswith(b"9."):
        raise InputError(
            f"it is from Vowpal Wabbit {version.decode()}, and only models of version 9 are read: "
            "convert it with vw -i MODEL --no_stdin --readable_model FILE"
        )
    fields.text()  # --id
    fields.raw(1)
    low = fields.number("f")
    high = fields.number("f")
    bits = fields.number("I")
    topics = fields.number("I")
    ngrams = fields.ngrams()
    skips = fields.ngrams()
    options = fields.text()
    if read_exactly(file, 8) != _count(CHECKSUM_BYTES) + _count(_checksum(fields.pieces)):
        raise ValueError("the checksum of its header is wrong")
    if topics or skips:
        flag = "--lda" if topics else "--skips"
        raise InputError(f"the model uses {flag}, which mptrain online does not have")
    return Header(low, high, bits, ngrams, options)
