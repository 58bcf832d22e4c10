"""A frozen ResNet in plain PyTorch, with scikit-learn's logistic regression on its features.

    python -m tools.benchmarks.resnet_peer WEIGHTS TRAIN_FOLDER TEST_FOLDER SIDE

Batch norms are folded, tensors are channels-last, and threads decode the photos.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor

BATCH = 16
MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
DEVIATION = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
NORM_PARTS = ("running_mean", "running_var", "weight", "bias")


class ResNet:
    def __init__(self, weights: dict[str, Tensor], fold: bool) -> None:
        self.weights = weights
        self.fold = fold
        self.folded: dict[str, tuple[Tensor, Tensor]] = {}

    def _unit(self, x: Tensor, conv: str, norm: str, stride: int) -> Tensor:
        weight = self.weights[f"{conv}.weight"]
        statistics = [self.weights[f"{norm}.{part}"] for part in NORM_PARTS]
        pad = weight.shape[2] // 2
        if not self.fold:
            return F.batch_norm(F.conv2d(x, weight, None, stride, pad), *statistics)
        if conv not in self.folded:
            mean, variance, gain, shift = statistics
            scale = gain / (variance + 1e-5).sqrt()
            weight = weight * scale[:, None, None, None]
            weight = weight.contiguous(memory_format=torch.channels_last)
            self.folded[conv] = weight, shift - mean * scale
        return F.conv2d(x, *self.folded[conv], stride, pad)

    def _block(self, x: Tensor, key: str, stride: int) -> Tensor:
        strides = (1, stride, 1) if f"{key}.conv3.weight" in self.weights else (stride, 1)
        y = x
        for n, own in enumerate(strides, start=1):
            y = self._unit(y if n == 1 else y.relu_(), f"{key}.conv{n}", f"{key}.bn{n}", own)
        if f"{key}.downsample.0.weight" in self.weights:
            x = self._unit(x, f"{key}.downsample.0", f"{key}.downsample.1", stride)
        return y.add_(x).relu_()

    @torch.inference_mode()
    def __call__(self, photos: np.ndarray) -> np.ndarray:
        """The last stage's values, N×H×W×C, for N×H×W×3 bytes."""
        x = (torch.from_numpy(photos).permute(0, 3, 1, 2) / 255).sub_(MEAN).div_(DEVIATION)
        x = x.contiguous(memory_format=torch.channels_last)
        x = F.max_pool2d(self._unit(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for stage in (1, 2, 3, 4):
            block = 0
            while f"layer{stage}.{block}.conv1.weight" in self.weights:
                x = self._block(x, f"layer{stage}.{block}", 2 if stage > 1 and not block else 1)
                block += 1
        return x.permute(0, 2, 3, 1).numpy()


def features(network: ResNet, folder: Path, side: int) -> tuple[np.ndarray, list[str]]:
    def read(path: Path) -> np.ndarray:
        with Image.open(path) as image:
            return np.asarray(ImageOps.fit(image.convert("RGB"), (side, side)))

    paths = sorted(folder.glob("*/*"))
    parts = []
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        for start in range(0, len(paths), BATCH):
            photos = np.stack(list(executor.map(read, paths[start : start + BATCH])))
            parts.append(network(photos).mean((1, 2)))
    return np.concatenate(parts), [path.parent.name for path in paths]


def main(weights: str, train: str, test: str, side: str) -> None:
    from sklearn.linear_model import LogisticRegression

    network = ResNet(load_file(weights), fold=True)
    classifier = LogisticRegression(max_iter=1000).fit(*features(network, Path(train), int(side)))
    accuracy = classifier.score(*features(network, Path(test), int(side)))
    print(json.dumps({"test_error": 1 - accuracy}))


if __name__ == "__main__":
    main(*sys.argv[1:])
