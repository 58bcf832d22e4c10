"""`--split-table`: every rank reads all lines and learns its own slots, in step with the others."""

import os
import zlib
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from mptrain.errors import InputError
from mptrain.online import layout
from mptrain.online.io.batch import BATCH_BYTES, BatchBuffer
from mptrain.online.layout import YieldReason
from mptrain.online.model.split import SplitModel
from mptrain.online.model.state import Model
from mptrain.online.options import Options
from mptrain.online.pipeline import Listener, Pipeline
from mptrain.runtime.pool import WorkerPool
from mptrain.runtime.ranks import Ranks


def check_same_data(path: str | None, ranks: Ranks) -> None:
    """Refuse ranks whose files differ: they would add up unrelated sums, or wait for ever."""
    checksum = 0
    with ranks.together():
        if not path or not os.path.isfile(path):
            raise InputError("--split-table needs a data file, since every rank reads all of it")
        with open(path, "rb") as file:
            while block := file.read(BATCH_BYTES):
                checksum = zlib.crc32(block, checksum)
    checksums = ranks.gather(checksum)
    with ranks.together():
        if len(set(checksums)) > 1:
            raise InputError(
                "--split-table needs the same data on every rank, but the files differ"
            )


class SplitPipeline(Pipeline):
    """Adds up the ranks' partial sums whenever the kernel asks; see `kernels/split.py`."""

    def __init__(
        self, model: Model, options: Options, pool: WorkerPool, size: int, outputs: Sequence[str]
    ) -> None:
        super().__init__(model, options, pool, size, outputs)
        assert isinstance(model, SplitModel)
        self._ranks = model.ranks
        self._resize_window(layout.WINDOW_DOUBLES)

    def _resize_window(self, doubles: int) -> None:
        self._doubles = self.model.allocate((doubles,), np.float64, "the updates of --split-table")
        self._window = layout.Record(self._doubles, layout.WINDOW)
        self._window.room = doubles
        self.workspace.arrays["variant_memory"] = self._doubles.view(np.int32)

    def _exchange(self) -> None:
        """Add up the ranks' sums. The first is spare, and tells all ranks of a signal."""
        sums = self._doubles[self._window.sums_at :][: self._window.sums]
        sums[0] = self.stop.is_set()
        self._ranks.sum(sums)
        if sums[0]:
            self._window.stopping = 1

    def _wait(self, buffer: BatchBuffer) -> YieldReason:
        while True:
            reason = super()._wait(buffer)
            if reason == YieldReason.EXCHANGE:
                self._exchange()
            elif reason == YieldReason.WINDOW_ROOM:
                self._resize_window(2 * int(buffer.batch.wanted))
            else:
                return reason
            self._start(buffer)

    def _provide(
        self,
        reason: YieldReason,
        buffer: BatchBuffer,
        listener: Listener,
        printed: int,
        cached: int,
    ) -> None:
        """Give the kernel what it asked for. All ranks meet a bad line, and one reports it."""
        of_a_line = reason in (YieldReason.REFUSAL, YieldReason.FEATURE_ROOM)
        with self._ranks.together() if of_a_line else nullcontext():
            super()._provide(reason, buffer, listener, printed, cached)

    def _must_stop(self, reason: YieldReason) -> bool:
        return reason == YieldReason.STOP
