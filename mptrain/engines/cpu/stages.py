"""A step is a list of stages. A stage is told each worker's share, and lists its kernel calls."""

import enum
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation, grid
from mptrain.kernels import contract
from mptrain.runtime.integers import ceil_div

EVERYTHING = range(2**62)
# Stands for the record of the current step, of which each worker has a copy.
STEP = BufferOffset(Buffer(contract.STEP_WORDS, 1, np.float64, private=True))


def pad_to(items: Sequence[Any], count: int, filler: Any = None) -> list[Any]:
    """The items, filled up to `count`, for a kernel with that many parameters of one kind."""
    if len(items) > count:
        raise ValueError(f"a kernel takes {count} of these, not {len(items)}")
    return [*items, *itertools.repeat(filler, count - len(items))]


class Mode(enum.Enum):
    DATA_PARALLEL = enum.auto()  # Workers take different samples.
    TENSOR_PARALLEL = enum.auto()  # Workers take parts of the work on all samples.
    REPLICATED = enum.auto()  # Every worker does all of it, into private buffers.
    EXIT = enum.auto()  # Every worker does it, after a barrier; it may end the step.
    ALL_REDUCE = enum.auto()  # The workers return; the parent sums `all_reduce` across the ranks.


@dataclass
class Stage:
    label: str
    mode: Mode
    emit: Callable[["Shard"], None]
    work: float = float("inf")  # Multiply-adds in a step; a small job is cut into fewer parts.
    size: int = 0  # Values that it writes for each sample.
    least_samples: int = 1  # The fewest at a time that repay reading its weights.
    divisible: bool = False  # Whether it can be TENSOR_PARALLEL when there are too few samples.
    pure: bool = True  # Whether all that it writes is buffers of samples.
    all_reduce: Buffer | None = None
    is_movable: bool = False  # Whether it stands beside others of its kind, and not in a chain.

    @property
    def layer(self) -> str:
        """The name of the layer that it belongs to, with which its label starts."""
        return self.label.replace(".", " ").split()[0]

    def filled(self, shard: "Shard") -> "Shard":
        """The shard, once the stage has listed its ops."""
        self.emit(shard)
        return shard


class Op(NamedTuple):
    kernel: str
    label: str
    arguments: dict[str, Any]
    base: int  # The sample that is in row 0 of a buffer that holds only a chunk.


class Access(NamedTuple):
    """A rectangle of a buffer. Its users agree on what rows and columns are."""

    buffer: Buffer
    write: bool
    rows: range
    columns: range


@dataclass
class Shard:
    """One worker's share of a stage: part `part` of `parts` of the work on some samples.

    Barriers follow from what shards declare through `read` and `write`. Only a private buffer may
    be given to a kernel undeclared; `check_accesses` refuses any other.
    """

    label: str
    first: int
    count: int
    part: int = 0
    parts: int = 1
    ops: list[Op] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)

    def read(
        self, buffer: Buffer, rows: range | None = None, columns: range = EVERYTHING
    ) -> BufferOffset:
        """The start of the buffer, or of the shard's samples in a buffer of samples."""
        return self._touch(buffer, False, rows, columns)

    def write(
        self, buffer: Buffer, rows: range | None = None, columns: range = EVERYTHING
    ) -> BufferOffset:
        return self._touch(buffer, True, rows, columns)

    def write_row(self, buffer: Buffer, row: int) -> BufferOffset:
        """The start of one row of a buffer that does not hold samples."""
        self.write(buffer, range(row, row + 1))
        return BufferOffset(buffer, row)

    def write_like(self, buffer: Buffer, other: BufferOffset) -> BufferOffset:
        """Declare a write to a buffer laid out as `other`, at the rectangle last declared there."""
        last = next(each for each in reversed(self.accesses) if each.buffer is other.buffer)
        return self.write(buffer, last.rows, last.columns) + other.offset

    def check_accesses(self) -> None:
        declared = {access.buffer for access in self.accesses}
        for op in self.ops:
            for name, value in op.arguments.items():
                shared = isinstance(value, BufferOffset) and not value.buffer.private
                if shared and value.buffer not in declared:
                    raise AssertionError(
                        f"{op.label} gives {name} to {op.kernel} without shard.read or shard.write"
                    )

    def _touch(
        self, buffer: Buffer, write: bool, rows: range | None, columns: range
    ) -> BufferOffset:
        by_sample = buffer.rows is None
        if rows is None:
            rows = range(self.first, self.first + self.count) if by_sample else EVERYTHING
        self.accesses.append(Access(buffer, write, rows, columns))
        return BufferOffset(buffer, self.first if by_sample else 0)

    def each(self, buffer: Buffer, offsets: np.ndarray | list[int]) -> np.ndarray:
        """A table of the given offsets in each of the shard's samples."""
        return grid(np.arange(self.count) * buffer.stride, offsets)

    def call(self, kernel: str, **arguments: Any) -> None:
        """Add a call of a kernel. A NumPy array among the arguments becomes a constant table."""
        self.ops.append(Op(f"mptrain.kernels.{kernel}", self.label, arguments, self.first))

    def pointwise(
        self,
        formula: str,
        length: int,
        *operands: tuple[BufferOffset, np.ndarray],
        numbers: tuple[float, ...] = (),
    ) -> None:
        """Add a call of a pointwise formula.

        An operand is a place with the offsets of its runs. The result comes first, then up to three
        inputs.
        """
        # Every formula takes all arguments, and ignores those that it does not need.
        arguments: dict[str, Any] = dict(zip("pqr", pad_to(numbers, 3, 0.0), strict=True))
        padded = pad_to(operands, 4, operands[-1])
        for name, (place, offsets) in zip(("out", "a", "b", "c"), padded, strict=True):
            arguments[name] = place
            arguments[f"{name}_at"] = offsets
        self.call(f"pointwise:{formula}", runs=len(operands[0][1]), length=length, **arguments)

    def map(
        self,
        formula: str,
        out: PaddedActivation,
        *inputs: PaddedActivation,
        numbers: tuple[float, ...] = (),
    ) -> None:
        """Apply a formula to the shard's rows of pixels in activations of one shape."""
        by_row = self.parts > 1 or any(activation.border for activation in (out, *inputs))

        def runs(activation: PaddedActivation) -> np.ndarray:
            offsets = self.each(activation, activation.runs(by_row).offsets)
            mine = self.share(len(offsets))
            return offsets[mine.start : mine.stop]

        operands = [(self.write(out), runs(out)), *((self.read(x), runs(x)) for x in inputs)]
        self.pointwise(formula, out.runs(by_row).length, *operands, numbers=numbers)

    def share(self, count: int) -> range:
        """This shard's part of `count` things."""
        return range(count * self.part // self.parts, count * (self.part + 1) // self.parts)

    def tiles(self, blocks: int, rows: int, unit: int) -> Iterator[tuple[int, range]]:
        """This shard's part of some blocks of rows, cut only at multiples of `unit` rows."""
        units = ceil_div(rows, unit)
        share = self.share(blocks * units)
        if not share:
            return
        for block in range(share.start // units, ceil_div(share.stop, units)):
            start = share.start - block * units
            stop = share.stop - block * units
            yield block, range(max(start, 0) * unit, min(stop * unit, rows))


@dataclass
class Phase:
    """Stages between which no worker needs anything from another."""

    stages: list[Stage]
    chunk: int = 0  # Samples at a time, in a chain of DATA_PARALLEL stages.
    barrier: bool = False  # Whether one comes first.
    ops: dict[int, list[Op]] = field(default_factory=lambda: defaultdict(list))
    # For each buffer, by worker and whether it writes, a rectangle around all its accesses.
    touched: dict[Buffer, dict[tuple[int, bool], Access]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    @property
    def mode(self) -> Mode:
        return self.stages[0].mode

    def assign(self, shard: Shard, tid: int) -> None:
        shard.check_accesses()
        self.ops[tid] += shard.ops
        for access in shard.accesses:
            if not (access.rows and access.columns):
                continue
            known = self.touched[access.buffer].get((tid, access.write), access)
            self.touched[access.buffer][tid, access.write] = access._replace(
                rows=_around(known.rows, access.rows),
                columns=_around(known.columns, access.columns),
            )


def _around(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))
