"""The backward-data pass of a strided convolution with very few channels."""

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation, grid
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm.common import Epilogue, Operand, cut, gemm, tile_rows
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.stages import Mode, Shard, Stage
from mptrain.runtime.integers import ceil_div
from mptrain.runtime.target import LANES


class SubpixelBackwardData:
    """The pass for a convolution with so few channels that all its stride phases fit one vector.

    A cell of stride × stride pixels is one row of a product, which is then copied into place.
    """

    def __init__(
        self,
        weights: Parameter,
        dst: PaddedActivation,
        out: Epilogue,
        size: int,
        stride: int,
        pad: int,
    ) -> None:
        self.weights = weights
        self.dst = dst
        self.out = out
        matrix = weights.matrix
        height, width, channels = out.activation.shape
        self.columns = stride * stride * channels
        cell_ys, cell_xs = ((np.arange(side) + pad) // stride for side in (height, width))
        self.corners = dst.pixel_offsets(np.unique(cell_ys), np.unique(cell_xs))
        backs = np.arange(ceil_div(size, stride))
        units = np.arange(matrix.units)
        self.reaches = grid(-backs * dst.pitch, -backs * matrix.units, units)
        back_y, back_x, unit, y, x, channel = np.ix_(
            backs, backs, units, np.arange(stride), np.arange(stride), np.arange(channels)
        )
        tap_y = back_y * stride + y
        tap_x = back_x * stride + x
        picks = matrix.offsets(np.array(0), (tap_y * size + tap_x) * channels + channel, unit)
        self.picks = np.where((tap_y < size) & (tap_x < size), picks, -1).ravel()
        self.merged = Buffer(len(self.reaches) * LANES, private=True)
        self.bias = Buffer(LANES, private=True)
        self.cells = Buffer(len(self.corners) * LANES, private=True)
        # For each pixel of the source: its cell, and its place in that cell's row.
        across = cell_xs[-1] - cell_xs[0] + 1
        self.cell_of = grid((cell_ys - cell_ys[0]) * across, cell_xs - cell_xs[0])
        ys, xs = ((np.arange(side) + pad) % stride for side in (height, width))
        self.place_in = grid(ys * stride, xs) * channels

    @staticmethod
    def suits(out: Epilogue, stride: int) -> bool:
        narrow = stride > 1 and stride * stride * out.activation.shape.channels <= LANES
        return narrow and not out.accumulate and not out.relu_mask

    def add_stages(self, context: LoweringContext, label: str, work: int) -> None:
        size = self.out.activation.size
        context.early.append(
            Stage(f"{self.weights.name} transpose", Mode.REPLICATED, self._prepare)
        )
        context.stages.append(
            Stage(label, Mode.DATA_PARALLEL, self._emit, work, size, divisible=True)
        )

    def _prepare(self, shard: Shard) -> None:
        bias_picks = np.arange(self.columns) % self.out.activation.shape.channels
        self._pick(shard, self.weights, self.picks, self.merged)
        if self.out.bias:
            self._pick(shard, self.out.bias, bias_picks, self.bias)

    def _pick(self, shard: Shard, source: Parameter, picks: np.ndarray, target: Buffer) -> None:
        runs = len(picks) // self.columns
        shard.call(
            "spatial:pick",
            x=shard.read(source),
            x_stride=0,
            picks=picks,
            y=shard.write(target),
            y_stride=0,
            y_at=np.arange(runs) * LANES,
            samples=1,
            runs=runs,
            length=self.columns,
        )

    def _emit(self, shard: Shard) -> None:
        out = self.out
        cells = BufferOffset(self.cells)
        merged = Operand(BufferOffset(self.merged), steps=np.arange(len(self.reaches)) * LANES)
        options = {"bias": BufferOffset(self.bias) if out.bias else None, "relu": out.relu}
        for sample, rows in shard.tiles(shard.count, len(self.corners), tile_rows(LANES)):
            dst = shard.read(self.dst) + sample * self.dst.stride
            a = Operand(dst, cut(self.corners, rows), self.reaches)
            gemm(shard, a, merged, Operand(cells, np.array(rows) * LANES), LANES, None, **options)
            mine = (self.cell_of >= rows.start) & (self.cell_of < rows.stop)
            target = shard.write(out.activation) + sample * out.activation.stride
            source = (cells, (self.cell_of * LANES + self.place_in)[mine])
            pixels = (target, out.activation.pixels()[mine])
            shard.pointwise("linear", out.activation.shape.channels, pixels, source)
