"""Layers in which a value depends only on its own pixel: activations, joins, dropout, softmax."""

import functools

from mptrain.engines.cpu.buffers import PaddedActivation
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.stages import STEP, Shard
from mptrain.net.layers import KINDS, activations, join, normalize
from mptrain.net.rng import drop_threshold, stream_key

ACTIVATIONS = [name for name, kind in KINDS.items() if issubclass(kind, activations.Activation)]


class Activation(Lowering[activations.Activation]):
    def forward(self) -> None:
        if self.x is not self.y:
            self.map(self.layer.kind, self.y, self.x, numbers=self.layer.constants)

    def backward(self) -> None:
        if self.name not in self.context.masked and (grad_input := self.grad_input()):
            formula = f"{self.layer.kind}_back"
            self.map(
                formula,
                grad_input.activation,
                self.dy,
                self.x,
                self.y,
                numbers=self.layer.constants,
            )


class Add(Lowering[join.Add]):
    def forward(self) -> None:
        factors = self.layer.factors
        if len(factors) == 1:
            self.map("scale", self.y, self.x, numbers=factors)
        for index in range(1, len(factors)):
            before, factor = (self.y, 1.0) if index > 1 else (self.x, factors[0])
            self.map(
                "combine", self.y, before, self.inputs[index], numbers=(factor, factors[index])
            )

    def backward(self) -> None:
        for index, factor in enumerate(self.layer.factors):
            if grad_input := self.grad_input(index):
                self.map("scale", grad_input.activation, self.dy, numbers=(factor,))


class Max(Lowering[join.Max]):
    def forward(self) -> None:
        # The largest of the first one, two, three... inputs.
        self.running_maxima = [
            self.x,
            *(PaddedActivation(self.y.shape) for _ in self.inputs[2:]),
            self.y,
        ]
        for index in range(1, len(self.inputs)):
            self.map(
                "maximum",
                self.running_maxima[index],
                self.running_maxima[index - 1],
                self.inputs[index],
            )

    def backward(self) -> None:
        gradient = self.dy
        for index in range(len(self.inputs) - 1, 0, -1):
            x = self.inputs[index]
            other = self.running_maxima[index - 1]
            rest = PaddedActivation(self.y.shape)
            if grad_input := self.grad_input(index):
                self.map("maximum_back", grad_input.activation, gradient, x, other)
            if index == 1 and (grad_input := self.grad_input(0)):
                rest = grad_input.activation
            self.map("maximum_back", rest, gradient, other, x)
            gradient = rest


def move_channels(
    formula: str, out: PaddedActivation, to: int, x: PaddedActivation, start: int, shard: Shard
) -> None:
    """Apply a formula from channel `start` of `x` to channel `to` of `out`.

    It covers as many channels as the narrower of the two has.
    """
    target = shard.write(out) + to, shard.each(out, out.pixels())
    source = shard.read(x) + start, shard.each(x, x.pixels())
    shard.pointwise(formula, min(out.shape.channels, x.shape.channels), target, source)


class Concat(Lowering[join.Concat]):
    def _start(self, index: int) -> int:
        return sum(x.shape.channels for x in self.inputs[:index])

    def forward(self) -> None:
        for index, x in enumerate(self.inputs):
            move = functools.partial(move_channels, "linear", self.y, self._start(index), x, 0)
            self.each_sample(move, x.size)

    def backward(self) -> None:
        for index in range(len(self.inputs)):
            if grad_input := self.grad_input(index):
                dx = grad_input.activation
                start = self._start(index)
                move = functools.partial(move_channels, "linear", dx, 0, self.dy, start)
                self.each_sample(move, dx.size)


class Slice(Lowering[join.Slice]):
    def forward(self) -> None:
        move = functools.partial(move_channels, "linear", self.y, 0, self.x, self.layer.start)
        self.each_sample(move, self.y.size)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            dx = grad_input.activation
            self.map("zero", dx)
            move = functools.partial(move_channels, "linear", dx, self.layer.start, self.dy, 0)
            self.each_sample(move)


class Dropout(Lowering[normalize.Dropout]):
    def forward(self) -> None:
        if self.context.grad_mode:
            self.each_sample(functools.partial(self._drop, self.y, self.x), self.y.size)
        else:
            self.map("linear", self.y, self.x)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            self.each_sample(
                functools.partial(self._drop, grad_input.activation, self.dy), self.y.size
            )

    def _drop(self, y: PaddedActivation, x: PaddedActivation, shard: Shard) -> None:
        assert self.context.grad_mode
        by_row = bool(x.border or y.border)
        offsets, length = x.runs(by_row)
        shard.call(
            "samples:dropout",
            x=shard.read(x),
            x_at=shard.each(x, offsets),
            y=shard.write(y),
            y_at=shard.each(y, y.runs(by_row).offsets),
            runs=len(offsets),
            length=length,
            key=stream_key(self.context.grad_mode.config.seed, self.name),
            threshold=drop_threshold(self.layer.p),
            factor=1 / (1 - self.layer.p),
            first=shard.first,
            samples=shard.count,
            step=STEP,
        )


def by_pixel(
    kernel: str, channels: int, activations: dict[str, PaddedActivation], shard: Shard, **more: int
) -> None:
    """Call a kernel that takes each activation with a table. It writes the last."""
    arguments: dict[str, object] = {}
    written = next(reversed(activations))
    for name, activation in activations.items():
        arguments[name] = shard.write(activation) if name == written else shard.read(activation)
        table = shard.each(activation, activation.pixels())
        arguments[f"{name}_at"] = table
    shard.call(kernel, pixels=len(table), channels=channels, **arguments, **more)


class Softmax(Lowering[normalize.Softmax]):
    def _add(self, kernel: str, **activations: PaddedActivation) -> None:
        emit = functools.partial(by_pixel, kernel, self.y.shape.channels, activations)
        self.each_sample(emit, self.y.size)

    def forward(self) -> None:
        self._add("channels:softmax", x=self.x, y=self.y)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            self._add("channels:softmax_back", y=self.y, dy=self.dy, dx=grad_input.activation)


IMPLEMENTATIONS = {
    **dict.fromkeys(ACTIVATIONS, Activation),
    "add": Add,
    "max": Max,
    "concat": Concat,
    "slice": Slice,
    "dropout": Dropout,
    "softmax": Softmax,
}
