"""Convolutions, and the choice of a method for each of their passes."""

from collections.abc import Callable
from typing import cast

from mptrain.engines.cpu.bfloat16 import uses_amx
from mptrain.engines.cpu.buffers import Buffer, PaddedActivation
from mptrain.engines.cpu.context import GradInput
from mptrain.engines.cpu.derived import Derived
from mptrain.engines.cpu.gemm import winograd, winograd_weights
from mptrain.engines.cpu.gemm.common import Epilogue
from mptrain.engines.cpu.gemm.sparse import (
    PackedWindow,
    sparse_backward_data,
    sparse_is_worthwhile,
)
from mptrain.engines.cpu.gemm.tiling import Tiling
from mptrain.engines.cpu.gemm.winograd_weights import WinogradBackwardWeights, transformed_filters
from mptrain.engines.cpu.layers.filters import ConvLowering
from mptrain.engines.cpu.parameters import Parameter, Parameters
from mptrain.engines.cpu.stages import Mode
from mptrain.net.graph import Graph
from mptrain.net.layers.weighted import Conv

# The time of a direct pass in bfloat16, as a share of that in float32.
BFLOAT16_COST = 0.6
AMX_COST = 0.3
# With fewer tiles, one image does not repay reading weights that are four times as large.
MIN_DERIVED_TILES = 4


class Convolution(ConvLowering[Conv]):
    """A convolution, of which each pass is direct, sparse or Winograd's: whichever is quickest."""

    @staticmethod
    def derive(graph: Graph, name: str, stored: Parameters) -> Derived | None:
        layer = cast(Conv, graph.layers[name])
        if len(layer.inputs) > 1:
            return None
        readers = [other for other, each in graph.layers.items() if name in each.inputs]
        foldable = [graph.layers[reader].post_op for reader in readers] == ["batchnorm"]
        norm = readers[0] if foldable else None
        tiling = Tiling.of(layer, *graph.input_shapes(name))
        if tiling and tiling.tiles < MIN_DERIVED_TILES:
            tiling = None
        return Derived(graph, name, norm, tiling, stored) if norm or tiling else None

    def prepare(self) -> None:
        self.groups = self.layer.groups
        self.density = self.context.density(self.name)
        self.derived = cast(Derived | None, self.context.derived.get(self.name))
        if self.derived and self.derived.tiling:
            self.derived.tiling.pad_src(self.x)
        self.tiling = self._tiling()
        if self.tiling:
            self.tiling.pad_src(self.x)
        for index, x in enumerate(self.inputs):
            self.pad_src(x, self.y.shape)
            if self.layer.inputs[index] not in self.context.requires_grad:
                continue
            method = self._backward_data_method(index)
            if isinstance(method, Tiling):
                method.pad_src(self.dy)
            elif not method:
                self.pad_dst(self.dy, x.shape)

    def _tiling(self) -> Tiling | None:
        """The tiling for passes that transform the filters in every step, if that pays."""
        context = self.context
        if not (context.fuse and context.grad_mode) or len(self.inputs) > 1:
            return None
        tiling = Tiling.of(self.layer, self.x.shape)
        if not tiling or tiling.tiles * context.batch < winograd_weights.MIN_TILES:
            return None
        return tiling if tiling.cost() < self._direct_cost(0) else None

    def _direct_cost(self, index: int) -> float:
        if not self.bfloat16(self.weights(index), self.y):
            return 1.0
        return AMX_COST if uses_amx() else BFLOAT16_COST

    def _quickest(
        self, index: int, tiling: Tiling | None, sparse_cost: Callable[[PackedWindow, float], float]
    ) -> PackedWindow | Tiling | None:
        """The quickest method for a pass. None stands for the direct form."""
        matrix = self.weights(index).matrix
        costs: dict[PackedWindow | Tiling | None, float] = {None: self._direct_cost(index)}
        if tiling:
            costs[tiling] = tiling.cost()
        if self.density < 1 and sparse_is_worthwhile(self.context, matrix, self.dy):
            window = PackedWindow(matrix, *self.layer.sizes)
            costs[window] = sparse_cost(window, self.density)
        return min(costs, key=costs.__getitem__)

    def _backward_data_method(self, index: int) -> PackedWindow | Tiling | None:
        tiling = self.tiling.reversed if self.tiling else None
        return self._quickest(index, tiling, PackedWindow.backward_data_cost)

    def _add_winograd(
        self, tiling: Tiling, filters: Buffer, src: PaddedActivation, out: Epilogue
    ) -> None:
        self.stage(
            Mode.DATA_PARALLEL,
            winograd.convolve,
            tiling,
            filters,
            src,
            out,
            self.context.scratch,
            work=filters.size * tiling.tiles * self.context.batch,
            size=out.activation.size,
            least_samples=tiling.least_samples,
            divisible=True,
        )

    def forward(self) -> None:
        if derived := self.derived:
            out = self.epilogue(0)._replace(bias=derived.bias)
            if derived.tiling:
                self._add_winograd(derived.tiling, derived.weights, self.x, out)
            else:
                self.add_forward(cast(Parameter, derived.weights), self.x, out)
        elif tiling := self.tiling:
            filters = transformed_filters(self.context, self.weights(0), tiling, backward=False)
            self._add_winograd(tiling, filters, self.x, self.epilogue(0))
        else:
            for index, x in enumerate(self.inputs):
                self.add_forward(self.weights(index), x, self.epilogue(index))

    def backward(self) -> None:
        for index in range(len(self.inputs)):
            self._backward_weights(index)
            if grad_input := self.grad_input(index, applies_mask=True):
                self._backward_data(index, grad_input)
        self.add_backward_bias()

    def _backward_weights(self, index: int) -> None:
        context = self.context
        weights = self.weights(index)
        x = self.inputs[index]
        method = self._quickest(index, self.tiling, PackedWindow.backward_weights_cost)
        if not isinstance(method, Tiling):
            self.add_backward_weights(weights, x, self.dy, method)
        elif weights.tensor.lr_scale:
            gradient = WinogradBackwardWeights(context, weights, x, self.dy, method)
            gradient.add_stage(winograd_weights.groups_for(context.batch, method))

    def _backward_data(self, index: int, grad_input: GradInput) -> None:
        weights = self.weights(index)
        x = self.inputs[index]
        method = self._backward_data_method(index)
        if isinstance(method, Tiling):
            filters = transformed_filters(self.context, weights, method, backward=True)
            self._add_winograd(method, filters, self.dy, grad_input.epilogue)
        elif method:
            windows = self.windows(x, self.y.shape)
            sparse_backward_data(
                self.context, self.label, weights, self.dy, x, windows, grad_input, method
            )
        else:
            self.add_backward_data(weights, self.dy, grad_input.epilogue)


IMPLEMENTATIONS = {"conv": Convolution}
