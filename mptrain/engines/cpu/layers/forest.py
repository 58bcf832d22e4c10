"""Decision trees."""

from mptrain.engines.cpu.buffers import Buffer, BufferOffset
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.stages import Shard
from mptrain.kernels.tree_contract import FOREST_BLOCK
from mptrain.net.layers import forest
from mptrain.net.layers.ensemble import FOLD_LIMIT


class Forest(Lowering[forest.Forest]):
    def prepare(self) -> None:
        rows = self.x.shape.channels + 2 ** (self.layer.depth - 1)
        self.scratch = Buffer(rows * FOREST_BLOCK, private=True)

    def forward(self) -> None:
        self.each_sample(self._walk, self.y.size)

    def backward(self) -> None:
        for index in range(len(self.inputs)):
            if grad_input := self.grad_input(index):
                self.map("zero", grad_input.activation)

    def _walk(self, shard: Shard) -> None:
        folds = self.inputs[1] if len(self.inputs) > 1 else None
        shard.call(
            "forest:forward",
            x=shard.read(self.x),
            x_at=shard.each(self.x, self.x.pixels()),
            y=shard.write(self.y),
            y_at=shard.each(self.y, self.y.pixels()),
            folds=shard.read(folds) if folds else None,
            folds_at=shard.each(folds, folds.pixels()) if folds else None,
            fold_limit=FOLD_LIMIT,
            **{part: shard.read(tensor) for part, tensor in self.own.items()},
            pitch=self.own["leaves"].table.pitch,
            members=self.layer.members,
            units=self.layer.units,
            trees=self.layer.trees,
            depth=self.layer.depth,
            channels=self.x.shape.channels,
            samples=shard.count,
            scratch=BufferOffset(self.scratch),
        )


IMPLEMENTATIONS = {"forest": Forest}
