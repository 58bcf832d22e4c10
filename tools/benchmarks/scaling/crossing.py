"""Counts the bytes that each worker must fetch from other cores, from what the shards declare."""

from collections import defaultdict

import numpy as np

from mptrain.engines.cpu.buffers import Buffer
from mptrain.engines.cpu.parameters import PackedLayout, Parameter
from mptrain.engines.cpu.stages import Access, Phase

# A buffer is followed in at most so many cells along each side.
CELLS = 128


def intervals(phases: list[Phase]) -> list[int]:
    """Each phase's interval between two barriers. The end of a step joins the next one's start."""
    crossed = np.cumsum([phase.barrier for phase in phases])
    return (crossed % crossed[-1]).tolist()


class Owners:
    """Which workers have each part of one buffer in their caches."""

    def __init__(self, buffer: Buffer, batch: int, workers: int) -> None:
        rows = buffer.rows or batch
        size = rows * buffer.size * buffer.dtype.itemsize
        self.sides = rows, buffer.size
        if isinstance(buffer, Parameter) and isinstance(buffer.layout, PackedLayout):
            self.sides = buffer.layout.depth, buffer.layout.stack * len(buffer.layout.panels)
        shape = [min(max(side, 1), CELLS) for side in self.sides]
        self.has = np.ones((workers, *shape), bool)
        self.cell_bytes = size / self.has[0].size

    def cells(self, access: Access) -> np.ndarray:
        mask = np.zeros(self.has.shape[1:], bool)
        spans = zip((access.rows, access.columns), self.sides, mask.shape, strict=True)
        mask[
            tuple(
                slice(round(span.start * cells / side), round(min(span.stop, side) * cells / side))
                for span, side, cells in spans
            )
        ] = True
        return mask

    def touch(self, accesses: dict[tuple[int, bool], Access]) -> np.ndarray:
        """The bytes that cross for each worker in one phase: it reads what it lacks, and takes
        from the others what it writes."""
        crossed = np.zeros(len(self.has))
        writers = defaultdict(list)
        for (tid, write), access in accesses.items():
            if write:
                writers[access.rows, access.columns].append(tid)
        written = {}
        for tids in writers.values():
            # Workers that declare the same rectangle each write a part of it.
            places = np.flatnonzero(self.cells(accesses[tids[0], True]))
            written |= dict(zip(sorted(tids), np.array_split(places, len(tids)), strict=True))
        has = self.has.reshape(len(self.has), -1)
        for tid, places in written.items():
            crossed[tid] += (has[:, places].sum(0) > has[tid, places]).sum()
        for (tid, write), access in accesses.items():
            if not (write or tid in written):
                cells = self.cells(access).ravel()
                crossed[tid] += (cells & ~has[tid]).sum()
                has[tid] |= cells
        for tid, places in written.items():
            has[:, places] = False
            has[tid, places] = True
        return crossed * self.cell_bytes


def crossing_bytes(phases: list[Phase], batch: int, workers: int) -> np.ndarray:
    """The bytes for each worker and each interval, in a step that follows another."""
    numbers = intervals(phases)
    crossed = np.zeros((workers, max(numbers) + 1))
    shared = {
        buffer
        for phase in phases
        for buffer, accesses in phase.touched.items()
        if any(write for _, write in accesses) and buffer.size and not buffer.private
    }
    for buffer in shared if workers > 1 else ():
        users = [
            (n, phase) for n, phase in zip(numbers, phases, strict=True) if buffer in phase.touched
        ]
        if len(users) == 1:
            continue
        owners = Owners(buffer, batch, workers)
        for _, phase in users:
            owners.touch(phase.touched[buffer])
        for number, phase in users:
            crossed[:, number] += owners.touch(phase.touched[buffer])
    return crossed
