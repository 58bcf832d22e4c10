"""Predictions as image files."""

import argparse
import re
from pathlib import Path

from mptrain.cli.outputs import check_inputs_kept
from mptrain.data.images.listing import is_pattern, list_images, split_pattern
from mptrain.data.images.output import is_own_image, write_image
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.data.sources import is_photos
from mptrain.errors import InputError
from mptrain.inference.requests import Picture
from mptrain.runtime.guard import check_replaceable


def _is_image_name(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


class ImageWriter:
    """Writes PNG files named after the inputs into a folder, or one image to a file."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.taken: set[str] = set()

    def next_path(self, name: str | None) -> Path:
        """The file for the next input, which is numbered if it has no name."""
        if _is_image_name(self.out):
            return self.out
        stem = name.rpartition(".")[0] if name else f"{len(self.taken):06}"
        while stem.lower() in self.taken:  # As from a.jpg and a.png.
            stem += "_"
        self.taken.add(stem.lower())
        return self.out / f"{stem}.png"

    def __call__(self, picture: Picture) -> None:
        path = self.next_path(picture.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_image(path, picture.strips, picture.height, picture.palette)


def check_image_outputs(flags: argparse.Namespace, out: Path | None) -> None:
    """Refuse to write over the user's own files, or where the next run would find inputs."""
    source = Path(flags.data)
    maps = flags.error_maps
    if out and maps and out.resolve() == maps.resolve():
        raise InputError("--out and --error-maps must be different folders")
    places = {flag: path for flag, path in (("--out", out), ("--error-maps", maps)) if path}
    if not places:
        return
    planned = {}
    for flag, place in places.items():
        _check_place(flag, place, source)
        planned[flag] = _planned_files(place, source)
    outputs = [(flag, path) for flag, paths in planned.items() for path in paths]
    check_inputs_kept(flags, outputs)
    for flag, paths in planned.items():
        check_replaceable(flag, paths, is_own_image, flags.overwrite)


def _check_place(flag: str, place: Path, source: Path) -> None:
    one_image = source.is_file() and _is_image_name(source)
    if _is_image_name(place):
        if not one_image:
            raise InputError(f"{flag} {place} can hold one new image: name a folder for these")
        return
    if place.exists() and not place.is_dir():
        raise InputError(f"{flag} {place} is not a folder")
    if one_image:
        among = place.resolve() == source.resolve().parent
    elif is_pattern(source):
        folder, pattern = split_pattern(source)
        reaches_down = "/" in pattern or not _is_image_name(source)
        inside = place.resolve().is_relative_to(folder.resolve())
        among = place.resolve() == folder.resolve() or (inside and reaches_down)
    else:
        among = place.resolve().is_relative_to(source.resolve())
    if among:
        raise InputError(f"{flag} {place} is among the input images of --data: name another folder")


def _planned_files(place: Path, source: Path) -> list[Path]:
    """Every file that may be written. An array's length is not known yet, so any number counts."""
    if _is_image_name(place):
        return [place]
    if not is_photos(source):
        return [path for path in place.glob("*.png") if re.fullmatch("[0-9]{6,}", path.stem)]
    writer = ImageWriter(place)
    names = list_images(source).images
    paths = [writer.next_path(name) for name in names]
    # If the first of a.jpg and a.PNG is skipped as unreadable, the second keeps its own name.
    plain = [place / f"{name.rpartition('.')[0]}.png" for name in names]
    return list(dict.fromkeys(paths + plain))
