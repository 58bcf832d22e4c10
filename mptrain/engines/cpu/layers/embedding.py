"""Embeddings. A worker owns the same ids, or the same inputs, in every step."""

from typing import Any

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset, PaddedActivation
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.stages import Mode, Shard, Stage
from mptrain.engines.cpu.updates import PASS_WORK
from mptrain.net.layers import embedding
from mptrain.runtime.target import LANES


def _operand(
    shard: Shard, name: str, values: PaddedActivation, write: bool = False
) -> dict[str, Any]:
    place = shard.write(values) if write else shard.read(values)
    return {name: place, f"{name}_at": shard.each(values, values.pixels()[:1])}


class Embedding(Lowering[embedding.Embedding]):
    def prepare(self) -> None:
        self.table = self.own["weight"]
        self.sizes = {
            "count": self.layer.count,
            "pitch": self.table.table.pitch,
            "members": self.layer.members,
            "units": self.layer.units,
            "slots": self.x.shape.channels,
            "bag": self.layer.mode == "bag",
        }

    def forward(self) -> None:
        self.each_sample(self._look_up, self.y.size)

    def _look_up(self, shard: Shard) -> None:
        shard.call(
            "embedding:forward",
            **_operand(shard, "x", self.x),
            **_operand(shard, "y", self.y, write=True),
            table=shard.read(self.table),
            **self.sizes,
            samples=shard.count,
        )

    def backward(self) -> None:
        if of_ids := self.grad_input():
            self.map("zero", of_ids.activation)
        if self.table.tensor.lr_scale and self.context.updates.fuses_update(self.table):
            self._add_sparse_update()
        else:
            self.add_gradient(self.table, self._sum_gradient)

    def _sum_gradient(
        self,
        shard: Shard,
        gradient: BufferOffset,
        rows: BufferOffset | None = None,
        listed: BufferOffset | None = None,
    ) -> None:
        shard.call(
            "embedding:backward",
            **_operand(shard, "x", self.x),
            **_operand(shard, "dy", self.dy),
            gradient=gradient,
            rows=rows,
            listed=listed,
            **self.sizes,
            samples=shard.count,
            part=shard.part,
            parts=shard.parts,
        )

    def _add_sparse_update(self) -> None:
        """Add an update that touches only the rows that the minibatch uses."""
        ids = self.context.batch * self.x.shape.channels
        gradient = Buffer(self.table.size)
        listed = Buffer(self.layer.count, dtype=np.int32)
        rows = BufferOffset(Buffer(1 + ids, dtype=np.int32, private=True))

        def emit(shard: Shard) -> None:
            sums = shard.write(gradient)
            self._sum_gradient(shard, sums, rows, shard.write(listed))
            pitch = self.table.table.pitch
            self.context.updates.step(shard, shard.write(self.table), pitch, sums, rows=rows)

        work = ids * self.table.table.pitch * PASS_WORK
        self.context.late.append(
            Stage(f"{self.table.name} update", Mode.TENSOR_PARALLEL, emit, work)
        )


class Piecewise(Lowering[embedding.Piecewise]):
    def prepare(self) -> None:
        layer = self.layer
        self.weights = self.own["weight"]
        self.sizes = {
            "pitch": self.weights.table.pitch,
            "members": layer.members,
            "inputs": self.x.shape.channels,
            "bins": layer.bins,
            "units": layer.units,
            "low": layer.low,
            "scale": layer.bins_per_unit,
        }
        self.scratch = {
            "edges": BufferOffset(Buffer((layer.bins + 1) * LANES, private=True)),
            "bins_of": BufferOffset(Buffer(self.context.batch, dtype=np.int32, private=True)),
            "fills": BufferOffset(Buffer(self.context.batch, private=True)),
        }

    def _call_on_jobs(self, shard: Shard, kernel: str, **operands: Any) -> None:
        jobs = shard.share(self.x.shape.channels * self.layer.members)
        shard.call(
            f"piecewise:{kernel}",
            **_operand(shard, "x", self.x),
            **operands,
            mean_fill=self.layer.mean_fill,
            **self.scratch,
            **self.sizes,
            first_job=jobs.start,
            end_job=jobs.stop,
            samples=shard.count,
        )

    def forward(self) -> None:
        def emit(shard: Shard) -> None:
            y = _operand(shard, "y", self.y, write=True)
            self._call_on_jobs(shard, "forward", **y, weights=shard.read(self.weights))

        self.stage(Mode.TENSOR_PARALLEL, emit, work=self.y.size * self.context.batch * PASS_WORK)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            dx = grad_input.activation
            self.each_sample(lambda shard: self._backward_data(shard, dx), dx.size)
        self.add_gradient(self.weights, self._backward_weights)

    def _backward_weights(self, shard: Shard, gradient: BufferOffset) -> None:
        dy = _operand(shard, "dy", self.dy)
        self._call_on_jobs(shard, "backward_weights", **dy, gradient=gradient)

    def _backward_data(self, shard: Shard, dx: PaddedActivation) -> None:
        shard.call(
            "piecewise:backward_data",
            **_operand(shard, "x", self.x),
            **_operand(shard, "dy", self.dy),
            **_operand(shard, "dx", dx, write=True),
            weights=shard.read(self.weights),
            **self.sizes,
            samples=shard.count,
        )


IMPLEMENTATIONS = {"embedding": Embedding, "piecewise": Piecewise}
