"""The compiled programs of one stage of a placed network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mptrain.engines.xla.devices import Placement
from mptrain.engines.xla.layers.base import Arrays, Training
from mptrain.engines.xla.network import ForwardPass
from mptrain.engines.xla.stages import Stage
from mptrain.engines.xla.steps import Steps, Trainer
from mptrain.net.graph import Graph
from mptrain.net.rng import EvalCrop

# Values that leave a stage, or their gradients: by the number of the stage that reads them, and
# then by layer.
Messages = dict[int, Arrays]


class Results(NamedTuple):
    """What the stages compute, apart from values for each other."""

    scores: Arrays  # Of `losses`, `errors` and in training `counted`, those that it has.
    statistics: Arrays
    outputs: Arrays

    def add(self, other: "Results") -> None:
        for own, more in zip(self, other, strict=True):
            own.update(more)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Tensor:
    """Stands for a weight among the residuals of a forward pass, which would otherwise copy it."""

    name: str


class StageProgram:
    """One stage's functions, which take its tensors, its data by array, and the values it
    receives."""

    def __init__(
        self, graph: Graph, placement: Placement, stages: list[Stage], number: int
    ) -> None:
        self.graph = graph
        self.placement = placement
        self.stage = stages[number]
        self.is_last = number == len(stages) - 1
        self.devices = placement.devices[self.stage.device]
        self.tensors = [
            tensor for name in self.stage.layers for tensor in graph.tensor_names[name].values()
        ]
        self._readers = dict(enumerate(stages[number + 1 :], number + 1))
        place = self.devices.whole
        self.infer = jax.jit(self._infer, static_argnums=(3, 4, 5), out_shardings=place)
        self.forward = jax.jit(self._forward, static_argnums=3, out_shardings=place)
        self.backward = jax.jit(self._backward, out_shardings=place)
        self.finish = jax.jit(self._finish, static_argnums=3, out_shardings=place)

    def _run(
        self, tensors: Arrays, arrays: Arrays, received: Arrays, mode: Training | EvalCrop
    ) -> tuple[ForwardPass, Messages, Results]:
        given = {name: value.astype(jnp.float32) for name, value in received.items()}
        layers = self.stage.layers
        done = ForwardPass(self.graph, self.devices, tensors, arrays, mode, layers, given)
        sent = {
            number: {
                name: done.values[name].astype(self._wire_type(name, reader))
                for name in reader.receives
                if name in layers
            }
            for number, reader in self._readers.items()
        }
        main_loss = next(iter(self.graph.loss_layers), "")
        scores = {"errors": done.errors[main_loss]} if main_loss in layers else {}
        return done, sent, Results(scores, done.statistics, {})

    def _wire_type(self, name: str, reader: Stage) -> Any:
        """The type in which a layer's values reach a reader.

        Data is never rounded, since it may hold ids or targets, and neither is a loss.
        """
        is_activation = name in self.graph.requires_grad and name not in self.graph.loss_layers
        crosses = reader.device != self.stage.device
        return self.placement.wire_type if is_activation and crosses else jnp.float32

    def _infer(
        self,
        tensors: Arrays,
        arrays: Arrays,
        received: Arrays,
        outputs: tuple[str, ...],
        scored: bool,
        mirrored: bool,
        down: int,
        across: int,
    ) -> tuple[Messages, Results]:
        done, sent, results = self._run(tensors, arrays, received, EvalCrop(down, across, mirrored))
        results.outputs.update(done.images(name for name in outputs if name in self.stage.layers))
        if scored and self.is_last:
            results.scores["losses"] = done.losses()
        return sent, results

    def _variables(self, tensors: Arrays, received: Arrays) -> tuple[Arrays, Arrays]:
        """The tensors and the received values that need a gradient."""
        learning = {k: v for k, v in tensors.items() if self.graph.tensors[k].lr_scale}
        return learning, self._needing_gradient(received)

    def _needing_gradient(self, values: Arrays) -> Arrays:
        return {name: value for name, value in values.items() if name in self.graph.requires_grad}

    def _forward(
        self, tensors: Arrays, arrays: Arrays, received: Arrays, trainer: Trainer, step: Steps
    ) -> tuple[Messages, Results, Callable]:
        """Run the stage forward. The third result holds the residuals, for `backward`."""

        def run(learning: Arrays, inputs: Arrays) -> tuple[Messages, tuple[Messages, Results]]:
            mode = trainer.mode(step)
            _, sent, results = self._run(tensors | learning, arrays, received | inputs, mode)
            varying = {number: self._needing_gradient(each) for number, each in sent.items()}
            return varying, (sent, results)

        _, pullback, (sent, results) = jax.vjp(
            run, *self._variables(tensors, received), has_aux=True
        )
        names = {id(value): _Tensor(name) for name, value in tensors.items()}
        return sent, results, jax.tree.map(lambda value: names.get(id(value), value), pullback)

    def _backward(
        self, tensors: Arrays, pullback: Callable, returned: Messages
    ) -> tuple[Arrays, Arrays]:
        """The gradients of its tensors, and of the values that it received."""

        def is_tensor(value: object) -> bool:
            return isinstance(value, _Tensor)

        whole = jax.tree.map(
            lambda value: tensors[value.name] if is_tensor(value) else value,
            pullback,
            is_leaf=is_tensor,
        )
        return whole(returned)

    def _finish(
        self, tensors: Arrays, arrays: Arrays, received: Arrays, trainer: Trainer, step: Steps
    ) -> tuple[tuple[Arrays, Arrays], Results]:
        """Run the last stage forward and backward, in one program."""

        def loss(learning: Arrays, inputs: Arrays) -> tuple[Array, Results]:
            mode = trainer.mode(step)
            done, _, results = self._run(tensors | learning, arrays, received | inputs, mode)
            losses = done.losses()
            total, counted = trainer.objective(losses, mode, step)
            results.scores.update(losses=losses, counted=counted)
            return total, results

        return jax.grad(loss, (0, 1), has_aux=True)(*self._variables(tensors, received))
