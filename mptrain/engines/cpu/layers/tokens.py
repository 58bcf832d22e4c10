"""Embeddings of tokens and of positions, and the ways from tokens to vectors and images."""

import functools

from mptrain.engines.cpu.buffers import BufferOffset
from mptrain.engines.cpu.layers.embedding import Embedding
from mptrain.engines.cpu.layers.token_base import TokenLowering, Tokens
from mptrain.engines.cpu.parameters import Layout
from mptrain.engines.cpu.stages import Shard
from mptrain.engines.cpu.transformer.layouts import ByteRows
from mptrain.net.layers import tokens as layers
from mptrain.net.layers.tensors import TensorSpec


class TokenEmbedding(TokenLowering[layers.TokenEmbedding]):
    @staticmethod
    def layout(tensor: TensorSpec, in_bytes: bool) -> Layout | None:
        return ByteRows(*tensor.shape) if in_bytes else None

    def prepare(self) -> None:
        super().prepare()
        self.ids = self.x
        self.count = self.x.shape.channels

    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        weight = self.own["weight"]
        rounded = weight.layout if isinstance(weight.layout, ByteRows) else None
        self.add_call(
            "tokens:embed",
            {},
            {"y": out},
            table=weight,
            table_pitch=(rounded or weight.table).pitch,
            in_bytes=rounded is not None,
            count=self.layer.count,
            channels=self.layer.units,
        )

    def backward(self) -> None:
        self.clear_padding(Tokens.of(self.dy))
        lookup = _Lookup(self.context, self.name)
        lookup.label = self.label
        lookup.backward()


class _Lookup(Embedding):
    """A text's tokens lie as `embedding` lays out one member's, so it has the same gradient."""

    def prepare(self) -> None:
        self.table = self.own["weight"]
        self.sizes = {
            "count": self.layer.count,
            "pitch": self.table.table.pitch,
            "members": 1,
            "units": self.layer.units,
            "slots": self.x.shape.channels,
            "bag": False,
        }


class PositionEmbedding(TokenLowering[layers.PositionEmbedding]):
    def prepare(self) -> None:
        super().prepare()
        self.table = self.own["weight"]
        self.work_in_place()

    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        self.add_call(
            "tokens:add_positions",
            {"x": tokens},
            {"y": out},
            table=self.table,
            table_pitch=self.table.table.pitch,
            class_tokens=self.layer.class_tokens,
            channels=tokens.channels,
        )

    def backward_tokens(self, dy: Tokens, dx: Tokens | None) -> None:
        if dx:
            self.apply("copy", Tokens.of(self.dy, self.layer.class_tokens), out=dx)
        self.add_gradient(self.table, functools.partial(self._sum_positions, dy))

    def _sum_positions(self, dy: Tokens, shard: Shard, out: BufferOffset) -> None:
        rows = self.table.table.rows
        share = shard.share(rows)
        shard.call(
            "transformer.tokens:sum_positions",
            **dy.read(shard, "dy"),
            **(self.lengths(shard) | {"tokens": rows}),
            out=out,
            out_pitch=self.table.table.pitch,
            start=share.start,
            stop=share.stop,
            channels=dy.channels,
        )


class TokenPool(TokenLowering[layers.TokenPool]):
    def prepare(self) -> None:
        super().prepare()
        span = self.layer.span(self.x.shape)
        self.sizes = {"start": span.start, "stop": span.stop, "channels": self.x.shape.channels}

    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        self.add_call("tokens:pool", {"x": tokens}, {"y": out}, **self.sizes)

    def backward_tokens(self, dy: Tokens, dx: Tokens | None) -> None:
        if dx:
            self.add_call("tokens:pool_back", {"dy": dy}, {"dx": dx}, **self.sizes)


class TokenGrid(TokenLowering[layers.TokenGrid]):
    def prepare(self) -> None:
        super().prepare()
        self.count -= self.layer.start

    def _patches(self, tokens: Tokens) -> Tokens:
        return Tokens(tokens.buffer, tokens.channels, tokens.pitch, self.layer.start * tokens.pitch)

    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        self.apply("copy", self._patches(tokens), out=out)

    def backward_tokens(self, dy: Tokens, dx: Tokens | None) -> None:
        if dx:
            self.apply("zero", dy, out=dx, tokens=self.layer.start)
            self.apply("copy", dy, out=self._patches(dx))


class UnitLength(TokenLowering[layers.UnitLength]):
    def forward_tokens(self, tokens: Tokens, out: Tokens) -> None:
        self.apply("unit_length", tokens, out=out, eps=layers.MIN_LENGTH)

    def backward_tokens(self, dy: Tokens, dx: Tokens | None) -> None:
        if dx:
            self.apply("unit_length_back", dy, self.tokens, dx, eps=layers.MIN_LENGTH)


IMPLEMENTATIONS = {
    "token_embedding": TokenEmbedding,
    "position_embedding": PositionEmbedding,
    "token_pool": TokenPool,
    "token_grid": TokenGrid,
    "unit_length": UnitLength,
}
