"""Image files as upright H×W×C bytes, whatever their mode and depth."""

import re
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps

from mptrain.data.images import depth
from mptrain.data.images.depth import Range
from mptrain.data.images.image_files import BadImage, Tag, opened, turned
from mptrain.errors import InputError

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
TIFF_SIGNED = 2  # As a SampleFormat.
TGA_HEADER_BYTES = 18
FULL_16_BITS = (0, 65535)
BYTES = "byte"  # The range of this kind stretches any image, once it is bytes.
# An image is washed out if it is black within this share of the range, or mostly past its end.
BLACK_SHARE = 1 / 64


class ImageReader:
    """Reads the images of one data set, and notes whatever the user should know of them.

    `ranges` are by kind of image (see `depth`). One that is missing is measured over all `paths`
    when the first image of its kind comes.
    """

    def __init__(
        self, paths: Sequence[str], ranges: Mapping[str, Range], page: int | None = 1
    ) -> None:
        self.page = page
        self.turns: dict[str, int] = {}  # By path: the orientation of a target without a tag.
        self.paths = paths
        self.ranges = dict(ranges)
        self.measured: list[str] = []
        self.counts: Counter[str] = Counter()  # Of images, by what is to be said of them.
        self.washed_out = 0  # The images that their range leaves black or white.
        self._lock = threading.Lock()  # Threads may share the reader.

    def read(
        self, path: str, channels: int, size: tuple[int, ...] | None = None, fit: str = "crop"
    ) -> np.ndarray:
        """Return an image, scaled to the height and width `size`, with white behind any alpha."""
        if channels not in MODES:
            raise InputError(f"an image file gives 1 to 4 channels, not {channels}")
        with opened(path, self.page) as stored:
            image = _converted(self._upright_bytes(stored, path), MODES[channels])
            image = turned(image, self.turns.get(path, 1))
            if size and image.size != (box := (size[1], size[0])):
                image = ImageOps.fit(image, box) if fit == "crop" else image.resize(box)
            pixels = _as_array(image).reshape(image.height, image.width, channels)
        if BYTES not in self.ranges:
            return pixels
        with self._lock:
            self._check_fit(pixels, *self.ranges[BYTES])
        return depth.scale_to_bytes(pixels, *self.ranges[BYTES])

    def _upright_bytes(self, image: Image.Image, path: str) -> Image.Image:
        values = _deep_values(image, path)
        if values is None:
            ImageOps.exif_transpose(image, in_place=True)
            if image.format == "TGA" and image.mode == "RGBA" and not _tga_alpha_bits(path):
                return image.convert("RGB")
            return image
        with self._lock:
            low, high = self._range_for(depth.kind_of(values))
            self._check_fit(values, low, high)
        if values.ndim == 2:
            return Image.fromarray(depth.scale_to_bytes(values, low, high))
        if (low, high) == FULL_16_BITS:
            return image  # Pillow has kept the high bytes.
        scaled = Image.fromarray(depth.scale_to_bytes(values, low, high))
        if image.mode == "RGBA":
            scaled.putalpha(image.getchannel("A"))
        return scaled

    def _range_for(self, kind: str) -> Range:
        if kind not in self.ranges:
            self.ranges[kind] = depth.measure_range(self._all_of_kind(kind))
            self.measured.append(kind)
        return self.ranges[kind]

    def _all_of_kind(self, kind: str) -> Iterator[np.ndarray]:
        for path in self.paths:
            values = None
            with suppress(BadImage), opened(path, self.page) as image:
                values = _deep_values(image, path)
            if values is not None and depth.kind_of(values) == kind:
                yield values

    def _check_fit(self, values: np.ndarray, low: float, high: float) -> None:
        least, greatest = depth.extremes(values)
        is_black = least < greatest < low + BLACK_SHARE * (high - low)
        if is_black or (greatest > high and (values > high).mean() > 0.5):
            self.washed_out += 1
        shown = f"{low:.7g} to {high:.7g}"
        if least < low or greatest > high:
            self.counts[f"values outside the range {shown}, which are clipped"] += 1
        elif 0 < greatest - least < (high - low) * depth.MIN_LEVELS / 256:
            self.counts[f"little contrast in the range {shown}"] += 1
        if not np.isfinite(values).all():
            self.counts["NaN or infinite pixels, which become black or white"] += 1

    def notices(self) -> list[str]:
        """Return lines for the user, which continue the words "of the images in the folder"."""
        lines = []
        for kind in self.measured:
            low, high = self.ranges[kind]
            if (low, high) != ((0, 1) if kind == "float" else FULL_16_BITS):
                lines.append(f"{kind} values are read with {low:.7g} as black, {high:.7g} as white")
        for what, count in self.counts.items():
            lines.append(f"{count:,} {'has' if count == 1 else 'have'} {what}")
        return lines


def _deep_values(image: Image.Image, path: str) -> np.ndarray | None:
    """Return the upright values without alpha, or None for an image of unsigned bytes."""
    if image.mode in ("RGB", "RGBA"):
        return _deep_colours(image, path)
    tiff = image.format == "TIFF"
    signed = tiff and image.tag_v2.get(Tag.SampleFormat) == (TIFF_SIGNED,)  # type: ignore[attr-defined]
    if image.mode[0] not in "IF" and not (signed and image.mode == "L"):
        return None
    ImageOps.exif_transpose(image, in_place=True)
    values = _as_array(image)
    # Pillow has no mode for these two, and keeps only their bits.
    if image.mode == "L":
        return values.view(np.int8)
    if image.mode == "I" and tiff and not signed:
        return values.view(np.uint32)
    return values


def _deep_colours(image: Image.Image, path: str) -> np.ndarray | None:
    """Return 16-bit colours. Pillow keeps the high bytes, or with the order swapped the low."""
    tiles = getattr(image, "tile", [])
    if image.format not in ("PNG", "TIFF") or not tiles:
        return None
    layout = tiles[0].args if image.format == "PNG" else tiles[0].args[0]
    if not (match := re.fullmatch("(RGB[AX]?;16)([BLN])", layout)):
        return None
    little = match[2] == "L" or (match[2] == "N" and sys.byteorder == "little")
    swapped = match[1] + ("B" if little else "L")
    with opened(path) as again:
        again.seek(image.tell())
        again.tile = [  # type: ignore[attr-defined]
            tile._replace(args=swapped if image.format == "PNG" else (swapped, *tile.args[1:]))
            for tile in tiles
        ]
        ImageOps.exif_transpose(again, in_place=True)
        values = _as_array(again)[:, :, :3].astype(np.uint16)
        again.close()
    ImageOps.exif_transpose(image, in_place=True)
    for rows in depth.row_strips(image.height, image.width):
        values[rows] += np.asarray(_strip(image, rows))[:, :, :3] * np.uint16(256)
    return values


def _tga_alpha_bits(path: str) -> int:
    """Return the bits of alpha that a TGA declares. With none, the fourth byte is padding."""
    with open(path, "rb") as file:
        descriptor = file.read(TGA_HEADER_BYTES)[-1]
    return descriptor % 16


def _strip(image: Image.Image, rows: slice) -> Image.Image:
    return image.crop((0, rows.start, image.width, rows.stop))


def _converted(image: Image.Image, mode: str) -> Image.Image:
    """Return the image in that mode, converted by strips, since each step makes a copy."""
    drops_alpha = image.has_transparency_data and "A" not in mode
    if image.mode == mode and not drops_alpha:
        return image
    result = Image.new(mode, image.size)
    for rows in depth.row_strips(image.height, image.width):
        strip = _strip(image, rows)
        if drops_alpha:
            white = Image.new("RGBA", strip.size, "white")
            strip = Image.alpha_composite(white, strip.convert("RGBA"))
        result.paste(strip.convert(mode), (0, rows.start))
    return result


def _as_array(image: Image.Image) -> np.ndarray:
    """Return the pixels. A large image goes by strips, since `np.asarray` holds two copies."""
    strips = depth.row_strips(image.height, image.width)
    if len(strips) == 1:
        return np.asarray(image)
    row = np.asarray(_strip(image, slice(0, 1)))
    values = np.empty((image.height, *row.shape[1:]), row.dtype)
    for rows in strips:
        values[rows] = np.asarray(_strip(image, rows))
    return values
