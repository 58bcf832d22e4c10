"""What is trained, and on which data."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mptrain.api.settings import graph_of
from mptrain.data.arrays.access import spread
from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.net.graph import Graph
from mptrain.settings.settings import Settings

FASHION = "fashion-mnist/train-images-idx3-ubyte.gz"
CIFAR = "cifar10/train"
CIFAR_TEST = "cifar10/test"
SHAPES = {FASHION: (28, 28, 1), CIFAR: (32, 32, 3)}
CLASSES = 10
RATES = {"sgd": 0.01, "adam": 0.001}

MLP = "dense:256 relu dense:10"
AUTOENCODER = "conv:16:4:2 relu conv:32:4:2 relu deconv:16:4:2 relu deconv:3:4:2"
CONVNET = "conv:32:3 relu maxpool:2 conv:64:3 relu maxpool:2 dense:128 relu dense:10"
CIFAR_26 = (
    "conv:32:5 relu maxpool:3:2:ceil=true conv:32:5 relu avgpool:3:2:ceil=true "
    "conv:64:5 relu avgpool:3:2:ceil=true dense:64 relu dense:10"
)
WIDE = "dense:4096 relu dense:4096 relu dense:10"
ODD_MLP = "dense:300 relu dense:100 relu dense:10"
ODD_CONVNET = "conv:7:3 relu maxpool:2 conv:100:3 relu maxpool:2 dense:300 relu dense:10"


class Workload(NamedTuple):
    net: str
    data: str
    batch_size: int
    # An epoch, as by default, unless that takes many seconds. Less only adds to our overhead.
    block_size: int
    optimizer: str = "sgd"
    task: str = "classify"

    @property
    def graph(self) -> Graph:
        shapes = {"x": SHAPES[self.data], "y": (1, 1, CLASSES)}
        return graph_of(Settings(net=self.net), Preprocessing(task=self.task, shapes=shapes))

    @property
    def flops(self) -> int:
        """Of one sample's products, done directly: forward, and both gradients where needed."""
        graph = self.graph
        total = 0
        for name, layer in graph.layers.items():
            passes = 3 if graph.requires_grad.intersection(layer.inputs) else 2
            total += 2 * passes * graph.macs([name])
        return total


WORKLOADS = {
    "mlp-1": Workload(MLP, FASHION, 1, 60_000),
    "mlp-64": Workload(MLP, FASHION, 64, 60_000),
    "autoencoder-1": Workload(AUTOENCODER, CIFAR, 1, 10_000, task="autoencode"),
    "autoencoder-32": Workload(AUTOENCODER, CIFAR, 32, 25_000, task="autoencode"),
    "convnet-64": Workload(CONVNET, FASHION, 64, 10_000),
    "cifar-26-64": Workload(CIFAR_26, CIFAR, 64, 5_000),
    "adam-mlp-64": Workload(MLP, FASHION, 64, 60_000, "adam"),
    "adam-autoencoder-32": Workload(AUTOENCODER, CIFAR, 32, 25_000, "adam", "autoencode"),
    "wide-64": Workload(WIDE, FASHION, 64, 4_000),
    "odd-mlp-100": Workload(ODD_MLP, FASHION, 100, 60_000),
    "odd-convnet-50": Workload(ODD_CONVNET, CIFAR, 50, 10_000),
}
# The rows after these only check that mptrain does not lose to PyTorch.
MAIN_ROWS = tuple(WORKLOADS)[:6]


@dataclass
class Bench:
    """What the flags ask of every section."""

    data: Path
    scratch: Path
    samples: int | None
    settings: dict[str, str]
    rows: list[str] | None
    peers: list[str] | None
    rounds: int
    seconds: float

    def chosen(self, *usual: str) -> dict[str, Workload]:
        """The rows asked for; otherwise those named, or all."""
        return {name: WORKLOADS[name] for name in self.rows or usual or WORKLOADS}

    def among(self, *usual: str) -> list[str]:
        """The peers asked for; otherwise those named."""
        return list(usual) if self.peers is None else self.peers

    def arrays(self, name: str, copies: int = 1) -> Path:
        """A data set as an .npz of bytes and class numbers, which every contender reads."""
        path = self.scratch / f"{name.replace('/', '-')}-{copies}.npz"
        if not path.exists():
            data = load_dataset(self.data / name, ReadOptions(target_kind="classes"))
            places = spread(len(data), self.samples or len(data))
            np.savez(path, **data.take(np.tile(places, copies)))
        return path

    def run_of(self, workload: Workload, **changes: Any) -> dict[str, Any]:
        """mptrain's settings for a workload, with a folder of its own."""
        return {
            "data": str(self.arrays(workload.data)),
            "out": tempfile.mkdtemp(dir=self.scratch),
            "net": workload.net,
            "task": workload.task,
            "batch_size": workload.batch_size,
            "block_size": min(workload.block_size, self.samples or workload.block_size),
            "optimizer": workload.optimizer,
            "lr": RATES[workload.optimizer],
            **self.settings,
            **changes,
        }
