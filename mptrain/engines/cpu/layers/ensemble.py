"""An ensemble's layers. Members that train together are split by weights, and others by samples."""

import functools

import numpy as np

from mptrain.engines.cpu.buffers import PaddedActivation
from mptrain.engines.cpu.gemm.backward_data import BackwardData, StridePhase
from mptrain.engines.cpu.gemm.backward_weights import BackwardWeights
from mptrain.engines.cpu.gemm.common import ZERO, InputOffsets, OutputOffsets
from mptrain.engines.cpu.gemm.forward import gemm_forward
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.layers.dense import NARROW_TRAINING
from mptrain.engines.cpu.stages import Mode, Shard
from mptrain.net.layers import ensemble
from mptrain.net.layers.weighted import weight_name

# The fewest samples at a time that repay reading a member's weights.
LEAST_SAMPLES = 48


def _outputs(y: PaddedActivation) -> OutputOffsets:
    return OutputOffsets(y.pixels(), ZERO)


class MemberDense(Lowering[ensemble.MemberDense]):
    """A stack of matrices, one for each member."""

    def prepare(self) -> None:
        weights = self.y.shape.channels * sum(x.shape.channels for x in self.inputs)
        is_alone = self.y.shape.width == 1 and weights <= NARROW_TRAINING
        self.by_samples = is_alone or not self.context.grad_mode

    def _windows(self, x: PaddedActivation) -> InputOffsets:
        starts = np.broadcast_to(x.pixels(), self.y.shape.width)
        return InputOffsets(starts, ZERO, np.arange(x.shape.channels))

    def _phases(self, x: PaddedActivation) -> list[StridePhase]:
        """A phase for each pixel of the input, whose taps are the members that read it."""
        readers = np.arange(self.y.shape.width).reshape(x.shape.width, -1)
        starts = self.dy.pixels()
        return [
            StridePhase(
                ys=ZERO,
                xs=ZERO + pixel,
                channel=0,
                corners=ZERO,
                reaches=starts[own],
                stacks=own,
                rows=np.zeros_like(own),
            )
            for pixel, own in enumerate(readers)
        ]

    def forward(self) -> None:
        for index, x in enumerate(self.inputs):
            weights = self.own[weight_name(index)]
            operands = weights, x, self._windows(x), self.epilogue(index), _outputs
            work = weights.size * self.context.batch
            self.stage(
                Mode.DATA_PARALLEL if self.by_samples else Mode.TENSOR_PARALLEL,
                gemm_forward,
                *operands,
                work=work,
                size=self.y.size,
                least_samples=LEAST_SAMPLES,
                divisible=True,
            )

    def backward(self) -> None:
        context = self.context
        for index, x in enumerate(self.inputs):
            weights = self.own[weight_name(index)]
            if grad_input := self.grad_input(index, applies_mask=True):
                data = BackwardData(weights, self.dy, grad_input.epilogue, self._phases(x))
                work = weights.size * context.batch
                data.add_stages(context, self.label, self.by_samples, work)
            if weights.tensor.lr_scale:
                windows = self._windows(x)
                BackwardWeights(
                    context, weights, x, windows, self.dy, _outputs(self.dy)
                ).add_stage()
        bias = self.own.get("bias")
        if bias and bias.tensor.lr_scale:
            whole_sample = OutputOffsets(ZERO, ZERO)
            BackwardWeights(context, bias, None, None, self.dy, whole_sample).add_stage()


class MemberMixing(Lowering[ensemble.MemberMixing]):
    def forward(self) -> None:
        matrices = self.layer.mixing(self.x.shape.width)
        self.each_sample(functools.partial(self._mix, matrices, self.x, self.y), self.y.size)

    def backward(self) -> None:
        if grad_input := self.grad_input():
            matrices = self.layer.mixing(self.x.shape.width).swapaxes(1, 2)
            dx = grad_input.activation
            self.each_sample(functools.partial(self._mix, matrices, self.dy, dx), dx.size)
        if len(self.inputs) > 1 and (of_folds := self.grad_input(1)):
            self.map("zero", of_folds.activation)

    def _mix(
        self, matrices: np.ndarray, x: PaddedActivation, y: PaddedActivation, shard: Shard
    ) -> None:
        folds = self.inputs[1] if len(self.inputs) > 1 else None
        shard.call(
            "ensemble:mix",
            x=shard.read(x),
            x_at=shard.each(x, x.pixels()[:1]),
            y=shard.write(y),
            y_at=shard.each(y, y.pixels()[:1]),
            folds=shard.read(folds) if folds else None,
            folds_at=shard.each(folds, folds.pixels()) if folds else None,
            fold_count=len(matrices) - 1,
            fold_limit=ensemble.FOLD_LIMIT,
            matrices=matrices.ravel(),
            inputs=x.shape.width,
            outputs=y.shape.width,
            channels=y.shape.channels,
            samples=shard.count,
        )


IMPLEMENTATIONS = {"member_dense": MemberDense, "ensemble": MemberMixing, "in_fold": MemberMixing}
