"""Hands a data set to the workers: in place if it is resident, else through a working set."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np

from mptrain.data.arrays.access import fill
from mptrain.data.dataset import Dataset
from mptrain.runtime.segment import NoSharedMemory, new_array

WORKING_SET_BYTES = 2**26
MAX_SAMPLES = 2**20  # In one load; each has a few words of bookkeeping.

Load = tuple[dict[str, Any], np.ndarray]  # Arrays, and the rows of them to use, in order.


class Prefetcher:
    """Loads samples into one half of a working set, while the workers use the other half.

    `capacity` is how many samples a load may have: at least `least`, and no more than `most`
    needs. `shared` says whether the workers are other processes.
    """

    def __init__(self, dataset: Dataset, shared: bool, least: int, most: int) -> None:
        self.dataset = dataset
        self.in_place = dataset.resident
        self._halves: list[dict[str, np.ndarray]] = []
        # A long table needs memory for each of its rows too, and is quick to read.
        room = WORKING_SET_BYTES // 2 if dataset.in_runs else WORKING_SET_BYTES
        fitting = MAX_SAMPLES if self.in_place else room // dataset.sample_bytes
        self.capacity = max(least, min(most, fitting, MAX_SAMPLES))
        while shared and not self.in_place:
            try:
                # A third is only tried, so that a small /dev/shm keeps room for the network.
                tried = 2 if self.capacity == least else 3
                self._halves = [self._half() for _ in range(tried)][:2]
                break
            except NoSharedMemory:
                if self.capacity == least:
                    raise
                self.capacity = max(least, self.capacity // 4)

    def _half(self) -> dict[str, np.ndarray]:
        return {
            name: new_array((self.capacity, *array.shape[1:]), array.dtype, "the working set")
            for name, array in self.dataset.arrays.items()
        }

    def loads(self, requests: Iterable[np.ndarray]) -> Generator[Load, None, None]:
        """Yield a load for each array of ids. Each is good until the next is asked for."""
        if self.in_place:
            yield from ((self.dataset.arrays, ids % self.dataset.stored) for ids in requests)
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as reader:
            ready = None
            for turn, ids in enumerate(requests):
                coming = reader.submit(self._read, ids, turn % 2)
                if ready:
                    yield ready.result()
                ready = coming
            if ready:
                yield ready.result()

    def in_order(self) -> Iterator[Load]:
        """Yield all the samples, as they are outside training."""
        count = len(self.dataset)
        starts = range(0, count, self.capacity)
        places = (np.arange(start, min(start + self.capacity, count)) for start in starts)
        return self.loads(map(self.dataset.ids, places))

    def _read(self, ids: np.ndarray, half: int) -> Load:
        rising, rows = np.unique(ids, return_inverse=True)
        arrays = {}
        for name, array in self.dataset.arrays.items():
            if self._halves:
                arrays[name] = self._halves[half][name]
            else:
                arrays[name] = np.empty((len(rising), *array.shape[1:]), array.dtype)
            fill(arrays[name][: len(rising)], array, rising)
        return arrays, rows
