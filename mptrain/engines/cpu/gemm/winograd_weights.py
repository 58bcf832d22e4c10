"""Winograd's minimal filtering for filters that learn: their transform, and their gradient."""

import numpy as np

from mptrain.engines.cpu.buffers import LINE, Buffer, BufferOffset, PaddedActivation, grid
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm.backward_weights import BackwardWeights
from mptrain.engines.cpu.gemm.common import ZERO, OutputOffsets, cut, tile_rows
from mptrain.engines.cpu.gemm.tiling import PLANES, Tiling, filter_transform
from mptrain.engines.cpu.gemm.winograd import in_scratch, multiply, transform_inputs
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.stages import Mode, Shard, Stage
from mptrain.runtime.integers import ceil_div, floor_power_of_two, round_up
from mptrain.runtime.target import LANES

# Tiles that repay transforming the filters in every step, or a group's gradient back.
MIN_TILES = 128
MAX_GROUPS = 8


def transformed_filters(
    context: LoweringContext, weights: Parameter, tiling: Tiling, backward: bool
) -> Buffer:
    """The buffer of transformed filters; the stage that fills it is added.

    Going `backward`, `tiling` is the reversed one.
    """
    planes = tiling.planes
    matrix = weights.matrix
    filters = Buffer(planes.size)
    transform = filter_transform(tiling.size)
    columns = np.arange(planes.panels) * planes.width
    pitch = planes.panels * planes.width
    # LANES rows of every tap, and room for the vectors that the last panel may lack.
    rows_of_taps = Buffer(matrix.taps * LANES * pitch, private=True)

    def gather(shard: Shard, first: int) -> None:
        taps = np.arange(matrix.taps)[:, None, None]
        across = np.arange(0, planes.filters, LANES)
        target = BufferOffset(rows_of_taps)
        if not backward:
            rows = np.arange(min(LANES, planes.channels - first))[:, None]
            sources = matrix.offsets(ZERO, taps * matrix.channels + rows, across)
            source = shard.read(weights) + first * matrix.width
            targets = (taps * LANES + rows) * pitch + across
            shard.pointwise("linear", LANES, (target, targets.ravel()), (source, sources.ravel()))
            return
        sources = matrix.offsets(ZERO, taps[::-1] * matrix.channels + across, ZERO)
        shard.call(
            "product:transpose",
            source=shard.read(weights) + matrix.offsets(ZERO, ZERO, np.array(first))[0],
            source_at=sources.ravel(),
            source_pitch=matrix.width,
            target=target,
            target_at=(taps * LANES * pitch + across).ravel(),
            target_pitch=pitch,
            count=sources.size,
        )

    def emit(shard: Shard) -> None:
        for part in shard.share(ceil_div(planes.channels, LANES)):
            first = part * LANES
            rows = np.arange(min(LANES, planes.channels - first))
            gather(shard, first)
            multiply(
                shard,
                planes.width,
                a=transform,
                a_at=np.zeros(len(columns) * len(rows), int),
                a_rows=np.arange(PLANES) * matrix.taps,
                a_step=1,
                b=BufferOffset(rows_of_taps),
                b_at=grid(columns, rows * pitch),
                b_step=LANES * pitch,
                c=shard.write(filters) + first * planes.width,
                c_at=grid(columns * planes.channels, rows * planes.width),
                c_rows=np.arange(PLANES) * planes.plane,
                depth=matrix.taps,
            )

    work = planes.size * matrix.taps
    context.early.append(Stage(f"{weights.name} transform", Mode.TENSOR_PARALLEL, emit, work))
    return filters


def groups_for(batch: int, tiling: Tiling) -> int:
    """How many groups of samples sum the gradient: by shape alone."""
    most = min(MAX_GROUPS, batch, 2 * batch * tiling.tiles // (MIN_TILES * tiling.size))
    return floor_power_of_two(max(most, min(batch, 2)))


class WinogradBackwardWeights(BackwardWeights):
    """A weight gradient that sums transformed inputs times transformed gradients.

    Each group of samples then transforms its sums back.
    """

    is_direct = False

    def __init__(
        self,
        context: LoweringContext,
        weights: Parameter,
        src: PaddedActivation,
        dst: PaddedActivation,
        tiling: Tiling,
    ) -> None:
        super().__init__(context, weights, src, None, dst, OutputOffsets(ZERO, dst.pixels()))
        self.tiling = tiling
        self.planes = tiling.planes
        self.least_samples = tiling.least_samples
        self.sums = Buffer(self.planes.size, private=True)

    def fuses_update(self, groups: int) -> bool:
        return False

    def _store(self, shard: Shard) -> None:
        spans = self._spans(shard)
        for job, panels in shard.tiles(len(spans), self.planes.panels, 1):
            part, group, samples = spans[job]
            self._add(shard, samples, panels, samples.start > group.start)
            if samples.stop == group.stop:
                self._transform_back(shard, panels, shard.write_row(self.parts, part))

    def _filters(self, panels: range) -> range:
        width = self.planes.width
        return range(panels.start * width, min(panels.stop * width, self.planes.filters))

    def _add(self, shard: Shard, samples: range, panels: range, accumulate: bool) -> None:
        assert self.src
        tiling = self.tiling
        planes = self.planes
        filters = self._filters(panels)
        corners = shard.each(self.src, tiling.corners(self.src))
        pixels = tiling.pixels(self.dst, shard.count)
        first_tile = (samples.start - shard.first) * tiling.tiles
        tiles = range(first_tile, first_tile + len(samples) * tiling.tiles)
        for block in tiling.blocks(tiles):
            inputs, gradients = in_scratch(self.context.scratch, len(block), planes)
            transform_inputs(shard, self.src, cut(corners, block), inputs, samples)
            shard.call(
                "winograd:transform_gradients",
                y=shard.read(self.dst, samples) + filters.start,
                y_at=cut(pixels, block).ravel(),
                side=tiling.side,
                channels=len(filters),
                **gradients._asdict(),
            )
            multiply(
                shard,
                planes.width,
                a=inputs.planes,
                a_at=inputs.starts(np.zeros(len(panels))),
                a_rows=np.arange(planes.channels),
                a_step=inputs.pitch,
                b=gradients.planes,
                b_at=gradients.starts(np.arange(len(panels)) * planes.width),
                b_step=gradients.pitch,
                c=BufferOffset(self.sums),
                c_at=planes.starts(panels),
                c_rows=np.arange(planes.channels) * planes.width,
                depth=len(block),
                accumulate=accumulate or block.start > tiles.start,
                far="c",
                ahead_step=min(LINE, ceil_div(tile_rows(planes.width) * planes.width, len(block))),
            )

    def _transform_back(self, shard: Shard, panels: range, out: BufferOffset) -> None:
        """Transform the sums back, a panel at a time through the scratch, as `out` has other
        panels."""
        planes = self.planes
        matrix = self.matrix
        scratch = self.context.scratch
        panel_size = planes.channels * planes.width
        scratch.size = max(scratch.size, matrix.taps * panel_size)
        rows = np.arange(matrix.depth)[:, None]
        channels = np.arange(planes.channels) * planes.width
        for panel in panels:
            multiply(
                shard,
                planes.width,
                a=filter_transform(self.tiling.size),
                a_at=np.zeros_like(channels),
                a_rows=np.arange(matrix.taps),
                a_step=matrix.taps,
                b=BufferOffset(self.sums) + panel * panel_size,
                b_at=channels,
                b_step=planes.plane,
                c=BufferOffset(scratch),
                c_at=channels,
                c_rows=np.arange(matrix.taps) * panel_size,
                depth=PLANES,
            )
            filters = self._filters(range(panel, panel + 1))
            across = np.arange(0, round_up(len(filters), LANES), LANES)
            targets = matrix.offsets(ZERO, rows, filters.start + across).ravel()
            sources = (rows * planes.width + across).ravel()
            first = targets[0]
            shard.pointwise(
                "linear", LANES, (out + first, targets - first), (BufferOffset(scratch), sources)
            )
