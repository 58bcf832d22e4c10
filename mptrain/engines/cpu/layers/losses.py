"""Loss layers: each sample's loss on the way forward, and the first gradients on the way back."""

from typing import Any, Generic, TypeVar

import numpy as np

from mptrain.engines.cpu.buffers import PaddedActivation, Runs
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.stages import STEP, Shard
from mptrain.net.layers import losses

Kind = TypeVar("Kind", bound=losses.Loss)
RegressionKind = TypeVar("RegressionKind", bound=losses.RegressionLoss)


class LossLowering(Lowering[Kind], Generic[Kind]):
    """A loss whose kernels in `kernels/losses.py` are named FORMULA and FORMULA_back."""

    @property
    def formula(self) -> str:
        return self.layer.kind

    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        """The arguments of both kernels, besides those that all losses have."""
        raise NotImplementedError

    def error_arguments(self) -> dict[str, Any]:
        """The arguments that only the forward kernel takes."""
        return {}

    def prepare(self) -> None:
        self.scored = self.layer.scored(training=bool(self.context.grad_mode))
        self.members = self.inputs[self.scored].shape.width if self.scored else 1

    def _arguments(
        self, shard: Shard, member: int, out: PaddedActivation | None = None
    ) -> dict[str, Any]:
        operands = {"y": self.inputs[self.scored], "t": self.inputs[1]}
        if out:
            operands["out"] = out
        margin = self.layer.ignored_border
        by_row = margin > 0 or any(operand.border for operand in operands.values())
        arguments = self.own_arguments(self.inputs[1].runs(by_row, margin))
        for name, operand in operands.items():
            offsets = operand.runs(by_row, margin).offsets
            if operand.shape != self.inputs[1].shape:
                offsets = offsets + member * operand.shape.channels
            arguments[name] = shard.write(operand) if name == "out" else shard.read(operand)
            arguments[f"{name}_at"] = shard.each(operand, offsets)
        return arguments | {
            "coefficient": self.layer.coefficient / self.members,
            "first": shard.first,
            "samples": shard.count,
            "step": STEP,
        }

    def forward(self) -> None:
        self.each_sample(self._loss, pure=False)

    def _loss(self, shard: Shard) -> None:
        context = self.context
        # Ranks stop together, once they have all seen the scores.
        stops = context.grad_mode and not context.grad_mode.ranks
        for member in range(self.members):
            starts_sum = member == 0 and self.layer is context.graph.main_loss
            shard.call(
                f"losses:{self.formula}",
                **self._arguments(shard, member),
                **self.error_arguments(),
                losses=shard.write(context.losses),
                errors=context.program.errors if starts_sum else None,
                control=context.program.control if stops else None,
            )

    def backward(self) -> None:
        if grad_input := self.grad_input(self.scored):
            for member in range(self.members):
                self._add_gradient(grad_input.activation, member, of_target=False)
        if self.scored and (unscored := self.grad_input(0)):
            self.map("zero", unscored.activation)
        if grad_input := self.grad_input(1):
            total = grad_input.activation
            self._add_gradient(total, 0, of_target=True)
            for member in range(1, self.members):
                part = PaddedActivation(total.shape)
                self._add_gradient(part, member, of_target=True)
                self.map("combine", total, total, part, numbers=(1, 1))

    def _add_gradient(self, out: PaddedActivation, member: int, of_target: bool) -> None:
        grad_mode = self.context.grad_mode
        skips = grad_mode and grad_mode.config.skip_below is not None

        def emit(shard: Shard) -> None:
            shard.call(
                f"losses:{self.formula}_back",
                **self._arguments(shard, member, out),
                of_target=of_target,
                losses=shard.read(self.context.losses) if skips else None,
            )

        self.each_sample(emit, out.size // self.members)


class CrossEntropy(LossLowering[losses.CrossEntropy]):
    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        weights = np.array(self.layer.class_weights or [1] * runs.length, np.float32)
        return {"classes": runs.length, "weights": weights, "smoothing": self.layer.smoothing}

    def error_arguments(self) -> dict[str, Any]:
        return {"top_k": self.layer.top_k}


class MeanLoss(LossLowering[Kind], Generic[Kind]):
    """The mean of a formula of each value and its target."""

    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        return {"runs": len(runs.offsets), "length": runs.length, "weights": None, "level": 0.0}


class RegressionLoss(MeanLoss[RegressionKind], Generic[RegressionKind]):
    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        arguments = super().own_arguments(runs)
        if self.layer.channel_weights:
            arguments["weights"] = np.array(self.layer.channel_weights, np.float32)
        return arguments


class SquaredError(RegressionLoss[losses.SquaredError]):
    @property
    def formula(self) -> str:
        is_relative = self.context.grad_mode and self.layer.relative
        return "relative_error" if is_relative else self.layer.kind

    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        return super().own_arguments(runs) | {"level": self.layer.relative}


class AbsoluteError(RegressionLoss[losses.AbsoluteError]):
    @property
    def formula(self) -> str:
        return "absolute_with_gaps" if self.layer.gaps else self.layer.kind


class Quantile(RegressionLoss[losses.Quantile]):
    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        return super().own_arguments(runs) | {"level": self.layer.level}


IMPLEMENTATIONS = {
    "cross_entropy": CrossEntropy,
    "binary_cross_entropy": MeanLoss,
    "squared_error": SquaredError,
    "absolute_error": AbsoluteError,
    "quantile": Quantile,
    "poisson": RegressionLoss,
}
