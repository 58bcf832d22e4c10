"""One program that runs an encoder with one setting. As a script it does so once, so that its
memory can be measured; so it imports only what that program needs.

Every program gets its inputs ready to use: decoded and tokenized, and for the peers also
normalised, sorted by length and padded.
"""

import functools
import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

# Of ImageNet, as DINOv2 expects.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class Setting(NamedTuple):
    program: str  # mptrain, PyTorch or onnxruntime.
    int8: bool
    source: str  # The checkpoint's folder, or an ONNX file.
    threads: int  # In one call.
    callers: int = 1  # Threads that make calls side by side.
    batch: int = 0

    def __str__(self) -> str:
        if self.program == "mptrain":
            return f"{self.threads} workers"
        form = f"{Path(self.source).stem.split('-')[0]}, " if self.program == "onnxruntime" else ""
        return f"{form}{self.callers} × {self.threads} threads, batch {self.batch}"


def is_photos(inputs: np.ndarray) -> bool:
    return inputs.dtype == np.uint8


def encoder_of(folder: str, inputs: np.ndarray):
    """mptrain's graph and tensors, as `embed` makes them."""
    from mptrain.net.backbones.families import open_backbone
    from mptrain.net.layers.base import Shape

    backbone = open_backbone(folder)
    graph = backbone.encoder(Shape(*inputs.shape[1:])) if is_photos(inputs) else backbone.encoder()
    return graph, backbone.tensors(graph)


def twin_of(folder: str, photos: bool):
    from tools.benchmarks.bert_peer import Bert
    from tools.benchmarks.vit_peer import ViT

    return ViT.from_folder(Path(folder)).requires_grad_(False) if photos else Bert(folder)


def batches(inputs: np.ndarray, size: int) -> list[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """The places and the arrays of each of a peer's batches."""
    lengths = np.ones(len(inputs)) if is_photos(inputs) else (inputs >= 0).sum(1)
    order = np.argsort(-lengths, kind="stable")
    found = []
    for start in range(0, len(order), size):
        places = order[start : start + size]
        if is_photos(inputs):
            normalised = (inputs[places] / np.float32(255) - MEAN) / DEVIATION
            found.append((places, {"photos": normalised.transpose(0, 3, 1, 2).copy()}))
        else:
            ids = inputs[places, : lengths[places[0]]].astype(np.int64)
            found.append((places, {"ids": ids.clip(0), "mask": (ids >= 0).astype(np.int64)}))
    return found


@functools.cache
def _torch(folder: str, photos: bool, int8: bool) -> Callable:
    import warnings

    import torch

    twin = twin_of(folder, photos)
    if int8:
        with warnings.catch_warnings(action="ignore"):
            config = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
            twin = torch.ao.quantization.quantize_dynamic(twin, config, inplace=True)

    def encode(threads: int, arrays: dict[str, np.ndarray]) -> np.ndarray:
        torch.set_num_threads(threads)
        with torch.inference_mode():
            return twin(*map(torch.from_numpy, arrays.values())).numpy()

    return encode


@functools.lru_cache(2)
def _onnxruntime(path: str, threads: int) -> Callable:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda arrays: session.run(None, arrays)[0]


def _ours(setting: Setting, inputs: np.ndarray) -> Callable[[], np.ndarray]:
    from mptrain.engines.cpu.engine import CpuEngine
    from mptrain.engines.engine import Samples, State
    from mptrain.runtime.thread_pool import ThreadPool

    graph, tensors = encoder_of(setting.source, inputs)
    engine = CpuEngine(graph, None, ThreadPool(setting.threads), int8=setting.int8)
    engine.set_state(State(tensors))
    samples = Samples({"x": inputs}, np.arange(len(inputs)))
    return lambda: engine.infer(samples, [graph.output]).outputs[graph.output][:, 0, 0]


def prepare(setting: Setting, inputs: np.ndarray) -> Callable[[], np.ndarray]:
    """A function that gives the inputs' vectors."""
    if setting.program == "mptrain":
        return _ours(setting, inputs)
    if setting.program == "PyTorch":
        twin = _torch(setting.source, is_photos(inputs), setting.int8)
        encode = functools.partial(twin, setting.threads)
    else:
        encode = _onnxruntime(setting.source, setting.threads)
    places, arrays = zip(*batches(inputs, setting.batch), strict=True)
    back = np.argsort(np.concatenate(places))
    each = ThreadPoolExecutor(setting.callers).map if setting.callers > 1 else map
    return lambda: np.concatenate(list(each(encode, arrays)))[back]


def main(setting: Setting, inputs: np.ndarray, folder: Path) -> None:
    # The other two programs hold a tokenizer anyway, as any user of texts must.
    held = []
    if setting.program == "onnxruntime" and not is_photos(inputs):
        from tokenizers import Tokenizer

        held.append(Tokenizer.from_file(str(folder / "tokenizer.json")).compile())
    prepare(setting, inputs)()


if __name__ == "__main__":
    main(Setting(*json.loads(sys.argv[1])), np.load(sys.argv[2]), Path(sys.argv[3]))
