"""Predictions as image files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.errors import InputError


class ImageWriter:
    """Writes PNG files named after the inputs into a folder, or one image to a file."""

    def __init__(self, out: Path) -> None:
        self.out, self.count = out, 0
        self.taken: set[str] = set()

    @staticmethod
    def check(*outs: Path, source: Path) -> None:
        """Nothing may land on the user's own images, or where it would be read as one next time."""
        if len({out.resolve() for out in outs}) < len(outs):
            raise InputError("--out and --error-maps must be different folders")
        for out in outs:
            if out.suffix.lower() in IMAGE_SUFFIXES:
                if source.suffix.lower() not in IMAGE_SUFFIXES or out.resolve() == source.resolve():
                    raise InputError(f"{out} can hold one new image: name a folder for these")
            elif out.exists() and not out.is_dir():
                raise InputError(f"{out} is not a folder")
            elif out.resolve().is_relative_to(source.resolve()) or (
                source.suffix.lower() in IMAGE_SUFFIXES and out.resolve() == source.resolve().parent
            ):
                raise InputError(f"{out} is among the input images: name another folder")

    def write(self, names: Sequence[str] | None, images: np.ndarray) -> None:
        from mptrain.data.images import to_bytes, write_image  # Loads Pillow.

        for index, pixels in enumerate(to_bytes(images)):
            stem = names[index].rpartition(".")[0] if names else f"{self.count:06}"
            while stem.lower() in self.taken:  # As from a.jpg and a.png.
                stem += "_"
            self.taken.add(stem.lower())
            single = self.out.suffix.lower() in IMAGE_SUFFIXES
            path = self.out if single else self.out / f"{stem}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_image(path, pixels)
            self.count += 1
