"""Hands a table's examples to the learner, while other threads hash the next rows."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from mptrain.data.tables.raw import RawTable
from mptrain.online.io.batch import MAX_CHUNKS, BatchBuffer
from mptrain.online.tables.encoder import Encoded

# More threads would wait for the interpreter's lock, or for the one that reads.
MAX_THREADS = 8
# Chunks to have under way besides one for each thread, so that none runs dry during a batch.
SPARE_CHUNKS = 2


def encoded_chunks(
    chunks: Iterator[RawTable],
    encode: Callable[[RawTable], Encoded],
    workers: int,
    is_paused: Callable[[], bool],
) -> Generator[tuple[RawTable, Encoded] | None, None, None]:
    """Yield each chunk with its examples, in order; and None when all that has come is done."""
    threads = min(workers, MAX_THREADS)
    coming: deque[tuple[RawTable, Future[Encoded]]] = deque()

    def done(left: int) -> Iterator[tuple[RawTable, Encoded]]:
        while len(coming) > left:
            table, future = coming.popleft()
            yield table, future.result()

    with ThreadPoolExecutor(threads) as executor:
        for table in chunks:
            if threads == 1:
                yield table, encode(table)
            else:
                coming.append((table, executor.submit(encode, table)))
            yield from done(0 if is_paused() else threads + SPARE_CHUNKS)
            if is_paused():
                yield None
        yield from done(0)


class Examples:
    """A source of examples that are already hashed, as those of a cache are.

    A block is None wherever going on would wait for input.
    """

    size = None
    position = 0

    def __init__(self, blocks: Iterable[np.ndarray | None]) -> None:
        self._blocks = iter(blocks)
        self._left_over: list[np.ndarray] = []
        self._is_paused = False

    def fill(self, buffer: BatchBuffer, wait: bool) -> bool:
        ends = [0]
        while len(ends) < MAX_CHUNKS and not (self._is_paused and (ends[-1] or not wait)):
            try:
                block = self._left_over.pop() if self._left_over else next(self._blocks)
            except StopIteration:
                break
            self._is_paused = block is None
            if block is None:
                continue
            end = ends[-1] + block.nbytes
            if ends[-1] and end > len(buffer.room()):
                self._left_over.append(block)
                break
            np.frombuffer(buffer.room(end), np.int32, len(block), ends[-1])[:] = block
            ends.append(end)
        if ends[-1]:
            buffer.load(ends[:-1], ends[1:], from_cache=True)
        return ends[-1] > 0
