"""Reads images on all cores, a little ahead of their use."""

import functools
import warnings
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import TypeVar

from mptrain.data.images.decode import ImageReader
from mptrain.data.images.depth import Range
from mptrain.runtime.cpus import usable_cores, usable_memory
from mptrain.runtime.threads import MIN_THREADED_VALUES

T = TypeVar("T")
# Gives something of the image at a path. It is pickled, so it is a function or a partial one.
Read = Callable[[ImageReader, str], T]
# Functions that each give one image's result, or raise its error.
Results = Generator[Callable[[], T], None, None]

MIN_THREADED_IMAGES = 32
# Images that repay starting a process.
PROCESS_IMAGES = 2000
# A process is given at most so many images, and values, at a time.
JOB_IMAGES = 256
JOB_VALUES = 2**22
# The memory that one core may need for a large photo.
PHOTO_BYTES = 2**28


def read_ahead(read: Read[T], reader: ImageReader, paths: list[str], values: int) -> Results[T]:
    """The result for each path, in order. `values` is the size of one, if it is an image."""
    cores = min(usable_cores(), usable_memory() // PHOTO_BYTES)
    processes = min(cores, len(paths) // PROCESS_IMAGES)
    threads = cores if values >= MIN_THREADED_VALUES and len(paths) >= MIN_THREADED_IMAGES else 1
    if processes > 1 and 2 * processes > threads:
        size = max(1, min(JOB_IMAGES, JOB_VALUES // max(values, 1)))
        return _in_processes(read, reader, paths, processes, size)
    if threads > 1:
        return _in_threads(read, reader, paths, threads)
    return (functools.partial(read, reader, path) for path in paths)


def _in_threads(read: Read[T], reader: ImageReader, paths: list[str], threads: int) -> Results[T]:
    from concurrent.futures import ThreadPoolExecutor

    coming: deque[Callable[[], T]] = deque()
    # Each read hides Pillow's warnings. Threads may undo that out of turn, and this puts it right.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as executor:
        for path in paths:
            coming.append(executor.submit(read, reader, path).result)
            if len(coming) > 4 * threads:
                yield coming.popleft()
        yield from coming


class _PartReader(ImageReader):
    """Reads a few of the images in another process. A range is measured on all, so not here."""

    def _range_for(self, kind: str) -> Range:
        return self.ranges[kind]


def _read_part(
    read: Read[T], paths: list[str], ranges: dict[str, Range], page: int | None, turns: dict
) -> tuple[dict[str, T], dict[str, int], int]:
    """The results by path, and what the reader has noted. A file that fails is left out."""
    reader = _PartReader(paths, ranges, page)
    reader.turns = turns
    results = {}
    for path in paths:
        with suppress(Exception):
            results[path] = read(reader, path)
    return results, reader.counts, reader.washed_out


def _in_processes(
    read: Read[T], reader: ImageReader, paths: list[str], processes: int, size: int
) -> Results[T]:
    """What another process could not read is read here, and so gives its error or its range."""
    from mptrain.runtime.process_map import in_processes

    def job(part: list[str]) -> Callable[[], tuple[dict[str, T], dict[str, int], int]]:
        turns = {path: reader.turns[path] for path in part if path in reader.turns}
        return functools.partial(_read_part, read, part, reader.ranges, reader.page, turns)

    parts = [paths[start : start + size] for start in range(0, len(paths), size)]
    with closing(in_processes(map(job, parts), processes)) as done:
        for part, (results, counts, washed_out) in zip(parts, done, strict=True):
            reader.counts.update(counts)
            reader.washed_out += washed_out
            for path in part:
                if path in results:
                    yield functools.partial(results.__getitem__, path)
                else:
                    yield functools.partial(read, reader, path)
