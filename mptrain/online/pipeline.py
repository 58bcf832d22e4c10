"""The parent's side of a pass: hand batches to the workers, and provide what they ask for."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from mptrain.errors import InputError
from mptrain.online import layout
from mptrain.online.diagnostics import describe, token_at
from mptrain.online.io.batch import BATCH_BYTES, CHUNK_BYTES, BatchBuffer
from mptrain.online.io.cache import Cached
from mptrain.online.io.line_ends import too_long
from mptrain.online.io.source import LINE_BYTES, LongLine, Source, Stopped, Unreadable
from mptrain.online.layout import EventCode, YieldReason
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.model.state import Model
from mptrain.online.options import Options
from mptrain.online.workspace import TooWide, Workspace
from mptrain.runtime.arena import Ref
from mptrain.runtime.cache import compile_missing, load_kernel
from mptrain.runtime.pool import Space, WorkerPool
from mptrain.runtime.segment import move_to_huge_pages, prefer_huge_pages

KERNELS = {
    "run": "mptrain.online.kernels.pipeline:run",
    "parse": "mptrain.online.kernels.parse:parse",
    "verify": "mptrain.online.kernels.parse:verify",
}
LINEAR = "mptrain.online.kernels.learn:learn_linear"
VARIANT = "mptrain.online.kernels.variants:learn_variant"
SPLIT = "mptrain.online.kernels.split:learn_split"
COSTS = {
    "variant": "mptrain.online.kernels.costs.consume:consume_events",
    "parse": "mptrain.online.kernels.costs.parse:parse_costs",
}


def kernels_for(hyperparameters: Hyperparameters, options: Options) -> dict[str, str]:
    """Return a run's kernels, slowest first: `run`, and the others by its parameters' names."""
    if hyperparameters.cost_flag:
        return KERNELS | COSTS
    if options.split_table:
        return {"variant": SPLIT} | KERNELS
    return {"variant": VARIANT if hyperparameters.variant else LINEAR} | KERNELS


class Listener(Protocol):
    def place(self, line: int) -> str:
        """Return how a message names a line of this pass."""

    def drain(self, buffer: BatchBuffer) -> None:
        """Take all of the buffer's outputs and events."""

    def save_line(self) -> None:
        """Obey a line whose tag starts with `save`."""


class Pipeline:
    """Runs the kernels on batches. `size` is the bytes to expect; `outputs` is a buffer's."""

    def __init__(
        self, model: Model, options: Options, pool: WorkerPool, size: int, outputs: Sequence[str]
    ) -> None:
        self.kernels = kernels_for(model.hyperparameters, options)
        compile_missing(self.kernels.values())
        # Less text might leave most of the table untouched.
        self._has_huge_pages = size >= model.table.nbytes
        if self._has_huge_pages:
            prefer_huge_pages(model.table)
        size = min(max(size + 1, 2 * CHUNK_BYTES), BATCH_BYTES)
        self.model = model
        self.pool = pool
        self.workspace = Workspace(model, options, pool.workers, size)
        self.buffers = [BatchBuffer(size, outputs, model.shared) for _ in range(2)]
        self.stop = threading.Event()
        self._starters: dict[tuple[BatchBuffer, bool], tuple[list[int], Callable[[], None]]] = {}

    def run(self, source: Source, listener: Listener) -> None:
        """Learn all of a source. Raises Stopped once `stop` is set, with all output taken."""
        current, other = self.buffers
        try:
            while source.fill(current, wait=True):
                more = True
                while more:
                    self._begin(current)
                    try:
                        listener.drain(other)
                        more = source.fill(other, wait=False)
                    except BaseException:
                        self.workspace.arrays["signals"][layout.HALTED] = 1
                        self.pool.wait()
                        raise
                    self._finish(current, listener, source)
                    current, other = other, current
                # Answer before waiting for input: the other side may be waiting too.
                listener.drain(other)
        except LongLine:
            cause = too_long(self.model.hyperparameters.is_multiline, LINE_BYTES)
            raise InputError(f"{self._next_line(listener)}: {cause}") from None
        except Unreadable as error:
            raise InputError(f"cannot read {self._next_line(listener)}: {error}") from None

    def _next_line(self, listener: Listener, ahead: int = 0) -> str:
        return listener.place(int(self.workspace.totals.line) + 1 + ahead)

    def _enlarge_pages(self) -> None:
        """Move the table to huge pages once the features have taken about as long as that will.

        Products, pipes and later passes bring far more of them than the input's size tells.
        """
        if not self._has_huge_pages and self.workspace.totals.features >= len(self.model.table):
            move_to_huge_pages(self.model.table)
            self._has_huge_pages = True

    def _begin(self, buffer: BatchBuffer) -> None:
        self._enlarge_pages()
        signals = self.workspace.arrays["signals"]
        signals[layout.CLAIMED] = 0
        signals[layout.CONSUMED] = 0
        buffer.batch.first_line = self.workspace.totals.line
        self._start(buffer)

    def _start(self, buffer: BatchBuffer) -> None:
        model = self.model
        self.workspace.arrays["signals"][layout.HALTED] = 0
        buffer.batch.work = 0
        self.workspace.settings.queue_words = len(model.queue)
        arrays = self.workspace.arrays | buffer.arrays
        arrays |= {"table": model.table, "normalizers": model.normalizers}
        arrays |= {"state": model.state_bytes, "queue": model.queue}
        # Encoding the arguments takes far longer than a line does. A starter keeps its pool and
        # its arrays, so no others can take their ids.
        ids = [id(self.pool), *map(id, arrays.values())]
        key = buffer, self.pool.shared
        if key in self._starters and self._starters[key][0] != ids:
            self._starters.clear()
        if key not in self._starters:
            self._starters[key] = ids, self._starter(arrays)
        self._starters[key][1]()

    def _starter(self, arrays: dict[str, Any]) -> Callable[[], None]:
        spaces: list[Space] = []
        arguments: dict[str, Any] = dict.fromkeys(arrays)
        for name in self.kernels.keys() - {"run"}:
            spaces.append(load_kernel(self.kernels[name]))
            arguments[name] = Ref(len(spaces), 0, 0, np.dtype(np.uint8))
        for name, array in arrays.items():
            if array is not None:
                spaces.append(array)
                arguments[name] = Ref(len(spaces), 0, array.size, array.dtype)
        return self.pool.starter(KERNELS["run"], spaces, arguments)

    def _wait(self, buffer: BatchBuffer) -> YieldReason:
        self.pool.wait()
        return YieldReason(self.pool.results[0])

    def _must_stop(self, reason: YieldReason) -> bool:
        return self.stop.is_set()

    def _finish(self, buffer: BatchBuffer, listener: Listener, source: Source) -> None:
        while True:
            reason = self._wait(buffer)
            if reason or self._must_stop(reason):
                printed = buffer.batch.predictions or buffer.batch.raw
                cached = buffer.batch.cache
                listener.drain(buffer)
                if self._must_stop(reason):
                    raise Stopped
                if reason == YieldReason.DAMAGED_CACHE and isinstance(source, Cached):
                    raise source.damage_error
                self._provide(reason, buffer, listener, printed, cached)
            if not reason:
                return
            self._start(buffer)

    def _provide(
        self,
        reason: YieldReason,
        buffer: BatchBuffer,
        listener: Listener,
        printed: int,
        cached: int,
    ) -> None:
        """Give the kernel what it asked for. An output grows only if it is too small empty."""
        workspace = self.workspace
        batch = buffer.batch
        wanted = int(buffer.batch.wanted)
        index = workspace.arrays["signals"][layout.CONSUMED]
        if reason == YieldReason.OUTPUT_ROOM and not printed:
            buffer.resize_outputs(2 * wanted)
        elif reason == YieldReason.CACHE_ROOM and not cached:
            buffer.resize_cache(wanted + wanted // 2)
        elif reason == YieldReason.RING_ROOM:
            workspace.resize_ring(2 * int(workspace.settings.slot_words))
            workspace.arrays["signals"][layout.CLAIMED] = index
            buffer.chunks["ready"][index:] = 0
            buffer.chunks["numbered"][index:] = 0
        elif reason == YieldReason.QUEUE_ROOM:
            self.model.requeue(self.model.pending, wanted)
        elif reason == YieldReason.FEATURE_ROOM:
            try:
                workspace.make_room(wanted)
            except TooWide as error:
                raise InputError(f"{self._next_line(listener)}: {error}") from None
        elif reason == YieldReason.REFUSAL:
            cause = describe(EventCode(wanted), token_at(buffer, int(batch.token)), outcome=False)
            raise InputError(f"{self._next_line(listener, int(batch.lines_ahead))}: {cause}")
        elif reason == YieldReason.SAVE:
            listener.save_line()
