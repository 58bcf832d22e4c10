"""Costs: each sample's loss on the way forward, and the first gradients on the way back."""

import functools
from typing import Any

import numpy as np

from mptrain.engines.cpu.buffers import Plane
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.program import STEP
from mptrain.engines.cpu.stages import Task
from mptrain.net.layers import KINDS, costs


class Cost(Lowering[costs.Cost]):
    kinds = tuple(name for name, kind in KINDS.items() if issubclass(kind, costs.Cost))

    def _arguments(self, task: Task, out: Plane | None = None) -> dict[str, Any]:
        layer, planes = self.layer, dict(zip(("y", "t", "out"), [*self.inputs, out], strict=True))
        margin = layer.border if isinstance(layer, costs.SquaredError) else 0
        by_row = bool(margin) or any(plane and plane.border for plane in planes.values())
        arguments: dict[str, Any] = {"first": task.first, "samples": task.count, "step": STEP}
        for name, plane in planes.items():
            if plane:
                offsets, length = plane.runs(by_row, margin)
                arguments[name] = task.write(plane) if name == "out" else task.read(plane)
                arguments[f"{name}_at"] = task.each(plane, offsets)
        if isinstance(layer, costs.CrossEntropy):
            weights = np.array(layer.class_weights or [1] * length, np.float32)
            arguments |= {"classes": length, "weights": weights, "smoothing": layer.smoothing}
        else:
            arguments |= {"runs": len(offsets), "length": length}
        return arguments | {"coefficient": layer.coefficient}

    def forward(self) -> None:
        self.each_sample(self._loss, pure=False)

    def _loss(self, task: Task) -> None:
        net, layer = self.net, self.layer
        ranking = {"top_k": layer.top_k} if isinstance(layer, costs.CrossEntropy) else {}
        # Ranks stop together, once they have all seen the scores.
        stops = net.manner and not net.manner.ranks
        task.call(
            f"costs:{layer.kind}",
            **self._arguments(task),
            **ranking,
            losses=task.write(net.losses),
            errors=net.program.errors if layer is net.graph.main_cost else None,
            control=net.program.control if stops else None,
        )

    def backward(self) -> None:
        for index in (0, 1):
            if inlet := self.inlet(index):
                emit = functools.partial(self._gradient, inlet.plane, index)
                self.each_sample(emit, inlet.plane.size)

    def _gradient(self, out: Plane, index: int, task: Task) -> None:
        skips = self.net.manner and self.net.manner.recipe.skip_below is not None
        task.call(
            f"costs:{self.layer.kind}_back",
            **self._arguments(task, out),
            of_target=index,
            losses=task.read(self.net.losses) if skips else None,
        )
