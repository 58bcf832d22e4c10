"""What the lowerings of the layers on tokens have in common.

Their kernels visit only a text's real tokens, and leave whatever is in its padding. It is cleared
only for a reader that does not know where texts end.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mptrain.engines.cpu.buffers import LINE, Buffer, BufferOffset, PaddedActivation, odd_multiple
from mptrain.engines.cpu.layers.base import Kind, Lowering
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.stages import Mode, Shard
from mptrain.engines.cpu.transformer.batches import samples_together
from mptrain.net.layers.tokens import TokenEmbedding, TokenLayer, TokenPool, token_count
from mptrain.runtime.integers import ceil_div


@dataclass(eq=False)
class Tokens:
    """Each sample's tokens in a buffer, `pitch` apart, from `offset` on."""

    buffer: Buffer
    channels: int
    pitch: int
    offset: int = 0
    gradient: "Tokens | None" = None  # What the backward pass has summed of it so far.

    @classmethod
    def of(cls, activation: PaddedActivation, start: int = 0) -> "Tokens":
        """The pixels of an activation without a border, from pixel `start` on."""
        assert not activation.border
        channels = activation.shape.channels
        return cls(activation, channels, channels, start * channels)

    def read(self, shard: Shard, name: str) -> dict[str, Any]:
        """A kernel's arguments for reading them as its operand `name`."""
        return self._arguments(shard.read(self.buffer), name)

    def write(self, shard: Shard, name: str) -> dict[str, Any]:
        return self._arguments(shard.write(self.buffer), name)

    def _arguments(self, start: BufferOffset, name: str) -> dict[str, Any]:
        spacing = {f"{name}_stride": self.buffer.stride, f"{name}_pitch": self.pitch}
        return {name: start + self.offset, **spacing}


class TokenLowering(Lowering[Kind]):
    """A layer on tokens. A kind fills `out` from `tokens`, and later `dx` from `dy`."""

    def prepare(self) -> None:
        self.ids = self.inputs[1] if len(self.inputs) > 1 else None
        self.count = token_count(self.x.shape)
        self.learns = self.name in self.context.requires_grad

    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        raise NotImplementedError

    def backward_tokens(self, dy: Tokens, dx: Tokens | None) -> None:
        """`dx` is None if nothing below learns."""
        raise NotImplementedError

    def work_in_place(self) -> None:
        """Write over the input, if it is another layer's on tokens and is not needed again."""
        source = self.layer.inputs[0]
        is_ours = isinstance(self.context.graph.layers[source], TokenLayer | TokenEmbedding)
        is_spent = self.context.readers[source] == 1 and not self.learns
        if is_ours and is_spent and self.x.shape == self.y.shape:
            self.y = self.context.values[self.name] = self.x

    def forward(self) -> None:
        x = PaddedActivation(self.x.shape) if self.x.border else self.x
        y = PaddedActivation(self.y.shape) if self.y.border else self.y
        if x is not self.x:
            self._copy(x, self.x)
        self.tokens = Tokens.of(x)
        self.forward_tokens(self.tokens, Tokens.of(y))
        if token_count(y.shape) == self.count and not self._readers_skip_padding():
            self.clear_padding(Tokens.of(y))
        if y is not self.y:
            self._copy(self.y, y)

    def backward(self) -> None:
        grad_input = self.grad_input(plain=True)
        dx = Tokens.of(grad_input.activation) if grad_input else None
        self.backward_tokens(Tokens.of(self.dy), dx)
        if dx:
            self.clear_padding(dx)
        if len(self.inputs) > 1 and (of_ids := self.grad_input(1)):
            self.map("zero", of_ids.activation)

    def _readers_skip_padding(self) -> bool:
        context = self.context
        layers = (context.graph.layers[name] for name in context.values)
        aware = [layer for layer in layers if isinstance(layer, TokenLayer | TokenPool)]
        ids = self.layer.inputs[-1]
        return context.readers[self.name] == [each.inputs for each in aware].count((self.name, ids))

    def _copy(self, target: PaddedActivation, source: PaddedActivation) -> None:
        self.add_stage(lambda shard: shard.map("linear", target, source))

    def add_stage(self, emit: Callable[[Shard], None]) -> None:
        """Add a data-parallel stage."""
        shape = max(self.x.shape, self.y.shape, key=lambda shape: shape.size)
        least = samples_together(shape, is_text=bool(self.ids))
        self.stage(Mode.DATA_PARALLEL, emit, size=shape.size, least_samples=least, pure=False)

    def lengths(self, shard: Shard) -> dict[str, Any]:
        """The arguments by which a kernel finds the real tokens of the shard's samples."""
        arguments: dict[str, Any] = {"ids": None, "ids_stride": 0}
        if ids := self.ids:
            arguments = {"ids": shard.read(ids) + int(ids.at(0, 0)), "ids_stride": ids.stride}
        return arguments | {"tokens": self.count, "samples": shard.count}

    def add_call(
        self, kernel: str, reads: dict[str, Tokens], writes: dict[str, Tokens], **others: Any
    ) -> None:
        """Add a stage that calls a kernel. Parameters among the `others` are read."""

        def emit(shard: Shard) -> None:
            arguments = self.lengths(shard)
            for name, tokens in reads.items():
                arguments |= tokens.read(shard, name)
            for name, tokens in writes.items():
                arguments |= tokens.write(shard, name)
            for name, value in others.items():
                arguments[name] = shard.read(value) if isinstance(value, Parameter) else value
            shard.call(f"transformer.{kernel}", **arguments)

        self.add_stage(emit)

    def new_tokens(self, channels: int) -> Tokens:
        pitch = odd_multiple(channels, LINE)
        return Tokens(Buffer(self.count * pitch, None), channels, pitch)

    def apply(
        self,
        formula: str,
        a: Tokens,
        b: Tokens | None = None,
        out: Tokens | None = None,
        **others: Any,
    ) -> Tokens:
        """Add a formula of `kernels/transformer/tokenwise.py`, and return where its result is."""
        out = out or self.new_tokens(a.channels)
        others = {"weight": None, "bias": None, "eps": 0.0, "channels": a.channels} | others
        self.add_call(f"tokenwise:{formula}", {"a": a, "b": b or a}, {"out": out}, **others)
        return out

    def clear_padding(self, tokens: Tokens) -> None:
        if self.ids:
            self.add_call("tokens:clear_padding", {}, {"y": tokens}, channels=tokens.channels)

    def add_sum(self, parameter: Parameter, terms: Tokens) -> None:
        """Make the sum of all tokens the gradient of a vector."""
        self.add_gradient(parameter, functools.partial(self._sum, terms))

    def _sum(self, terms: Tokens, shard: Shard, out: BufferOffset) -> None:
        lines = shard.share(ceil_div(terms.channels, LINE))
        start = lines.start * LINE
        stop = min(lines.stop * LINE, terms.channels)
        operands = terms.read(shard, "x") | self.lengths(shard)
        shard.call("transformer.linear:sum_tokens", **operands, out=out, start=start, stop=stop)
