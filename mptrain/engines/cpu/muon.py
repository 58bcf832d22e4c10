"""Muon's update of a weight matrix: Nesterov's momentum, made nearly orthogonal.

A Newton-Schulz step takes a tall matrix X to X·F, where F is a polynomial of the Gram matrix
A = XᵀX. The next Gram matrix is A·F·F, so all steps run on small squares, and X is multiplied only
once, by the product of their factors. X is the direction as it is packed, or its transpose.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, grid
from mptrain.engines.cpu.gemm.common import Operand, gemm, tile_rows
from mptrain.engines.cpu.parameters import PackedLayout, Parameter
from mptrain.engines.cpu.stages import STEP, Mode, Stage, Task
from mptrain.net import optimizer as constants
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES

# A matrix's norm is summed in pieces of this size, whoever does them.
NORM_PIECE = 4096


class Gradient(NamedTuple):
    """It is the sum of a buffer's rows, from `start` on in each."""

    buffer: Buffer
    start: int = 0


class Matrices(NamedTuple):
    """A stack of packed matrices."""

    buffer: Buffer
    layout: PackedLayout

    @classmethod
    def new(cls, layout: PackedLayout) -> "Matrices":
        # Transposing reads whole squares, past the last row.
        return cls(Buffer(layout.size + LANES * layout.width), layout)

    def rows(self, rows: range) -> np.ndarray:
        return np.array(rows) * self.layout.width

    def columns(self, columns: range) -> np.ndarray:
        return self.layout.offsets(np.array(0), np.array(0), np.array(columns))

    def start(self, index: int, column: int = 0) -> int:
        return int(self.layout.offsets(np.array(index), np.array(0), np.array(column)))


def _multiply(
    task: Task,
    index: int,
    rows: range,
    a: Matrices,
    b: Matrices,
    out: Matrices,
    depth: int,
    transposed: bool = False,
    **options: Any,
) -> None:
    """Those rows of a·b, or of aᵀ·b if `transposed`, for one matrix of the stack."""
    steps = range(depth)
    tables = (a.columns(rows), a.rows(steps)) if transposed else (a.rows(rows), a.columns(steps))
    left = Operand(task.read(a.buffer) + a.start(index), *tables)
    for panel in out.layout.panels:
        right = Operand(task.read(b.buffer) + b.start(index, panel.start), steps=b.rows(steps))
        target = Operand(task.write(out.buffer) + out.start(index, panel.start), out.rows(rows))
        gemm(task, left, right, target, len(panel), **options)


class MuonUpdate:
    """Every matrix has as many stages, so that those of a whole network can share barriers."""

    def __init__(self, parameter: Parameter, gradient: Gradient, decay: float) -> None:
        self.parameter = parameter
        self.gradient = gradient
        self.decay = decay
        layout = parameter.matrix
        self.stack = layout.stack
        self.side, self.length = sorted((layout.depth, layout.units))
        self.size = layout.size // layout.stack
        self.pieces = ceil_div(self.size, NORM_PIECE)
        self.squares = Buffer(self.stack * self.pieces)
        self.direction = Matrices.new(layout)
        self.tall = self.direction
        if layout.units > layout.depth:
            rows = round_up(layout.units, LANES)
            self.tall = Matrices.new(PackedLayout(self.stack, layout.depth, rows))
        square = PackedLayout(self.stack, self.side, self.side)
        self.gram, self.factor, self.product, self.scratch = map(Matrices.new, [square] * 4)

    def stages(self, one_pass: int) -> list[Stage]:
        """`one_pass` is the work of a pass over the weights."""
        long_product = self.parameter.size * self.side
        short_product = self.stack * self.side**3
        jobs: list[tuple[Callable[[Task], None], int]] = [
            (self._nesterov, one_pass),
            (self._normalize, one_pass),
            (self._transpose, one_pass),
            (self._gram, long_product),
        ]
        for step in range(constants.MUON_STEPS):
            jobs.append((self._factor, short_product))
            jobs.append((functools.partial(self._advance, step), short_product))
        jobs.append((self._descend, long_product))
        label = f"{self.parameter.name} update"
        return [Stage(label, Mode.TENSOR_PARALLEL, emit, work) for emit, work in jobs]

    def _spans(self, task: Task) -> Iterator[tuple[int, range, int, int]]:
        """The task's matrices, each with its pieces, their first value and how many they have."""
        for index, pieces in task.tiles(self.stack, self.pieces, 1):
            start = pieces.start * NORM_PIECE
            size = min(pieces.stop * NORM_PIECE, self.size) - start
            yield index, pieces, index * self.size + start, size

    def _rows(self, task: Task, of: Matrices) -> Iterator[tuple[int, range]]:
        """The task's matrices, each with its rows."""
        return task.tiles(self.stack, of.layout.depth, tile_rows(of.layout.width))

    def _nesterov(self, task: Task) -> None:
        tensor = self.parameter.tensor
        (average,) = self.parameter.slots.values()
        parts = self.gradient.buffer
        for index, pieces, start, size in self._spans(task):
            direction = task.write(self.direction.buffer) + start
            task.call(
                "muon:nesterov",
                weights=task.write(self.parameter) + start,
                average=task.write(average) + start,
                direction=direction,
                gradient=task.read(parts) + self.gradient.start + start,
                parts=parts.rows,
                part_stride=parts.stride,
                size=size,
                step=STEP,
                lr_scale=tensor.lr_scale,
                momentum=-1.0 if tensor.momentum is None else tensor.momentum,
                decay=self.decay,
            )
            out = task.write(self.squares) + index * self.pieces + pieces.start
            task.call("update:square_sums", values=direction, size=size, piece=NORM_PIECE, out=out)

    def _normalize(self, task: Task) -> None:
        for index, _, start, size in self._spans(task):
            task.call(
                "muon:normalize",
                values=task.write(self.direction.buffer) + start,
                size=size,
                squares=task.read(self.squares) + index * self.pieces,
                count=self.pieces,
                eps=constants.MUON_EPS,
            )

    def _transpose(self, task: Task) -> None:
        if self.tall is self.direction:
            return
        across = range(0, self.side, LANES)
        for index, rows in task.tiles(self.stack, self.length, LANES):
            down = rows[::LANES]
            task.call(
                "product:transpose",
                source=task.read(self.direction.buffer) + self.direction.start(index),
                source_at=grid(self.direction.columns(down), self.direction.rows(across)),
                source_pitch=self.direction.layout.width,
                target=task.write(self.tall.buffer) + self.tall.start(index),
                target_at=grid(self.tall.rows(down), self.tall.columns(across)),
                target_pitch=self.tall.layout.width,
                count=len(down) * len(across),
            )

    def _gram(self, task: Task) -> None:
        for index, rows in self._rows(task, self.gram):
            _multiply(task, index, rows, self.tall, self.tall, self.gram, self.length, True)

    def _factor(self, task: Task) -> None:
        """F = a·I + b·A + c·A²."""
        a, b, c = constants.MUON_COEFFICIENTS
        for index, rows in self._rows(task, self.gram):
            _multiply(task, index, rows, self.gram, self.gram, self.factor, self.side)
            self._map(task, "combine", index, rows, self.factor, self.gram, self.factor, p=b, q=c)
            first = task.write(self.factor.buffer) + self.factor.start(index)
            diagonal = self.factor.rows(rows) + self.factor.columns(rows)
            task.call("muon:add_at", values=first, places=diagonal, count=len(rows), addend=a)

    def _advance(self, step: int, task: Task) -> None:
        """A row needs only itself and the factor, so the task may replace its own."""
        for index, rows in self._rows(task, self.gram):
            if step:
                _multiply(task, index, rows, self.product, self.factor, self.scratch, self.side)
            source = self.scratch if step else self.factor
            self._map(task, "linear", index, rows, self.product, source)
            if step + 1 < constants.MUON_STEPS:
                _multiply(task, index, rows, self.gram, self.factor, self.scratch, self.side)
                _multiply(task, index, rows, self.scratch, self.factor, self.gram, self.side)

    def _descend(self, task: Task) -> None:
        weights = Matrices(self.parameter, self.parameter.matrix)
        tensor = self.parameter.tensor
        a, b = self.direction, self.product
        if self.tall is not self.direction:
            a, b = b, a
        scale = tensor.lr_scale * constants.muon_scale(tensor)
        for index, rows in self._rows(task, weights):
            _multiply(task, index, rows, a, b, weights, self.side, step=STEP, lr_scale=scale)

    def _map(
        self,
        task: Task,
        formula: str,
        index: int,
        rows: range,
        out: Matrices,
        *inputs: Matrices,
        p: float = 0.0,
        q: float = 0.0,
    ) -> None:
        """A pointwise formula on those rows of squares: a run in each panel."""
        layout = out.layout
        panels = out.columns(range(0, self.side, layout.width))
        runs = out.start(index) + panels + rows.start * layout.width
        places: list[BufferOffset] = [task.write(out.buffer)]
        places += [task.read(each.buffer) for each in inputs]
        operands = [(place, runs) for place in places]
        task.pointwise(formula, len(rows) * layout.width, *operands, numbers=(p, q))
