"""The backward-data pass, from the destination to the source. It needs the weights transposed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation, grid
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm.common import Epilogue, Operand, cut, gemm, tile_rows
from mptrain.engines.cpu.gemm.transposes import add_transposes
from mptrain.engines.cpu.parameters import Parameter, panels
from mptrain.engines.cpu.stages import EVERYTHING, Mode, Shard, Stage
from mptrain.runtime.integers import round_up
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
    """One layer's backward-data pass.

    Every stride phase covers one group of the channels of `out`, or all of a sample that is `flat`.
    """

    def __init__(
        self,
        weights: Parameter,
        dst: PaddedActivation,
        out: Epilogue,
        phases: Sequence[StridePhase],
        flat: bool = False,
    ) -> None:
        self.weights = weights
        self.dst = dst
        self.out = out
        self.phases = phases
        self.matrix = weights.matrix
        self.flat = flat
        self.panels = panels(self.matrix.depth if flat else self.matrix.channels)
        self.width = round_up(len(self.panels[0]), LANES)
        self.tap_rows = round_up(self.matrix.units, LANES)
        taps = max(1, *(len(phase.rows) for phase in phases))
        size = taps * self.tap_rows * self.width
        self.transposed = Buffer(size, private=True)

    def add_stages(self, context: LoweringContext, label: str, by_samples: bool, work: int) -> None:
        """Add the pass. A chain of stages meets it many times in a step, so it transposes
        beforehand."""
        self.prepared = by_samples and context.batch >= max(2, context.workers)
        if not self.prepared:
            context.stages.append(Stage(label, Mode.TENSOR_PARALLEL, self._emit, work))
            return
        self.transposed.rows = len(self.phases) * len(self.panels)

        def prepare(shard: Shard) -> None:
            for job in shard.share(len(self.phases) * len(self.panels)):
                self._transpose(shard, job)

        add_transposes(context, self.weights, self.transposed, prepare)
        context.stages.append(
            Stage(label, Mode.DATA_PARALLEL, self._emit, work, self.out.activation.size)
        )

    def _job(self, job: int) -> tuple[StridePhase, range]:
        return self.phases[job // len(self.panels)], self.panels[job % len(self.panels)]

    def _transpose(self, shard: Shard, job: int) -> None:
        phase, channels = self._job(job)
        units = np.arange(0, self.matrix.units, LANES)
        across = np.arange(0, len(channels), LANES)
        rows = phase.rows[:, None, None] + channels.start + across
        sources = self.matrix.offsets(phase.stacks[:, None, None], rows, units[:, None]).ravel()
        taps = np.arange(len(phase.rows)) * self.tap_rows * self.width
        shard.call(
            "product:transpose",
            source=shard.read(self.weights, channels if self.flat else EVERYTHING),
            source_at=sources,
            source_pitch=self.matrix.width,
            target=shard.write_row(self.transposed, job if self.prepared else 0),
            target_at=grid(taps, units * self.width, across),
            target_pitch=self.width,
            count=len(sources),
        )

    def _emit(self, shard: Shard) -> None:
        out = self.out
        units = np.arange(self.matrix.units)
        most = shard.count * max(len(phase.corners) for phase in self.phases)
        jobs = len(self.phases) * len(self.panels)
        for job, rows in shard.tiles(jobs, most, tile_rows(self.width)):
            phase, channels = self._job(job)
            if not self.prepared:
                self._transpose(shard, job)
            channel = phase.channel + channels.start
            options = out.options(shard, channel)
            if out.relu_mask:
                options["relu_mask"] = shard.read(out.relu_mask) + channel
                mask_pixels = out.relu_mask.pixel_offsets(phase.ys, phase.xs)
                options["mask_rows"] = cut(shard.each(out.relu_mask, mask_pixels), rows)
            corners = cut(shard.each(self.dst, phase.corners), rows)
            own_pixels = out.activation.pixel_offsets(phase.ys, phase.xs)
            pixels = cut(shard.each(out.activation, own_pixels), rows)
            steps = grid(np.arange(len(phase.rows)) * self.tap_rows, units) * self.width
            result = shard.write(out.activation, columns=channels if self.flat else EVERYTHING)
            shard.read(self.transposed)
            gemm(
                shard,
                Operand(shard.read(self.dst), corners, grid(phase.reaches, units)),
                Operand(BufferOffset(self.transposed, job if self.prepared else 0), steps=steps),
                Operand(result + channel, pixels),
                len(channels),
                **options,
            )
