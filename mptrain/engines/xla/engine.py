"""The Engine on JAX's devices."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np
from jax import Array

from mptrain.engines.engine import (
    Inference,
    ProgressCallback,
    Samples,
    Scores,
    State,
    TrainConfig,
    UpdatePlan,
)
from mptrain.engines.xla.collector import ScoreCollector
from mptrain.engines.xla.devices import Devices, reporting
from mptrain.engines.xla.feed import Feed
from mptrain.engines.xla.layers.base import Arrays
from mptrain.engines.xla.layers.weighted import CONVOLUTIONS
from mptrain.engines.xla.network import ForwardPass
from mptrain.engines.xla.steps import Carry, Steps, Trainer
from mptrain.net.graph import Graph
from mptrain.net.rng import CENTRE, EvalCrop
from mptrain.runtime.integers import ceil_div

# A compiled call grows to this time, unless it first holds this many steps or values of data.
CALL_SECONDS = 0.05
CALL_STEPS = 1024
CALL_VALUES = 2**24
# Steps between a device's reports to the host, which cost a CPU nothing.
STRIDE = 16
STRIDES = {"cpu": 1}
# A minibatch in inference: at most this many samples, and this many values in all its layers.
INFER_SAMPLES = 1024
INFER_VALUES = 2**24


class XlaEngine:
    """The `Engine` that compiles a network with JAX. With no training config it only infers."""

    def __init__(self, graph: Graph, config: TrainConfig | None, devices: Devices) -> None:
        self.graph = graph
        self.devices = devices
        self._feed = Feed(devices)
        self._compile_inference()
        values = sum(shape.size for shape in graph.shapes.values())
        self._infer_width = devices.even(min(INFER_SAMPLES, 1 + INFER_VALUES // values))
        self._specs = dict(graph.tensors)  # Of the tensors, and of their slots.
        self._summed: list[str] = []
        if config:
            self._prepare_training(config)

    def _prepare_training(self, config: TrainConfig) -> None:
        graph = self.graph
        devices = self.devices
        for name, tensor in graph.tensors.items():
            self._specs |= {f"{name}.{slot}": tensor for slot in config.optimizer.slots(tensor)}
        values = sum(layer.source.size for layer in graph.data_layers.values())
        room = min(CALL_STEPS, 1 + CALL_VALUES // (values * config.batch_size))
        convolves = any(layer.kind in CONVOLUTIONS for layer in graph.layers.values())
        if devices.first.platform == "cpu" and convolves:
            room = 1  # Inside a loop, XLA gives a CPU only its slowest convolutions.
        stride = min(room, STRIDES.get(devices.first.platform, STRIDE))
        self._capacity = room - room % stride
        self._pace = stride
        self._trainer = Trainer(graph, config, devices, stride)
        self._summed = self._trainer.trainable if config.accumulate > 1 else []
        self._compile_training()

    def _compile_inference(self) -> None:
        self._infer: Callable = jax.jit(self._forward, static_argnums=(2, 3, 4))

    def _compile_training(self) -> None:
        places = self._places(), self.devices.whole, self.devices.whole
        self._run: Callable = jax.jit(self._trainer.run, donate_argnums=0, out_shardings=places)
        self._gradients: Callable = jax.jit(self._trainer.gradients)

    def _devices_of(self, tensor: str) -> Devices:
        return self.devices

    def _fetch(self, arrays: dict[str, np.ndarray], rows: np.ndarray) -> Arrays:
        return self._feed.fetch(arrays, rows)

    def _places(self) -> Carry:
        places = {name: self._devices_of(name).place(spec) for name, spec in self._specs.items()}
        return Carry(places, {name: places[name] for name in self._summed}, self.devices.whole)

    @reporting()
    def set_state(self, state: State) -> None:
        given = state.tensors | state.slots
        zeros = {name: np.zeros(spec.shape, np.float32) for name, spec in self._specs.items()}
        # Copies, since training overwrites its arrays and on a CPU they could alias the caller's.
        stored = {name: np.array(given.get(name, zeros[name]), np.float32) for name in zeros}
        carry = Carry(stored, {name: zeros[name] for name in self._summed}, np.False_)
        self._carry = jax.device_put(carry, self._places())
        self._updates = state.updates

    @reporting()
    def get_state(self, slots: bool = True) -> State:
        names = self._specs if slots else self.graph.tensors
        stored = {name: np.array(self._carry.stored[name]) for name in names}
        tensors = {name: stored.pop(name) for name in self.graph.tensors}
        return State(tensors, stored, self._updates)

    def close(self) -> None:
        self._feed.clear()
        self._carry = None

    def _needed(self, samples: Samples, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {layer.array: samples.arrays[layer.array] for layer in self.graph.data_for(names)}

    @reporting()
    def train(
        self, samples: Samples, plan: UpdatePlan, on_progress: ProgressCallback | None = None
    ) -> Scores:
        trainer = self._trainer
        config = self._trainer.config
        arrays = self._needed(samples, self.graph.loss_layers)
        collector = ScoreCollector(len(samples.rows), on_progress)
        steps = Steps.of(plan, config.batch_size)
        starts = steps.sizes.cumsum(dtype=np.int64) - steps.sizes
        places = np.arange(trainer.width)
        momentum = config.optimizer.momentum if plan.momentum is None else plan.momentum

        def load(span: slice) -> tuple[np.ndarray, Arrays, Steps]:
            part = Steps(*(values[span] for values in steps))
            rows = samples.rows[starts[span, None] + np.minimum(places, part.sizes[:, None] - 1)]
            spare = 0, self._capacity - len(rows)
            filled = Steps(*(np.pad(values, spare) for values in part))
            batches = self._fetch(arrays, np.pad(rows, (spare, (0, 0)), "edge"))
            return part.sizes, batches, jax.device_put(filled, self.devices.whole)

        def load_next() -> Future | None:
            span = slice(done, min(done + self._pace, end))
            return loader.submit(load, span) if done < end else None

        done = 0
        end = len(steps.sizes)
        with ThreadPoolExecutor(1) as loader:
            coming = load_next()
            while coming:
                sizes, batches, filled = coming.result()
                done += len(sizes)
                coming = load_next()
                scores = self._call(batches, filled, len(sizes), momentum)
                collector.add(scores.swapaxes(0, 1)[:, places < sizes[:, None]])
                if collector.stopping or not np.isfinite(scores[:, 0]).all():
                    # The update that is under way is finished, and no other is begun.
                    end = done + int(steps.closing[done - 1 :].argmax())
                    coming = load_next()
        return collector.scores

    def _call(self, batches: Arrays, steps: Steps, count: int, momentum: float) -> np.ndarray:
        """Run `count` steps and return their scores. Their time sets the length of later calls."""
        stride = self._trainer.stride
        began = time.monotonic()
        numbers = np.int32(ceil_div(count, stride)), np.float32(momentum), np.float32(self._updates)
        self._carry, *results = self._run(self._carry, batches, steps, *numbers)
        made, scores = jax.device_get(results)
        self._updates += int(made)
        fitting = int(count * CALL_SECONDS / (time.monotonic() - began))
        self._pace = min(self._capacity, max(stride, fitting - fitting % stride))
        return scores[:count]

    def _batch(self, arrays: dict[str, np.ndarray], rows: np.ndarray, width: int) -> Arrays:
        return self._fetch(arrays, np.pad(rows, (0, width - len(rows)), "edge"))

    @reporting()
    def gradients(self, samples: Samples, position: int = 0) -> tuple[float, dict[str, np.ndarray]]:
        """The mean loss of one minibatch in training mode, and its gradients. Nothing changes."""
        count = len(samples.rows)
        steps = Steps.of(UpdatePlan(np.array([count]), np.zeros(1), position), count)
        batch = self._batch(
            self._needed(samples, self.graph.loss_layers), samples.rows, self._trainer.width
        )
        step = Steps(*(values[0] for values in steps))
        gradients, (scores, *_) = jax.device_get(self._gradients(self._carry.stored, batch, step))
        losses = scores[0, :count]
        return float(losses.mean()), gradients

    def _forward(
        self,
        stored: Arrays,
        arrays: Arrays,
        outputs: tuple[str, ...],
        scored: bool,
        mirrored: bool,
        down: int,
        across: int,
    ) -> tuple[Array, Arrays]:
        layers = self.graph.needed_for([*outputs, *(self.graph.loss_layers if scored else ())])
        crop = EvalCrop(down, across, mirrored)
        done = ForwardPass(self.graph, self.devices, stored, arrays, crop, layers)
        return done.scores() if scored else np.empty((2, 0), np.float32), done.images(outputs)

    @reporting()
    def infer(
        self,
        samples: Samples,
        outputs: Sequence[str] = (),
        scored: bool = True,
        eval_crop: EvalCrop = CENTRE,
        on_progress: ProgressCallback | None = None,
    ) -> Inference:
        scored = scored and self.graph.has_loss
        arrays = self._needed(samples, [*outputs, *(self.graph.loss_layers if scored else ())])
        count = len(samples.rows)
        width = self._infer_width
        done = 0
        collector = ScoreCollector(count, on_progress)
        images = {name: np.empty((count, *self.graph.shapes[name]), np.float32) for name in outputs}
        forward = functools.partial(self._infer, self._carry.stored)
        while done < count and not collector.stopping:
            rows = samples.rows[done : done + width]
            batch = self._batch(arrays, rows, width)
            scores, values = jax.device_get(
                forward(
                    batch,
                    tuple(outputs),
                    scored,
                    eval_crop.mirrored,
                    eval_crop.down,
                    eval_crop.across,
                )
            )
            for name, value in values.items():
                images[name][done : done + width] = value[: len(rows)]
            collector.add(scores[:, : len(rows)])
            done += len(rows)
        return Inference(collector.scores, {name: value[:done] for name, value in images.items()})
