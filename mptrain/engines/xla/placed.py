"""The XLA engine for a network whose layers are on several devices."""

import functools

import jax
import numpy as np
from jax import Array, lax

from mptrain.engines.engine import TrainConfig
from mptrain.engines.xla.devices import Devices, Placement
from mptrain.engines.xla.engine import XlaEngine
from mptrain.engines.xla.feed import Feed
from mptrain.engines.xla.layers.base import Arrays
from mptrain.engines.xla.optimizers import squared_norm
from mptrain.engines.xla.pipeline import Pipeline
from mptrain.engines.xla.steps import Carry, Steps
from mptrain.net.graph import Graph
from mptrain.net.rng import EvalCrop

# For each tensor, its gradient from each stage that uses it.
Terms = dict[str, list[Array]]


def placed_engine(graph: Graph, config: TrainConfig | None, placement: Placement) -> XlaEngine:
    """The engine for a placement. On one device, that is the one that compiles many steps as
    one."""
    if len(placement.devices) == 1:
        return XlaEngine(graph, config, placement.of(graph.output))
    return PlacedEngine(graph, config, placement)


def _total(terms: Terms) -> Arrays:
    return {name: sum(parts[1:], parts[0]) for name, parts in terms.items()}


@jax.jit
def _minibatch(values: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(values, index, keepdims=False)


@jax.jit
def _squared_norm(sums: Arrays, terms: Terms) -> Array:
    """The squared norm of one device's part of the gradient so far in this update."""
    return squared_norm({name: sums.get(name, 0) + value for name, value in _total(terms).items()})


def _scores(scores: Arrays) -> np.ndarray:
    return np.stack([scores["losses"], scores["errors"]])


class PlacedEngine(XlaEngine):
    """An engine that keeps each tensor, with its slots and gradient, on its layer's device.

    That device also computes the tensor's updates.
    """

    def __init__(self, graph: Graph, config: TrainConfig | None, placement: Placement) -> None:
        self._placement = placement
        self._feeds = {devices: Feed(devices) for devices in placement.devices.values()}
        self._pipelines: dict[tuple[tuple[str, ...], bool], Pipeline] = {}
        super().__init__(graph, config, placement.of(graph.output))

    def _compile_inference(self) -> None:
        self._infer = self._infer_in_stages

    def _compile_training(self) -> None:
        self._run = self._run_in_stages
        self._gradients = self._gradients_in_stages
        self._apply = {
            devices: jax.jit(self._apply_terms, donate_argnums=0, out_shardings=devices.whole)
            for devices in dict.fromkeys(map(self._placement.of, self._trainer.trainable))
        }

    def _devices_of(self, tensor: str) -> Devices:
        return self._placement.of(tensor)

    def _fetch(self, arrays: dict[str, np.ndarray], rows: np.ndarray) -> Arrays:
        """The minibatch by data layer, since layers on several devices may read one array."""
        layers = self.graph.data_layers
        wanted = {name: layer.array for name, layer in layers.items() if layer.array in arrays}
        batch: Arrays = {}
        for devices, feed in self._feeds.items():
            own = self._on(devices, wanted)
            fetched = feed.fetch({array: arrays[array] for array in own.values()}, rows)
            batch |= {name: fetched[array] for name, array in own.items()}
        return batch

    def close(self) -> None:
        for feed in self._feeds.values():
            feed.clear()
        super().close()

    def _on(self, devices: Devices, values: dict) -> dict:
        """The entries for that device's layers, tensors or slots."""
        return {k: v for k, v in values.items() if self._placement.of(k) is devices}

    def _pipeline(self, outputs: tuple[str, ...] = (), scored: bool = True) -> Pipeline:
        if (outputs, scored) not in self._pipelines:
            pipeline = Pipeline(self.graph, self._placement, outputs, scored)
            self._pipelines[outputs, scored] = pipeline
        return self._pipelines[outputs, scored]

    def _infer_in_stages(
        self,
        stored: Arrays,
        batch: Arrays,
        outputs: tuple[str, ...],
        scored: bool,
        mirrored: bool,
        down: int,
        across: int,
    ) -> tuple[np.ndarray, Arrays]:
        crop = EvalCrop(down, across, mirrored)
        results = self._pipeline(outputs, scored).infer(stored, batch, crop)
        return _scores(results.scores) if scored else np.empty((2, 0), np.float32), results.outputs

    def _gradients_in_stages(
        self, stored: Arrays, batch: Arrays, step: Steps
    ) -> tuple[Arrays, tuple[np.ndarray]]:
        terms, results = self._pipeline().gradients(self._trainer, stored, batch, step)
        return _total(terms), (_scores(results.scores),)

    def _run_in_stages(
        self, carry: Carry, batches: Arrays, steps: Steps, rounds: int, momentum: Array, age: Array
    ) -> tuple[Carry, Array, np.ndarray]:
        """Do what `Trainer.run` does. Nothing waits for a device until all steps are queued."""
        steps, useful = jax.device_get((steps, carry.useful))
        stored = dict(carry.stored)
        sums = dict(carry.sums)
        # Each device counts for itself, and all reach the same counts.
        counts = {
            devices: jax.device_put((np.array(useful), np.int32(0)), devices.whole)
            for devices in self._apply
        }
        scores = []
        for index in range(np.count_nonzero(steps.sizes)):
            step = Steps(*(values[index] for values in steps))
            batch = {name: _minibatch(values, index) for name, values in batches.items()}
            terms, results = self._pipeline().gradients(self._trainer, stored, batch, step)
            stored |= results.statistics
            scores.append(results.scores)
            shared = results.scores["counted"], self._squared_norms(sums, terms)
            for devices, apply in self._apply.items():
                own = functools.partial(self._on, devices)
                useful, made = counts[devices]
                part = Carry(own(stored), own(sums), useful)
                received = jax.device_put(shared, devices.whole)
                part, made = apply(part, made, own(terms), *received, step, momentum, age)
                stored |= part.stored
                sums |= part.sums
                counts[devices] = part.useful, made
            del terms  # Or they would take up memory throughout the next step.
        useful, made = next(iter(counts.values()))
        stacked = np.stack([_scores(each) for each in jax.device_get(scores)])
        return Carry(stored, sums, useful), made, stacked

    def _squared_norms(self, sums: Arrays, terms: Terms) -> list[Array]:
        """Each device's share of the gradient's squared norm, if clipping needs it."""
        if not self._trainer.config.optimizer.clip:
            return []
        return [_squared_norm(self._on(each, sums), self._on(each, terms)) for each in self._apply]

    def _apply_terms(
        self,
        carry: Carry,
        made: Array,
        terms: Terms,
        counted: Array,
        squared_norms: list[Array],
        step: Steps,
        momentum: Array,
        age: Array,
    ) -> tuple[Carry, Array]:
        whole = sum(squared_norms[1:], squared_norms[0]) if squared_norms else None
        return self._trainer.apply(carry, made, _total(terms), counted, step, momentum, age, whole)
