"""Hands a table's examples to the learner, while other threads hash the next rows."""

import itertools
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


def _in_order(
    chunks: Iterator[RawTable], encode: Callable[[RawTable], Encoded], workers: int
) -> Generator[tuple[RawTable, Encoded], None, None]:
    """Yield each chunk with its examples, in order. With several workers, a thread reads ahead."""
    if workers == 1:
        yield from ((table, encode(table)) for table in chunks)
        return
    threads = min(workers - 1, MAX_THREADS)
    with ThreadPoolExecutor(threads) as encoders, ThreadPoolExecutor(1) as reader:

        def read() -> tuple[RawTable, Future[Encoded]] | None:
            table = next(chunks, None)
            return (table, encoders.submit(encode, table)) if table else None

        coming = deque(reader.submit(read) for _ in range(threads + SPARE_CHUNKS))
        while found := coming.popleft().result():
            table, encoded = found
            done = table, encoded.result()
            coming.append(reader.submit(read))
            yield done


def encoded_chunks(
    chunks: Iterator[RawTable],
    encode: Callable[[RawTable], Encoded],
    workers: int,
    is_paused: Callable[[], bool],
) -> Generator[tuple[RawTable, Encoded] | None, None, None]:
    """Yield each chunk with its examples; and None whenever all that a pipe has sent is done."""

    def until_paused() -> Iterator[RawTable]:
        while not is_paused() and (table := next(chunks, None)):
            yield table

    for first in chunks:
        burst = itertools.chain([first], until_paused())
        yield from _in_order(burst, encode, 1 if is_paused() else workers)
        yield None


class Examples:
    """A source of examples that are already hashed, as those of a cache are.

    A block is None wherever going on would wait for input.
    """

    size: int | None = None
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
