"""The workloads in JAX, channels last, written in several ways. The fastest counts."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mptrain.net.layers.spatial import Pool
from mptrain.net.layers.weighted import ConvBase
from mptrain.net.optimizer import ADAM_BETA1, ADAM_BETA2, ADAM_EPS
from tools.benchmarks.peers import Peer
from tools.benchmarks.workloads import CLASSES, RATES, Workload

LAYOUT = ("NHWC", "HWIO", "NHWC")


def _taps(x: Array, size: int, stride: int) -> list[Array]:
    """For each place in a window, its value in all windows."""
    _, height, width, _ = x.shape
    return [
        x[:, top : height - size + top + 1 : stride, left : width - size + left + 1 : stride]
        for top in range(size)
        for left in range(size)
    ]


def _pool(layer: Pool, x: Array, by_slices: bool) -> Array:
    windows = layer.spans(0, x.shape[1])
    edge = 0, windows[-1].start + layer.size - x.shape[1]
    edges = [(0, 0), edge, edge, (0, 0)]
    size = layer.size
    stride = layer.stride or layer.size
    geometry = (1, size, size, 1), (1, stride, stride, 1), edges
    if layer.kind == "avgpool":
        sides = np.array([len(window) for window in windows], np.float32)
        return lax.reduce_window(x, 0.0, lax.add, *geometry) / np.outer(sides, sides)[..., None]
    if not by_slices:
        return lax.reduce_window(x, -np.inf, lax.max, *geometry)
    if size == stride and not x.shape[1] % size:
        count, height, width, channels = x.shape
        return x.reshape(count, height // size, size, width // size, size, channels).max((2, 4))
    padded = lax.pad(x, -np.float32(np.inf), [(*each, 0) for each in edges])
    return functools.reduce(lambda a, b: jnp.where(b > a, b, a), _taps(padded, size, stride))


def _patches(layer: ConvBase, x: Array) -> Array:
    edges = [(pad, pad) for pad in (0, *layer.paddings, 0)]
    return jnp.concatenate(_taps(jnp.pad(x, edges), layer.size, layer.stride), -1)


def _conv(layer: ConvBase, x: Array, weight: Array, by_slices: bool) -> Array:
    if by_slices:
        return _patches(layer, x) @ weight.reshape(-1, layer.filters)
    edges = [(pad, pad) for pad in layer.paddings]
    return lax.conv_general_dilated(x, weight, (layer.stride,) * 2, edges, None, None, LAYOUT)


def _deconv(layer: ConvBase, x: Array, weight: Array, by_slices: bool) -> Array:
    if not by_slices:
        edges = [(layer.size - 1 - pad,) * 2 for pad in layer.paddings]
        return lax.conv_transpose(x, weight, (layer.stride,) * 2, edges, None, LAYOUT)
    result = jax.eval_shape(lambda: _deconv(layer, x, weight, by_slices=False))
    add_patches = jax.linear_transpose(functools.partial(_patches, layer), result)
    matrix = weight[::-1, ::-1].transpose(2, 0, 1, 3).reshape(x.shape[-1], -1)
    return add_patches(x @ matrix)[0]


class Variant(NamedTuple):
    """One way to write the training. Which is the fastest depends on the row and the machine."""

    scans: bool  # Many steps in one `lax.scan`; otherwise a call for each.
    by_slices: bool = False  # Convolutions as slices and a matrix product, and pools as slices.
    one_thread: bool = False


VARIANTS = {
    "jit": Variant(scans=False),
    "scan": Variant(scans=True),
    "scan on one thread": Variant(scans=True, one_thread=True),
    "jit of slices": Variant(scans=False, by_slices=True),
    "scan of slices": Variant(scans=True, by_slices=True),
    "scan of slices on one thread": Variant(scans=True, by_slices=True, one_thread=True),
}
# At batch 1, handing the parts of an operation to other threads takes longer than doing them.
ONE_THREAD = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
}


def _worth_trying(workload: Workload, gpu: bool) -> list[str]:
    if gpu:
        return ["jit", "scan"]
    if "conv" not in workload.net:
        return ["jit", "scan", "scan on one thread"]
    # Inside a loop, XLA's own convolutions on a CPU are several times slower.
    if workload.batch_size == 1:
        return ["jit", "scan of slices", "scan of slices on one thread"]
    return ["jit", "jit of slices"]


class JaxPeer(Peer):
    def __init__(
        self, workload: Workload, images: np.ndarray, labels: np.ndarray, gpu: bool
    ) -> None:
        super().__init__(workload, images, gpu)
        self.variants = _worth_trying(workload, gpu)
        device = jax.devices("gpu" if gpu else "cpu")[0]
        start = self.graph.initial_tensors(0)
        weights = {name: self._arranged(name, value) for name, value in start.items()}
        slots = [jax.tree.map(np.zeros_like, weights) for _ in "mv" if workload.optimizer == "adam"]
        self.data = jax.device_put((images, labels), device)
        self.state = jax.device_put((weights, slots, np.float32(0)), device)
        self._compiled = {name: self._jitted(variant) for name, variant in VARIANTS.items()}

    def _jitted(self, variant: Variant) -> Callable:
        def train(state: tuple, data: tuple[Array, Array], rows: Array) -> tuple:
            # The batches are gathered and made floats before the loop, in one piece.
            batches = data[0][rows] / np.float32(255), jax.nn.one_hot(data[1][rows], CLASSES)
            step = functools.partial(self._step, variant.by_slices)
            if variant.scans:
                return lax.scan(lambda state, batch: (step(state, batch), None), state, batches)[0]
            return step(state, batches)

        options = ONE_THREAD if variant.one_thread else None
        return jax.jit(train, donate_argnums=0, compiler_options=options)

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

    def _loss(
        self, weights: dict[str, Array], images: Array, targets: Array, by_slices: bool
    ) -> Array:
        x = images
        for name, layer in self.layers.items():
            weight = weights.get(f"{name}.weight")
            bias = weights.get(f"{name}.bias")
            if layer.kind == "dense":
                x = x.reshape(len(x), -1) @ weight + bias
            elif layer.kind == "conv":
                x = _conv(layer, x, weight, by_slices) + bias
            elif layer.kind == "deconv":
                x = _deconv(layer, x, weight, by_slices) + bias
            else:
                x = jax.nn.relu(x) if layer.kind == "relu" else _pool(layer, x, by_slices)
        if self.workload.task == "autoencode":
            return jnp.square(x - images).mean()
        return -(jax.nn.log_softmax(x) * targets).sum(1).mean()

    def _step(self, by_slices: bool, state: tuple, batch: tuple[Array, Array]) -> tuple:
        (weights, slots, count) = state
        rate = RATES[self.workload.optimizer]
        # A GPU would round the factors to 10 bits, and the rows are in float32.
        with jax.default_matmul_precision("highest"):
            moves = jax.grad(self._loss)(weights, *batch, by_slices)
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

    def train(self, variant: str, rows: np.ndarray) -> None:
        rows = rows.astype(np.int32)
        for part in [rows] if VARIANTS[variant].scans else rows:
            self.state = self._compiled[variant](self.state, self.data, part)

    def wait(self) -> None:
        jax.block_until_ready(self.state)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = {}
        for name, tensor in self.graph.tensors.items():
            places = self._arranged(name, np.arange(tensor.size).reshape(tensor.shape))
            tensors[name] = np.empty(tensor.shape, np.float32)
            tensors[name].flat[places.ravel()] = np.ravel(self.state[0][name])
        return tensors
