"""Which files of a folder or a pattern are images, and what is said of all the others."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mptrain.data.paths import is_pattern, split_pattern
from mptrain.data.preprocessing import IMAGE_SUFFIXES
from mptrain.errors import InputError

RUN_FILES = ("config.toml", "metrics.csv")
# What data sets add to a photo's name to name its mask.
MASK_ENDINGS = ("", "_mask", "-mask", "_gt", "_label", "_seg", "_segmentation")
# Photographs and scans that mptrain cannot decode. Leaving them out would change the data.
UNSUPPORTED_SUFFIXES = (
    ".arw",
    ".cr2",
    ".cr3",
    ".dcm",
    ".dng",
    ".exr",
    ".heic",
    ".heif",
    ".hif",
    ".jp2",
    ".jxl",
    ".nef",
    ".orf",
    ".raf",
    ".rw2",
)
SOUND_SUFFIXES = (
    ".aac",
    ".aif",
    ".aiff",
    ".au",
    ".flac",
    ".m4a",
    ".mp3",
    ".ogg",
    ".opus",
    ".wav",
    ".wma",
)

log = logging.getLogger("mptrain")


@dataclass
class Listing:
    """The files of a source, named by their paths below `folder`, in sorted order."""

    folder: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    subfolders: list[str] = field(default_factory=list)
    hidden: int = 0
    runs: int = 0

    def add_file(self, name: str) -> None:
        if suffix_of(name) in IMAGE_SUFFIXES:
            self.images.append(name)
        else:
            self.others.append(name)

    def add_folder(self, prefix: str, ancestors: frozenset[str] = frozenset()) -> None:
        real = os.path.realpath(self.folder / prefix)
        if real in ancestors:  # A link back up.
            return
        for entry in list(os.scandir(self.folder / prefix)):
            name = prefix + entry.name
            if entry.name.startswith((".", "__MACOSX")):
                self.hidden += 1
            elif not entry.is_dir():
                self.add_file(name)
            elif all(os.path.exists(Path(entry.path, file)) for file in RUN_FILES):
                self.runs += 1
            else:
                self.subfolders.append(name)
                self.add_folder(f"{name}/", ancestors | {real})

    def report(self, skip_bad: bool) -> None:
        """Account for every file. An image that cannot be read is refused unless `skip_bad`."""
        if sum(suffix_of(name) in SOUND_SUFFIXES for name in self.others) > len(self.images):
            raise sound_refusal(self.folder)
        stems = set(map(stem_of, self.images))
        # A camera's raw file beside its JPEG is no loss.
        unsupported = [
            name
            for name in self.others
            if suffix_of(name) in UNSUPPORTED_SUFFIXES and stem_of(name) not in stems
        ]
        if unsupported and not skip_bad:
            empty = self.empty_subfolders()
            lost = f", and {empty[0]!r} has no other images" if empty else ""
            raise InputError(
                f"{self.folder} has images in a format that cannot be read "
                f"({count_by_suffix(unsupported)}){lost}: convert them to PNG or JPEG "
                "(--skip-bad leaves such files out)"
            )
        self._report_passed_over()
        if len(set(map(suffix_of, self.images))) > 1:
            log.info(f"the images in {self.folder} are {count_by_suffix(self.images)}")

    def _report_passed_over(self) -> None:
        counts = []
        if self.others:
            counts.append(count_by_suffix(self.others))
        if self.hidden:
            counts.append(f"{self.hidden:,} hidden")
        if self.runs:
            counts.append(f"{self.runs:,} of mptrain's run folders")
        if counts:
            level = logging.WARNING if self.others else logging.INFO
            log.log(level, f"passed over in {self.folder}: {', '.join(counts)}")

    def empty_subfolders(self) -> list[str]:
        """Return the folder's own subfolders that have no image."""
        used = {name.partition("/")[0] for name in self.images}
        return sorted(name for name in self.subfolders if "/" not in name and name not in used)


def sound_refusal(source: object) -> InputError:
    return InputError(
        f"{source} holds sound, which is not supported: "
        "give its spectrograms as images, or its samples as an array with --preset signals"
    )


def list_images(source: Path) -> Listing:
    """Return the listing of a folder with its subfolders, of a pattern, or of one file."""
    if source.is_file():
        return Listing(source.parent, [source.name])
    try:
        if is_pattern(source):
            listing = _list_matches(*split_pattern(source))
        else:
            listing = Listing(source)
            listing.add_folder("")
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    if not listing.images:
        found = f", only {count_by_suffix(listing.others)}" if listing.others else ""
        raise InputError(f"{source} holds no images{found}; for other data, name its one file")
    # A pattern with ** can match a file and its folder too.
    listing.images = sorted(set(listing.images))
    listing.others = sorted(set(listing.others))
    return listing


def folder_of(source: Path) -> Path:
    """Return the folder that the names of `list_images` are below."""
    if is_pattern(source):
        return split_pattern(source)[0]
    return source.parent if source.is_file() else source


def _list_matches(folder: Path, pattern: str) -> Listing:
    listing = Listing(folder)
    # Cameras write .JPG, and their owners type .jpg.
    pattern = re.sub(r"(?<=\.)[A-Za-z]+$", _either_case, pattern)
    for name in glob.glob(pattern, root_dir=folder, recursive=True):
        path = folder / name
        if "__MACOSX" in path.parts:
            listing.hidden += 1
        elif path.is_dir():
            listing.add_folder(f"{name.rstrip('/')}/")
        elif path.parent == folder or not all((path.parent / f).exists() for f in RUN_FILES):
            listing.add_file(name)
    return listing


def _either_case(letters: re.Match[str]) -> str:
    return "".join(f"[{letter.lower()}{letter.upper()}]" for letter in letters[0])


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def stem_of(name: str) -> str:
    """Return the part of a name that an image and its target have in common."""
    return os.path.splitext(name)[0].casefold()


def count_by_suffix(names: Iterable[str]) -> str:
    parts = []
    for suffix, count in Counter(map(suffix_of, names)).most_common():
        shown = suffix if suffix.isprintable() else ascii(suffix)
        parts.append(f"{count:,} {shown or 'without a suffix'}")
    return ", ".join(parts)
