"""Reads the zones, units and periods that Parquet's own types lack.

pandas, Polars and Arrow store them in a Parquet file's `ARROW:schema`: a FlatBuffer, laid out by
Arrow's Schema.fbs. Reading these few fields spares a dependency on pyarrow.
"""

import base64
import json
import struct
from typing import NamedTuple

TIMESTAMP = 10
DURATION = 18
UNITS = ("s", "ms", "us", "ns")


class ArrowType(NamedTuple):
    zone: str | None = None
    duration_unit: str | None = None
    period: str | None = None  # pandas' frequency, such as M or Q-DEC.


class _Node(NamedTuple):
    """A table of a FlatBuffer. Its fields are known by their numbers."""

    buffer: bytes
    start: int

    def _read(self, code: str, place: int) -> int:
        return struct.unpack_from(f"<{code}", self.buffer, place)[0]

    def _place(self, field: int) -> int | None:
        offsets = self.start - self._read("i", self.start)
        entry = 4 + 2 * field
        offset = self._read("H", offsets + entry) if entry < self._read("H", offsets) else 0
        return self.start + offset if offset else None

    def follow(self, place: int) -> "_Node":
        return _Node(self.buffer, place + self._read("I", place))

    def byte(self, field: int, default: int = 0) -> int:
        place = self._place(field)
        return default if place is None else self._read("B", place)

    def child(self, field: int) -> "_Node | None":
        place = self._place(field)
        return None if place is None else self.follow(place)

    def children(self, field: int) -> "list[_Node]":
        if not (vector := self.child(field)):
            return []
        count = self._read("I", vector.start)
        return [self.follow(vector.start + 4 + 4 * n) for n in range(count)]

    def text(self, field: int) -> str:
        if not (string := self.child(field)):
            return ""
        start = string.start + 4
        return self.buffer[start : start + self._read("I", string.start)].decode()


def arrow_types(encoded: bytes, most: int) -> dict[tuple[str, ...], ArrowType]:
    """The types of up to `most` fields, by their names below those of their structs."""
    message = base64.b64decode(encoded).removeprefix(b"\xff" * 4)[4:]
    schema = _Node(message, 0).follow(0).child(2)
    pending: list[tuple[tuple[str, ...], _Node]] = []
    if schema:
        pending += [((), field) for field in schema.children(1)]
    types = {}
    for _ in range(most):
        if not pending:
            break
        above, field = pending.pop()
        path = (*above, field.text(0))
        types[path] = _type_of(field)
        pending += [(path, child) for child in field.children(5)]
    return types


def _type_of(field: _Node) -> ArrowType:
    metadata = {pair.text(0): pair.text(1) for pair in field.children(6)}
    if metadata.get("ARROW:extension:name") == "pandas.period":
        return ArrowType(period=json.loads(metadata["ARROW:extension:metadata"])["freq"])
    details = field.child(3)
    if details and field.byte(2) == TIMESTAMP:
        return ArrowType(zone=details.text(1) or None)
    if details and field.byte(2) == DURATION:
        return ArrowType(duration_unit=UNITS[details.byte(0, default=1)])
    return ArrowType()
