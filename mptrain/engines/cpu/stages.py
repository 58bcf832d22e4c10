"""A step is a list of stages. A stage is told each worker's share, and lists its kernel calls."""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation, grid
from mptrain.kernels import contract

EVERYTHING = range(2**62)
# Stands for the record of the current step, of which each worker has a copy.
STEP = BufferOffset(Buffer(contract.STEP_WORDS, 1, np.float64, private=True))


class Mode(enum.Enum):
    DATA_PARALLEL = enum.auto()  # Workers take different samples.
    TENSOR_PARALLEL = enum.auto()  # Workers take parts of the work on all samples.
    REPLICATED = enum.auto()  # Every worker does all of it, into private buffers.
    SERIAL = enum.auto()  # Worker 0 does it.
    EXIT = enum.auto()  # Every worker does it, after a barrier; it may end the step.
    ALL_REDUCE = (
        enum.auto()
    )  # The workers return, and the parent sums `all_reduce` across the ranks.


@dataclass
class Stage:
    label: str
    mode: Mode
    emit: Callable[["Task"], None]
    work: float = float("inf")  # Multiply-adds in a step; a small job is cut into fewer parts.
    size: int = 0  # Values that it writes for each sample.
    divisible: bool = False  # Whether it can be SPLIT when there are too few samples.
    pure: bool = True  # Whether all that it writes is buffers of samples.
    all_reduce: Buffer | None = None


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
class Task:
    """One worker's share of a stage: part `part` of `parts` of the work on some samples.

    A place can be had only through `read` or `write`, so no access escapes the barriers.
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
        """The start of the buffer, or of the task's samples in a buffer of samples."""
        return self._touch(buffer, False, rows, columns)

    def write(
        self, buffer: Buffer, rows: range | None = None, columns: range = EVERYTHING
    ) -> BufferOffset:
        return self._touch(buffer, True, rows, columns)

    def _touch(
        self, buffer: Buffer, write: bool, rows: range | None, columns: range
    ) -> BufferOffset:
        by_sample = buffer.rows is None
        if rows is None:
            rows = range(self.first, self.first + self.count) if by_sample else EVERYTHING
        self.accesses.append(Access(buffer, write, rows, columns))
        return BufferOffset(buffer, self.first if by_sample else 0)

    def each(self, buffer: Buffer, offsets: np.ndarray | list[int]) -> np.ndarray:
        """Those offsets in each of the task's samples."""
        return grid(np.arange(self.count) * buffer.stride, offsets)

    def call(self, kernel: str, **arguments: Any) -> None:
        """An array among the arguments is a constant table."""
        self.ops.append(Op(f"mptrain.kernels.{kernel}", self.label, arguments, self.first))

    def pointwise(
        self,
        formula: str,
        length: int,
        *operands: tuple[BufferOffset, np.ndarray],
        numbers: tuple[float, ...] = (),
    ) -> None:
        """Operands are places with the offsets of their runs: the result, then up to three."""
        arguments: dict[str, Any] = dict(zip("pqr", (*numbers, 0.0, 0.0, 0.0), strict=False))
        for name, operand in zip(("out", *"abc"), (*operands, *operands[-1:] * 3), strict=False):
            arguments[name], arguments[f"{name}_at"] = operand
        self.call(f"pointwise:{formula}", runs=len(operands[0][1]), length=length, **arguments)

    def map(
        self,
        formula: str,
        out: PaddedActivation,
        *inputs: PaddedActivation,
        numbers: tuple[float, ...] = (),
    ) -> None:
        """Apply a formula to every value of the task's samples in activations of one shape."""
        by_row = any(activation.border for activation in (out, *inputs))
        places = [
            (self.write(out), out),
            *((self.read(activation), activation) for activation in inputs),
        ]
        operands = [
            (at, self.each(activation, activation.runs(by_row).offsets))
            for at, activation in places
        ]
        self.pointwise(formula, out.runs(by_row).length, *operands, numbers=numbers)

    def share(self, count: int) -> range:
        return range(count * self.part // self.parts, count * (self.part + 1) // self.parts)

    def tiles(self, blocks: int, rows: int, unit: int) -> Iterator[tuple[int, range]]:
        """This part's share of some blocks of rows, cut only at multiples of `unit` rows."""
        units = -(-rows // unit)
        share = self.share(blocks * units)
        for block in range(share.start // units, -(-share.stop // units) if share else 0):
            start, stop = share.start - block * units, share.stop - block * units
            yield block, range(max(start, 0) * unit, min(stop * unit, rows))
