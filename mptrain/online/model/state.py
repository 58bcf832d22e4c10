"""A model in memory: its hyperparameters, the table, and the rest of what learning changes."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

from mptrain.errors import RunError
from mptrain.online import layout
from mptrain.online.layout import GRADIENTS, SCALE, WEIGHT
from mptrain.online.model.history import History
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.runtime.segment import new_array, prefer_huge_pages

if TYPE_CHECKING:
    from mptrain.online.tables.schema import Schema

# Slots to handle at a time, so that no copy of the whole table is made.
BLOCK = 2**17


class Model:
    """A sparse model. `table` has the slots in `held`, which by default is all of them."""

    def __init__(
        self, hyperparameters: Hyperparameters, shared: bool, held: range | None = None
    ) -> None:
        self.hyperparameters = hyperparameters
        self.shared = shared
        # Vowpal Wabbit's files do not say which loss they were trained with.
        self.knows_loss = True
        self.history: History | None = None
        self.schema: Schema | None = None  # How it reads a table, if it has learned from one.
        bits = hyperparameters.bit_precision
        floats = hyperparameters.slot_floats
        self.slots = 2**bits
        self.held = held or range(self.slots)
        self.table = self.allocate((len(self.held), floats), np.float32, f"the table of -b {bits}")
        self.blank = np.zeros(floats, np.float32)
        if hyperparameters.modes.adaptive and hyperparameters.first_time:
            prefer_huge_pages(self.table)
            self.table[:, GRADIENTS] = hyperparameters.first_time
            self.blank[GRADIENTS] = hyperparameters.first_time
        regressors = hyperparameters.oaa or hyperparameters.regressors
        self.normalizers = self.allocate((regressors, 2), np.float64, "the normalizers")
        if hyperparameters.rule == layout.GRADIENT_DESCENT:
            self.normalizers[0] = hyperparameters.first_time
        self.queue = self.allocate((0,), np.int32, "the delayed updates")
        self.longest_pending = 0
        self.state_bytes = self.allocate((layout.STATE.itemsize,), np.uint8, "the model's state")
        self.state = layout.Record(self.state_bytes, layout.STATE)
        self.state.time = hyperparameters.first_time
        self.state.first_class = layout.UNDECIDED
        self.state.contraction = 1
        self.state.multiplier = 1
        self.state.low, self.state.high = hyperparameters.first_range

    def keep_scales(self) -> None:
        """Have normalized updates take values up to 1 as they are, so small ones learn less."""
        if self.hyperparameters.modes.normalized:
            prefer_huge_pages(self.table)
            scales = self.table[:, SCALE]
            np.maximum(scales, 1, out=scales)
            self.blank[SCALE] = 1

    def allocate(self, shape: tuple[int, ...], dtype: type, what: str) -> np.ndarray:
        return new_array(shape, dtype, what, self.shared)

    @property
    def pending(self) -> np.ndarray:
        """The updates that `--delay` is holding back."""
        return self.queue[self.state.queue_start : self.state.queue_end]

    def requeue(self, pending: np.ndarray, room: int) -> None:
        """Move pending updates to the front of a queue with at least `room` words to spare."""
        if 2 * (len(pending) + room) > len(self.queue):
            size = max(4 * (len(pending) + room), BLOCK)
            self.queue = self.allocate((size,), np.int32, "the queue of --delay")
        self.queue[: len(pending)] = pending
        self.state.queue_start = 0
        self.state.queue_end = len(pending)

    def store(self, slots: np.ndarray, rows: np.ndarray, columns: Sequence[int]) -> None:
        """Put a file's rows into these columns of their slots, where the table has those."""
        if len(slots) and (slots.max() >= self.slots or not np.isfinite(rows).all()):
            raise ValueError("a slot is outside the table, or a weight is not finite")
        if len(self.held) < self.slots:
            own = (slots >= self.held.start) & (slots < self.held.stop)
            slots = slots[own] - self.held.start
            rows = rows[own]
        if len(slots) * mmap.PAGESIZE >= self.table.nbytes:  # They touch most of its pages anyway.
            prefer_huge_pages(self.table)
        if list(columns) == list(range(len(columns))):
            self.table[slots, : len(columns)] = rows
        else:
            self.table[slots[:, None], columns] = rows

    def blocks(self) -> Iterator[np.ndarray]:
        return (self.table[start : start + BLOCK] for start in range(0, len(self.table), BLOCK))

    def regularized(self, weights: np.ndarray) -> np.ndarray:
        """Return weights as predictions see them."""
        shrunk = np.maximum(np.abs(weights) - np.float32(self.state.gravity), 0)
        return np.float32(self.state.contraction) * np.copysign(shrunk, weights) + np.float32(0)

    def is_blank(self) -> bool:
        """Return whether nothing has been learned or loaded."""
        return not len(self.pending) and not any(len(slots) for slots, _ in self.rows(False))

    def fold(self) -> None:
        """Move the regulariser into the weights."""
        if self.state.gravity or self.state.contraction != 1:
            for block in self.blocks():
                block[:, WEIGHT] = self.regularized(block[:, WEIGHT])
            self.state.contraction = 1
            self.state.gravity = 0

    def collected(self) -> AbstractContextManager[None]:
        """Return a block in which rank 0 may call `rows`. Every rank must enter it."""
        return nullcontext()

    def rows(
        self, weights_only: bool, with_blanks: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the slots in use, or all, and their contents, a block at a time."""
        # Against a block of blanks NumPy compares whole vectors, and not four values at a time.
        blanks = np.tile(self.blank, (min(BLOCK, len(self.table)), 1))
        for number, block in enumerate(self.blocks()):
            if weights_only:
                block = self.regularized(block[:, :1])
                used = np.flatnonzero(block != 0)
            elif with_blanks:
                used = np.arange(len(block))
            else:
                differs = (block != blanks[: len(block)]).view(f"u{len(self.blank)}")
                used = np.flatnonzero(differs != 0)
            rows = block.take(used, axis=0)
            if not np.isfinite(rows).all():
                raise RunError("the model has weights that are not finite, so it was not saved")
            yield (used + self.held.start + number * BLOCK).astype(np.uint32), rows


# Makes an empty model for the hyperparameters that a file has.
ModelMaker = Callable[[Hyperparameters], Model]
