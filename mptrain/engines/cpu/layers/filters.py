"""What all layers with filters share, and deconvolutions and local layers."""

import functools
import itertools
from typing import Generic, TypeVar

import numpy as np

from mptrain.engines.cpu.buffers import Buffer, PaddedActivation, grid
from mptrain.engines.cpu.gemm.backward_data import BackwardData, StridePhase
from mptrain.engines.cpu.gemm.backward_weights import BackwardWeights, groups_for
from mptrain.engines.cpu.gemm.common import ZERO, Epilogue, InputOffsets, OutputOffsets
from mptrain.engines.cpu.gemm.forward import gemm_forward
from mptrain.engines.cpu.gemm.sparse import (
    PackedWindow,
    SparseBackwardWeights,
)
from mptrain.engines.cpu.gemm.subpixel import SubpixelBackwardData
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.stages import Mode
from mptrain.net.layers.base import Shape
from mptrain.net.layers.weighted import ConvBase, Deconv, Local, weight_name
from mptrain.runtime.integers import ceil_div

Kind = TypeVar("Kind", bound=ConvBase)
# Weights that fit the second-level cache beside the other layers'.
CACHED_WEIGHTS = 2**16


class ConvLowering(Lowering[Kind], Generic[Kind]):
    """A layer with filters. Destination row i meets source row `i·stride − padding + tap`."""

    groups = 1

    def weights(self, index: int) -> Parameter:
        return self.own[weight_name(index)]

    def pad_src(self, src: PaddedActivation, dst: Shape) -> None:
        borders = []
        for axis, (size, stride, pad, _) in enumerate(self.layer.axes):
            far = (dst[axis] - 1) * stride - pad + size - src.shape[axis]
            borders.append(max(pad, far))
        src.ensure_border(*borders)

    def pad_dst(self, dst: PaddedActivation, src: Shape) -> None:
        borders = []
        for axis, (size, stride, pad, _) in enumerate(self.layer.axes):
            far = (src[axis] - 1 + pad) // stride + 1 - dst.shape[axis]
            borders.append(max(ceil_div(size, stride) - 1 - pad // stride, far))
        dst.ensure_border(*borders)

    def windows(self, src: PaddedActivation, dst: Shape) -> InputOffsets:
        down, across = self.layer.axes
        channels = src.shape.channels
        ys = np.arange(dst.height) * down.stride - down.pad
        xs = np.arange(dst.width) * across.stride - across.pad
        each = channels // self.groups
        taps = grid(
            np.arange(down.size) * src.pitch, np.arange(across.size) * channels, range(each)
        )
        return InputOffsets(np.arange(self.groups) * each, src.pixel_offsets(ys, xs), taps)

    def output_offsets(self, dst: PaddedActivation) -> OutputOffsets:
        return OutputOffsets(
            np.arange(self.groups) * dst.shape.channels // self.groups, dst.pixels()
        )

    def stride_phases(
        self, weights: Parameter, dst: PaddedActivation, src: Shape
    ) -> list[StridePhase]:
        down, across = self.layer.axes
        matrix = weights.matrix
        stride_phases = []
        first_ys = range(min(down.stride, src.height))
        first_xs = range(min(across.stride, src.width))
        for group, y, x in itertools.product(range(self.groups), first_ys, first_xs):
            ys = np.arange(y, src.height, down.stride)
            xs = np.arange(x, src.width, across.stride)
            tap_ys = np.arange((y + down.pad) % down.stride, down.size, down.stride)
            tap_xs = np.arange((x + across.pad) % across.stride, across.size, across.stride)
            tap_offsets = (
                tap_ys // down.stride * dst.pitch,
                tap_xs // across.stride * dst.shape.channels,
            )
            rows = grid(tap_ys * across.size, tap_xs) * matrix.channels
            corners = dst.pixel_offsets(
                (ys + down.pad) // down.stride, (xs + across.pad) // across.stride
            )
            reaches = group * matrix.units - grid(*tap_offsets)
            stacks = np.full_like(rows, group)
            stride_phases.append(
                StridePhase(ys, xs, group * matrix.channels, corners, reaches, stacks, rows)
            )
        return stride_phases

    def work(self, weights: Parameter, dst: PaddedActivation) -> int:
        return weights.size * len(self.output_offsets(dst).pixels) * self.context.batch

    def bfloat16(self, weights: Parameter, dst: PaddedActivation) -> Buffer | None:
        return self.context.bfloat16(weights.matrix, len(self.output_offsets(dst).pixels))

    def add_forward(
        self, weights: Parameter, src: PaddedActivation, out: Epilogue, split: bool = False
    ) -> None:
        # Weights that stand still stay in every cache, so only the images' edges need cross cores.
        by_rows = not self.context.grad_mode and weights.size <= CACHED_WEIGHTS
        self.stage(
            Mode.TENSOR_PARALLEL if split else Mode.DATA_PARALLEL,
            functools.partial(gemm_forward, by_rows=by_rows),
            weights,
            src,
            self.windows(src, out.activation.shape),
            out._replace(bfloat16=self.bfloat16(weights, out.activation)),
            self.output_offsets,
            work=self.work(weights, out.activation),
            size=out.activation.size,
            divisible=True,
        )

    def add_backward_data(
        self, weights: Parameter, dst: PaddedActivation, out: Epilogue, split: bool = False
    ) -> None:
        work = self.work(weights, dst)
        one_matrix = weights.matrix.stack == 1 and not split
        down, across = self.layer.axes
        if one_matrix and down == across and SubpixelBackwardData.suits(out, down.stride):
            subpixel = SubpixelBackwardData(weights, dst, out, down.size, down.stride, down.pad)
            subpixel.add_stages(self.context, self.label, work)
        else:
            phases = self.stride_phases(weights, dst, out.activation.shape)
            out = out._replace(bfloat16=self.bfloat16(weights, dst))
            backward_data = BackwardData(weights, dst, out, phases)
            backward_data.add_stages(self.context, self.label, not split, work)

    def add_backward_weights(
        self,
        weights: Parameter,
        src: PaddedActivation,
        dst: PaddedActivation,
        window: PackedWindow | None = None,
    ) -> None:
        if not weights.tensor.lr_scale:
            return
        windows = self.windows(src, dst.shape)
        offsets = self.output_offsets(dst)
        gradient: BackwardWeights
        if window:
            gradient = SparseBackwardWeights(self.context, weights, src, windows, dst, window)
        else:
            gradient = BackwardWeights(self.context, weights, src, windows, dst, offsets)
        gradient.add_stage(groups_for(self.context.batch, len(offsets.pixels), weights.size))

    def add_backward_bias(self) -> None:
        bias = self.own.get("bias")
        if bias and bias.tensor.lr_scale:
            offsets = OutputOffsets(ZERO, self.dy.pixels())
            gradient = BackwardWeights(self.context, bias, None, None, self.dy, offsets)
            gradient.add_stage(groups_for(self.context.batch, len(offsets.pixels), bias.size))


class Deconvolution(ConvLowering[Deconv]):
    def prepare(self) -> None:
        for x in self.inputs:
            self.pad_dst(x, self.y.shape)
            self.pad_src(self.dy, x.shape)

    def forward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.add_backward_data(self.weights(index), x, self.epilogue(index))

    def backward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.add_backward_weights(self.weights(index), self.dy, x)
            if grad_input := self.grad_input(index, applies_mask=True):
                self.add_forward(self.weights(index), self.dy, grad_input.epilogue)
        self.add_backward_bias()


class LocallyConnected(ConvLowering[Local]):
    """A stack of matrices with one window each. Workers keep positions, and so weights."""

    def prepare(self) -> None:
        for x in self.inputs:
            self.pad_src(x, self.y.shape)

    def windows(self, src: PaddedActivation, dst: Shape) -> InputOffsets:
        shared = super().windows(src, dst)
        return InputOffsets(shared.corners, ZERO, shared.taps)

    def output_offsets(self, dst: PaddedActivation) -> OutputOffsets:
        return OutputOffsets(dst.pixels(), ZERO)

    def stride_phases(
        self, weights: Parameter, dst: PaddedActivation, src: Shape
    ) -> list[StridePhase]:
        layer = self.layer
        stride_phases = []
        for pixel in np.ndindex(src[:2]):
            taps = [
                pixel[axis] + window.pad - np.arange(dst.shape[axis]) * window.stride
                for axis, window in enumerate(layer.axes)
            ]
            ys, xs = (
                np.flatnonzero((tap >= 0) & (tap < size))
                for tap, size in zip(taps, layer.sizes, strict=True)
            )
            rows = grid(taps[0][ys] * layer.sizes[1], taps[1][xs]) * src.channels
            y, x = np.array(pixel)[:, None]
            stacks = grid(ys * dst.shape.width, xs)
            stride_phases.append(
                StridePhase(y, x, 0, ZERO, dst.pixel_offsets(ys, xs), stacks, rows)
            )
        return stride_phases

    def forward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.add_forward(self.weights(index), x, self.epilogue(index), split=True)

    def backward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.add_backward_weights(self.weights(index), x, self.dy)
            if grad_input := self.grad_input(index, applies_mask=True):
                out = grad_input.epilogue
                self.add_backward_data(self.weights(index), self.dy, out, split=True)
        self.add_backward_bias()


IMPLEMENTATIONS = {"deconv": Deconvolution, "local": LocallyConnected}
