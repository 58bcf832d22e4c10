"""Batch normalisation. Workers sum their samples, and worker 0 adds those sums up in order."""

import functools
from typing import Any

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, Place, Plane
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.program import STEP
from mptrain.engines.cpu.stages import Mode, Stage, Task
from mptrain.net.layers import normalize

LINE_ROWS = 5


def _planes(task: Task, writes: str = "", **planes: Plane) -> dict[str, Any]:
    arguments: dict[str, Any] = {"samples": task.count}
    for name, plane in planes.items():
        arguments[name] = task.write(plane) if name == writes else task.read(plane)
        arguments[f"{name}_stride"], arguments[f"{name}_at"] = plane.stride, plane.pixels()
    return arguments


class BatchNorm(Lowering[normalize.BatchNorm]):
    kinds = ("batchnorm",)

    def prepare(self) -> None:
        height, width, self.channels = self.y.shape
        self.sizes = {"pixels": height * width, "channels": self.channels}
        self.measures = bool(self.net.manner and self.layer.lr_scale)
        self.line = Buffer(LINE_ROWS * self.channels)
        self.sums = Buffer(2 * self.channels, None)
        self.totals = Buffer(2 * self.channels, 1, np.float64)

    def _sum_over_ranks(self) -> None:
        if self.net.manner and self.net.manner.ranks:
            self.net.stages.append(Stage("ranks", Mode.PAUSE, lambda task: None, pause=self.totals))

    def _sums(self, place: Place) -> dict[str, Any]:
        return {"sums": place, "sums_stride": self.sums.stride}

    def forward(self) -> None:
        if self.measures:
            self.each_sample(self._moments)
            self.stage(Mode.FIRST, self._total_moments)
            self._sum_over_ranks()
            self.stage(Mode.FIRST, self._fit)
        else:
            self.net.early.append(Stage(self.label, Mode.EVERY, self._fit))
        self.each_sample(self._apply, self.y.size)

    def _moments(self, task: Task) -> None:
        sums = self._sums(task.write(self.sums))
        task.call("batchnorm:moments", **_planes(task, x=self.x), **sums, **self.sizes)

    def _total_moments(self, task: Task) -> None:
        sums, totals = self._sums(task.read(self.sums)), task.write(self.totals)
        task.call("batchnorm:total_moments", **sums, totals=totals, **self.sizes, step=STEP)

    def _fit(self, task: Task) -> None:
        manner, touch = self.net.manner, task.write if self.measures else task.read
        task.call(
            "batchnorm:fit_line",
            totals=task.read(self.totals) if self.measures else None,
            running_mean=touch(self.own["running_mean"]),
            running_var=touch(self.own["running_var"]),
            weight=task.read(self.own["weight"]),
            line=task.write(self.line),
            **self.sizes,
            eps=self.layer.eps,
            average_rate=self.layer.average_rate if manner and manner.apply else 0.0,
            step=STEP,
        )

    def _apply(self, task: Task) -> None:
        task.call(
            "batchnorm:apply_line",
            x=task.read(self.x),
            x_at=task.each(self.x, self.x.pixels()),
            y=task.write(self.y),
            y_at=task.each(self.y, self.y.pixels()),
            line=task.read(self.line),
            bias=task.read(self.own["bias"]),
            pixels=self.sizes["pixels"] * task.count,
            channels=self.channels,
            relu=self.name in self.net.rectified,
        )

    def backward(self) -> None:
        parts = {
            name: Place(*self.net.updates.parts(self.own[name], 1))
            for name in ("weight", "bias")
            if self.own[name].tensor.lr_scale
        }
        if parts or self.measures:
            self.each_sample(self._gradient_sums)
            self.stage(Mode.FIRST, self._total_gradients, parts)
        if inlet := self.inlet():
            if self.measures:
                self._sum_over_ranks()
                self.stage(Mode.FIRST, self._fit_back)
            self.each_sample(functools.partial(self._apply_back, inlet.plane), self.y.size)

    def _gradient_sums(self, task: Task) -> None:
        planes, sums = _planes(task, x=self.x, dy=self.dy), self._sums(task.write(self.sums))
        line = task.read(self.line)
        task.call("batchnorm:gradient_sums", **planes, line=line, **sums, **self.sizes)

    def _total_gradients(self, parts: dict[str, Place], task: Task) -> None:
        for place in parts.values():
            task.write(place.buffer)
        task.call(
            "batchnorm:total_gradients",
            **self._sums(task.read(self.sums)),
            totals=task.write(self.totals),
            bias_gradient=parts.get("bias"),
            weight_gradient=parts.get("weight"),
            channels=self.channels,
            step=STEP,
        )

    def _fit_back(self, task: Task) -> None:
        totals, line = task.read(self.totals), task.write(self.line)
        task.call("batchnorm:fit_back_line", totals=totals, line=line, **self.sizes, step=STEP)

    def _apply_back(self, dx: Plane, task: Task) -> None:
        task.call(
            "batchnorm:apply_back_line",
            **_planes(task, "dx", x=self.x, dy=self.dy, dx=dx),
            line=task.read(self.line),
            first=task.first,
            **self.sizes,
            step=STEP,
        )
