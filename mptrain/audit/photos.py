"""Small pictures of the samples that the audit names."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from mptrain.audit.findings import Audit, Finding, disagree
from mptrain.data.arrays.access import take
from mptrain.data.dataset import Dataset

SIDE = 160
MAX_LABELS = 24
MAX_COPY_SETS = 24
MAX_OF_A_SET = 3


class Tile(NamedTuple):
    image: Image.Image
    lines: list[str]
    is_marked: bool = False


def has_images(data: Dataset | None) -> bool:
    return data is not None and data.preprocessing.kind_of("x") == "image"


def tiles(
    data: Dataset | None, found: list[Finding], lines: list[list[str]], marked: bool = False
) -> list[Tile]:
    """A captioned picture for each finding whose sample is still among the data."""
    if data is None or not has_images(data):
        return []
    by_file = {name: place for place, name in enumerate(data.files or ())}
    made = []
    for finding, own in zip(found, lines, strict=True):
        place = by_file.get(finding.file) if finding.file else (finding.row or 0) - 1
        if place is not None and 0 <= place < data.stored:
            pixels = take(data.arrays["x"], np.array([place]))[0]
            made.append(Tile(_small(pixels), [finding.name, *own], marked))
    return made


def _small(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8:
        low = min(0, pixels.min())
        pixels = 255 * (pixels - low) / (max(1, pixels.max()) - low)
    pixels = pixels if pixels.shape[2] == 3 else pixels.mean(2)
    image = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
    scale = SIDE / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS)


def label_tiles(audit: Audit) -> list[Tile]:
    found = (audit.wrong_labels or [])[:MAX_LABELS]
    # Numbered samples of changed data may be others now.
    found = [own for own in found if own.file or audit.run.has_its_data]
    lines = [
        [own.why] if own.label is None else [f"labelled: {own.label}", f"likely: {own.predicted}"]
        for own in found
    ]
    return tiles(audit.run.judged, found, lines)


def copy_tiles(audit: Audit) -> list[Tile]:
    made = []
    for copies in (audit.copies or [])[:MAX_COPY_SETS]:
        assert audit.run.inputs
        differ = disagree(copies)
        # One of each label comes first, so that the disagreement shows.
        firsts = {own.label: own for own in reversed(copies)}.values()
        shown = sorted(copies, key=lambda own: own not in firsts)[:MAX_OF_A_SET]
        title = f"set {copies[0].copy_set}" + ": labels disagree" * differ
        lines = [[title] + [f"labelled: {own.label}"] * (own.label is not None) for own in shown]
        made += tiles(audit.run.inputs.train, shown, lines, differ)
    return made
