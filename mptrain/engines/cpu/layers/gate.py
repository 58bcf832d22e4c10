"""Gates. A worker sums the gradient of whole members."""

import functools

from mptrain.engines.cpu.buffers import BufferOffset, PaddedActivation
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.stages import Shard
from mptrain.net.layers import gate


def _member_step(values: PaddedActivation) -> int:
    return values.shape.channels if values.shape.width > 1 else 0


class Gate(Lowering[gate.Gate]):
    def forward(self) -> None:
        self.each_sample(functools.partial(self._multiply, self.x, self.y), self.y.size)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            dx = grad_input.activation
            self.each_sample(functools.partial(self._multiply, self.dy, dx), dx.size)
        self.add_gradient(self.own["weight"], self._backward_weights)

    def _multiply(self, x: PaddedActivation, y: PaddedActivation, shard: Shard) -> None:
        shard.call(
            "gate:multiply",
            x=shard.read(x),
            x_at=shard.each(x, x.pixels()[:1]),
            x_step=_member_step(x),
            y=shard.write(y),
            y_at=shard.each(y, y.pixels()[:1]),
            y_step=_member_step(y),
            weights=shard.read(self.own["weight"]),
            pitch=self.own["weight"].table.pitch,
            members=self.y.shape.width,
            channels=self.y.shape.channels,
            samples=shard.count,
        )

    def _backward_weights(self, shard: Shard, gradient: BufferOffset) -> None:
        members = shard.share(self.y.shape.width)
        shard.call(
            "gate:backward_weights",
            x=shard.read(self.x),
            x_at=shard.each(self.x, self.x.pixels()[:1]),
            x_step=_member_step(self.x),
            dy=shard.read(self.dy),
            dy_at=shard.each(self.dy, self.dy.pixels()[:1]),
            weights=shard.read(self.own["weight"]),
            gradient=gradient,
            pitch=self.own["weight"].table.pitch,
            first_member=members.start,
            end_member=members.stop,
            channels=self.y.shape.channels,
            samples=shard.count,
        )


IMPLEMENTATIONS = {"gate": Gate}
