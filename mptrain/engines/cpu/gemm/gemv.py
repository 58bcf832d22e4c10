"""A dense layer that trains on one sample at a time, where moving weights is the whole cost.

Rows whose input is zero are never touched. A worker keeps the same blocks of weights in all
passes: panels of a wide layer, or runs of rows of a narrow one. Only partial sums cross.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm.common import ONE, ZERO, Epilogue, Operand, gemm
from mptrain.engines.cpu.parameters import Parameter, panels
from mptrain.engines.cpu.stages import STEP, Mode, Shard, Stage
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.target import LANES

MAX_RUNS = 16


class Nonzeros(NamedTuple):
    """A run's inputs that are not zero: their places in the run and in a panel, and how many."""

    inputs: BufferOffset
    weights: BufferOffset
    number: BufferOffset


class WeightBlock(NamedTuple):
    run: int
    rows: range
    panel: range  # Of one panel.
    units: range
    offset: int


class GemvDense:
    def __init__(self, context: LoweringContext, weights: Parameter, x: PaddedActivation) -> None:
        self.context = context
        self.weights = weights
        self.x = x
        self.matrix = weights.matrix
        depth = self.matrix.depth
        self.panels = self.matrix.panels
        self.runs = [range(depth)]
        if len(self.panels) == 1:
            # Cut as the layer before is cut, so that each worker reads its own results.
            input_panels = panels(depth)
            size = len(input_panels[0]) * ceil_div(len(input_panels), MAX_RUNS)
            self.runs = [range(at, min(at + size, depth)) for at in range(0, depth, size)]
        self.nonzeros = [
            Nonzeros(
                BufferOffset(Buffer(len(run) + LANES, 1, np.int32, private=True)),
                BufferOffset(Buffer(len(run) + LANES, 1, np.int32, private=True)),
                BufferOffset(Buffer(1, 1, np.int64, private=True)),
            )
            for run in self.runs
        ]

    def _blocks(self, shard: Shard) -> Iterator[WeightBlock]:
        for index in shard.share(len(self.runs) * len(self.panels)):
            run, panel = divmod(index, len(self.panels))
            rows = self.runs[run]
            offset = (panel * self.matrix.depth + rows.start) * self.matrix.width
            yield WeightBlock(run, rows, range(panel, panel + 1), self.panels[panel], offset)

    def _inputs(self, shard: Shard, block: WeightBlock) -> BufferOffset:
        return shard.read(self.x, columns=block.rows) + block.rows.start

    def forward(self, label: str, out: Epilogue) -> None:
        parts = Buffer(self.matrix.units, len(self.runs)) if len(self.runs) > 1 else None

        def emit(shard: Shard) -> None:
            packed_runs = set()
            for block in self._blocks(shard):
                nonzeros = self.nonzeros[block.run]
                inputs = self._inputs(shard, block)
                if block.run not in packed_runs:
                    packed_runs.add(block.run)
                    self._list(shard, inputs, len(block.rows), nonzeros)
                options = {} if block.run else out.options(shard, block.units.start, block.panel)
                if parts:
                    result = shard.write_row(parts, block.run)
                    options["relu"] = False
                else:
                    result = shard.write(out.activation, columns=block.units) + block.units.start
                weights = shard.read(self.weights, block.rows, block.panel) + block.offset
                a = Operand(inputs, ZERO, nonzeros.inputs)
                b = Operand(weights, steps=nonzeros.weights)
                options |= {"depth_count": nonzeros.number, "block": len(block.rows)}
                gemm(shard, a, b, Operand(result), len(block.units), **options)

        self.context.stages.append(Stage(label, Mode.TENSOR_PARALLEL, emit))
        if parts:
            total = functools.partial(_sum_parts, parts, Epilogue(out.activation, relu=out.relu))
            self.context.stages.append(Stage(label, Mode.DATA_PARALLEL, total))

    def _list(self, shard: Shard, inputs: BufferOffset, size: int, nonzeros: Nonzeros) -> None:
        shard.call(
            "single:list_nonzero",
            x=inputs,
            size=size,
            a_all=np.arange(size),
            b_all=np.arange(size) * self.matrix.width,
            a_kept=nonzeros.inputs,
            b_kept=nonzeros.weights,
            count=nonzeros.number,
        )

    def backward(self, label: str, dy: PaddedActivation, out: Epilogue) -> None:
        """Add the backward-data pass.

        A relu mask can only be the input itself, so the list of its nonzeros says which rows
        matter.
        """
        parts = Buffer(self.matrix.depth, len(self.panels)) if len(self.panels) > 1 else None

        def emit(shard: Shard) -> None:
            for block in self._blocks(shard):
                nonzeros = self.nonzeros[block.run]
                if parts:
                    result = shard.write_row(parts, block.panel.start)
                else:
                    result = shard.write(out.activation, columns=block.rows) + block.rows.start
                shard.call(
                    "single:dot_rows",
                    matrix=shard.read(self.weights, block.rows, block.panel) + block.offset,
                    pitch=self.matrix.width,
                    vector=shard.read(dy, columns=block.units) + block.units.start,
                    columns=len(block.units),
                    out=result,
                    size=len(block.rows),
                    chosen=nonzeros.inputs if out.relu_mask else None,
                    count=nonzeros.number,
                )

        self.context.stages.append(Stage(label, Mode.TENSOR_PARALLEL, emit))
        if parts:
            total = functools.partial(_sum_parts, parts, Epilogue(out.activation))
            self.context.stages.append(Stage(label, Mode.DATA_PARALLEL, total))

    def add_backward_weights(self, dy: PaddedActivation, bias: Parameter | None = None) -> bool:
        """Update the weights, or else `bias`, if plain SGD lets rows be skipped. Returns whether
        so."""
        parameter = bias or self.weights
        updates = self.context.updates
        if not (updates.fuses_update(parameter) and updates.is_plain_sgd(parameter)):
            return False

        def emit(shard: Shard) -> None:
            for block in reversed(list(self._blocks(shard))):
                nonzeros = self.nonzeros[block.run]
                columns = len(block.units)
                slopes = shard.read(dy, columns=block.units) + block.units.start
                rate = {"step": STEP, "lr_scale": parameter.tensor.lr_scale}
                if not bias:
                    shard.call(
                        "single:descend_rows",
                        matrix=shard.write(parameter, block.rows, block.panel) + block.offset,
                        rows=nonzeros.weights,
                        x=self._inputs(shard, block),
                        x_at=nonzeros.inputs,
                        count=nonzeros.number,
                        dy=slopes,
                        columns=columns,
                        **rate,
                    )
                elif block.run == 0:
                    values = shard.write(bias, columns=block.panel) + block.units.start
                    gemm(
                        shard, Operand(ONE), Operand(slopes), Operand(values), columns, None, **rate
                    )

        self.context.late.append(Stage(f"{parameter.name} gradient", Mode.TENSOR_PARALLEL, emit))
        return True


def _sum_parts(parts: Buffer, out: Epilogue, shard: Shard) -> None:
    steps = np.arange(parts.rows or 1) * parts.stride
    for units in panels(parts.size):
        b = Operand(shard.read(parts) + units.start, steps=steps)
        c = Operand(shard.write(out.activation) + units.start)
        gemm(shard, Operand(ONE, ZERO, np.zeros_like(steps)), b, c, len(units), relu=out.relu)
