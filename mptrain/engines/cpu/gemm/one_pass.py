"""The backward pass of a large dense layer on a small minibatch, which reads each weight once.

A worker owns some rows of the weights, and so some of the inputs. It takes a block of rows through
all strips of units: each weight gives its share of the input's gradient, and is then updated.
"""

import itertools

import numpy as np

from mptrain.engines.cpu.buffers import LINE, Buffer, BufferOffset, PaddedActivation
from mptrain.engines.cpu.context import LoweringContext
from mptrain.engines.cpu.gemm.common import FAR_VALUES, ZERO
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.schedule import bounds
from mptrain.engines.cpu.stages import STEP, Mode, Shard, Stage
from mptrain.engines.cpu.updates import PASS_WORK
from mptrain.kernels.contract import STRIP, STRIP_VECTORS
from mptrain.net.graph import Graph
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES

# Fewer vectors cannot always be cut into the strips that the kernel has.
MIN_VECTORS = 8
# A strip's gradients stay in the first-level cache, and a block's dots in the second.
NEAR_VALUES = 6144
DOT_VALUES = 2**15
# The panels that one strip can reach into.
OPEN_PANELS = 4


def suits(weights: Parameter, x: PaddedActivation, batch: int) -> bool:
    far = weights.size > FAR_VALUES and weights.matrix.units >= MIN_VECTORS * LANES
    return far and batch * STRIP <= NEAR_VALUES and not x.border


def ignores_gradient_at_zeros(graph: Graph, name: str) -> bool:
    """Whether the gradient of a layer's output has no effect wherever that output is zero."""
    layer = graph.layers[name]
    if layer.selects:
        return ignores_gradient_at_zeros(graph, layer.inputs[0])
    return layer.post_op == "relu"


class OnePass:
    """One layer's backward-data and backward-weights passes, and its update if that is fused."""

    def __init__(
        self,
        context: LoweringContext,
        weights: Parameter,
        x: PaddedActivation,
        dy: PaddedActivation,
        dx: PaddedActivation,
        skips_zeros: bool,
    ) -> None:
        self.context = context
        self.weights = weights
        self.x = x
        self.dy = dy
        self.dx = dx
        self.skips_zeros = skips_zeros
        matrix = self.matrix = weights.matrix
        batch = context.batch
        self.block = max(LINE, DOT_VALUES // (batch * LANES) // LINE * LINE)
        # Padding counts as units, whose gradient is zero.
        self.units = np.arange(0, len(matrix.panels) * matrix.width, LANES)
        self.bounds = np.array(bounds(len(self.units), ceil_div(len(self.units), STRIP_VECTORS)))
        self.strips = Buffer((len(self.bounds) - 1) * batch * STRIP)
        self.vectors_at = matrix.offsets(ZERO, ZERO, self.units)
        # The last strip fetches the first of the next block.
        next_block = self.vectors_at[:STRIP_VECTORS] + self.block * matrix.width
        self.fetched_at = np.append(self.vectors_at, next_block)
        entries = self.block * batch + LANES
        self.list = {
            "values": BufferOffset(Buffer(entries, private=True)),
            "steps": BufferOffset(Buffer(entries, 1, np.int32, private=True)),
            "starts": BufferOffset(Buffer(self.block + 1, 1, np.int32, private=True)),
        }
        self.dots = BufferOffset(Buffer(entries * LANES, private=True))
        self.columns = BufferOffset(Buffer(LANES * round_up(batch, LANES), private=True))
        self.gradient = Buffer(OPEN_PANELS * self.block * matrix.width, private=True)
        updates = context.updates
        self.part = None if updates.fuses_update(weights) else updates.parts(weights, 1)

    def add_stages(self, label: str) -> None:
        batch = self.context.batch
        self.context.stages += [
            Stage(label, Mode.TENSOR_PARALLEL, self._pack, self.strips.size * PASS_WORK),
            Stage(label, Mode.TENSOR_PARALLEL, self._emit, 2 * self.weights.size * batch),
        ]

    def _pack(self, shard: Shard) -> None:
        """Copy the output's gradient into strips. What is never written stays zero."""
        rows = np.arange(shard.count) * STRIP
        for strip in shard.share(len(self.bounds) - 1):
            start, stop = self.bounds[strip : strip + 2] * LANES
            units = range(start, min(stop, self.matrix.units))
            target = shard.write(self.strips) + strip * shard.count * STRIP
            source = shard.read(self.dy, columns=units) + units.start
            shard.pointwise(
                "linear", len(units), (target, rows), (source, shard.each(self.dy, [0]))
            )

    def _emit(self, shard: Shard) -> None:
        lines = shard.share(ceil_div(self.matrix.depth, LINE))
        mine = range(self.matrix.depth)[lines.start * LINE : lines.stop * LINE]
        dx_at = shard.each(self.dx, [0])
        for start in range(0, len(mine), self.block):
            rows = mine[start : start + self.block]
            shard.call(
                "one_pass:list_inputs",
                x=shard.read(self.x, columns=rows) + rows.start,
                x_at=shard.each(self.x, [0]),
                samples=shard.count,
                rows=len(rows),
                skips_zeros=self.skips_zeros,
                leads=np.arange(shard.count) * STRIP,
                scratch=self.columns,
                **self.list,
            )
            self._multiply_block(shard, rows)
            dx = shard.write(self.dx, columns=rows) + rows.start
            if self.skips_zeros:
                shard.pointwise("zero", len(rows), (dx, dx_at))
            shard.call(
                "one_pass:total_dots",
                dots=self.dots,
                steps=self.list["steps"],
                starts=self.list["starts"],
                rows=len(rows),
                dx=dx,
                dx_at=dx_at,
            )

    def _multiply_block(self, shard: Shard, rows: range) -> None:
        strips = range(len(self.bounds) - 1)
        first = rows.start * self.matrix.width
        if self.part:
            self._multiply(
                shard, rows, strips, shard.write_row(*self.part) + first, self.vectors_at
            )
        elif self.context.updates.is_plain_sgd(self.weights):
            out = shard.write(self.weights, rows) + first
            self._multiply(shard, rows, strips, out, self.vectors_at, STEP)
        else:
            self._multiply_and_step(shard, rows)

    def _multiply_and_step(self, shard: Shard, rows: range) -> None:
        """Give the optimiser each panel of the block as soon as the strips have passed it."""
        width = self.matrix.width
        gradient = BufferOffset(self.gradient)
        gradient_at = self.units // width % OPEN_PANELS * self.block * width + self.units % width
        finished = (self.bounds * LANES // width).tolist()
        for strip, (start, stop) in enumerate(itertools.pairwise(finished)):
            self._multiply(shard, rows, range(strip, strip + 1), gradient, gradient_at)
            for panel in range(start, stop):
                first = (panel * self.matrix.depth + rows.start) * width
                weights = shard.write(self.weights, rows) + first
                done = gradient + panel % OPEN_PANELS * self.block * width
                self.context.updates.step(shard, weights, len(rows) * width, done)

    def _multiply(
        self,
        shard: Shard,
        rows: range,
        strips: range,
        out: BufferOffset,
        out_at: np.ndarray,
        step: BufferOffset | None = None,
    ) -> None:
        shard.call(
            "one_pass:multiply",
            weights=shard.read(self.weights, rows) + rows.start * self.matrix.width,
            weights_at=self.fetched_at,
            pitch=self.matrix.width,
            rows=len(rows),
            bounds=self.bounds[strips.start : strips.stop + 1],
            strips=len(strips),
            dy=shard.read(self.strips) + strips.start * shard.count * STRIP,
            samples=shard.count,
            dots=self.dots,
            out=out,
            out_at=out_at,
            step=step,
            lr_scale=self.weights.tensor.lr_scale,
            **self.list,
        )
