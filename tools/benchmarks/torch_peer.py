"""The workloads in PyTorch: channels last, fused optimisers, and no denormals."""

import functools
from collections import OrderedDict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from mptrain.net.layers.base import Layer, Shape
from mptrain.runtime.cpus import usable_cores
from tools.benchmarks.machine import counts_up_to
from tools.benchmarks.peers import Peer
from tools.benchmarks.workloads import RATES, Workload

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


def _module(layer: Layer, source: Shape) -> nn.Module:
    match layer.kind:
        case "dense":
            return nn.Linear(source.size, layer.units)
        case "conv" | "deconv":
            kind = nn.Conv2d if layer.kind == "conv" else nn.ConvTranspose2d
            return kind(source.channels, layer.filters, layer.size, layer.stride, layer.paddings)
        case "maxpool" | "avgpool":
            kind = nn.MaxPool2d if layer.kind == "maxpool" else nn.AvgPool2d
            return kind(layer.size, layer.stride, ceil_mode=layer.ceil)
    return {"relu": nn.ReLU}[layer.kind](inplace=True)


class TorchPeer(Peer):
    """`kind` is torch (eager), torch-compile, torch-autocast (eager, in bfloat16), or on a GPU
    torch-graph: a whole step captured once and replayed. On a CPU its variants are numbers of
    threads."""

    def __init__(
        self, workload: Workload, images: np.ndarray, labels: np.ndarray, gpu: bool, kind: str
    ) -> None:
        super().__init__(workload, images, gpu)
        self.device = torch.device("cuda" if gpu else "cpu")
        self.images = torch.from_numpy(images).to(self.device)
        self.labels = torch.from_numpy(labels).long().to(self.device)
        self.variants = [
            f"threads={count}" for count in ([1] if gpu else counts_up_to(usable_cores()))
        ]
        # cuDNN would round the factors to 10 bits, and the rows are in float32.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        torch.set_flush_denormal(True)
        self.model = self._model().to(self.device, memory_format=torch.channels_last)
        options = {"capturable": gpu} if workload.optimizer == "adam" else {}
        self.optimizer = OPTIMIZERS[workload.optimizer](
            self.model.parameters(), RATES[workload.optimizer], fused=True, **options
        )
        self.loss: Callable[[Tensor, Tensor], Tensor] = self._loss
        if kind == "torch-compile":
            # Dynamic threads let one compilation serve every variant.
            options = {"triton.cudagraphs": True} if gpu else {"cpp.dynamic_threads": True}
            self.loss = torch.compile(self._loss, dynamic=False, options=options)
        elif kind == "torch-autocast":
            self.loss = torch.autocast(self.device.type, torch.bfloat16)(self._loss)
        self.captured = kind == "torch-graph"

    def _model(self) -> nn.Module:
        modules = OrderedDict()
        for name, layer in self.layers.items():
            source = self.graph.input_shapes(name)[0]
            if layer.kind == "dense" and source[:2] != (1, 1):
                modules["flatten"] = nn.Flatten()
            modules[name] = _module(layer, source)
        model = nn.Sequential(modules)
        start = self.graph.initial_tensors(0)
        model.load_state_dict({name: torch.from_numpy(value) for name, value in start.items()})
        return model

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        if self.workload.task == "autoencode":
            return nn.functional.mse_loss(self.model(images), images)
        return nn.functional.cross_entropy(self.model(images), labels)

    def _step(self, images: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(images, labels).backward()
        self.optimizer.step()

    @functools.cached_property
    def _replay(self) -> Callable[[Tensor, Tensor], None]:
        held = self.batch(np.arange(self.workload.batch_size))
        self.wait()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                self._step(*held)
        self.wait()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self._step(*held)

        def step(*batch: Tensor) -> None:
            for place, values in zip(held, batch, strict=True):
                place.copy_(values)
            graph.replay()

        return step

    def batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        index = torch.from_numpy(rows).to(self.device)
        images = self.images.index_select(0, index).float().div_(255)
        return images.permute(0, 3, 1, 2), self.labels[index]

    def train(self, variant: str, rows: np.ndarray) -> None:
        if (threads := int(variant.removeprefix("threads="))) != torch.get_num_threads():
            torch.set_num_threads(threads)
        images, labels = (values.split(rows.shape[1]) for values in self.batch(rows.ravel()))
        step = self._replay if self.captured else self._step
        for batch in zip(images, labels, strict=True):
            step(*batch)

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def tensors(self) -> dict[str, np.ndarray]:
        return {name: value.cpu().numpy() for name, value in self.model.state_dict().items()}
