"""Batch normalisation. Workers sum their samples, and then add up those sums for their channels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mptrain.engines.cpu.buffers import LINE, Buffer, BufferOffset, PaddedActivation
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.stages import STEP, Mode, Shard, Stage
from mptrain.engines.cpu.updates import PASS_WORK
from mptrain.net.layers import normalize

COEFFICIENT_ROWS = 5

# Lists a shard's ops for some channels.
ChannelJob = Callable[[Shard, range], None]


def _activations(shard: Shard, writes: str = "", **activations: PaddedActivation) -> dict[str, Any]:
    arguments: dict[str, Any] = {"samples": shard.count}
    for name, activation in activations.items():
        arguments[name] = shard.write(activation) if name == writes else shard.read(activation)
        arguments[f"{name}_stride"] = activation.stride
        arguments[f"{name}_at"] = activation.pixels()
    return arguments


def _span(channels: range) -> dict[str, int]:
    return {"start": channels.start, "stop": channels.stop}


class BatchNorm(Lowering[normalize.BatchNorm]):
    def prepare(self) -> None:
        height, width, self.channels = self.y.shape
        self.sizes = {"pixels": height * width, "channels": self.channels}
        self.uses_batch_statistics = bool(self.context.grad_mode and self.layer.lr_scale)
        self.coefficients = Buffer(COEFFICIENT_ROWS * self.channels)
        self.sums = Buffer(2 * self.channels, None)
        self.totals = Buffer(2 * self.channels, 1, np.float64)

    def _by_channel(self, jobs: Sequence[ChannelJob], shard: Shard) -> None:
        for _, channels in shard.tiles(1, self.channels, LINE):
            for job in jobs:
                job(shard, channels)

    def _add_channel_stage(self, *jobs: ChannelJob) -> None:
        work = 2 * self.channels * self.context.batch * PASS_WORK
        self.stage(Mode.TENSOR_PARALLEL, self._by_channel, jobs, work=work)

    def _add_totals(self, total: ChannelJob, use: ChannelJob) -> None:
        """Add up the samples' sums, over all ranks, and use the totals."""
        if not (self.context.grad_mode and self.context.grad_mode.ranks):
            self._add_channel_stage(total, use)
            return
        self._add_channel_stage(total)
        self.context.stages.append(
            Stage("ranks", Mode.ALL_REDUCE, lambda shard: None, all_reduce=self.totals)
        )
        self._add_channel_stage(use)

    def _sums(self, place: BufferOffset) -> dict[str, Any]:
        return {"sums": place, "sums_stride": self.sums.stride}

    def forward(self) -> None:
        if self.x is self.y:
            return
        if self.uses_batch_statistics:
            self.each_sample(self._moments)
            self._add_totals(self._total_moments, self._compute_scale)
        else:
            emit = functools.partial(self._by_channel, [self._compute_scale])
            self.context.early.append(Stage(self.label, Mode.REPLICATED, emit))
        self.each_sample(self._normalize, self.y.size)

    def _moments(self, shard: Shard) -> None:
        sums = self._sums(shard.write(self.sums))
        shard.call("batchnorm:moments", **_activations(shard, x=self.x), **sums, **self.sizes)

    def _read_sums(self, shard: Shard, channels: range) -> dict[str, Any]:
        # A channel has two sums, so it counts as two columns.
        columns = range(2 * channels.start, 2 * channels.stop)
        return self._sums(shard.read(self.sums, columns=columns))

    def _total_moments(self, shard: Shard, channels: range) -> None:
        shard.call(
            "batchnorm:total_moments",
            **self._read_sums(shard, channels),
            totals=shard.write(self.totals),
            **self.sizes,
            **_span(channels),
            step=STEP,
        )

    def _compute_scale(self, shard: Shard, channels: range) -> None:
        grad_mode = self.context.grad_mode
        touch = shard.write if self.uses_batch_statistics else shard.read
        shard.call(
            "batchnorm:compute_scale",
            totals=shard.read(self.totals) if self.uses_batch_statistics else None,
            running_mean=touch(self.own["running_mean"]),
            running_var=touch(self.own["running_var"]),
            weight=shard.read(self.own["weight"]),
            coefficients=shard.write(self.coefficients),
            **self.sizes,
            **_span(channels),
            eps=self.layer.eps,
            average_rate=self.layer.average_rate if grad_mode and grad_mode.apply else 0.0,
            step=STEP,
        )

    def _normalize(self, shard: Shard) -> None:
        shard.call(
            "batchnorm:normalize",
            x=shard.read(self.x),
            x_at=shard.each(self.x, self.x.pixels()),
            y=shard.write(self.y),
            y_at=shard.each(self.y, self.y.pixels()),
            coefficients=shard.read(self.coefficients),
            bias=shard.read(self.own["bias"]),
            pixels=self.sizes["pixels"] * shard.count,
            channels=self.channels,
            relu=self.name in self.context.fused_relu,
        )

    def backward(self) -> None:
        parts = {
            name: self.context.updates.parts(self.own[name], 1)
            for name in ("weight", "bias")
            if self.own[name].tensor.lr_scale
        }
        if parts:
            self.each_sample(self._gradient_sums)
        grad_input = self.grad_input()
        total = functools.partial(self._total_gradients, parts)
        if grad_input and self.uses_batch_statistics:
            self._add_totals(total, self._compute_backward_scale)
        elif parts:
            self._add_channel_stage(total)
        if grad_input:
            self.each_sample(
                functools.partial(self._normalize_backward, grad_input.activation), self.y.size
            )

    def _gradient_sums(self, shard: Shard) -> None:
        activations = _activations(shard, x=self.x, dy=self.dy)
        sums = self._sums(shard.write(self.sums))
        coefficients = shard.read(self.coefficients)
        shard.call(
            "batchnorm:gradient_sums",
            **activations,
            coefficients=coefficients,
            **sums,
            **self.sizes,
        )

    def _total_gradients(
        self, parts: dict[str, tuple[Buffer, int]], shard: Shard, channels: range
    ) -> None:
        gradients = {name: shard.write_row(*part) for name, part in parts.items()}
        shard.call(
            "batchnorm:total_gradients",
            **self._read_sums(shard, channels),
            totals=shard.write(self.totals),
            bias_gradient=gradients.get("bias"),
            weight_gradient=gradients.get("weight"),
            channels=self.channels,
            **_span(channels),
            step=STEP,
        )

    def _compute_backward_scale(self, shard: Shard, channels: range) -> None:
        totals = shard.read(self.totals)
        coefficients = shard.write(self.coefficients)
        shard.call(
            "batchnorm:compute_backward_scale",
            totals=totals,
            coefficients=coefficients,
            **self.sizes,
            **_span(channels),
            step=STEP,
        )

    def _normalize_backward(self, dx: PaddedActivation, shard: Shard) -> None:
        shard.call(
            "batchnorm:normalize_backward",
            **_activations(shard, "dx", x=self.x, dy=self.dy, dx=dx),
            coefficients=shard.read(self.coefficients),
            first=shard.first,
            **self.sizes,
            step=STEP,
        )


IMPLEMENTATIONS = {"batchnorm": BatchNorm}
