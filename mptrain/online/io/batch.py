"""One batch's input and results. The parent fills and empties one while workers use the other."""

import mmap
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from mptrain.online import layout
from mptrain.online.io.line_ends import next_end
from mptrain.runtime.segment import new_array

BATCH_BYTES = 8 * 2**20
CHUNK_BYTES = 32 * 2**10
MAX_CHUNKS = BATCH_BYTES // CHUNK_BYTES + 1
OUTPUT_BYTES = 2**20


class BatchBuffer:
    """One batch's memory. `outputs` names those of `predictions`, `raw` and `cache` to keep."""

    def __init__(self, size: int, outputs: Sequence[str], shared: bool) -> None:
        self._shared = shared
        chunk_bytes = MAX_CHUNKS * layout.CHUNK.itemsize
        event_bytes = layout.MAX_EVENTS * layout.EVENT.itemsize
        control = self._new(chunk_bytes + event_bytes + layout.BATCH.itemsize)
        chunks, events, batch = np.split(control, [chunk_bytes, chunk_bytes + event_bytes])
        self.chunks = chunks.view(layout.CHUNK)
        self.events = events.view(layout.EVENT)
        self.batch = layout.Record(batch, layout.BATCH)
        # The kernel's arguments, by name.
        self.arrays: dict[str, Any] = dict.fromkeys(("predictions", "raw", "cache"))
        self.arrays |= {"chunks": chunks.view(np.int64), "events": events, "batch": batch}
        self.arrays["source"] = self._new(size)
        self._texts = [name for name in outputs if name != "cache"]
        self.resize_outputs(min(size, OUTPUT_BYTES))
        if "cache" in outputs:
            self.resize_cache(size * 3 // 8)

    def _new(self, size: int, dtype: type = np.uint8) -> np.ndarray:
        return new_array((size,), dtype, "a batch of examples", self._shared)

    def resize_outputs(self, size: int) -> None:
        self.arrays |= {name: self._new(size) for name in self._texts}
        self.batch.output_bytes = size

    def resize_cache(self, words: int) -> None:
        self.arrays["cache"] = self._new(words, np.int32)
        self.batch.cache_words = words

    def room(self, size: int = 0) -> memoryview:
        """Return the input buffer, replaced by a larger one if it is under `size` bytes."""
        if size > len(self.arrays["source"]):
            self.arrays["source"] = self._new(size)
        return self.arrays["source"].data

    @property
    def text(self) -> mmap.mmap:
        """The input buffer, to be searched."""
        return cast(mmap.mmap, self.arrays["source"].base)

    def load(self, starts: Sequence[int], ends: Sequence[int], from_cache: bool = False) -> None:
        """Say where the input's chunks are."""
        self.arrays["chunks"][: len(starts) * layout.CHUNK_WORDS] = 0
        self.chunks["start"][: len(starts)] = starts
        self.chunks["end"][: len(starts)] = ends
        self.batch.chunks = len(starts)
        self.batch.from_cache = from_cache

    def load_lines(self, size: int, by_event: bool = False) -> None:
        """Cut `size` bytes, which end with a line feed, into chunks of whole lines or events."""
        ends = [0]
        text = self.text
        while ends[-1] < size:
            ends.append(next_end(text, ends[-1] + CHUNK_BYTES, size, by_event) or size)
        self.load(ends[:-1], ends[1:])

    def take(self, output: str) -> memoryview:
        """Return what has been written to an output, which then counts as empty."""
        used = self.batch[output]
        self.batch[output] = 0
        return self.arrays[output][:used].view(np.uint8).data

    def take_events(self) -> Iterable[Any]:
        used = self.batch.events
        if not used:  # Even an empty slice of records takes microseconds.
            return ()
        self.batch.events = 0
        return self.events[:used]
