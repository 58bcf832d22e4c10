"""The workloads in JAX, channels last: a jitted step, or many steps in one `lax.scan`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mptrain.net.layers.spatial import Pool
from mptrain.net.optimizer import ADAM_BETA1, ADAM_BETA2, ADAM_EPS
from tools.benchmarks.peers import Peer
from tools.benchmarks.workloads import RATES, Workload

LAYOUT = ("NHWC", "HWIO", "NHWC")


def _pool(layer: Pool, x: Array) -> Array:
    windows = layer.spans(0, x.shape[1])
    edge = 0, windows[-1].start + layer.size - x.shape[1]
    size = layer.size
    stride = layer.stride or layer.size
    geometry = (1, size, size, 1), (1, stride, stride, 1), [(0, 0), edge, edge, (0, 0)]
    if layer.kind == "maxpool":
        return lax.reduce_window(x, -np.inf, lax.max, *geometry)
    sides = np.array([len(window) for window in windows], np.float32)
    return lax.reduce_window(x, 0.0, lax.add, *geometry) / np.outer(sides, sides)[..., None]


class JaxPeer(Peer):
    def __init__(
        self, workload: Workload, images: np.ndarray, labels: np.ndarray, gpu: bool
    ) -> None:
        super().__init__(workload, images, gpu)
        # Inside a loop, XLA's convolutions on a CPU are 5 to 30 times slower: too slow to try,
        # unless the steps are so short that the calls themselves count.
        slow = "conv" in workload.net and workload.batch_size > 1 and not gpu
        self.variants = ["jit"] if slow else ["jit", "scan"]
        device = jax.devices("gpu" if gpu else "cpu")[0]
        start = self.graph.initial_tensors(0)
        weights = {name: self._arranged(name, value) for name, value in start.items()}
        slots = [jax.tree.map(np.zeros_like, weights) for _ in "mv" if workload.optimizer == "adam"]
        self.data = jax.device_put((images, labels), device)
        self.state = jax.device_put((weights, slots, np.float32(0)), device)
        self._one = jax.jit(self._step, donate_argnums=0)
        self._many = jax.jit(self._steps, donate_argnums=0)

    def _arranged(self, tensor: str, value: np.ndarray) -> np.ndarray:
        """From PyTorch's layout to that of channels last."""
        name, part = tensor.split(".")
        kind = self.layers[name].kind
        (height, width, channels) = self.graph.input_shapes(name)[0]
        if part == "bias":
            return value
        if kind == "deconv":
            return value[:, :, ::-1, ::-1].transpose(2, 3, 0, 1).copy()
        if kind == "conv":
            return value.transpose(2, 3, 1, 0).copy()
        return (
            value.reshape(-1, channels, height, width).transpose(2, 3, 1, 0).reshape(-1, len(value))
        )

    def _loss(self, weights: dict[str, Array], images: Array, labels: Array) -> Array:
        x = images
        for name, layer in self.layers.items():
            weight = weights.get(f"{name}.weight")
            bias = weights.get(f"{name}.bias")
            if layer.kind == "dense":
                x = x.reshape(len(x), -1) @ weight + bias
            elif layer.kind == "conv":
                strides = (layer.stride,) * 2
                edges = [(pad, pad) for pad in layer.paddings]
                x = lax.conv_general_dilated(x, weight, strides, edges, None, None, LAYOUT) + bias
            elif layer.kind == "deconv":
                strides = (layer.stride,) * 2
                edges = [(layer.size - 1 - pad,) * 2 for pad in layer.paddings]
                x = lax.conv_transpose(x, weight, strides, edges, None, LAYOUT) + bias
            else:
                x = jax.nn.relu(x) if layer.kind == "relu" else _pool(layer, x)
        if self.workload.task == "autoencode":
            return jnp.square(x - images).mean()
        return -(jax.nn.log_softmax(x) * jax.nn.one_hot(labels, x.shape[1])).sum(1).mean()

    def _step(self, state: tuple, data: tuple[Array, Array], rows: Array) -> tuple:
        (weights, slots, count) = state
        rate = RATES[self.workload.optimizer]
        # A GPU would round the factors to 10 bits, and the rows are in float32.
        with jax.default_matmul_precision("highest"):
            moves = jax.grad(self._loss)(weights, data[0][rows] / np.float32(255), data[1][rows])
        count += 1
        if slots:
            slots = [
                jax.tree.map(lambda m, g: m + (1 - ADAM_BETA1) * (g - m), slots[0], moves),
                jax.tree.map(lambda v, g: v + (1 - ADAM_BETA2) * (g * g - v), slots[1], moves),
            ]
            first = 1 - ADAM_BETA1**count
            second = 1 - ADAM_BETA2**count
            moves = jax.tree.map(lambda m, v: m / first / (jnp.sqrt(v / second) + ADAM_EPS), *slots)
        return jax.tree.map(lambda weight, move: weight - rate * move, weights, moves), slots, count

    def _steps(self, state: tuple, data: tuple[Array, Array], rows: Array) -> tuple:
        return lax.scan(lambda state, batch: (self._step(state, data, batch), None), state, rows)[0]

    def train(self, variant: str, rows: np.ndarray) -> None:
        rows = rows.astype(np.int32)
        if variant == "scan":
            self.state = self._many(self.state, self.data, rows)
        else:
            for batch in rows:
                self.state = self._one(self.state, self.data, batch)

    def wait(self) -> None:
        jax.block_until_ready(self.state)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = {}
        for name, tensor in self.graph.tensors.items():
            places = self._arranged(name, np.arange(tensor.size).reshape(tensor.shape))
            tensors[name] = np.empty(tensor.shape, np.float32)
            tensors[name].flat[places.ravel()] = np.ravel(self.state[0][name])
        return tensors
