"""An anomaly detector at work: verdicts, heat maps, and its quality on MVTec's layout."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mptrain.data.images.classes import MASKS_FOLDER, split_folders
from mptrain.data.images.listing import list_images
from mptrain.data.images.masks import GOOD, find_masks, is_good, mask_numbers
from mptrain.data.preprocessing import AnomalyLevels, ReadOptions
from mptrain.data.sources import Source, is_photos
from mptrain.errors import InputError
from mptrain.inference.maps import PhotoMaps, blended, each_photo, enlarged
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model

HEAT_MAP = "heat_map"
# A heat map's colours, by the way from a typical good patch (0) to the threshold (1).
HEATS = (0.5, 0.75, 1.0, 1.5)
HEAT_COLOURS = np.array([(0, 60, 255), (0, 220, 220), (255, 240, 0), (255, 0, 0)])
# Pixels are ranked by the leading bits of their float32 scores, so that memory stays flat.
DROPPED_BITS = 13


def levels_of(model: Model) -> AnomalyLevels:
    if model.preprocessing.anomaly is None or HEAT_MAP not in model.graph.layers:
        raise InputError("the model is an anomaly detector without a threshold or a heat map")
    return model.preprocessing.anomaly


def heat_map(photo: PhotoMaps, model: Model, threshold: float) -> Iterator[np.ndarray]:
    """Strips of the photo under its heat map, which is the second of its maps."""
    from mptrain.data.images.decode import ImageReader  # Loads Pillow.

    ranges = {k[2:]: v for k, v in model.preprocessing.pixel_ranges.items() if k.startswith("x.")}
    pixels = ImageReader([photo.path], ranges).read(photo.path, 3)
    typical = levels_of(model).typical
    span = max(threshold - typical, np.finfo(np.float32).eps)
    for rows, [distances] in enlarged(photo.maps[1], *pixels.shape[:2]):
        heats = (distances - typical) / span
        colours = np.stack([np.interp(heats, HEATS, own) for own in HEAT_COLOURS.T], -1)
        yield blended(pixels[rows], colours, np.interp(heats, (HEATS[0], 1), (0, 1)))


def _auc(good: np.ndarray, defective: np.ndarray) -> float | None:
    """From the counts of each kind at each score, in rising order. A tie counts half."""
    pairs = float(good.sum()) * float(defective.sum())
    return float(defective @ (good.cumsum() - good / 2)) / pairs if pairs else None


def verdict_facts(scores: np.ndarray, defective: np.ndarray, threshold: float) -> dict[str, Any]:
    distinct, ranks = np.unique(scores, return_inverse=True)
    counts = [np.bincount(ranks[own], minlength=len(distinct)) for own in (~defective, defective)]
    return {"error": float(((scores > threshold) != defective).mean()), "auc": _auc(*counts)}


def report(
    session: InferenceSession, source: Source, read_options: ReadOptions, threshold: float | None
) -> dict[str, Any]:
    """A photo is defective unless it is in a folder named good or, with no such folder, unless
    its mask is empty."""
    model = session.model
    if not is_photos(source):
        raise InputError("an anomaly detector is scored on a folder of images")
    folder = split_folders(Path(source)).get("test", Path(source))
    truth = _Truth(folder, read_options.targets)
    threshold = levels_of(model).threshold if threshold is None else threshold
    scores = []
    defective = []
    kinds = []
    with closing(
        each_photo(session, folder, read_options, [model.graph.output, HEAT_MAP])
    ) as photos:
        for photo in photos:
            scores.append(photo.maps[0].item())
            defective.append(truth.add(photo))
            kinds.append(Path(photo.path).parent.name)
    facts = verdict_facts(np.array(scores), np.array(defective), threshold)
    facts |= {"pixel_auc": _auc(*truth.counts), "threshold": threshold, "samples": len(scores)}
    alarms = np.array(scores) > threshold
    facts["per_class"] = {
        kind: {
            "called_anomaly": float(alarms[np.array(kinds) == kind].mean()),
            "samples": kinds.count(kind),
        }
        for kind in sorted(set(kinds))
    }
    return facts


class _Truth:
    """`counts` has the good pixels and the defective ones at each score."""

    def __init__(self, source: Path, targets: str | None) -> None:
        from mptrain.data.images.mask_coding import learn_coding, read_mask  # Loads Pillow.

        listing = list_images(source)
        self.by_folder = any(is_good(listing.folder, name) for name in listing.images)
        self.counts = np.zeros((2, 2 ** (31 - DROPPED_BITS)), np.int64)
        self.masks: dict[str, str | None] = {}
        beside = listing.folder.resolve().parent / MASKS_FOLDER
        all_good = all(is_good(listing.folder, name) for name in listing.images)
        if targets or (beside.is_dir() and not all_good):
            folder = Path(targets or beside)
            found = find_masks(listing.folder, listing.images, folder)
            self.masks = dict(zip(listing.images, found, strict=True))
            self.coding = learn_coding(map(read_mask, filter(None, found)), folder)
        elif not self.by_folder:
            raise InputError(
                f"{source} does not say which photos are defective: put the others in a "
                f"subfolder named {GOOD}, or give masks with --targets"
            )

    def add(self, photo: PhotoMaps) -> bool:
        """Whether it is defective."""
        if self.masks:
            marked = mask_numbers(photo.path, self.masks[photo.name], self.coding) > 0
            for rows, [distances] in enlarged(photo.maps[1], *marked.shape):
                bins = abs(distances).view(np.int32) >> DROPPED_BITS
                np.add.at(self.counts, (marked[rows].view(np.uint8), bins), 1)
            if not self.by_folder:
                return bool(marked.any())
        return not is_good(photo.folder, photo.name)
