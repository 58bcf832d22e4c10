"""Many minibatches in one compiled call."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mptrain.engines.engine import TrainConfig, UpdatePlan
from mptrain.engines.xla.devices import Devices
from mptrain.engines.xla.layers.base import Arrays, Training
from mptrain.engines.xla.network import ForwardPass
from mptrain.engines.xla.optimizers import update
from mptrain.net.graph import Graph
from mptrain.runtime.integers import ceil_div


class Steps(NamedTuple):
    """The minibatches of a call, with a value in each field for each. A step of zeros does
    nothing."""

    sizes: Array
    positions: Array
    shares: Array  # Of each of its samples in the update.
    rates: Array
    closing: Array  # Whether an update follows.

    @classmethod
    def of(cls, plan: UpdatePlan, batch_size: int) -> "Steps":
        counts = plan.counts.astype(np.int64)
        batches = ceil_div(counts, batch_size)
        updates = np.repeat(np.arange(len(counts)), batches)
        before = np.arange(len(updates)) - (batches.cumsum() - batches)[updates]
        left = counts[updates] - before * batch_size
        sizes = np.minimum(left, batch_size)
        return cls(
            sizes.astype(np.int32),
            (plan.position + sizes.cumsum() - sizes).astype(np.uint32),
            (1 / counts[updates]).astype(np.float32),
            plan.rates[updates].astype(np.float32),
            left <= batch_size,
        )


class Carry(NamedTuple):
    """What stays on the devices from step to step."""

    stored: Arrays  # Tensors and slots.
    sums: Arrays  # The gradients so far in this update; empty unless minibatches accumulate.
    useful: Array  # Whether any sample has added to them.


class Trainer:
    """The functions that the engine compiles for training."""

    def __init__(self, graph: Graph, config: TrainConfig, devices: Devices, stride: int) -> None:
        self.graph = graph
        self.config = config
        self.devices = devices
        self.stride = stride
        self.width = devices.even(config.batch_size)
        self.trainable = [name for name, tensor in graph.tensors.items() if tensor.lr_scale]

    def mode(self, step: Steps) -> Training:
        places = jnp.arange(self.width)
        positions = step.positions + jnp.minimum(places, step.sizes - 1).astype(jnp.uint32)
        return Training(self.config.seed, positions, places < step.sizes)

    def objective(self, losses: Array, mode: Training, step: Steps) -> tuple[Array, Array]:
        """A minibatch's part of the loss that an update follows, and whether a sample counted."""
        counted = mode.real
        if self.config.skip_below is not None:
            counted &= ~(losses < self.config.skip_below)
        return jnp.where(counted, losses, 0).sum() * step.shares, counted.any()

    def gradients(
        self, stored: Arrays, arrays: Arrays, step: Steps
    ) -> tuple[Arrays, tuple[Array, Arrays, Array]]:
        """A minibatch's gradients, with its scores, new statistics and whether a sample counted."""
        mode = self.mode(step)

        def loss(trainable: Arrays) -> tuple[Array, tuple[Array, Arrays, Array]]:
            done = ForwardPass(
                self.graph, self.devices, stored | trainable, arrays, mode, self.graph.layers
            )
            scores = done.scores()
            total, counted = self.objective(scores[0], mode, step)
            return total, (scores, done.statistics, counted)

        return jax.grad(loss, has_aux=True)({name: stored[name] for name in self.trainable})

    def apply(
        self,
        carry: Carry,
        made: Array,
        gradients: Arrays,
        counted: Array,
        step: Steps,
        momentum: Array,
        age: Array,
        squares: Array | None = None,
    ) -> tuple[Carry, Array]:
        """Accumulate a minibatch's gradients, and if an update is due, make it and count it in
        `made`. `squares` is as in `update`."""
        stored, sums, useful = carry
        if sums:
            gradients = {name: sums[name] + value for name, value in gradients.items()}
            sums = {name: jnp.where(step.closing, 0, gradients[name]) for name in sums}
            counted |= useful
            useful = counted & ~step.closing
        due = step.closing & counted
        made += due.astype(jnp.int32)
        optimizer = self.config.optimizer
        new = update(
            self.graph, optimizer, stored, gradients, step.rates, momentum, age + made, squares
        )
        new = {name: jnp.where(due, value, stored[name]) for name, value in new.items()}
        return Carry(stored | new, sums, useful), made

    def run(
        self, carry: Carry, arrays: Arrays, steps: Steps, rounds: Array, momentum: Array, age: Array
    ) -> tuple[Carry, Array, Array]:
        """Do `rounds` times `stride` steps, after `age` updates. Also gives the updates made, and
        the steps' scores.

        A loop whose length is data needs no new program for a new length, so every step rounds
        alike however a run is cut. But a GPU must report back at each of its turns; the fixed loop
        inside makes those rare.
        """

        def one(state: tuple[Carry, Array], work: tuple[Arrays, Steps]) -> tuple[tuple, Array]:
            carry, made = state
            batch, step = work
            gradients, (scores, statistics, counted) = self.gradients(carry.stored, batch, step)
            carry = carry._replace(stored=carry.stored | statistics)
            return self.apply(carry, made, gradients, counted, step, momentum, age), scores

        def several(turn: Array, state: tuple[Carry, Array, Array]) -> tuple[Carry, Array, Array]:
            first = turn * self.stride
            work = jax.tree.map(
                lambda values: lax.dynamic_slice_in_dim(values, first, self.stride), (arrays, steps)
            )
            (carry, made), scores = lax.scan(one, state[:2], work)
            return carry, made, lax.dynamic_update_slice_in_dim(state[2], scores, first, 0)

        start = carry, jnp.int32(0)
        if len(steps.sizes) == 1:
            state, scores = one(start, jax.tree.map(lambda values: values[0], (arrays, steps)))
            return *state, scores[None]
        scores = jnp.zeros((len(steps.sizes), 2, self.width))
        return lax.fori_loop(0, rounds, several, (*start, scores))
