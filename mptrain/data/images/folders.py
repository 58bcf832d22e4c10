"""Folders of images: flat, or with a subfolder for each class."""

import functools
import logging
import math
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np

from mptrain.data.dataset import RawData
from mptrain.data.images.boxes import refuse_detection_set
from mptrain.data.images.classes import classes_by_folder
from mptrain.data.images.decode import ImageReader
from mptrain.data.images.decoded import Facts, decoded
from mptrain.data.images.depth import MIN_LEVELS
from mptrain.data.images.image_files import BadImage, image_shape
from mptrain.data.images.listing import list_images
from mptrain.data.images.patches import Patches
from mptrain.data.images.photo_sizes import with_channels
from mptrain.data.images.twins import refuse_twins
from mptrain.data.images.verdicts import good_photos
from mptrain.data.paths import is_pattern
from mptrain.data.preprocessing import ReadOptions, check_sample
from mptrain.data.tables.formats.parts import is_label_table
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_cores, usable_memory

# Pillow lets other threads run while it decodes and resizes, which counts only for larger images.
MIN_THREADED_VALUES = 2**14
MIN_THREADED_IMAGES = 32
MAX_THREADS = 4  # Each holds a whole photo.

log = logging.getLogger("mptrain")
T = TypeVar("T")


def read_folder(source: Path, read_options: ReadOptions) -> RawData:
    listing = list_images(source)
    training = not read_options.trained
    needs_labels = "y" in read_options.wanted
    # A pattern says which files are meant, and so settles what a folder leaves in doubt.
    chosen = is_pattern(source)
    if training and needs_labels and not read_options.labels:
        refuse_detection_set(listing)
    listing.report(read_options.skip_bad)
    if read_options.good_only:
        listing.images = good_photos(listing.folder, listing.images, chosen)
    if training and not chosen and not is_label_table(read_options.labels):
        refuse_twins(listing)
    label_file = None
    if needs_labels and is_label_table(read_options.labels):
        from mptrain.data.images.label_files import LabelFile

        label_file = LabelFile(listing, read_options)
        listing.images = label_file.names
    by_folder = needs_labels and not read_options.labels and any("/" in n for n in listing.images)
    classes = classes_by_folder(listing, read_options.trained, chosen) if by_folder else {}
    images = Images(listing.folder, listing.images, read_options)
    raw_data = images.patches() if read_options.patch else images.whole(source)
    if label_file:
        label_file.add_targets(raw_data, images.names)
    elif by_folder:
        raw_data.arrays["y"] = np.array([classes[name] for name in images.names])
    if "y" in raw_data.arrays and raw_data.groups is not None:
        raw_data.arrays["y"] = np.asarray(raw_data.arrays["y"])[raw_data.groups]
    return raw_data


def images_of(source: Path, read_options: ReadOptions) -> "Images":
    listing = list_images(source)
    listing.report(read_options.skip_bad)
    return Images(listing.folder, listing.images, read_options)


def write_raw(source: Path, read_options: ReadOptions, out: BinaryIO) -> tuple[int, ...]:
    """Write a folder's images one after another, and return their N×H×W×C."""
    images = images_of(source, with_channels(source, read_options))
    facts = images.write(out)
    images.report(facts["notices"])
    return facts["shape"]


def _ahead(
    read: Callable[[str], T], paths: list[str], threads: int
) -> Generator[Callable[[], T], None, None]:
    """Yield for each path a function that gives its result. Threads work a little way ahead."""
    if threads == 1:
        yield from (functools.partial(read, path) for path in paths)
        return
    from concurrent.futures import ThreadPoolExecutor

    coming: deque[Callable[[], T]] = deque()
    # Each read hides Pillow's warnings. Threads may undo that out of turn, and this puts it right.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as executor:
        for path in paths:
            coming.append(executor.submit(read, path).result)
            if len(coming) > 4 * threads:
                yield coming.popleft()
        yield from coming


class Images:
    """The files of one array, whose list loses those that prove unreadable if that is allowed."""

    def __init__(
        self, folder: Path, names: list[str], read_options: ReadOptions, array: str = "x"
    ) -> None:
        self.folder = folder
        self.names = names
        self.read_options = read_options
        self.listed = len(names)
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

    def each(self, read: Callable[[str], T], threads: int = 1) -> Iterator[T]:
        kept = []
        with closing(_ahead(read, self.paths(), threads)) as results:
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
        shapes = list(self.each(self.shape_of))
        for name, shape in zip(self.names, shapes, strict=True):
            if shape[:2] != shapes[0][:2]:
                raise InputError(
                    f"the images in {self.folder} differ in size ({self.names[0]} is "
                    f"{shapes[0][0]}x{shapes[0][1]}, {name} is {shape[0]}x{shape[1]}): "
                    "give --shape HxWxC to resize them, or --patch HxW"
                )
        check_sample(max(shapes), self.folder)
        return max(shapes)

    def write(self, out: BinaryIO) -> Facts:
        if len(self.names) >= 1000:
            log.info(f"decoding {len(self.names):,} images in {self.folder}")
        shape = self.read_options.shape or self.common_shape()
        fit = self.read_options.fit
        contrast = _Contrast()
        small = math.prod(shape) < MIN_THREADED_VALUES or len(self.names) < MIN_THREADED_IMAGES
        threads = 1 if small else min(usable_cores(), MAX_THREADS)
        for image in self.each(lambda path: self.reader.read(path, shape[2], shape, fit), threads):
            contrast.add(image)
            out.write(image.tobytes())
        return {"shape": (len(self.names), *shape), "names": self.names} | self._facts(contrast)

    def _facts(self, contrast: "_Contrast") -> Facts:
        notices = self.reader.notices()
        if self.read_options.pixel_ranges is None and 0 < contrast.span < MIN_LEVELS:
            notices.append(
                f"all use only the levels {contrast.low} to {contrast.high} of 255, and are read "
                "as they are: --normalize standard stretches inputs"
            )
        ranges = {self.prefix + kind: limits for kind, limits in self.reader.ranges.items()}
        return {"notices": notices, "ranges": ranges}

    def report(self, notices: list[str]) -> None:
        if skipped := self.listed - len(self.names):
            log.warning(f"skipped {skipped} unreadable of {self.listed} images in {self.folder}")
        for notice in notices:
            log.warning(f"of the images in {self.folder}, {notice}")

    def whole(self, source: Path) -> RawData:
        asked = self.read_options
        reader = self.reader
        pixels = (self.prefix, reader.ranges, reader.page, reader.turns)
        options = (asked.shape, asked.fit, asked.skip_bad, *pixels)
        array, facts = decoded(source, self.paths(), options, self.write)
        self.names = facts["names"]
        self.report(facts["notices"])
        ranges = {key: (low, high) for key, (low, high) in facts["ranges"].items()}
        return RawData({"x": array}, files=self.names, pixel_ranges=ranges)

    def patches(self, scale: int = 1) -> RawData:
        """Return random patches. `scale` is for targets that are larger than their inputs."""
        height, width = (side * scale for side in self.read_options.patch or ())
        shapes = list(self.each(self.shape_of))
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
        images = list(self.each(lambda path: self.reader.read(path, channels)))
        contrast = _Contrast()
        for image in images:
            contrast.add(image)
        facts = self._facts(contrast)
        self.report(facts["notices"])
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
