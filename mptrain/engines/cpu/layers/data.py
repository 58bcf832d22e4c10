"""Data layers: workers decode, normalise and crop their own samples."""

from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.stages import STEP, Mode, Shard
from mptrain.net.layers.data import Data
from mptrain.net.rng import AUGMENT, stream_key

# Up to this many workers each decode a whole minibatch sooner than they could exchange parts.
MAX_REPEATING = 16


class Gather(Lowering[Data]):
    def forward(self) -> None:
        context = self.context
        readers = [
            name for name in context.values if self.name in context.graph.layers[name].inputs
        ]
        split = readers and context.tensor_parallel.issuperset(readers)
        if split and context.workers <= MAX_REPEATING:
            self.stage(Mode.REPLICATED, self._gather)
        else:
            self.each_sample(self._gather, self.y.size)

    def _gather(self, shard: Shard) -> None:
        context = self.context
        layer = self.layer
        y = self.y
        source = layer.source
        window = y.shape
        top, left, mirrored = context.spec.eval_crop.place(layer)
        varies = window != source or layer.shift or layer.flip
        if context.grad_mode:
            top = -layer.shift
            left = -layer.shift
            mirrored = layer.flip
        if not varies and not y.border:
            # One long row is quicker than many short ones.
            window = source._replace(height=1, width=source.height * source.width)
            source = window
        statistics = {
            name: shard.read(self.own[name]) if name in self.own else None
            for name in ("mean", "deviation")
        }
        shard.call(
            "samples:gather",
            **context.program.array(layer.array),
            source_height=source.height,
            source_width=source.width,
            channels=source.channels,
            **statistics,
            out=shard.write(y) + int(y.at(0, 0)),
            out_stride=y.stride,
            out_row=y.pitch,
            height=window.height,
            width=window.width,
            top=top,
            left=left,
            mirrored=mirrored,
            drawn=bool(context.grad_mode and varies),
            alternate=layer.alternate,
            key=stream_key(context.grad_mode.config.seed, AUGMENT) if context.grad_mode else 0,
            rows=context.program.rows,
            first=shard.first,
            samples=shard.count,
            step=STEP,
        )


IMPLEMENTATIONS = {"data": Gather}
