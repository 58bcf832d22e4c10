"""The backward-weights pass: the gradient of a layer's weights, or of its bias."""

import functools
import itertools
from typing import Any

import numpy as np

from mptrain.engines.cpu.buffers import LINE, Buffer, PaddedActivation
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm.common import (
    FAR_VALUES,
    ONE,
    ZERO,
    InputOffsets,
    Operand,
    OutputOffsets,
    block_of,
    cut,
    gemm,
    tile_rows,
)
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.schedule import bounds
from mptrain.engines.cpu.stages import EVERYTHING, STEP, Mode, Shard, Stage
from mptrain.runtime.integers import ceil_div, floor_power_of_two

# Rows of a gradient that are made, and applied while they are in the cache.
SCRATCH_ROWS = 96
# How far ahead of their update weights are fetched from far memory.
TILES_AHEAD = 4
# A gradient is summed in fixed groups of samples, each worth at least this many rows.
GROUP_ROWS = 1024
MAX_GROUPS = 16
MAX_GROUP_VALUES = 2**21
# Smaller groups cost little if all their gradients stay in the cache, and many workers can then
# each keep to their own samples.
NEAR_GROUP_ROWS = 256
NEAR_GROUP_VALUES = 2**16
# Pixels whose channels are a multiple of this fight over a few sets of the cache. So a panel of
# them is packed, as in BLIS, if enough rows reuse it and it is not too large.
CONFLICTING_CHANNELS = 128
MIN_PACKING_ROWS = 288
MAX_PACKED_VALUES = 2**20


class BackwardWeights:
    """The gradient of weights: windows of `src` times pixels of `dst`. A bias has no `src`."""

    is_direct = True
    least_samples = 1

    def __init__(
        self,
        context: LoweringContext,
        parameter: Parameter,
        src: PaddedActivation | None,
        windows: InputOffsets | None,
        dst: PaddedActivation,
        output_offsets: OutputOffsets,
    ) -> None:
        self.context = context
        self.parameter = parameter
        self.src = src
        self.dst = dst
        self.output_offsets = output_offsets
        self.matrix = parameter.matrix
        self.windows = windows or InputOffsets(ZERO, np.zeros_like(output_offsets.pixels), ZERO)
        self.work = self.matrix.size * len(output_offsets.pixels) * context.batch
        self.scratch = functools.cache(
            lambda columns: Buffer(SCRATCH_ROWS * self.matrix.width, private=True)
        )
        pixels = len(output_offsets.pixels)
        conflicting = pixels > 1 and dst.shape.channels % CONFLICTING_CHANNELS == 0
        fitting = pixels * context.batch * self.matrix.width <= MAX_PACKED_VALUES
        self.packed = Buffer(0, private=True)
        self.bfloat16 = context.bfloat16(self.matrix, pixels) if src and self.is_direct else None
        reused = self.matrix.depth >= MIN_PACKING_ROWS
        self.packs = conflicting and fitting and reused and not self.bfloat16

    def fuses_update(self, groups: int) -> bool:
        return groups == 1 and self.context.updates.fuses_update(self.parameter)

    def add_stage(self, groups: int = 1) -> None:
        """Add the pass. A group whose samples are all one worker's is summed as they go by."""
        context = self.context
        updates = self.context.updates
        label = f"{self.parameter.name} gradient"
        self.bounds = bounds(context.batch, groups)
        if self.fuses_update(groups):
            context.late.append(Stage(label, Mode.TENSOR_PARALLEL, self._apply, self.work))
            return
        self.parts, self.first_part = updates.parts(self.parameter, groups)
        aligned = set(bounds(context.batch, context.workers)) <= set(self.bounds)
        # Where a sum in bfloat16 is cut changes its bits.
        if groups > 1 and aligned and not self.bfloat16:
            least = self.least_samples
            stage = Stage(label, Mode.DATA_PARALLEL, self._store, least_samples=least, pure=False)
            context.stages.append(stage)
        else:
            context.late.append(Stage(label, Mode.TENSOR_PARALLEL, self._store, self.work))

    def _src_operand(self, shard: Shard, stack: int, rows: range, samples: range) -> Operand:
        if self.src is None:
            return Operand(ONE, ZERO, np.zeros(len(samples) * len(self.windows.corners), np.int64))
        numbers = np.array(samples)[:, None] - shard.first
        corners = (numbers * self.src.stride + self.windows.corners).ravel()
        src = shard.read(self.src, samples) + self.windows.starts[stack]
        return Operand(src, cut(self.windows.taps, rows), corners)

    def _dst_operand(self, shard: Shard, stack: int, units: range, samples: range) -> Operand:
        numbers = np.array(samples)[:, None] - shard.first
        pixels = (numbers * self.dst.stride + self.output_offsets.pixels).ravel()
        flat = self.matrix.stack == len(self.output_offsets.pixels) == 1
        dst = shard.read(self.dst, samples, units if flat else EVERYTHING)
        panel = dst + self.output_offsets.starts[stack] + units.start
        if not self.packs or len(units) < self.matrix.width:
            return Operand(panel, steps=pixels)
        steps = np.arange(len(pixels)) * len(units)
        self.packed.size = max(self.packed.size, len(pixels) * len(units))
        packed = shard.write(self.packed)
        shard.pointwise("linear", len(units), (packed, steps), (panel, pixels))
        return Operand(packed, steps=steps)

    def _spans(self, shard: Shard) -> list[tuple[int, range, range]]:
        """The groups that the shard meets: each one's part, its samples, and the shard's among
        them."""
        first = shard.first
        end = shard.first + shard.count
        return [
            (self.first_part + n, range(start, stop), range(max(start, first), min(stop, end)))
            for n, (start, stop) in enumerate(itertools.pairwise(self.bounds))
            if start < end and stop > first
        ]

    def _store(self, shard: Shard) -> None:
        matrix = self.matrix
        spans = self._spans(shard)
        blocks = matrix.stack * len(matrix.panels)
        for job, rows in shard.tiles(len(spans) * blocks, matrix.depth, tile_rows(matrix.width)):
            part, group, samples = spans[job // blocks]
            stack, units, offset = block_of(matrix, job % blocks)
            target = Operand(
                shard.write_row(self.parts, part) + offset, np.array(rows) * matrix.width
            )
            a = self._src_operand(shard, stack, rows, samples)
            b = self._dst_operand(shard, stack, units, samples)
            begun = samples.start > group.start
            gemm(shard, a, b, target, len(units), self.bfloat16, accumulate=begun)

    def _apply(self, shard: Shard) -> None:
        matrix = self.matrix
        updates = self.context.updates
        samples = range(shard.count)
        blocks = matrix.stack * len(matrix.panels)
        for index, rows in shard.tiles(blocks, matrix.depth, tile_rows(matrix.width)):
            stack, units, offset = block_of(matrix, index)
            panel = shard.write(self.parameter, rows, range(index, index + 1)) + offset
            b = self._dst_operand(shard, stack, units, samples)
            if updates.is_plain_sgd(self.parameter):
                options: dict[str, Any] = {"step": STEP, "lr_scale": self.parameter.tensor.lr_scale}
                if matrix.size > FAR_VALUES:
                    tile = tile_rows(matrix.width) * matrix.width
                    options["ahead"] = panel + rows.start * matrix.width + TILES_AHEAD * tile
                    options["ahead_step"] = min(LINE, ceil_div(tile, shard.count))
                    options["ahead_tile"] = tile
                target = Operand(panel, np.array(rows) * matrix.width)
                a = self._src_operand(shard, stack, rows, samples)
                gemm(shard, a, b, target, len(units), self.bfloat16, **options)
                continue
            # Each width has a scratch of its own, so that padding keeps its zeros.
            scratch = shard.write(self.scratch(len(units)))
            for start in range(0, len(rows), SCRATCH_ROWS):
                some = rows[start : start + SCRATCH_ROWS]
                target = Operand(scratch, np.arange(len(some)) * matrix.width)
                a = self._src_operand(shard, stack, some, samples)
                gemm(shard, a, b, target, len(units), self.bfloat16)
                weights = panel + some.start * matrix.width
                updates.step(shard, weights, len(some) * matrix.width, scratch)


def groups_for(batch: int, pixels: int, size: int) -> int:
    """How many groups of samples sum a gradient of `size` values: by shape alone."""
    large = min(batch * pixels // GROUP_ROWS, MAX_GROUP_VALUES // size)
    small = min(batch * pixels // NEAR_GROUP_ROWS, NEAR_GROUP_VALUES // size)
    return floor_power_of_two(min(MAX_GROUPS, batch, max(large, small, 1)))
