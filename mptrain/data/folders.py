"""Folders of images: flat, or with a subfolder for each class."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np

from mptrain.data.dataset import RawData
from mptrain.data.decoded import Facts, decoded
from mptrain.data.images import BadImage, image_shape, read_image
from mptrain.data.patches import Patches
from mptrain.data.preprocessing import IMAGE_SUFFIXES, ReadOptions, check_sample
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_memory

RUN_FILES = ("config.toml", "metrics.csv")

log = logging.getLogger("mptrain")
T = TypeVar("T")


def list_images(folder: Path) -> list[str]:
    """Sorted paths below the folder, without hidden files and folders, and runs' previews."""

    def walk(place: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(place)) in above:  # A link back up.
            return
        for entry in list(os.scandir(place)):
            if entry.name.startswith((".", "__MACOSX")):
                continue
            if entry.is_dir():
                if all(os.path.exists(Path(entry.path, name)) for name in RUN_FILES):
                    continue
                yield from walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                yield prefix + entry.name

    try:
        names = sorted(walk(str(folder), "", frozenset()))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if not names:
        raise InputError(f"{folder} holds no images; for data of another kind, name its file")
    return names


def listing(source: Path) -> tuple[Path, list[str]]:
    """A folder and its images. A single image file counts as a folder of one."""
    return (source.parent, [source.name]) if source.is_file() else (source, list_images(source))


def sizes_in(source: Path) -> Iterator[tuple[int, ...]]:
    """The height and width of each image that can be read."""
    folder, names = listing(source)
    for name in names:
        with suppress(BadImage):
            yield image_shape(f"{folder}/{name}")[:2]


def read_folder(source: Path, read_options: ReadOptions) -> RawData:
    folder, names = listing(source)
    labelled = (
        "y" in read_options.wanted and not read_options.labels and any("/" in n for n in names)
    )
    if labelled and (loose := next((name for name in names if "/" not in name), None)):
        raise InputError(
            f"{folder / loose} is in no class's subfolder: move it, or give --task autoencode"
        )
    images = Images(folder, names, read_options)
    contents = images.patches() if read_options.patch else images.whole(source)
    images.warn_of_skipped()
    if labelled:
        labels = np.array([name.partition("/")[0] for name in images.names])
        contents.arrays["y"] = labels if contents.groups is None else labels[contents.groups]
    return contents


def write_raw(folder: Path, read_options: ReadOptions, out: BinaryIO) -> tuple[int, ...]:
    """Write a folder's images one after another, and return their N×H×W×C."""
    images = Images(folder, list_images(folder), read_options)
    shape = images.write(out)["shape"]
    images.warn_of_skipped()
    return shape


class Images:
    """Image files, whose list loses those that prove unreadable if that is allowed."""

    def __init__(self, folder: Path, names: list[str], read_options: ReadOptions) -> None:
        self.folder, self.names, self.read_options = folder, names, read_options
        self.listed = len(names)

    def each(self, read: Callable[[str], T]) -> Iterator[T]:
        kept = []
        for name in self.names:
            try:
                value = read(f"{self.folder}/{name}")
            except BadImage as error:
                if not self.read_options.skip_bad:
                    raise InputError(f"{error} (--skip-bad leaves such files out)") from None
            else:
                kept.append(name)
                yield value
        if not kept:
            raise InputError(f"none of the images in {self.folder} can be read")
        self.names = kept

    def common_shape(self) -> tuple[int, ...]:
        shapes = list(self.each(image_shape))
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
        shape, fit = self.read_options.shape or self.common_shape(), self.read_options.fit
        for image in self.each(lambda path: read_image(path, shape[2], shape, fit)):
            out.write(image.tobytes())
        return {"shape": (len(self.names), *shape), "names": self.names}

    def warn_of_skipped(self) -> None:
        if skipped := self.listed - len(self.names):
            log.warning(f"skipped {skipped} unreadable of {self.listed} images in {self.folder}")

    def whole(self, source: Path) -> RawData:
        read_options = self.read_options
        files = [f"{self.folder}/{name}" for name in self.names]
        options = (read_options.shape, read_options.fit, read_options.skip_bad)
        array, facts = decoded(source, files, options, self.write)
        self.names = facts["names"]
        return RawData({"x": array}, files=self.names)

    def patches(self, scale: int = 1) -> RawData:
        """`scale` is for targets that are so many times larger than their inputs."""
        height, width = (side * scale for side in self.read_options.patch or ())
        shapes = list(self.each(image_shape))
        channels = (
            self.read_options.shape[2] if self.read_options.shape else max(s[2] for s in shapes)
        )
        for name, shape in zip(self.names, shapes, strict=True):
            if shape[0] < height or shape[1] < width:
                raise InputError(f"{self.folder / name} is smaller than --patch {height}x{width}")
        if (size := sum(shape[0] * shape[1] * channels for shape in shapes)) > usable_memory():
            raise InputError(f"the images of {self.folder} need {size:,} bytes, more than is free")
        images = list(self.each(lambda path: read_image(path, channels)))
        patches = Patches(images, height, width, scale)
        files = [self.names[owner] for owner in patches.owners.tolist()]
        return RawData({"x": patches}, files, patches.owners)
