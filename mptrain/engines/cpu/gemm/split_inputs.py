"""The forward pass of a large dense layer that has far more inputs than units.

Workers take runs of the inputs, and so the rows of weights that they update in `one_pass`. Only
the runs' partial sums cross cores, and a block of inputs stays in the cache for all the units.
"""

import itertools

import numpy as np

from mptrain.engines.cpu.buffers import LINE, Buffer, PaddedActivation
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm.common import BLOCK, Epilogue, Operand, gemm, tile_rows
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.schedule import bounds
from mptrain.engines.cpu.stages import Mode, Shard, Stage
from mptrain.runtime.integers import ceil_div, floor_power_of_two

# The shape fixes the runs, and with them the order of the sums.
MIN_RUNS = 4
MAX_RUNS = 16


def suits(weights: Parameter) -> bool:
    return weights.matrix.depth >= MIN_RUNS * weights.matrix.units


class SplitInputs:
    def __init__(self, weights: Parameter, x: PaddedActivation, out: Epilogue) -> None:
        self.weights = weights
        self.x = x
        self.out = out
        matrix = self.matrix = weights.matrix
        # The partial sums are never more than the inputs.
        runs = min(MAX_RUNS, floor_power_of_two(matrix.depth // matrix.units))
        starts = [line * LINE for line in bounds(ceil_div(matrix.depth, LINE), runs)]
        self.runs = [range(matrix.depth)[a:b] for a, b in itertools.pairwise(starts)]
        self.pitch = len(matrix.panels) * matrix.width
        self.parts = Buffer(runs * self.pitch, None)

    def add_stages(self, context: LoweringContext, label: str) -> None:
        context.stages += [
            Stage(label, Mode.TENSOR_PARALLEL, self._multiply, self.weights.size * context.batch),
            Stage(label, Mode.DATA_PARALLEL, self._sum, size=self.out.activation.size),
        ]

    def _blocks(self, shard: Shard) -> list[tuple[int, range, int]]:
        """The shard's blocks of weights in the order of their use: the run, rows and panel."""
        blocks = []
        for run, panels in shard.tiles(len(self.runs), len(self.matrix.panels), 1):
            rows = self.runs[run]
            for start, stop in itertools.pairwise(bounds(len(rows), ceil_div(len(rows), BLOCK))):
                blocks += [(run, rows[start:stop], panel) for panel in panels]
        return blocks

    def _multiply(self, shard: Shard) -> None:
        matrix = self.matrix
        blocks = self._blocks(shard)
        offsets = [(panel * matrix.depth + rows.start) * matrix.width for _, rows, panel in blocks]
        tiles = ceil_div(shard.count, tile_rows(matrix.width))
        x_at = shard.each(self.x, [0])
        parts_at = shard.each(self.parts, [0])
        for index, (run, rows, panel) in enumerate(blocks):
            weights = shard.read(self.weights, rows, range(panel, panel + 1))
            steps = np.arange(len(rows))
            first = run * self.pitch + panel * matrix.width
            sums = shard.write(self.parts, columns=range(first, first + matrix.width)) + first
            gemm(
                shard,
                Operand(shard.read(self.x, columns=rows) + rows.start, x_at, steps),
                Operand(weights + offsets[index], steps=steps * matrix.width),
                Operand(sums, parts_at),
                len(matrix.panels[panel]),
                accumulate=rows.start > self.runs[run].start,
                ahead=weights + offsets[min(index + 1, len(blocks) - 1)],
                ahead_step=min(LINE, ceil_div(matrix.width, tiles)),
            )

    def _sum(self, shard: Shard) -> None:
        y = self.out.activation
        shard.call(
            "one_pass:sum_runs",
            parts=shard.read(self.parts),
            parts_stride=self.parts.stride,
            runs=len(self.runs),
            pitch=self.pitch,
            bias=shard.read(self.out.bias) if self.out.bias else None,
            relu=self.out.relu,
            y=shard.write(y),
            y_at=shard.each(y, y.pixels()),
            samples=shard.count,
            units=self.matrix.units,
        )
