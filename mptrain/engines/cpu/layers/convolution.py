"""Layers with square filters: convolutions, deconvolutions and local ones."""

import itertools
from typing import Generic, TypeVar

import numpy as np

from mptrain.engines.cpu.buffers import Plane, grid
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.products import ZERO, Cells, Learning, Outlet, Windows, down, groups_for
from mptrain.engines.cpu.sparse import SparseLearning, Strands, scatter, worth_listing
from mptrain.engines.cpu.stages import Mode
from mptrain.engines.cpu.upward import MergedUpward, Sheet, Upward
from mptrain.net.layers.base import Shape
from mptrain.net.layers.weighted import Conv, Deconv, Filtered, Local, weight_name

Kind = TypeVar("Kind", bound=Filtered)


class Filters(Lowering[Kind], Generic[Kind]):
    """Pixel i of the small image meets row `i·stride − padding + tap` of the big one."""

    groups = 1

    def weights(self, index: int) -> Parameter:
        return self.own[weight_name(index)]

    def widen_big(self, big: Plane, small: Shape) -> None:
        size, stride, pad = self.layer.size, self.layer.stride, self.layer.padding
        far = max((small[axis] - 1) * stride - pad + size - big.shape[axis] for axis in (0, 1))
        big.widen(max(pad, far))

    def widen_small(self, small: Plane, big: Shape) -> None:
        size, stride, pad = self.layer.size, self.layer.stride, self.layer.padding
        far = max((big[axis] - 1 + pad) // stride + 1 - small.shape[axis] for axis in (0, 1))
        small.widen(max(-(-size // stride) - 1 - pad // stride, far))

    def windows(self, big: Plane, small: Shape) -> Windows:
        layer, channels = self.layer, big.shape.channels
        ys, xs = (np.arange(side) * layer.stride - layer.padding for side in small[:2])
        taps, each = np.arange(layer.size), channels // self.groups
        taps = grid(taps * big.pitch, taps * channels, range(each))
        return Windows(np.arange(self.groups) * each, big.lattice(ys, xs), taps)

    def cells(self, small: Plane) -> Cells:
        return Cells(np.arange(self.groups) * small.shape.channels // self.groups, small.pixels())

    def sheets(self, weights: Parameter, small: Plane, big: Shape) -> list[Sheet]:
        size, stride, pad = self.layer.size, self.layer.stride, self.layer.padding
        matrix, sheets = weights.matrix, []
        firsts = (range(min(stride, side)) for side in big[:2])
        for group, y, x in itertools.product(range(self.groups), *firsts):
            ys, xs = np.arange(y, big.height, stride), np.arange(x, big.width, stride)
            tap_ys, tap_xs = (np.arange((first + pad) % stride, size, stride) for first in (y, x))
            backs = (tap_ys // stride * small.pitch, tap_xs // stride * small.shape.channels)
            rows = grid(tap_ys * size, tap_xs) * matrix.channels
            corners = small.lattice((ys + pad) // stride, (xs + pad) // stride)
            reaches, stacks = group * matrix.units - grid(*backs), np.full_like(rows, group)
            sheets.append(Sheet(ys, xs, group * matrix.channels, corners, reaches, stacks, rows))
        return sheets

    def work(self, weights: Parameter, small: Plane) -> int:
        return weights.size * len(self.cells(small).pixels) * self.net.batch

    def go_down(self, weights: Parameter, big: Plane, out: Outlet, split: bool = False) -> None:
        self.stage(
            Mode.SPLIT if split else Mode.SAMPLES,
            *(down, weights, big, self.windows(big, out.plane.shape), out, self.cells),
            work=self.work(weights, out.plane),
            size=out.plane.size,
            divisible=True,
        )

    def go_up(self, weights: Parameter, small: Plane, out: Outlet, split: bool = False) -> None:
        layer, work = self.layer, self.work(weights, small)
        if weights.matrix.stack == 1 and not split and MergedUpward.suits(out, layer.stride):
            merged = MergedUpward(weights, small, out, layer.size, layer.stride, layer.padding)
            merged.add_stages(self.net, self.label, work)
        else:
            upward = Upward(weights, small, out, self.sheets(weights, small, out.plane.shape))
            upward.add_stages(self.net, self.label, not split, work)

    def learn(
        self, weights: Parameter, big: Plane, small: Plane, strands: Strands | None = None
    ) -> None:
        if weights.tensor.lr_scale:
            windows, cells = self.windows(big, small.shape), self.cells(small)
            groups = groups_for(self.net.batch, len(cells.pixels), weights.size)
            if strands:
                SparseLearning(self.net, weights, big, windows, small, strands).add_stage(groups)
            else:
                Learning(self.net, weights, big, windows, small, cells).add_stage(groups)

    def learn_bias(self) -> None:
        bias, cells = self.own.get("bias"), Cells(ZERO, self.dy.pixels())
        if bias and bias.tensor.lr_scale:
            groups = groups_for(self.net.batch, len(cells.pixels), bias.size)
            Learning(self.net, bias, None, None, self.dy, cells).add_stage(groups)


class Convolution(Filters[Conv]):
    kinds = ("conv",)

    def prepare(self) -> None:
        self.groups = self.layer.groups
        self.density = self.net.density(self.name)
        for index, x in enumerate(self.inputs):
            self.widen_big(x, self.y.shape)
            if self.layer.inputs[index] in self.net.learning and not self._scatters(index):
                self.widen_small(self.dy, x.shape)

    def _strands(self, index: int) -> Strands | None:
        matrix = self.weights(index).matrix
        listed = self.density < 1 and worth_listing(self.net, matrix, self.dy)
        return Strands(matrix, self.layer.size) if listed else None

    def _scatters(self, index: int) -> Strands | None:
        strands = self._strands(index)
        return strands if strands and strands.pays_to_scatter(self.density) else None

    def forward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.go_down(self.weights(index), x, self.outlet(index))

    def backward(self) -> None:
        for index, x in enumerate(self.inputs):
            weights, strands = self.weights(index), self._strands(index)
            pays = strands and strands.pays_to_learn(self.density)
            self.learn(weights, x, self.dy, strands if pays else None)
            inlet, windows = self.inlet(index, gates=True), self.windows(x, self.y.shape)
            if inlet and (strands := self._scatters(index)):
                scatter(self.net, self.label, weights, self.dy, x, windows, inlet, strands)
            elif inlet:
                self.go_up(weights, self.dy, Outlet(inlet.plane, gate=inlet.gate))
        self.learn_bias()


class Deconvolution(Filters[Deconv]):
    kinds = ("deconv",)

    def prepare(self) -> None:
        for x in self.inputs:
            self.widen_small(x, self.y.shape)
            self.widen_big(self.dy, x.shape)

    def forward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.go_up(self.weights(index), x, self.outlet(index))

    def backward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.learn(self.weights(index), self.dy, x)
            if inlet := self.inlet(index, gates=True):
                self.go_down(self.weights(index), self.dy, Outlet(inlet.plane, gate=inlet.gate))
        self.learn_bias()


class LocalFilters(Filters[Local]):
    """A stack of matrices with one window each. Workers keep positions, and so weights."""

    kinds = ("local",)

    def prepare(self) -> None:
        for x in self.inputs:
            self.widen_big(x, self.y.shape)

    def windows(self, big: Plane, small: Shape) -> Windows:
        shared = super().windows(big, small)
        return Windows(shared.corners, ZERO, shared.taps)

    def cells(self, small: Plane) -> Cells:
        return Cells(small.pixels(), ZERO)

    def sheets(self, weights: Parameter, small: Plane, big: Shape) -> list[Sheet]:
        layer, sheets = self.layer, []
        for pixel in np.ndindex(big[:2]):
            taps = [
                pixel[axis] + layer.padding - np.arange(small.shape[axis]) * layer.stride
                for axis in (0, 1)
            ]
            ys, xs = (np.flatnonzero((tap >= 0) & (tap < layer.size)) for tap in taps)
            rows = grid(taps[0][ys] * layer.size, taps[1][xs]) * big.channels
            y, x = np.array(pixel)[:, None]
            stacks = grid(ys * small.shape.width, xs)
            sheets.append(Sheet(y, x, 0, ZERO, small.lattice(ys, xs), stacks, rows))
        return sheets

    def forward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.go_down(self.weights(index), x, self.outlet(index), split=True)

    def backward(self) -> None:
        for index, x in enumerate(self.inputs):
            self.learn(self.weights(index), x, self.dy)
            if inlet := self.inlet(index, gates=True):
                out = Outlet(inlet.plane, gate=inlet.gate)
                self.go_up(self.weights(index), self.dy, out, split=True)
        self.learn_bias()
