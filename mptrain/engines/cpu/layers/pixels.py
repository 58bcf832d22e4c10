"""Layers that judge each pixel."""

import functools
from typing import Any

from mptrain.engines.cpu.buffers import Buffer, PaddedActivation
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.layers.pointwise import by_pixel
from mptrain.engines.cpu.stages import STEP, Shard
from mptrain.net.layers import pixels


class Maxout(Lowering[pixels.Maxout]):
    def _add(self, kernel: str, **activations: PaddedActivation) -> None:
        emit = functools.partial(by_pixel, kernel, self.x.shape.channels, activations)
        self.each_sample(emit, self.y.size)

    def forward(self) -> None:
        self._add("pixels:maxout", x=self.x, y=self.y)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            self._add("pixels:maxout_back", x=self.x, dy=self.dy, dx=grad_input.activation)


class DiceCrossEntropy(Lowering[pixels.DiceCrossEntropy]):
    def prepare(self) -> None:
        self.slopes = Buffer(2 * self.x.shape.channels, None)

    def _arguments(self, shard: Shard, out: PaddedActivation | None = None) -> dict[str, Any]:
        height, width, classes = self.x.shape
        arguments: dict[str, Any] = {
            "slopes": shard.read(self.slopes) if out else shard.write(self.slopes),
            "slopes_stride": self.slopes.stride,
            "pixels": height * width,
            "classes": classes,
            "coefficient": self.layer.coefficient,
            "first": shard.first,
            "samples": shard.count,
            "step": STEP,
        }
        for name, operand in (("y", self.inputs[0]), ("t", self.inputs[1]), ("out", out)):
            if operand:
                arguments[name] = shard.write(operand) if operand is out else shard.read(operand)
                arguments[f"{name}_stride"] = operand.stride
                arguments[f"{name}_at"] = operand.pixels()
        return arguments

    def forward(self) -> None:
        self.each_sample(self._loss, pure=False)

    def _loss(self, shard: Shard) -> None:
        context = self.context
        stops = context.grad_mode and not context.grad_mode.ranks
        shard.call(
            "pixels:dice_cross_entropy",
            **self._arguments(shard),
            dice=self.layer.dice,
            smoothing=pixels.DICE_SMOOTHING,
            losses=shard.write(context.losses),
            errors=context.program.errors if self.layer is context.graph.main_loss else None,
            control=context.program.control if stops else None,
        )

    def backward(self) -> None:
        for index in (0, 1):
            if grad_input := self.grad_input(index):
                emit = functools.partial(self._gradient, grad_input.activation, index)
                self.each_sample(emit, grad_input.activation.size)

    def _gradient(self, out: PaddedActivation, index: int, shard: Shard) -> None:
        grad_mode = self.context.grad_mode
        skips = grad_mode and grad_mode.config.skip_below is not None
        shard.call(
            "pixels:dice_cross_entropy_back",
            **self._arguments(shard, out),
            of_target=index,
            losses=shard.read(self.context.losses) if skips else None,
        )


IMPLEMENTATIONS = {"maxout": Maxout, "dice_cross_entropy": DiceCrossEntropy}
