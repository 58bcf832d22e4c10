"""What the layers of one program share while they are lowered: planes, gradients and stages."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from mptrain.engines.cpu.buffers import Buffer, Plane
from mptrain.engines.cpu.parameters import Parameters
from mptrain.engines.cpu.program import Program
from mptrain.engines.cpu.stages import Stage
from mptrain.engines.cpu.updates import Manner, Updates
from mptrain.net.draws import CENTRE, View
from mptrain.net.graph import Graph
from mptrain.net.layers.activations import Relu
from mptrain.net.layers.normalize import BatchNorm
from mptrain.net.layers.spatial import MaxPool
from mptrain.net.layers.weighted import Weighted


class Purpose(NamedTuple):
    """What a program is for."""

    manner: Manner | None = None  # None: it only runs forward.
    outputs: tuple[str, ...] = ()
    scored: bool = True
    view: View = CENTRE


class Inlet(NamedTuple):
    """Where a layer puts the gradient of an input: zero wherever `gate` is not positive."""

    plane: Plane
    gate: Plane | None = None


class Network:
    def __init__(
        self,
        graph: Graph,
        names: Sequence[str],
        parameters: Parameters,
        program: Program,
        purpose: Purpose,
        fuse: bool,
    ) -> None:
        self.graph, self.parameters, self.program = graph, parameters, program
        self.purpose, self.fuse, self.manner = purpose, fuse, purpose.manner
        self.batch, self.workers = program.batch, program.workers
        self.learning = graph.learning if self.manner else set()
        self._updates = Updates(self.manner, fuse) if self.manner else None
        # `early` stages need only the parameters. `late` ones may change them.
        self.early: list[Stage] = []
        self.stages: list[Stage] = []
        self.late: list[Stage] = []
        self.losses = Buffer(0, None)
        self.losses.ref = program.losses
        self.readers = Counter(source for name in names for source in graph.layers[name].inputs)
        self.readers.update(purpose.outputs)
        self.values = {name: Plane(graph.shapes[name]) for name in names}
        self.gradients = {name: Plane(graph.shapes[name]) for name in names}
        # Parts of a layer's gradient that are still to be added up.
        self.addends: dict[str, list[Plane]] = {name: [] for name in names}
        # Layers that apply the relu that follows them, and relus whose reader applies their gate.
        self.rectified: set[str] = set()
        self.gated: set[str] = set()
        for name in names:
            if self._is_fusable_relu(name):
                (source,) = graph.layers[name].inputs
                able = isinstance(graph.layers[source], Weighted | BatchNorm)
                if able and self.readers[source] == 1:
                    self.rectified.add(source)
                    self.values[source] = self.values[name]

    @property
    def updates(self) -> Updates:
        assert self._updates
        return self._updates

    def _is_fusable_relu(self, name: str) -> bool:
        return self.fuse and isinstance(self.graph.layers[name], Relu)

    def density(self, name: str) -> float:
        """A guess at the share of a layer's gradient that is not zero, from what follows it."""
        after = [each for each in self.values if name in self.graph.layers[each].inputs]
        if not self.fuse or len(after) != 1:
            return 1.0
        layer, shapes = self.graph.layers[after[0]], self.graph.shapes
        if isinstance(layer, MaxPool):
            return shapes[after[0]].size / shapes[name].size * (1 + self.density(after[0])) / 2
        return min(0.5, self.density(after[0])) if isinstance(layer, Relu) else 1.0

    def inlet(self, source: str, gates: bool = False, plain: bool = False) -> Inlet | None:
        """Ask once for each input; None if nothing below it learns.

        A caller that `gates` may be given the gradient of a relu's input to write. One that needs
        `plain` planes gets none with a border.
        """
        if source not in self.learning:
            return None
        alone, value = self.readers[source] == 1, self.values[source]
        if gates and alone and self._is_fusable_relu(source) and not (plain and value.border):
            self.gated.add(source)
            below = self.inlet(self.graph.layers[source].inputs[0], plain=plain)
            return below and Inlet(below.plane, value)
        if alone and not (plain and self.gradients[source].border):
            return Inlet(self.gradients[source])
        self.addends[source].append(Plane(value.shape))
        return Inlet(self.addends[source][-1])
