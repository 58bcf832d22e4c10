"""What the layers of a program share while they are lowered: activations, gradients, stages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mptrain.engines.cpu.buffers import Buffer, PaddedActivation
from mptrain.engines.cpu.derived import DerivedForm
from mptrain.engines.cpu.gemm.common import Epilogue
from mptrain.engines.cpu.parameters import PackedLayout, Parameters
from mptrain.engines.cpu.program import Program
from mptrain.engines.cpu.stages import Stage
from mptrain.engines.cpu.updates import GradientMode, Updates
from mptrain.net.graph import Graph
from mptrain.net.rng import CENTRE, EvalCrop

# A product with a shorter side does not repay rounding and packing its operands.
MIN_BFLOAT16_SIDE = 16


class ProgramSpec(NamedTuple):
    """What a program is for."""

    grad_mode: GradientMode | None = None  # None: it only runs forward.
    outputs: tuple[str, ...] = ()
    scored: bool = True
    eval_crop: EvalCrop = CENTRE
    claimed: bool = False  # Whether each worker does whole steps alone.


class GradInput(NamedTuple):
    """Where a layer puts the gradient of an input: zero wherever `relu_mask` is not positive."""

    activation: PaddedActivation
    relu_mask: PaddedActivation | None = None

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue(self.activation, relu_mask=self.relu_mask)


class LoweringContext:
    def __init__(
        self,
        graph: Graph,
        names: Sequence[str],
        parameters: Parameters,
        derived: Mapping[str, DerivedForm],
        program: Program,
        spec: ProgramSpec,
        fuse: bool,
    ) -> None:
        self.graph = graph
        self.parameters = parameters
        self.program = program
        self.spec = spec
        self.fuse = fuse
        self.grad_mode = spec.grad_mode
        self.batch = program.batch
        self.workers = program.team
        self.requires_grad = graph.requires_grad if self.grad_mode else set()
        self._updates = Updates(self.grad_mode, fuse) if self.grad_mode else None
        # `early` stages need only the parameters. `late` ones may change them.
        self.early: list[Stage] = []
        self.stages: list[Stage] = []
        self.late: list[Stage] = []
        # For use within one kernel call. Each user makes it as large as it needs.
        self.scratch = Buffer(0, private=True)
        # The same between the stages of one layer, for all workers together.
        self.shared_scratch = Buffer(0)
        self.losses = Buffer(0, None)
        self.losses.ref = program.losses
        self.readers = Counter(source for name in names for source in graph.layers[name].inputs)
        self.readers.update(spec.outputs)
        self.values = {name: PaddedActivation(graph.shapes[name]) for name in names}
        self.gradients = {name: PaddedActivation(graph.shapes[name]) for name in names}
        # Parts of a layer's gradient that are still to be added up.
        self.partial_gradients: dict[str, list[PaddedActivation]] = {name: [] for name in names}
        # Layers that apply the relu that follows them, and relus whose reader applies their mask.
        self.fused_relu: set[str] = set()
        self.masked: set[str] = set()
        # Layers of which every worker reads the whole input, and computes some of the units.
        self.tensor_parallel: set[str] = set()
        for name in names:
            if self._is_fusable_relu(name):
                (source,) = graph.layers[name].inputs
                if graph.layers[source].accepts_post_op and self.readers[source] == 1:
                    self.fused_relu.add(source)
                    self.values[source] = self.values[name]
        self.derived = {name: form for name, form in derived.items() if self._may_use(name, form)}
        for name, form in self.derived.items():
            if form.norm:
                self.values[name] = self.values[form.norm]
                if form.norm in self.fused_relu:
                    self.fused_relu.add(name)

    def _may_use(self, name: str, form: DerivedForm) -> bool:
        """Whether the program can use a derived form, which keeps no values before its batch
        norm."""
        if name not in self.values or (self.grad_mode and form.learns):
            return False
        if not form.norm:
            return True
        hidden = form.norm in self.values and self.readers[name] == 1
        return hidden and name not in self.requires_grad

    @property
    def updates(self) -> Updates:
        assert self._updates
        return self._updates

    def _is_fusable_relu(self, name: str) -> bool:
        return self.fuse and self.graph.layers[name].post_op == "relu"

    def bfloat16(self, matrix: PackedLayout, pixels: int) -> Buffer | None:
        """The scratch for a layer's products in bfloat16, or None if they stay in float32."""
        wanted = self.grad_mode and self.grad_mode.bfloat16
        sides = matrix.units, matrix.channels * (matrix.taps if pixels == 1 else 1)
        large = min(*sides, self.batch * pixels) >= MIN_BFLOAT16_SIDE
        return self.scratch if wanted and large else None

    def density(self, name: str) -> float:
        """A guess at the share of a layer's gradient that is not zero, from what follows it."""
        after = [each for each in self.values if name in self.graph.layers[each].inputs]
        if not self.fuse or len(after) != 1:
            return 1.0
        (reader,) = after
        shapes = self.graph.input_shapes(reader)
        return self.graph.layers[reader].grad_density(shapes, self.density(reader))

    def grad_input(
        self, source: str, applies_mask: bool = False, plain: bool = False
    ) -> GradInput | None:
        """Where a layer writes an input's gradient, or None if nothing below it learns.

        Ask once for each input. A caller that `applies_mask` may be given the gradient of a relu's
        input to write. One that needs `plain` activations gets none with a border.
        """
        if source not in self.requires_grad:
            return None
        alone = self.readers[source] == 1
        value = self.values[source]
        fusable = alone and self._is_fusable_relu(source)
        if applies_mask and fusable and not (plain and value.border):
            self.masked.add(source)
            below = self.grad_input(self.graph.layers[source].inputs[0], plain=plain)
            return GradInput(below.activation, value) if below else None
        if alone and not (plain and self.gradients[source].border):
            return GradInput(self.gradients[source])
        self.partial_gradients[source].append(PaddedActivation(value.shape))
        return GradInput(self.partial_gradients[source][-1])
