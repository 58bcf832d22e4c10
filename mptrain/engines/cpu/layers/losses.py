"""Loss layers: each sample's loss on the way forward, and the first gradients on the way back."""

import functools
from typing import Any, Generic, TypeVar

import numpy as np

from mptrain.engines.cpu.buffers import PaddedActivation, Runs
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.stages import STEP, Task
from mptrain.net.layers import losses

Kind = TypeVar("Kind", bound=losses.Loss)


class LossLowering(Lowering[Kind], Generic[Kind]):
    """Its kernels in `kernels/losses.py` are named after its kind, with and without `_back`."""

    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        """What both kernels take besides the arguments that all losses have."""
        raise NotImplementedError

    def error_arguments(self) -> dict[str, Any]:
        """What only the forward kernel takes."""
        return {}

    def _arguments(self, task: Task, out: PaddedActivation | None = None) -> dict[str, Any]:
        prediction, target = self.inputs
        operands = {"y": prediction, "t": target}
        if out:
            operands["out"] = out
        margin = self.layer.ignored_border
        by_row = margin > 0 or any(operand.border for operand in operands.values())
        arguments = self.own_arguments(prediction.runs(by_row, margin))
        for name, operand in operands.items():
            arguments[name] = task.write(operand) if name == "out" else task.read(operand)
            arguments[f"{name}_at"] = task.each(operand, operand.runs(by_row, margin).offsets)
        return arguments | {
            "coefficient": self.layer.coefficient,
            "first": task.first,
            "samples": task.count,
            "step": STEP,
        }

    def forward(self) -> None:
        self.each_sample(self._loss, pure=False)

    def _loss(self, task: Task) -> None:
        context = self.context
        # Ranks stop together, once they have all seen the scores.
        stops = context.grad_mode and not context.grad_mode.ranks
        task.call(
            f"losses:{self.layer.kind}",
            **self._arguments(task),
            **self.error_arguments(),
            losses=task.write(context.losses),
            errors=context.program.errors if self.layer is context.graph.main_loss else None,
            control=context.program.control if stops else None,
        )

    def backward(self) -> None:
        for index in (0, 1):
            if grad_input := self.grad_input(index):
                emit = functools.partial(self._gradient, grad_input.activation, index)
                self.each_sample(emit, grad_input.activation.size)

    def _gradient(self, out: PaddedActivation, index: int, task: Task) -> None:
        grad_mode = self.context.grad_mode
        skips = grad_mode and grad_mode.config.skip_below is not None
        task.call(
            f"losses:{self.layer.kind}_back",
            **self._arguments(task, out),
            of_target=index,
            losses=task.read(self.context.losses) if skips else None,
        )


class CrossEntropy(LossLowering[losses.CrossEntropy]):
    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        weights = np.array(self.layer.class_weights or [1] * runs.length, np.float32)
        return {"classes": runs.length, "weights": weights, "smoothing": self.layer.smoothing}

    def error_arguments(self) -> dict[str, Any]:
        return {"top_k": self.layer.top_k}


class MeanLoss(LossLowering[losses.Loss]):
    """The mean of a formula of each value and its target."""

    def own_arguments(self, runs: Runs) -> dict[str, Any]:
        return {"runs": len(runs.offsets), "length": runs.length}


IMPLEMENTATIONS = {
    "cross_entropy": CrossEntropy,
    "binary_cross_entropy": MeanLoss,
    "squared_error": MeanLoss,
}
