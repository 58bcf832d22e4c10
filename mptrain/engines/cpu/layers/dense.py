"""Dense layers. A wide one is split by units, so that weights stay with one worker."""

from mptrain.engines.cpu.buffers import PaddedActivation
from mptrain.engines.cpu.gemm import one_pass, split_inputs, transposed
from mptrain.engines.cpu.gemm.backward_data import BackwardData, StridePhase
from mptrain.engines.cpu.gemm.backward_weights import BackwardWeights
from mptrain.engines.cpu.gemm.common import ZERO, InputOffsets, OutputOffsets
from mptrain.engines.cpu.gemm.forward import gemm_forward
from mptrain.engines.cpu.gemm.gemv import GemvDense
from mptrain.engines.cpu.layers.base import Lowering
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.stages import Mode
from mptrain.net.layers.weighted import Dense, weight_name

# Weights that every worker can afford to read: in training they change at each step.
NARROW_TRAINING = 2**14
NARROW_INFERRING = 2**17
OUTPUT_OFFSETS = OutputOffsets(ZERO, ZERO)
WHOLE_INPUT = StridePhase(
    ys=ZERO, xs=ZERO, channel=0, corners=ZERO, reaches=ZERO, stacks=ZERO, rows=ZERO
)


def _window(x: PaddedActivation) -> InputOffsets:
    return InputOffsets(ZERO, ZERO, x.values())


class FullyConnected(Lowering[Dense]):
    gemv: GemvDense | None = None

    def prepare(self) -> None:
        weights = self.y.shape.size * sum(x.shape.size for x in self.inputs)
        self.wide = weights > (NARROW_TRAINING if self.context.grad_mode else NARROW_INFERRING)
        if self.wide:
            self.context.tensor_parallel.add(self.name)

    def _output_offsets(self, activation: PaddedActivation) -> OutputOffsets:
        return OutputOffsets(ZERO, activation.pixels())

    def _takes_one_pass(self, index: int) -> bool:
        """Whether both backward products with an input are made in one pass over its weights."""
        context = self.context
        weights = self.own[weight_name(index)]
        has_both = self.layer.inputs[index] in context.requires_grad and weights.tensor.lr_scale
        if not (context.fuse and has_both) or context.bfloat16(weights.matrix, 1):
            return False
        return one_pass.suits(weights, self.inputs[index], context.batch)

    def forward(self) -> None:
        context = self.context
        plain = len(self.inputs) == 1 and not self.x.border and not self.y.border
        if context.grad_mode and context.batch == 1 and context.fuse and plain:
            self.gemv = GemvDense(context, self.own["weight"], self.x)
            self.gemv.forward(self.label, self.epilogue(0))
            return
        if plain and self._takes_one_pass(0) and split_inputs.suits(self.own["weight"]):
            split = split_inputs.SplitInputs(self.own["weight"], self.x, self.epilogue(0))
            split.add_stages(context, self.label)
            return
        for index, x in enumerate(self.inputs):
            weights = self.own[weight_name(index)]
            self.stage(
                Mode.TENSOR_PARALLEL if self.wide else Mode.DATA_PARALLEL,
                gemm_forward,
                weights,
                x,
                _window(x),
                self.epilogue(index)._replace(bfloat16=context.bfloat16(weights.matrix, 1)),
                self._output_offsets,
                work=weights.size * context.batch,
                size=self.y.size,
                divisible=True,
            )

    def backward(self) -> None:
        context = self.context
        for index, x in enumerate(self.inputs):
            weights = self.own[weight_name(index)]
            if grad_input := self.grad_input(index, applies_mask=True, plain=True):
                out = grad_input.epilogue._replace(bfloat16=context.bfloat16(weights.matrix, 1))
                work = weights.size * context.batch
                if self.gemv:
                    self.gemv.backward(self.label, self.dy, out)
                elif self._takes_one_pass(index):
                    skips = one_pass.ignores_gradient_at_zeros(
                        context.graph, self.layer.inputs[index]
                    )
                    both = one_pass.OnePass(context, weights, x, self.dy, out.activation, skips)
                    both.add_stages(self.label)
                    continue
                elif transposed.suits(weights, context.batch, out):
                    given = weights, self.dy, out, context.scratch
                    self.stage(Mode.TENSOR_PARALLEL, transposed.backward_data, *given, work=work)
                else:
                    backward_data = BackwardData(weights, self.dy, out, [WHOLE_INPUT], flat=True)
                    backward_data.add_stages(context, self.label, not self.wide, work)
            self._add_backward_weights(weights, x)
        if "bias" in self.own:
            self._add_backward_weights(self.own["bias"], None)

    def _add_backward_weights(self, parameter: Parameter, x: PaddedActivation | None) -> None:
        """Add the gradient of the weights that read `x`, or with no `x` of the bias."""
        if not parameter.tensor.lr_scale:
            return
        if self.gemv and self.gemv.add_backward_weights(self.dy, None if x else parameter):
            return
        window = _window(x) if x else None
        BackwardWeights(self.context, parameter, x, window, self.dy, OUTPUT_OFFSETS).add_stage()


IMPLEMENTATIONS = {"dense": FullyConnected}
