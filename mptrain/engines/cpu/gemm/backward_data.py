"""The pass against the weights, from the destination to the big one. It needs them transposed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation, grid, round_up
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm.common import Epilogue, Operand, cut, gemm, tile_rows
from mptrain.engines.cpu.parameters import Parameter, panels
from mptrain.engines.cpu.stages import EVERYTHING, Mode, Stage, Task
from mptrain.runtime.target import LANES


class StridePhase(NamedTuple):
    """Pixels of the source that all use the same taps."""

    ys: np.ndarray
    xs: np.ndarray
    channel: int  # The first of their channels that it covers.
    corners: np.ndarray  # For each pixel, an offset in the destination.
    reaches: np.ndarray  # For each tap, from there to the first unit that it reads.
    stacks: np.ndarray  # For each tap, its matrix,
    rows: np.ndarray  # and its first row there.


class BackwardData:
    """Every stride phase covers `channels` channels of `out`, or all of a sample that is `flat`."""

    def __init__(
        self,
        weights: Parameter,
        dst: PaddedActivation,
        out: Epilogue,
        stride_phases: Sequence[StridePhase],
        flat: bool = False,
    ) -> None:
        self.weights, self.dst, self.out, self.stride_phases = weights, dst, out, stride_phases
        self.matrix, self.flat = weights.matrix, flat
        self.panels = panels(self.matrix.depth if flat else self.matrix.channels)
        self.width = round_up(len(self.panels[0]), LANES)
        self.tap_rows = round_up(self.matrix.units, LANES)
        size = (
            max(1, *(len(stride_phase.rows) for stride_phase in stride_phases))
            * self.tap_rows
            * self.width
        )
        self.transposed = Buffer(size, private=True)

    def add_stages(self, context: LoweringContext, label: str, by_samples: bool, work: int) -> None:
        """A chain of stages passes here many times in a step, so it transposes beforehand."""
        self.prepared = by_samples and context.batch >= max(2, context.workers)
        if not self.prepared:
            context.stages.append(Stage(label, Mode.TENSOR_PARALLEL, self._emit, work))
            return
        self.transposed.rows = len(self.stride_phases) * len(self.panels)

        def prepare(task: Task) -> None:
            for job in range(len(self.stride_phases) * len(self.panels)):
                self._transpose(task, job)

        context.early.append(Stage(f"{self.weights.name} transpose", Mode.REPLICATED, prepare))
        context.stages.append(
            Stage(label, Mode.DATA_PARALLEL, self._emit, work, self.out.activation.size)
        )

    def _job(self, job: int) -> tuple[StridePhase, range]:
        return self.stride_phases[job // len(self.panels)], self.panels[job % len(self.panels)]

    def _transpose(self, task: Task, job: int) -> None:
        stride_phase, channels = self._job(job)
        units, across = np.arange(0, self.matrix.units, LANES), np.arange(0, len(channels), LANES)
        rows = stride_phase.rows[:, None, None] + channels.start + across
        sources = self.matrix.offsets(
            stride_phase.stacks[:, None, None], rows, units[:, None]
        ).ravel()
        taps = np.arange(len(stride_phase.rows)) * self.tap_rows * self.width
        task.call(
            "product:transpose",
            source=task.read(self.weights, channels if self.flat else EVERYTHING),
            source_at=sources,
            source_pitch=self.matrix.width,
            target=BufferOffset(self.transposed, job if self.prepared else 0),
            target_at=grid(taps, units * self.width, across),
            target_pitch=self.width,
            count=len(sources),
        )

    def _emit(self, task: Task) -> None:
        out, units = self.out, np.arange(self.matrix.units)
        most = task.count * max(len(stride_phase.corners) for stride_phase in self.stride_phases)
        jobs = len(self.stride_phases) * len(self.panels)
        for job, rows in task.tiles(jobs, most, tile_rows(self.width)):
            stride_phase, channels = self._job(job)
            if not self.prepared:
                self._transpose(task, job)
            channel = stride_phase.channel + channels.start
            options = out.options(task, channel)
            if out.relu_mask:
                options["relu_mask"] = task.read(out.relu_mask) + channel
                relu_masks = task.each(
                    out.relu_mask, out.relu_mask.pixel_offsets(stride_phase.ys, stride_phase.xs)
                )
                options["mask_rows"] = cut(relu_masks, rows)
            corners = cut(task.each(self.dst, stride_phase.corners), rows)
            pixels = cut(
                task.each(
                    out.activation, out.activation.pixel_offsets(stride_phase.ys, stride_phase.xs)
                ),
                rows,
            )
            steps = grid(np.arange(len(stride_phase.rows)) * self.tap_rows, units) * self.width
            result = task.write(out.activation, columns=channels if self.flat else EVERYTHING)
            gemm(
                task,
                Operand(task.read(self.dst), corners, grid(stride_phase.reaches, units)),
                Operand(BufferOffset(self.transposed, job if self.prepared else 0), steps=steps),
                Operand(result + channel, pixels),
                len(channels),
                **options,
            )


class SubpixelBackwardData:
    """For a strided convolution with so few channels that all its stride phases fit one vector.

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
        self.weights, self.dst, self.out = weights, dst, out
        matrix, (height, width, channels) = weights.matrix, out.activation.shape
        self.columns = stride * stride * channels
        cell_ys, cell_xs = ((np.arange(side) + pad) // stride for side in (height, width))
        self.corners = dst.pixel_offsets(np.unique(cell_ys), np.unique(cell_xs))
        backs, units = np.arange(-(-size // stride)), np.arange(matrix.units)
        self.reaches = grid(-backs * dst.pitch, -backs * matrix.units, units)
        back_y, back_x, unit, y, x, channel = np.ix_(
            backs, backs, units, np.arange(stride), np.arange(stride), np.arange(channels)
        )
        tap_y, tap_x = back_y * stride + y, back_x * stride + x
        picks = matrix.offsets(np.array(0), (tap_y * size + tap_x) * channels + channel, unit)
        self.picks = np.where((tap_y < size) & (tap_x < size), picks, -1).ravel()
        self.merged = Buffer(len(self.reaches) * LANES, private=True)
        self.bias = Buffer(LANES, private=True)
        self.output_offsets = Buffer(len(self.corners) * LANES, private=True)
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

    def _prepare(self, task: Task) -> None:
        bias_picks = np.arange(self.columns) % self.out.activation.shape.channels
        jobs = [(self.weights, self.picks, self.merged), (self.out.bias, bias_picks, self.bias)]
        for source, picks, target in jobs:
            if source:
                runs = len(picks) // self.columns
                places = {"x": task.read(source), "y": task.write(target)}
                tables = {"picks": picks, "y_at": np.arange(runs) * LANES}
                sizes = {"samples": 1, "runs": runs, "length": self.columns}
                task.call("spatial:pick", x_stride=0, y_stride=0, **places | tables | sizes)

    def _emit(self, task: Task) -> None:
        out, output_offsets = self.out, BufferOffset(self.output_offsets)
        merged = Operand(BufferOffset(self.merged), steps=np.arange(len(self.reaches)) * LANES)
        options = {"bias": BufferOffset(self.bias) if out.bias else None, "relu": out.relu}
        for sample, rows in task.tiles(task.count, len(self.corners), tile_rows(LANES)):
            dst = task.read(self.dst) + sample * self.dst.stride
            a = Operand(dst, cut(self.corners, rows), self.reaches)
            gemm(task, a, merged, Operand(output_offsets, np.array(rows) * LANES), LANES, **options)
            mine = (self.cell_of >= rows.start) & (self.cell_of < rows.stop)
            target = task.write(out.activation) + sample * out.activation.stride
            source = (output_offsets, (self.cell_of * LANES + self.place_in)[mine])
            pixels = (target, out.activation.pixels()[mine])
            task.pointwise("linear", out.activation.shape.channels, pixels, source)
