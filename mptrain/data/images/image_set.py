"""Decodes the image files of one array: whole, through the cache, or for patches."""

import functools
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np

from mptrain.data.arrays.access import FileArray
from mptrain.data.dataset import RawData
from mptrain.data.images.decode import BYTES, ImageReader
from mptrain.data.images.decoded import Facts, decoded
from mptrain.data.images.depth import MIN_LEVELS
from mptrain.data.images.image_files import BadImage, image_shape
from mptrain.data.images.patches import Patches
from mptrain.data.images.read_ahead import Results, read_ahead
from mptrain.data.preprocessing import ReadOptions, check_sample
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

# Fewer images may all be black or white by chance.
MIN_WASHED_OUT = 3

log = logging.getLogger("mptrain")
T = TypeVar("T")


class MixedSizes(InputError):
    """Images differ in size, and nothing says what to bring them to."""


def _shape_of(reader: ImageReader, path: str) -> tuple[int, ...]:
    return image_shape(path, reader.page)


class Images:
    """The files of one array, whose list loses those that prove unreadable if that is allowed."""

    def __init__(
        self, folder: Path, names: list[str], read_options: ReadOptions, array: str = "x"
    ) -> None:
        self.folder = folder
        self.names = names
        self.read_options = read_options
        self.listed = len(names)
        self.levels = (0, 255)  # The darkest and the brightest byte, if they are close.
        self.prefix = f"{array}."
        ranges = {
            key.removeprefix(self.prefix): limits
            for key, limits in (read_options.pixel_ranges or {}).items()
            if key.startswith(self.prefix)
        }
        self.reader = ImageReader(self.paths(), ranges, read_options.page)

    def paths(self) -> list[str]:
        return [f"{self.folder}/{name}" for name in self.names]

    def shape_of(self, path: str) -> tuple[int, ...]:
        return image_shape(path, self.read_options.page)

    def shapes(self) -> Iterator[tuple[int, ...]]:
        """Yield the shape of each image that can be read."""
        for path in self.paths():
            with suppress(BadImage):
                yield self.shape_of(path)

    def have_one_size(self, source: Path) -> bool:
        """Return whether they do. If so, they are decoded, which `whole` then need not do."""
        try:
            self._decoded(source)
        except MixedSizes:
            return False
        return True

    def _all_shapes(self) -> list[tuple[int, ...]]:
        return list(self._kept(read_ahead(_shape_of, self.reader, self.paths(), values=0)))

    def each(self, read: Callable[[str], T]) -> Iterator[T]:
        return self._kept(functools.partial(read, path) for path in self.paths())

    def _kept(self, results: Results[T]) -> Iterator[T]:
        """Yield the results of the files that can be read, and then drop the others' names."""
        kept = []
        with closing(results):
            for name, result in zip(self.names, results, strict=True):
                try:
                    yield result()
                except BadImage as error:
                    if not self.read_options.skip_bad:
                        raise InputError(f"{error} (--skip-bad leaves such files out)") from None
                else:
                    kept.append(name)
        if not kept:
            raise InputError(f"none of the images in {self.folder} can be read")
        self.names = kept

    def common_shape(self) -> tuple[int, ...]:
        shapes = self._all_shapes()
        for name, shape in zip(self.names, shapes, strict=True):
            if shape[:2] != shapes[0][:2]:
                raise MixedSizes(
                    f"the images in {self.folder} differ in size ({self.names[0]} is "
                    f"{shapes[0][0]}x{shapes[0][1]}, {name} is {shape[0]}x{shape[1]}): "
                    "give --shape HxWxC to resize them, or --patch HxW"
                )
        check_sample(max(shapes), self.folder)
        return max(shapes)

    def write(self, out: BinaryIO) -> Facts:
        shape = self.read_options.shape or self.common_shape()
        if len(self.names) >= 1000:
            log.info(f"decoding {len(self.names):,} images in {self.folder}")
        fit = self.read_options.fit
        contrast = _Contrast()
        read = functools.partial(ImageReader.read, channels=shape[2], size=shape, fit=fit)
        for image in self._kept(read_ahead(read, self.reader, self.paths(), math.prod(shape))):
            contrast.add(image)
            out.write(image.tobytes())
        return {"shape": (len(self.names), *shape), "names": self.names} | self._facts(contrast)

    def _facts(self, contrast: "_Contrast") -> Facts:
        ranges = {self.prefix + kind: limits for kind, limits in self.reader.ranges.items()}
        return {
            "notices": self.reader.notices(),
            "ranges": ranges,
            "levels": (contrast.low, contrast.high),
            "washed_out": self.reader.washed_out,
        }

    def read(self, source: Path, stretch_dim: bool = False) -> RawData:
        """Return the images, whole or in patches.

        `stretch_dim` lets training raise the contrast of a set that uses only a few levels. It
        is for networks that judge images; one that makes images must see them as they are.
        """
        raw_data = self.patches() if self.read_options.patch else self.whole(source)
        low, high = self.levels
        if self.read_options.trained or not stretch_dim or not 0 < high - low < MIN_LEVELS:
            return raw_data
        log.info(f"the images in {self.folder} use only the levels {low} to {high}: stretched them")
        # New images may be a little darker or brighter.
        margin = (high - low) / 2
        ranges = self.reader.ranges | {BYTES: (max(0, low - margin), min(255, high + margin))}
        self.listed = len(self.names)
        self.reader = ImageReader(self.paths(), ranges, self.read_options.page)
        return self.read(source)

    def _heed(self, facts: Facts) -> None:
        """Report what decoding found, and refuse new images of which a model would see nothing."""
        self.levels = facts["levels"]
        count = len(self.names)
        is_new = self.read_options.trained and not self.read_options.allow_drift
        if is_new and count >= MIN_WASHED_OUT and facts["washed_out"] == count:
            raise InputError(
                f"the images in {self.folder} have another range of values than training's, by "
                "which all come out black or white: save them at the depth of the training "
                "images, or give --allow-drift"
            )
        self.report(facts["notices"])

    def report(self, notices: list[str]) -> None:
        if skipped := self.listed - len(self.names):
            log.warning(f"skipped {skipped} unreadable of {self.listed} images in {self.folder}")
        for notice in notices:
            log.warning(f"of the images in {self.folder}, {notice}")

    def _decoded(self, source: Path) -> tuple[FileArray, Facts]:
        asked = self.read_options
        reader = self.reader
        pixels = (self.prefix, reader.ranges, reader.page, reader.turns)
        options = (asked.shape, asked.fit, asked.skip_bad, *pixels)
        return decoded(source, self.paths(), options, self.write, asked.cached)

    def whole(self, source: Path) -> RawData:
        array, facts = self._decoded(source)
        self.names = facts["names"]
        self._heed(facts)
        ranges = {key: (low, high) for key, (low, high) in facts["ranges"].items()}
        return RawData({"x": array}, files=self.names, pixel_ranges=ranges)

    def patches(self, scale: int = 1) -> RawData:
        """Return random patches. `scale` is for targets that are larger than their inputs."""
        height, width = (side * scale for side in self.read_options.patch or ())
        shapes = self._all_shapes()
        if self.read_options.shape:
            channels = self.read_options.shape[2]
        else:
            channels = max(shape[2] for shape in shapes)
        for name, shape in zip(self.names, shapes, strict=True):
            if shape[0] < height or shape[1] < width:
                raise InputError(f"{self.folder / name} is smaller than --patch {height}x{width}")
        size = sum(shape[0] * shape[1] * channels for shape in shapes)
        if size > usable_memory():
            raise InputError(f"the images of {self.folder} need {size:,} bytes, more than is free")
        read = functools.partial(ImageReader.read, channels=channels)
        images = list(self._kept(read_ahead(read, self.reader, self.paths(), size // len(shapes))))
        contrast = _Contrast()
        for image in images:
            contrast.add(image)
        facts = self._facts(contrast)
        self._heed(facts)
        patches = Patches(images, height, width, scale)
        files = [self.names[owner] for owner in patches.owners.tolist()]
        return RawData({"x": patches}, files, patches.owners, pixel_ranges=facts["ranges"])


class _Contrast:
    """The darkest and the brightest byte of some images, as far as it takes to see enough."""

    low = 255
    high = 0

    @property
    def span(self) -> int:
        return self.high - self.low

    def add(self, image: np.ndarray) -> None:
        if self.span < MIN_LEVELS:
            self.low = min(self.low, int(image.min()))
            self.high = max(self.high, int(image.max()))
