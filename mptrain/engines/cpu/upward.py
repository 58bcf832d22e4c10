"""The pass against the weights, from the small image to the big one. It needs them transposed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, Place, Plane, grid, round_up
from mptrain.engines.cpu.network import Network
from mptrain.engines.cpu.parameters import Parameter, panels
from mptrain.engines.cpu.products import Operand, Outlet, cut, multiply, tile_rows
from mptrain.engines.cpu.stages import EVERYTHING, Mode, Stage, Task
from mptrain.runtime.target import LANES


class Sheet(NamedTuple):
    """Pixels of the big image that all use the same taps."""

    ys: np.ndarray
    xs: np.ndarray
    channel: int  # The first of their channels that it covers.
    corners: np.ndarray  # For each pixel, an offset in the small plane.
    reaches: np.ndarray  # For each tap, from there to the first unit that it reads.
    stacks: np.ndarray  # For each tap, its matrix,
    rows: np.ndarray  # and its first row there.


class Upward:
    """Every sheet covers `channels` channels of `out`, or all of a sample that is `flat`."""

    def __init__(
        self,
        weights: Parameter,
        small: Plane,
        out: Outlet,
        sheets: Sequence[Sheet],
        flat: bool = False,
    ) -> None:
        self.weights, self.small, self.out, self.sheets = weights, small, out, sheets
        self.matrix, self.flat = weights.matrix, flat
        self.panels = panels(self.matrix.depth if flat else self.matrix.channels)
        self.width = round_up(len(self.panels[0]), LANES)
        self.tap_rows = round_up(self.matrix.units, LANES)
        size = max(1, *(len(sheet.rows) for sheet in sheets)) * self.tap_rows * self.width
        self.transposed = Buffer(size, private=True)

    def add_stages(self, net: Network, label: str, by_samples: bool, work: int) -> None:
        """A chain of stages passes here many times in a step, so it transposes beforehand."""
        self.prepared = by_samples and net.batch >= max(2, net.workers)
        if not self.prepared:
            net.stages.append(Stage(label, Mode.SPLIT, self._emit, work))
            return
        self.transposed.rows = len(self.sheets) * len(self.panels)

        def prepare(task: Task) -> None:
            for job in range(len(self.sheets) * len(self.panels)):
                self._transpose(task, job)

        net.early.append(Stage(f"{self.weights.name} transpose", Mode.EVERY, prepare))
        net.stages.append(Stage(label, Mode.SAMPLES, self._emit, work, self.out.plane.size))

    def _job(self, job: int) -> tuple[Sheet, range]:
        return self.sheets[job // len(self.panels)], self.panels[job % len(self.panels)]

    def _transpose(self, task: Task, job: int) -> None:
        sheet, channels = self._job(job)
        units, across = np.arange(0, self.matrix.units, LANES), np.arange(0, len(channels), LANES)
        rows = sheet.rows[:, None, None] + channels.start + across
        sources = self.matrix.offsets(sheet.stacks[:, None, None], rows, units[:, None]).ravel()
        taps = np.arange(len(sheet.rows)) * self.tap_rows * self.width
        task.call(
            "product:transpose",
            source=task.read(self.weights, channels if self.flat else EVERYTHING),
            source_at=sources,
            source_pitch=self.matrix.width,
            target=Place(self.transposed, job if self.prepared else 0),
            target_at=grid(taps, units * self.width, across),
            target_pitch=self.width,
            count=len(sources),
        )

    def _emit(self, task: Task) -> None:
        out, units = self.out, np.arange(self.matrix.units)
        most = task.count * max(len(sheet.corners) for sheet in self.sheets)
        jobs = len(self.sheets) * len(self.panels)
        for job, rows in task.tiles(jobs, most, tile_rows(self.width)):
            sheet, channels = self._job(job)
            if not self.prepared:
                self._transpose(task, job)
            channel = sheet.channel + channels.start
            options = out.options(task, channel)
            if out.gate:
                options["gate"] = task.read(out.gate) + channel
                gates = task.each(out.gate, out.gate.lattice(sheet.ys, sheet.xs))
                options["gate_rows"] = cut(gates, rows)
            corners = cut(task.each(self.small, sheet.corners), rows)
            pixels = cut(task.each(out.plane, out.plane.lattice(sheet.ys, sheet.xs)), rows)
            steps = grid(np.arange(len(sheet.rows)) * self.tap_rows, units) * self.width
            result = task.write(out.plane, columns=channels if self.flat else EVERYTHING)
            multiply(
                task,
                Operand(task.read(self.small), corners, grid(sheet.reaches, units)),
                Operand(Place(self.transposed, job if self.prepared else 0), steps=steps),
                Operand(result + channel, pixels),
                len(channels),
                **options,
            )


class MergedUpward:
    """For a strided convolution with so few channels that all its sheets fit one vector.

    A cell of stride × stride pixels is one row of a product, which is then copied into place.
    """

    def __init__(
        self, weights: Parameter, small: Plane, out: Outlet, size: int, stride: int, pad: int
    ) -> None:
        self.weights, self.small, self.out = weights, small, out
        matrix, (height, width, channels) = weights.matrix, out.plane.shape
        self.columns = stride * stride * channels
        cell_ys, cell_xs = ((np.arange(side) + pad) // stride for side in (height, width))
        self.corners = small.lattice(np.unique(cell_ys), np.unique(cell_xs))
        backs, units = np.arange(-(-size // stride)), np.arange(matrix.units)
        self.reaches = grid(-backs * small.pitch, -backs * matrix.units, units)
        back_y, back_x, unit, y, x, channel = np.ix_(
            backs, backs, units, np.arange(stride), np.arange(stride), np.arange(channels)
        )
        tap_y, tap_x = back_y * stride + y, back_x * stride + x
        picks = matrix.offsets(np.array(0), (tap_y * size + tap_x) * channels + channel, unit)
        self.picks = np.where((tap_y < size) & (tap_x < size), picks, -1).ravel()
        self.merged = Buffer(len(self.reaches) * LANES, private=True)
        self.bias = Buffer(LANES, private=True)
        self.cells = Buffer(len(self.corners) * LANES, private=True)
        # For each pixel of the big image: its cell, and its place in that cell's row.
        across = cell_xs[-1] - cell_xs[0] + 1
        self.cell_of = grid((cell_ys - cell_ys[0]) * across, cell_xs - cell_xs[0])
        ys, xs = ((np.arange(side) + pad) % stride for side in (height, width))
        self.place_in = grid(ys * stride, xs) * channels

    @staticmethod
    def suits(out: Outlet, stride: int) -> bool:
        narrow = stride > 1 and stride * stride * out.plane.shape.channels <= LANES
        return narrow and not out.resume and not out.gate

    def add_stages(self, net: Network, label: str, work: int) -> None:
        size = self.out.plane.size
        net.early.append(Stage(f"{self.weights.name} transpose", Mode.EVERY, self._prepare))
        net.stages.append(Stage(label, Mode.SAMPLES, self._emit, work, size, divisible=True))

    def _prepare(self, task: Task) -> None:
        bias_picks = np.arange(self.columns) % self.out.plane.shape.channels
        jobs = [(self.weights, self.picks, self.merged), (self.out.bias, bias_picks, self.bias)]
        for source, picks, target in jobs:
            if source:
                runs = len(picks) // self.columns
                places = {"x": task.read(source), "y": task.write(target)}
                tables = {"picks": picks, "y_at": np.arange(runs) * LANES}
                sizes = {"samples": 1, "runs": runs, "length": self.columns}
                task.call("spatial:pick", x_stride=0, y_stride=0, **places | tables | sizes)

    def _emit(self, task: Task) -> None:
        out, cells = self.out, Place(self.cells)
        merged = Operand(Place(self.merged), steps=np.arange(len(self.reaches)) * LANES)
        options = {"bias": Place(self.bias) if out.bias else None, "relu": out.relu}
        for sample, rows in task.tiles(task.count, len(self.corners), tile_rows(LANES)):
            small = task.read(self.small) + sample * self.small.stride
            a = Operand(small, cut(self.corners, rows), self.reaches)
            multiply(task, a, merged, Operand(cells, np.array(rows) * LANES), LANES, **options)
            mine = (self.cell_of >= rows.start) & (self.cell_of < rows.stop)
            target = task.write(out.plane) + sample * out.plane.stride
            source = (cells, (self.cell_of * LANES + self.place_in)[mine])
            pixels = (target, out.plane.pixels()[mine])
            task.pointwise("linear", out.plane.shape.channels, pixels, source)
