"""One minibatch through the stages of a placed network, and its gradient back.

A compiled program cannot span devices that do different work. So Python starts each stage's
program and each transfer in turn, and JAX queues them without waiting for their results.
"""

from collections.abc import Sequence

import jax
from jax import Array

from mptrain.engines.xla.devices import Placement
from mptrain.engines.xla.layers.base import Arrays
from mptrain.engines.xla.stage_program import Messages, Results, StageProgram
from mptrain.engines.xla.stages import cut_into_stages
from mptrain.engines.xla.steps import Steps, Trainer
from mptrain.net.graph import Graph
from mptrain.net.rng import EvalCrop


class Pipeline:
    """The stages that those outputs, and if `scored` the losses, depend on. A minibatch is given
    as each data layer's array, on that layer's device."""

    def __init__(
        self, graph: Graph, placement: Placement, outputs: Sequence[str], scored: bool
    ) -> None:
        self.graph = graph
        self.placement = placement
        self._asked = tuple(outputs), scored
        stages = cut_into_stages(graph, placement.layers, outputs, scored)
        self._programs = [StageProgram(graph, placement, stages, n) for n in range(len(stages))]
        self._sources = {name: n for n, stage in enumerate(stages) for name in stage.layers}

    def _arguments(
        self, number: int, stored: Arrays, batch: Arrays, sent: Messages
    ) -> tuple[Arrays, Arrays, Arrays]:
        """A stage's tensors, data and received values. A shared weight comes from its owner."""
        program = self._programs[number]
        place = program.devices.whole
        tensors = {name: stored[name] for name in program.tensors}
        borrowed = {k: v for k, v in tensors.items() if self.placement.of(k) is not program.devices}
        arrays = {
            layer.array: batch[name]
            for name, layer in self.graph.data_layers.items()
            if self._sources.get(name) == number
        }
        borrowed, received = jax.device_put((borrowed, sent.pop(number, {})), place)
        return tensors | borrowed, arrays, received

    def infer(self, stored: Arrays, batch: Arrays, crop: EvalCrop) -> Results:
        results = Results({}, {}, {})
        sent: Messages = {}
        for number, program in enumerate(self._programs):
            arguments = self._arguments(number, stored, batch, sent)
            messages, own = program.infer(
                *arguments, *self._asked, crop.mirrored, crop.down, crop.across
            )
            _post(sent, messages)
            results.add(own)
        return results

    def gradients(
        self, trainer: Trainer, stored: Arrays, batch: Arrays, step: Steps
    ) -> tuple[dict[str, list[Array]], Results]:
        """The gradients of each tensor that learns, and the results of the forward pass.

        A tensor has a gradient from each stage that uses it, all on the tensor's own device.
        """
        results = Results({}, {}, {})
        sent: Messages = {}
        pending = []
        last = len(self._programs) - 1
        for number, program in enumerate(self._programs[:last]):
            tensors, *inputs = self._arguments(number, stored, batch, sent)
            messages, own, pullback = program.forward(tensors, *inputs, trainer, step)
            _post(sent, messages)
            results.add(own)
            pending.append((tensors, pullback))
        arguments = self._arguments(last, stored, batch, sent)
        found, own = self._programs[last].finish(*arguments, trainer, step)
        results.add(own)
        terms: dict[str, list[Array]] = {}
        returned: list[Messages] = [
            {reader: {} for reader in range(n + 1, last + 1)} for n in range(last)
        ]
        self._send_back(last, found, terms, returned)
        for number in reversed(range(last)):
            kept = pending.pop()
            messages = returned.pop()
            if any(messages.values()):
                found = self._programs[number].backward(*kept, messages)
                self._send_back(number, found, terms, returned)
        return terms, results

    def _send_back(
        self,
        number: int,
        gradients: tuple[Arrays, Arrays],
        terms: dict[str, list[Array]],
        returned: list[Messages],
    ) -> None:
        """Move a stage's gradients to the devices of its tensors, and of the stages before it."""
        of_tensors, of_inputs = gradients
        for name, gradient in of_tensors.items():
            owner = self.placement.of(name)
            if owner is not self._programs[number].devices:
                gradient = jax.device_put(gradient, owner.whole)
            terms.setdefault(name, []).append(gradient)
        for name, gradient in of_inputs.items():
            place = self.placement.of(name).whole
            returned[self._sources[name]][number][name] = jax.device_put(gradient, place)


def _post(sent: Messages, messages: Messages) -> None:
    for reader, values in messages.items():
        sent.setdefault(reader, {}).update(values)
