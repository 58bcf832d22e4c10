"""Layer norm, attention and transformer blocks. A block that needs no gradient is one kernel."""

from collections.abc import Callable
from typing import cast

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, BufferOffset
from mptrain.engines.cpu.layers.composed import Composed
from mptrain.engines.cpu.layers.token_base import Tokens
from mptrain.engines.cpu.parameters import Layout, Parameters
from mptrain.engines.cpu.stages import STEP, Mode, Shard
from mptrain.engines.cpu.transformer.frozen import FrozenBlock
from mptrain.engines.cpu.transformer.layouts import BytePanels
from mptrain.engines.cpu.transformer.room import block_room
from mptrain.kernels.transformer.contract import ATTEND, FINISH, PROJECT, ROWS
from mptrain.net.graph import Graph
from mptrain.net.layers import transformer
from mptrain.net.layers.tensors import TensorSpec

# The tokens of several samples that a fused block takes together.
GROUP_TOKENS = 4 * ROWS
VECTORS = (
    *("qkv_bias", "out_bias", "fc1_bias", "fc2_bias"),
    *("norm1_weight", "norm1_bias", "norm2_weight", "norm2_bias", "scale1", "scale2"),
)


class LayerNorm(Composed[transformer.LayerNorm]):
    def prepare(self) -> None:
        super().prepare()
        self.work_in_place()

    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        self.norm(tokens, "", self.layer.eps, out)


class Attention(Composed[transformer.Attention]):
    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        self.attention(tokens, self.layer.heads, out)


class Transformer(Composed[transformer.Transformer]):
    @staticmethod
    def layout(tensor: TensorSpec, in_bytes: bool) -> Layout | None:
        if in_bytes and tensor.matrix_shape:
            return BytePanels(*tensor.shape)
        return Composed.layout(tensor, in_bytes)

    @staticmethod
    def derive(graph: Graph, name: str, stored: Parameters) -> FrozenBlock:
        return FrozenBlock(graph, name, stored)

    def prepare(self) -> None:
        super().prepare()
        self.frozen = cast(FrozenBlock | None, self.context.derived.get(self.name))
        self.work_in_place()

    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        context = self.context
        if self.learns or not self.frozen:
            attended = self._half(tokens, 1, lambda x: self.attention(x, self.layer.heads))
            self._half(attended, 2, self._mlp, out)
        elif context.batch >= context.workers:
            steps = PROJECT | ATTEND | FINISH
            self.add_stage(lambda shard: self._fused(tokens, out, steps, None, shard))
        else:
            work = context.graph.macs([self.name]) * context.batch
            for step in (PROJECT, ATTEND, FINISH):
                given = tokens, out, step, context.shared_scratch
                self.stage(Mode.TENSOR_PARALLEL, self._fused, *given, work=work)

    def _mlp(self, x: Tokens) -> Tokens:
        return self.linear(self.gelu(self.linear(x, "fc1")), "fc2")

    def _half(
        self, x: Tokens, half: int, branch: Callable[[Tokens], Tokens], out: Tokens | None = None
    ) -> Tokens:
        """x plus a branch, with the half's layer norm and scale."""
        layer = self.layer
        norm = f"norm{half}_"
        added = branch(self.norm(x, norm, layer.eps) if layer.norm_first else x)
        if layer.layer_scale:
            added = self.scale(added, f"scale{half}")
        if layer.norm_first:
            return self.add(x, added, out)
        return self.norm(self.add(x, added), norm, layer.eps, out)

    def _fused(self, x: Tokens, y: Tokens, steps: int, shared: Buffer | None, shard: Shard) -> None:
        assert self.frozen
        context = self.context
        layer = self.layer
        training = bool(context.grad_mode)
        capacity = shard.count * self.count
        if shared:
            shard.write(shared)
        else:
            capacity = min(capacity, max(self.count, GROUP_TOKENS))
        shard.call(
            self.frozen.kernel(training),
            x=shard.read(x.buffer),
            y=shard.write(y.buffer),
            stride=x.buffer.stride,
            **self.lengths(shard),
            first=shard.first,
            # In training, the samples that fill up a minibatch must have finite values.
            step=None if training else STEP,
            steps=steps,
            part=shard.part,
            parts=shard.parts,
            channels=x.channels,
            heads=layer.heads,
            units=self.own["fc1_bias"].tensor.size,
            norm_first=layer.norm_first,
            eps=layer.eps,
            **self.frozen.arguments(shard, training),
            **{name: shard.read(self.own[name]) if name in self.own else None for name in VECTORS},
            **block_room(context.scratch, shared, capacity, self.count, x.channels, layer.heads),
            at=BufferOffset(Buffer(capacity, dtype=np.int32, private=True)),
            starts=BufferOffset(Buffer(shard.count + 1, dtype=np.int32, private=True)),
            nothing=None,
        )


IMPLEMENTATIONS = {"layernorm": LayerNorm, "attention": Attention, "transformer": Transformer}
