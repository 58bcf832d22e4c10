"""50 flowers on a frozen backbone, alone and in bursts of three. New data is the test flowers."""

import functools
import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from mptrain.errors import InputError
from tools.benchmarks.honesty_kinds import Trial, train

BACKBONE = "timm/resnet18.a1_in1k"
PHOTOS_PER_CLASS = 10


def _shot_again(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return the photo a little turned, moved and differently exposed."""
    photo = photo.rotate(rng.uniform(-2, 2), Image.Resampling.BILINEAR)
    left, top, right, bottom = rng.uniform(0.02, 0.06, 4) * np.tile(photo.size, 2)
    photo = photo.crop((left, top, photo.width - right, photo.height - bottom))
    return ImageEnhance.Brightness(photo).enhance(rng.uniform(0.85, 1.15))


def flowers(shots: int, val_split: float | None, seed: int, folder: Path) -> Trial:
    source = Path(os.environ.get("MPTRAIN_DATA", ""), "flowers")
    if not (source / "train").is_dir():
        raise InputError(f"{source} does not exist: give --data")
    rng = np.random.default_rng(seed)
    for kind in sorted((source / "train").iterdir()):
        target = folder / "photos" / kind.name
        target.mkdir(parents=True)
        paths = sorted(kind.iterdir())
        for place in rng.choice(len(paths), PHOTOS_PER_CLASS, replace=False):
            shutil.copy(paths[place], target)
            with Image.open(paths[place]) as photo:
                for _ in range(shots - 1):
                    name = f"{rng.integers(2**60):x}.jpg"
                    _shot_again(photo.convert("RGB"), rng).save(target / name)
    result = train(
        folder,
        data=str(folder / "photos"),
        test=str(source / "test"),
        backbone=BACKBONE,
        val_split=val_split,
    )
    return Trial(result, result["test_error"])


KINDS = {
    "photos": functools.partial(flowers, 1, None),
    "bursts": functools.partial(flowers, 3, None),
    "bursts-val-split": functools.partial(flowers, 3, 0.2),
}
