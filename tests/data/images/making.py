"""Small checkpoints in timm's layout, and small photos with things to find in them."""

from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}


def resnet_tensors(blocks=(1, 1, 1, 1), bottleneck=False):
    random = np.random.default_rng(0)
    tensors = {}

    def add_unit(conv, norm, channels, filters, size):
        deviation = (2 / channels) ** 0.5 / size
        tensors[f"{conv}.weight"] = random.normal(0, deviation, (filters, channels, size, size))
        for part in ("weight", "running_var"):
            tensors[f"{norm}.{part}"] = random.uniform(0.5, 1.5, filters)
        for part in ("bias", "running_mean"):
            tensors[f"{norm}.{part}"] = random.normal(0, 0.2, filters)

    add_unit("conv1", "bn1", 3, 8, 7)
    channels = 8
    for stage, (count, width) in enumerate(zip(blocks, (8, 16, 16, 24), strict=True), start=1):
        units = [(width, 1), (width, 3), (2 * width, 1)] if bottleneck else [(width, 3)] * 2
        for block in range(count):
            key = f"layer{stage}.{block}"
            if (stage > 1 and not block) or channels != units[-1][0]:
                add_unit(f"{key}.downsample.0", f"{key}.downsample.1", channels, units[-1][0], 1)
            for n, (filters, size) in enumerate(units, start=1):
                add_unit(f"{key}.conv{n}", f"{key}.bn{n}", channels, filters, size)
                channels = filters
    tensors["fc.weight"] = np.zeros((10, channels))
    floats = {name: values.astype(np.float32) for name, values in tensors.items()}
    return floats | {"bn1.num_batches_tracked": np.array(7)}


def write_resnet(path, **architecture):
    save_file(resnet_tensors(**architecture), path)
    return path


def save(path, pixels, palette=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    if palette:
        image.putpalette(palette)
    image.save(path)


def noisy(colour, size, seed):
    pixels = np.random.default_rng(seed).normal(colour, 12, (*size, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def write_classes(folder, count=6, seed=0):
    for name, colour in COLOURS.items():
        for n in range(count):
            save(f"{folder}/{name}/{name}{n}.png", noisy(colour, (40 + n, 44), seed + n))


def with_boxes(seed, classes=1):
    """A grey photo of its own size with a box of each class's colour, and each pixel's class."""
    random = np.random.default_rng(seed)
    size = random.integers(56, 72, 2)
    numbers = np.zeros(size, np.uint8)
    for number in range(1, classes + 1):
        top, left = random.integers(0, size - 24)
        numbers[top : top + 22, left : left + 24] = number
    colours = np.array([(128, 128, 128), *COLOURS.values()])
    return noisy(colours[numbers], size, seed), numbers
