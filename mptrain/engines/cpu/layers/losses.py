"""Losses: each sample's loss on the way forward, and the first gradients on the way back."""

import functools
from typing import Any

import numpy as np

from mptrain.engines.cpu.buffers import PaddedActivation
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.program import STEP
from mptrain.engines.cpu.stages import Task
from mptrain.net.layers import KINDS, losses


class Loss(Lowering[losses.Loss]):
    kinds = tuple(name for name, kind in KINDS.items() if issubclass(kind, losses.Loss))

    def _arguments(self, task: Task, out: PaddedActivation | None = None) -> dict[str, Any]:
        layer, activations = (
            self.layer,
            dict(zip(("y", "t", "out"), [*self.inputs, out], strict=True)),
        )
        margin = layer.border if isinstance(layer, losses.SquaredError) else 0
        by_row = bool(margin) or any(
            activation and activation.border for activation in activations.values()
        )
        arguments: dict[str, Any] = {"first": task.first, "samples": task.count, "step": STEP}
        for name, activation in activations.items():
            if activation:
                offsets, length = activation.runs(by_row, margin)
                arguments[name] = task.write(activation) if name == "out" else task.read(activation)
                arguments[f"{name}_at"] = task.each(activation, offsets)
        if isinstance(layer, losses.CrossEntropy):
            weights = np.array(layer.class_weights or [1] * length, np.float32)
            arguments |= {"classes": length, "weights": weights, "smoothing": layer.smoothing}
        else:
            arguments |= {"runs": len(offsets), "length": length}
        return arguments | {"coefficient": layer.coefficient}

    def forward(self) -> None:
        self.each_sample(self._loss, pure=False)

    def _loss(self, task: Task) -> None:
        context, layer = self.context, self.layer
        ranking = {"top_k": layer.top_k} if isinstance(layer, losses.CrossEntropy) else {}
        # Ranks stop together, once they have all seen the scores.
        stops = context.grad_mode and not context.grad_mode.ranks
        task.call(
            f"losses:{layer.kind}",
            **self._arguments(task),
            **ranking,
            losses=task.write(context.losses),
            errors=context.program.errors if layer is context.graph.main_loss else None,
            control=context.program.control if stops else None,
        )

    def backward(self) -> None:
        for index in (0, 1):
            if grad_input := self.grad_input(index):
                emit = functools.partial(self._gradient, grad_input.activation, index)
                self.each_sample(emit, grad_input.activation.size)

    def _gradient(self, out: PaddedActivation, index: int, task: Task) -> None:
        skips = self.context.grad_mode and self.context.grad_mode.config.skip_below is not None
        task.call(
            f"losses:{self.layer.kind}_back",
            **self._arguments(task, out),
            of_target=index,
            losses=task.read(self.context.losses) if skips else None,
        )
