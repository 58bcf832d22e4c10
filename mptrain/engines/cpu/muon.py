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
from mptrain.engines.cpu.stages import STEP, Mode, Shard, Stage
from mptrain.net import optimizer as constants
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES

# A matrix's norm is summed in pieces of this size, whoever does them.
NORM_PIECE = 4096


class Gradient(NamedTuple):
    """A gradient that is the sum of a buffer's rows, from `start` on in each."""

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
    shard: Shard,
    index: int,
    rows: range,
    a: Matrices,
    b: Matrices,
    out: Matrices,
    depth: int,
    transposed: bool = False,
    **options: Any,
) -> None:
    """Compute some rows of a·b, or of aᵀ·b if `transposed`, for one matrix of the stack."""
    steps = range(depth)
    tables = (a.columns(rows), a.rows(steps)) if transposed else (a.rows(rows), a.columns(steps))
    left = Operand(shard.read(a.buffer) + a.start(index), *tables)
    for panel in out.layout.panels:
        right = Operand(shard.read(b.buffer) + b.start(index, panel.start), steps=b.rows(steps))
        target = Operand(shard.write(out.buffer) + out.start(index, panel.start), out.rows(rows))
        gemm(shard, left, right, target, len(panel), **options)


class MuonUpdate:
    """The update of one weight tensor.

    Every tensor has the same number of stages, so that those of a whole network can share barriers.
    """

    def __init__(self, parameter: Parameter, gradient: Gradient, decay: float) -> None:
        self.parameter = parameter
        self.gradient = gradient
        self.decay = decay
        layout = parameter.matrix
        self.stack = layout.stack
        self.side = min(layout.depth, layout.units)
        self.length = max(layout.depth, layout.units)
        self.size = layout.size // layout.stack
        self.pieces = ceil_div(self.size, NORM_PIECE)
        self.squares = Buffer(self.stack * self.pieces)
        self.direction = Matrices.new(layout)
        self.tall = self.direction
        if layout.units > layout.depth:
            rows = round_up(layout.units, LANES)
            self.tall = Matrices.new(PackedLayout(self.stack, layout.depth, rows))
        square = PackedLayout(self.stack, self.side, self.side)
        self.gram = Matrices.new(square)
        self.factor = Matrices.new(square)
        self.product = Matrices.new(square)
        self.scratch = Matrices.new(square)

    def stages(self, one_pass: int) -> list[Stage]:
        """The update's stages, in order. `one_pass` is the work of a pass over the weights."""
        long_product = self.parameter.size * self.side
        short_product = self.stack * self.side**3
        jobs: list[tuple[Callable[[Shard], None], int]] = [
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

    def _spans(self, shard: Shard) -> Iterator[tuple[int, range, int, int]]:
        """The shard's matrices, each with its pieces, their first value and how many they have."""
        for index, pieces in shard.tiles(self.stack, self.pieces, 1):
            start = pieces.start * NORM_PIECE
            size = min(pieces.stop * NORM_PIECE, self.size) - start
            yield index, pieces, index * self.size + start, size

    def _rows(self, shard: Shard, of: Matrices) -> Iterator[tuple[int, range]]:
        """The shard's matrices, each with its rows."""
        return shard.tiles(self.stack, of.layout.depth, tile_rows(of.layout.width))

    def _nesterov(self, shard: Shard) -> None:
        tensor = self.parameter.tensor
        (average,) = self.parameter.slots.values()
        parts = self.gradient.buffer
        for index, pieces, start, size in self._spans(shard):
            direction = shard.write(self.direction.buffer) + start
            first = self.gradient.start + start
            shard.call(
                "muon:nesterov",
                weights=shard.write(self.parameter) + start,
                average=shard.write(average) + start,
                direction=direction,
                gradient=shard.read(parts, columns=range(first, first + size)) + first,
                parts=parts.rows,
                part_stride=parts.stride,
                size=size,
                step=STEP,
                lr_scale=tensor.lr_scale,
                momentum=-1.0 if tensor.momentum is None else tensor.momentum,
                decay=self.decay,
            )
            out = shard.write(self.squares) + index * self.pieces + pieces.start
            shard.call("update:square_sums", values=direction, size=size, piece=NORM_PIECE, out=out)

    def _normalize(self, shard: Shard) -> None:
        for index, _, start, size in self._spans(shard):
            shard.call(
                "muon:normalize",
                values=shard.write(self.direction.buffer) + start,
                size=size,
                squares=shard.read(self.squares) + index * self.pieces,
                count=self.pieces,
                eps=constants.MUON_EPS,
            )

    def _transpose(self, shard: Shard) -> None:
        if self.tall is self.direction:
            return
        across = range(0, self.side, LANES)
        for index, rows in shard.tiles(self.stack, self.length, LANES):
            down = rows[::LANES]
            shard.call(
                "product:transpose",
                source=shard.read(self.direction.buffer) + self.direction.start(index),
                source_at=grid(self.direction.columns(down), self.direction.rows(across)),
                source_pitch=self.direction.layout.width,
                target=shard.write(self.tall.buffer) + self.tall.start(index),
                target_at=grid(self.tall.rows(down), self.tall.columns(across)),
                target_pitch=self.tall.layout.width,
                count=len(down) * len(across),
            )

    def _gram(self, shard: Shard) -> None:
        for index, rows in self._rows(shard, self.gram):
            _multiply(
                shard, index, rows, self.tall, self.tall, self.gram, self.length, transposed=True
            )

    def _factor(self, shard: Shard) -> None:
        """Compute F = a·I + b·A + c·A²."""
        a, b, c = constants.MUON_COEFFICIENTS
        for index, rows in self._rows(shard, self.gram):
            _multiply(shard, index, rows, self.gram, self.gram, self.factor, self.side)
            self._map(shard, "combine", index, rows, self.factor, self.gram, self.factor, p=b, q=c)
            first = shard.write(self.factor.buffer) + self.factor.start(index)
            diagonal = self.factor.rows(rows) + self.factor.columns(rows)
            shard.call("muon:add_at", values=first, places=diagonal, count=len(rows), addend=a)

    def _advance(self, step: int, shard: Shard) -> None:
        """Multiply the product by F, and replace A with A·F·F.

        A row needs only itself and the factor, so the shard may overwrite its own rows.
        """
        for index, rows in self._rows(shard, self.gram):
            if step:
                _multiply(shard, index, rows, self.product, self.factor, self.scratch, self.side)
            source = self.scratch if step else self.factor
            self._map(shard, "linear", index, rows, self.product, source)
            if step + 1 < constants.MUON_STEPS:
                _multiply(shard, index, rows, self.gram, self.factor, self.scratch, self.side)
                _multiply(shard, index, rows, self.scratch, self.factor, self.gram, self.side)

    def _descend(self, shard: Shard) -> None:
        weights = Matrices(self.parameter, self.parameter.matrix)
        tensor = self.parameter.tensor
        a, b = self.direction, self.product
        if self.tall is not self.direction:
            a, b = b, a
        scale = tensor.lr_scale * constants.muon_scale(tensor)
        for index, rows in self._rows(shard, weights):
            _multiply(shard, index, rows, a, b, weights, self.side, step=STEP, lr_scale=scale)

    def _map(
        self,
        shard: Shard,
        formula: str,
        index: int,
        rows: range,
        out: Matrices,
        *inputs: Matrices,
        p: float = 0.0,
        q: float = 0.0,
    ) -> None:
        """Apply a pointwise formula to some rows of square matrices, as a run in each panel."""
        layout = out.layout
        panels = out.columns(range(0, self.side, layout.width))
        runs = out.start(index) + panels + rows.start * layout.width
        places: list[BufferOffset] = [shard.write(out.buffer)]
        places += [shard.read(each.buffer) for each in inputs]
        operands = [(place, runs) for place in places]
        shard.pointwise(formula, len(rows) * layout.width, *operands, numbers=(p, q))
