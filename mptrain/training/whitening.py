"""Filters that whiten the data's patches, for a convolution with `init=whiten`."""

import numpy as np

from mptrain.data.arrays.access import spread
from mptrain.data.dataset import Dataset
from mptrain.errors import InputError
from mptrain.net.graph import Graph

Tensors = dict[str, np.ndarray]

# The most images, values in them, patches and values in those that are measured.
MAX_IMAGES = 1024
MAX_VALUES = 2**22
MAX_PATCHES = 2**15
MAX_PATCH_VALUES = 2048
# This share of the mean variance is added to each, so that noise is not magnified without bound.
EPS = 5e-4


def is_whitening(graph: Graph, name: str) -> bool:
    weight = graph.tensors.get(f"{name}.weight")
    return weight is not None and weight.init == "whiten"


def whitening_tensors(graph: Graph, name: str, tensors: Tensors, data: Dataset) -> Tensors:
    """From `tensors` with the layer's draws and its input's statistics.

    The filters are the patches' principal components at unit variance, and then their negatives,
    so that a relu loses nothing. Any filters beyond those mix the components at random.
    """
    own = graph.tensor_names[name]
    drawn = tensors[own["weight"]]
    depth = drawn[0].size
    if depth > MAX_PATCH_VALUES:
        raise InputError(
            f"layer {name}: init=whiten takes filters of up to {MAX_PATCH_VALUES:,} values"
        )
    patches = _patches(_images(graph, name, tensors, data), *drawn.shape[2:])
    mean = patches.mean(0) if "bias" in own else np.zeros(depth)
    patches -= mean
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    floor = EPS * variances.mean() or 1.0
    components = (directions / np.sqrt(variances + floor)).T[::-1]
    pairs = min(len(drawn) // 2, depth)
    mixing = drawn[2 * pairs :].reshape(-1, depth)
    mixing = mixing / np.linalg.norm(mixing, axis=1, keepdims=True)
    filters = np.concatenate([components[:pairs], -components[:pairs], mixing @ components])
    measured = {"weight": filters.reshape(drawn.shape), "bias": -filters @ mean}
    return {own[part]: measured[part].astype(np.float32) for part in own}


def _images(graph: Graph, name: str, tensors: Tensors, data: Dataset) -> np.ndarray:
    """Some samples as the layer reads them, but for augmentation: N×C×H×W."""
    (source,) = graph.layers[name].inputs
    layer = graph.data_layers.get(source)
    if layer is None or layer.array in data.preprocessing.labels:
        raise InputError(f"layer {name}: init=whiten must read the data itself, not {source}")
    count = max(1, min(MAX_IMAGES, MAX_VALUES // layer.source.size))
    values = data.take(spread(len(data), count))[layer.array]
    scale = 255 if values.dtype == np.uint8 else 1
    images = values.reshape(-1, *layer.source).transpose(0, 3, 1, 2) / np.float32(scale)
    return (images - tensors.get(f"{source}.mean", 0)) / tensors.get(f"{source}.deviation", 1)


def _patches(images: np.ndarray, height: int, width: int) -> np.ndarray:
    """Rows of float64, from random places. Images that are smaller than a patch are padded."""
    lacking = np.maximum(0, np.subtract((1, 1, height, width), images.shape))
    images = np.pad(images, [(0, side) for side in lacking])
    windows = np.lib.stride_tricks.sliding_window_view(images, (height, width), (2, 3))
    samples, channels, down, across = windows.shape[:4]
    count = min(MAX_PATCHES, MAX_VALUES // (channels * height * width))
    sample, y, x = np.random.default_rng(0).integers((samples, down, across), size=(count, 3)).T
    return windows[sample, :, y, x].reshape(count, -1).astype(np.float64)
