"""Inputs made from their targets, to train denoisers and upscalers."""

import re
from typing import NamedTuple

import numpy as np

from mptrain.data.arrays.access import Array, LazyArray, take
from mptrain.errors import InputError


class Degradation(NamedTuple):
    downscale: int = 1
    noise: float = 0.0


def parse_degrade(text: str) -> Degradation:
    degradation = Degradation()
    for part in text.lower().split(","):
        if match := re.fullmatch(r"noise:(0?\.0*[1-9][0-9]*|1(\.0*)?)", part.strip()):
            degradation = degradation._replace(noise=float(match[1]))
        elif match := re.fullmatch(r"downscale:([2-8])", part.strip()):
            degradation = degradation._replace(downscale=int(match[1]))
        else:
            raise InputError(
                "--degrade takes noise:DEVIATION (above 0, up to 1) and downscale:FACTOR (2 to 8), "
                f"not {part!r}"
            )
    return degradation


class Degraded(LazyArray):
    """Squares of pixels are averaged; then Gaussian noise, new in each epoch, is added.

    Bytes stay bytes, rounded and clamped as those of a real noisy photograph are.
    """

    def __init__(self, clean: Array, degradation: Degradation) -> None:
        self.clean = clean
        self.degradation = degradation
        self.dtype = clean.dtype
        count, height, width, channels = clean.shape
        factor = degradation.downscale
        if height % factor or width % factor:
            raise InputError(f"downscale:{factor} does not divide images of {height}x{width}")
        self.shape = (count, height // factor, width // factor, channels)
        self.constant = not degradation.noise and getattr(clean, "constant", True)

    def fill(self, out: np.ndarray, ids: np.ndarray) -> None:
        factor, noise = self.degradation
        _, height, width, channels = self.shape
        as_bytes = self.dtype == np.uint8
        deviation = noise * 255 if as_bytes else noise
        step = max(1, 2**18 // out[0].size)  # Few enough to stay in the cache.
        for start in range(0, len(ids), step):
            some = ids[start : start + step]
            values = take(self.clean, some).astype(np.float32)
            if factor > 1:
                values = values.reshape(-1, height, factor, width, factor, channels).mean((2, 4))
            if noise:
                for image, sample_id in zip(values, some.tolist(), strict=True):
                    random = np.random.default_rng(sample_id)
                    image += random.standard_normal(image.shape, np.float32) * deviation
            out[start : start + step] = np.rint(values.clip(0, 255)) if as_bytes else values
