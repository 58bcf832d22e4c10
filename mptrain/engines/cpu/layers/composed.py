"""Layer norm, attention and linear maps as steps, each of which leaves its backward pass behind."""

from collections.abc import Callable

from mptrain.engines.cpu.buffers import BufferOffset
from mptrain.engines.cpu.layers.base import Kind
from mptrain.engines.cpu.layers.token_base import TokenLowering, Tokens
from mptrain.engines.cpu.parameters import Layout
from mptrain.engines.cpu.stages import Shard
from mptrain.engines.cpu.transformer.layouts import FullPanels
from mptrain.engines.cpu.transformer.room import attention_scratch
from mptrain.kernels.transformer.contract import DEPTH, PANEL
from mptrain.net.layers.tensors import TensorSpec
from mptrain.runtime.integers import ceil_div


class Composed(TokenLowering[Kind]):
    """A layer that is made of steps. Each writes to `out`, or else to new tokens."""

    @staticmethod
    def layout(tensor: TensorSpec, in_bytes: bool) -> Layout | None:
        return FullPanels(*tensor.matrix_shape) if tensor.matrix_shape else None

    def prepare(self) -> None:
        super().prepare()
        # Each step's result, and the function that passes that result's gradient on.
        self._steps: list[tuple[Tokens, Callable[[Tokens], None]]] = []

    def backward_tokens(self, dy: Tokens, dx: Tokens | None) -> None:
        self._steps[-1][0].gradient = dy
        for result, backward in reversed(self._steps):
            assert result.gradient
            backward(result.gradient)
        if dx:
            assert self.tokens.gradient
            self.apply("copy", self.tokens.gradient, out=dx)

    def _step(self, result: Tokens, backward: Callable[[Tokens], None]) -> Tokens:
        self._steps.append((result, backward))
        return result

    def _pass_on(self, x: Tokens, gradient: Tokens) -> None:
        x.gradient = self.apply("add", x.gradient, gradient) if x.gradient else gradient

    def _scratch(self, size: int) -> BufferOffset:
        scratch = self.context.scratch
        scratch.size = max(scratch.size, size)
        return BufferOffset(scratch)

    def norm(self, x: Tokens, prefix: str, eps: float, out: Tokens | None = None) -> Tokens:
        weight = self.own[f"{prefix}weight"]
        bias = self.own[f"{prefix}bias"]

        def backward(dy: Tokens) -> None:
            self._pass_on(x, self.apply("normalize_back", dy, x, weight=weight, eps=eps))
            self.add_sum(bias, dy)
            if weight.tensor.lr_scale:
                self.add_sum(weight, self.apply("times_normalized", dy, x, eps=eps))

        y = self.apply("normalize", x, out=out, weight=weight, bias=bias, eps=eps)
        return self._step(y, backward)

    def linear(self, x: Tokens, matrix: str, out: Tokens | None = None) -> Tokens:
        weights = self.own[f"{matrix}_weight"]
        bias = self.own[f"{matrix}_bias"]
        units, depth = weights.tensor.shape
        given = {"weights": weights, "units": units, "depth": depth}
        y = out or self.new_tokens(units)

        def backward(dy: Tokens) -> None:
            def backward_weights(shard: Shard, gradient: BufferOffset) -> None:
                panels = shard.share(ceil_div(units, PANEL))
                shard.call(
                    "transformer.linear:backward_weights",
                    **x.read(shard, "x"),
                    **dy.read(shard, "dy"),
                    **self.lengths(shard),
                    out=gradient,
                    first_unit=panels.start * PANEL,
                    end_unit=min(panels.stop * PANEL, units),
                    depth=depth,
                )

            dx = self.new_tokens(depth)
            scratch = self._scratch(DEPTH * PANEL)
            self.add_call("linear:backward_data", {"dy": dy}, {"dx": dx}, **given, scratch=scratch)
            self._pass_on(x, dx)
            self.add_gradient(weights, backward_weights)
            self.add_sum(bias, dy)

        self.add_call("linear:forward", {"x": x}, {"y": y}, **given, bias=bias)
        return self._step(y, backward)

    def attention(self, x: Tokens, heads: int, out: Tokens | None = None) -> Tokens:
        qkv = self.linear(x, "qkv")
        size = x.channels // heads
        scratch = self._scratch(attention_scratch(self.count, size))
        given = {"heads": heads, "size": size, "scratch": scratch}
        mixed = self.new_tokens(x.channels)

        def backward(dy: Tokens) -> None:
            dqkv = self.new_tokens(qkv.channels)
            self.add_call("attention:backward", {"qkv": qkv, "dy": dy}, {"dqkv": dqkv}, **given)
            self._pass_on(qkv, dqkv)

        self.add_call("attention:forward", {"qkv": qkv}, {"y": mixed}, **given)
        return self.linear(self._step(mixed, backward), "out", out)

    def gelu(self, x: Tokens) -> Tokens:
        y = self.apply("gelu", x)
        return self._step(y, lambda dy: self._pass_on(x, self.apply("gelu_back", dy, x)))

    def scale(self, x: Tokens, name: str) -> Tokens:
        weight = self.own[name]

        def backward(dy: Tokens) -> None:
            self._pass_on(x, self.apply("scale", dy, weight=weight))
            if weight.tensor.lr_scale:
                self.add_sum(weight, self.apply("times", dy, x))

        return self._step(self.apply("scale", x, weight=weight), backward)

    def add(self, a: Tokens, b: Tokens, out: Tokens | None = None) -> Tokens:
        def backward(dy: Tokens) -> None:
            self._pass_on(a, dy)
            self._pass_on(b, dy)

        return self._step(self.apply("add", a, b, out), backward)
