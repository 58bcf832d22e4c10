"""What the lowerings of all layers have in common."""

import functools
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar, cast

from mptrain.engines.cpu.buffers import Plane
from mptrain.engines.cpu.network import Inlet, Network
from mptrain.engines.cpu.parameters import Parameter
from mptrain.engines.cpu.products import Outlet
from mptrain.engines.cpu.stages import Mode, Stage, Task
from mptrain.net.layers.base import Layer

Kind = TypeVar("Kind", bound=Layer)


class Lowering(Generic[Kind]):
    """Every layer's `prepare` runs before any `forward`, and is the place to widen borders.

    `forward` fills `y` from `inputs`. `backward` fills the inputs' inlets from `dy`.
    """

    kinds: ClassVar[tuple[str, ...]] = ()

    def __init__(self, net: Network, name: str) -> None:
        self.net, self.name = net, name
        self.layer = cast(Kind, net.graph.layers[name])
        self.inputs = [net.values[source] for source in self.layer.inputs]
        self.y, self.dy = net.values[name], net.gradients[name]
        self.own: dict[str, Parameter] = {
            part: net.parameters[tensor] for part, tensor in net.graph.uses[name].items()
        }
        self.label = f"{name} forward"
        self.prepare()

    @property
    def x(self) -> Plane:
        return self.inputs[0]

    def prepare(self) -> None:
        pass

    def forward(self) -> None:
        raise NotImplementedError

    def backward(self) -> None:
        raise NotImplementedError

    def inlet(self, index: int = 0, gates: bool = False, plain: bool = False) -> Inlet | None:
        return self.net.inlet(self.layer.inputs[index], gates, plain)

    def outlet(self, index: int) -> Outlet:
        """For the product with one of the inputs: the first adds the bias, the last rectifies."""
        last = index == len(self.inputs) - 1
        bias = None if index else self.own.get("bias")
        return Outlet(self.y, bias, index > 0, last and self.name in self.net.rectified)

    def each_sample(self, emit: Callable[[Task], None], size: int = 0, pure: bool = True) -> None:
        """Add a stage in which samples do not affect each other."""
        self.net.stages.append(Stage(self.label, Mode.SAMPLES, emit, size=size, pure=pure))

    def map(
        self, formula: str, out: Plane, *inputs: Plane, numbers: tuple[float, ...] = ()
    ) -> None:
        self.each_sample(lambda task: task.map(formula, out, *inputs, numbers=numbers), out.size)

    def sum_gradient(self) -> None:
        """Begin the backward pass: add up `dy`, if its readers left it in parts."""
        self.label = f"{self.name} backward"
        addends = self.net.addends[self.name]
        if len(addends) == 1:
            self.map("linear", self.dy, addends[0])
        for index in range(1, len(addends)):
            first = self.dy if index > 1 else addends[0]
            self.map("combine", self.dy, first, addends[index], numbers=(1, 1))

    def stage(self, mode: Mode, emit: Callable[..., None], *given: object, **facts: float) -> None:
        """Add a stage whose `emit` takes some arguments before the task."""
        stage = Stage(self.label, mode, functools.partial(emit, *given), **facts)  # type: ignore[arg-type]
        self.net.stages.append(stage)
