"""A source that can be read only once, and whose writer may keep it waiting."""

import os
import select
from collections.abc import Iterator

BLOCK_BYTES = 2**18
# A writer that has just sent this much is copying a file. Its next block is worth a short wait.
BULK_BYTES = 2**12
BULK_WAIT_SECONDS = 0.05


class Pipe:
    """An open descriptor. Unless it `is_answered` line by line, its pauses are of no interest."""

    def __init__(self, descriptor: int, name: str, is_answered: bool = True) -> None:
        self.descriptor = descriptor
        self._name = name
        self._is_answered = is_answered

    def __str__(self) -> str:
        return self._name

    def blocks(self) -> Iterator[bytes | None]:
        """Yield the bytes as they come, and None before a read that would have to wait."""
        in_a_row = 0
        while self._is_ready(None) and (block := os.read(self.descriptor, BLOCK_BYTES)):
            yield block
            in_a_row += len(block)
            wait = BULK_WAIT_SECONDS if in_a_row >= BULK_BYTES else 0
            if self._is_answered and not self._is_ready(wait):
                in_a_row = 0
                yield None
            elif len(block) < BULK_BYTES:
                in_a_row = 0

    def _is_ready(self, seconds: float | None) -> bool:
        return bool(select.select([self.descriptor], [], [], seconds)[0])
