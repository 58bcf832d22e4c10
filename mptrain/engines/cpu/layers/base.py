"""What the lowerings of all layers have in common."""

import functools
from collections.abc import Callable
from typing import Generic, TypeVar, cast

from mptrain.engines.cpu.buffers import BufferOffset, PaddedActivation
from mptrain.engines.cpu.context import GradInput, LoweringContext
from mptrain.engines.cpu.derived import DerivedForm
from mptrain.engines.cpu.gemm.common import Epilogue
from mptrain.engines.cpu.parameters import Layout, Parameter, Parameters
from mptrain.engines.cpu.stages import Mode, Shard, Stage
from mptrain.engines.cpu.updates import PASS_WORK
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Layer
from mptrain.net.layers.tensors import TensorSpec

Kind = TypeVar("Kind", bound=Layer)
# An image of fewer values does not repay dividing a pointwise stage.
MIN_DIVIDED_VALUES = 2**13


class Lowering(Generic[Kind]):
    """Turns one layer into stages.

    `forward` fills `y` from `inputs`. `backward` fills the inputs' gradients from `dy`. Every
    layer's `prepare` runs before any `forward`, and is the place to widen borders.
    """

    def __init__(self, context: LoweringContext, name: str) -> None:
        self.context = context
        self.name = name
        self.layer = cast(Kind, context.graph.layers[name])
        self.inputs = [context.values[source] for source in self.layer.inputs]
        self.y = context.values[name]
        self.dy = context.gradients[name]
        self.own: dict[str, Parameter] = {
            part: context.parameters[tensor]
            for part, tensor in context.graph.tensor_names[name].items()
        }
        self.label = f"{name} forward"
        self.prepare()

    @property
    def x(self) -> PaddedActivation:
        return self.inputs[0]

    @staticmethod
    def layout(tensor: TensorSpec, in_bytes: bool) -> Layout | None:
        """How a tensor is stored, unless its role decides. If `in_bytes`, the engine only infers,
        and may round it to 8 bits."""
        return None

    @staticmethod
    def derive(graph: Graph, name: str, stored: Parameters) -> DerivedForm | None:
        """A quicker form of weights that stand still, if any. An engine asks once, before any
        program."""
        return None

    def prepare(self) -> None:
        pass

    def forward(self) -> None:
        raise NotImplementedError

    def backward(self) -> None:
        raise NotImplementedError

    def grad_input(
        self, index: int = 0, applies_mask: bool = False, plain: bool = False
    ) -> GradInput | None:
        return self.context.grad_input(self.layer.inputs[index], applies_mask, plain)

    def epilogue(self, index: int) -> Epilogue:
        """The epilogue of the product with one input: the first adds the bias, the last
        rectifies."""
        last = index == len(self.inputs) - 1
        bias = None if index else self.own.get("bias")
        relu = last and self.name in self.context.fused_relu
        return Epilogue(self.y, bias, accumulate=index > 0, relu=relu)

    def each_sample(self, emit: Callable[[Shard], None], size: int = 0, pure: bool = True) -> None:
        """Add a stage in which samples do not affect each other."""
        self.context.stages.append(
            Stage(self.label, Mode.DATA_PARALLEL, emit, size=size, pure=pure)
        )

    def map(
        self,
        formula: str,
        out: PaddedActivation,
        *inputs: PaddedActivation,
        numbers: tuple[float, ...] = (),
    ) -> None:
        """Add a stage that applies a pointwise formula.

        With fewer samples than workers, each keeps the rows of an image that it has in its cache.
        """
        is_large = out.shape.height > 1 and out.shape.size >= MIN_DIVIDED_VALUES
        self.stage(
            Mode.DATA_PARALLEL,
            lambda shard: shard.map(formula, out, *inputs, numbers=numbers),
            work=out.size * self.context.batch * PASS_WORK,
            size=out.size,
            divisible=is_large and not self.context.grad_mode,
        )

    def add_gradient(
        self, parameter: Parameter, emit: Callable[[Shard, BufferOffset], None]
    ) -> None:
        """Add a tensor-parallel stage that writes a parameter's gradient, unless it is frozen."""
        if not parameter.tensor.lr_scale:
            return
        parts, row = self.context.updates.parts(parameter, 1)
        stage = Stage(
            f"{parameter.name} gradient",
            Mode.TENSOR_PARALLEL,
            lambda shard: emit(shard, shard.write_row(parts, row)),
            work=self.y.size * self.context.batch * PASS_WORK,
        )
        self.context.late.append(stage)

    def sum_gradient(self) -> None:
        """Begin the backward pass: add up `dy`, if its readers left it in parts."""
        self.label = f"{self.name} backward"
        partial_gradients = self.context.partial_gradients[self.name]
        if len(partial_gradients) == 1:
            self.map("linear", self.dy, partial_gradients[0])
        for index in range(1, len(partial_gradients)):
            first = self.dy if index > 1 else partial_gradients[0]
            self.map("combine", self.dy, first, partial_gradients[index], numbers=(1, 1))

    def stage(self, mode: Mode, emit: Callable[..., None], *given: object, **facts: float) -> None:
        """Add a stage whose `emit` takes some arguments before the shard."""
        stage = Stage(self.label, mode, functools.partial(emit, *given), **facts)  # type: ignore[arg-type]
        self.context.stages.append(stage)
