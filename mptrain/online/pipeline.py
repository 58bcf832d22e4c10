"""The parent's side of a pass: hand batches to the workers, and see to what they ask for."""

import threading
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from mptrain.errors import InputError
from mptrain.online import layout
from mptrain.online.io.batch import BATCH_BYTES, CHUNK_BYTES, BatchBuffer
from mptrain.online.io.cache import Cached
from mptrain.online.io.source import LINE_BYTES, LongLine, Source, Stopped
from mptrain.online.layout import EventCode, YieldReason
from mptrain.online.model.state import Model
from mptrain.online.notes import describe, token_at
from mptrain.online.options import Options
from mptrain.online.workspace import TooWide, Workspace
from mptrain.runtime.arena import Ref
from mptrain.runtime.cache import compile_missing, load_kernel
from mptrain.runtime.pool import Space, WorkerPool

KERNELS = {
    "run": "mptrain.online.kernels.pipeline:run",
    "parse": "mptrain.online.kernels.parse:parse",
    "verify": "mptrain.online.kernels.parse:verify",
}


class Listener(Protocol):
    def place(self, line: int) -> str:
        """How a message names a line of this pass."""

    def drain(self, tray: BatchBuffer) -> None:
        """Take all of the tray's outputs and events."""

    def save(self, tag: bytes) -> None:
        """Obey a line whose tag starts with `save`."""


class Pipeline:
    """`size` is the bytes of text to expect; `outputs` is as for a `BatchBuffer`."""

    def __init__(
        self, model: Model, options: Options, pool: WorkerPool, size: int, outputs: Sequence[str]
    ) -> None:
        compile_missing(KERNELS.values())
        size = min(max(size + 1, 2 * CHUNK_BYTES), BATCH_BYTES)
        self.model, self.pool = model, pool
        self.space = Workspace(model, options, pool.workers, size)
        self.trays = [BatchBuffer(size, outputs, model.shared) for _ in range(2)]
        self.stop = threading.Event()

    def run(self, source: Source, listener: Listener) -> None:
        """Learn all of a source. Raises Stopped once `stop` is set, with all output taken."""
        current, other = self.trays
        try:
            while source.fill(current, wait=True):
                more = True
                while more:
                    self._begin(current)
                    try:
                        listener.drain(other)
                        more = source.fill(other, wait=False)
                    except BaseException:
                        self.space.arrays["signals"][layout.HALTED] = 1
                        self.pool.wait()
                        raise
                    self._finish(current, listener, source)
                    current, other = other, current
                # Answer before waiting for input: the other side may be waiting too.
                listener.drain(other)
        except LongLine:
            raise InputError(
                f"{self._next_line(listener)}: the line is longer than the limit of "
                f"{LINE_BYTES >> 20} MiB"
            ) from None

    def _next_line(self, listener: Listener) -> str:
        return listener.place(int(self.space.totals.line) + 1)

    def _begin(self, tray: BatchBuffer) -> None:
        signals = self.space.arrays["signals"]
        signals[layout.CLAIMED] = signals[layout.CONSUMED] = 0
        tray.batch.first_line = self.space.totals.line
        self._start(tray)

    def _start(self, tray: BatchBuffer) -> None:
        model = self.model
        self.space.arrays["signals"][layout.HALTED] = tray.batch.work = 0
        self.space.settings.queue_words = len(model.queue)
        arrays = self.space.arrays | tray.arrays
        arrays |= {"table": model.table, "normalizers": model.normalizers}
        arrays |= {"state": model.state_bytes, "queue": model.queue}
        spaces: list[Space] = []
        arguments: dict[str, Any] = dict.fromkeys(arrays)
        for name in KERNELS.keys() - {"run"}:
            spaces.append(load_kernel(KERNELS[name]))
            arguments[name] = Ref(len(spaces), 0, 0, np.dtype(np.uint8))
        for name, array in arrays.items():
            if array is not None:
                spaces.append(array)
                arguments[name] = Ref(len(spaces), 0, array.size, array.dtype)
        self.pool.start(KERNELS["run"], spaces, **arguments)

    def _finish(self, tray: BatchBuffer, listener: Listener, source: Source) -> None:
        while True:
            self.pool.wait()
            need = YieldReason(self.pool.results[0])
            if need or self.stop.is_set():
                full = tray.batch.predictions or tray.batch.raw, tray.batch.cache
                listener.drain(tray)
                if self.stop.is_set():
                    raise Stopped
                if need == YieldReason.DAMAGED_CACHE and isinstance(source, Cached):
                    raise source.damage
                self._provide(need, tray, listener, *full)
            if not need:
                return
            self._start(tray)

    def _provide(
        self, need: YieldReason, tray: BatchBuffer, listener: Listener, printed: int, cached: int
    ) -> None:
        """An output grows only if it was too small while empty."""
        space, batch, wanted = self.space, tray.batch, int(tray.batch.wanted)
        index = space.arrays["signals"][layout.CONSUMED]
        if need == YieldReason.OUTPUT_ROOM and not printed:
            tray.resize_outputs(2 * wanted)
        elif need == YieldReason.CACHE_ROOM and not cached:
            tray.resize_cache(wanted + wanted // 2)
        elif need == YieldReason.RING_ROOM:
            space.resize_ring(2 * int(space.settings.slot_words))
            space.arrays["signals"][layout.CLAIMED] = index
            tray.chunks["ready"][index:] = tray.chunks["numbered"][index:] = 0
        elif need == YieldReason.QUEUE_ROOM:
            self.model.requeue(self.model.pending, wanted)
        elif need == YieldReason.FEATURE_ROOM:
            try:
                space.make_room(wanted)
            except TooWide as error:
                raise InputError(f"{self._next_line(listener)}: {error}") from None
        elif need == YieldReason.REFUSAL:
            cause = describe(EventCode(wanted), token_at(tray, int(batch.token)), outcome=False)
            raise InputError(f"{self._next_line(listener)}: {cause}")
        elif need == YieldReason.SAVE:
            if batch.from_cache:
                examples = tray.arrays["source"][tray.chunks["start"][index] :]
            else:
                slot = index % space.settings.slots * space.settings.slot_words
                examples = space.arrays["ring"][slot:].view(np.uint8)
            listener.save(bytes(examples[4 * batch.token :][: batch.tag_length]))
