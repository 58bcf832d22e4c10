"""Plant wrong labels and near copies among flowers, and count those that `mptrain audit` finds.

The data folder holds flowers/train/CLASS.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from mptrain.errors import RunError
from mptrain.net.backbones.hub import EXAMPLE
from tools.benchmarks import machine
from tools.benchmarks.table import Table

ROOT = Path(__file__).resolve().parents[2]
PLANTED = 10
TOP = 12
NOTE = (
    f"Each row draws other photos, files {PLANTED} of them under a wrong class, and adds "
    f"{PLANTED} near copies. `clean` is the number of rows listed for the same photos untouched."
)


class Planted(NamedTuple):
    wrong: set[str]
    copies: set[str]


def altered(photo: Image.Image, number: int) -> Image.Image:
    """The photo resized, brightened, slightly cropped or as it is, by turns."""
    width, height = photo.size
    box = (width // 25, height // 25, width - width // 25, height - height // 25)
    small = photo.resize((width * 2 // 3, height * 2 // 3))
    return [small, ImageEnhance.Brightness(photo).enhance(1.15), photo.crop(box), photo][number % 4]


def plant(source: Path, folder: Path, count: int, seed: int, planted: int) -> Planted:
    random = np.random.default_rng(seed)
    classes = sorted(path.name for path in source.iterdir())
    photos = []
    for name in classes:
        (folder / name).mkdir(parents=True)
        own = sorted((source / name).iterdir())
        photos += [own[place] for place in random.permutation(len(own))[: count // len(classes)]]
    found = Planted(set(), set())
    for number, place in enumerate(random.permutation(len(photos))):
        photo = photos[place]
        label = photo.parent.name
        if number < planted:
            label = random.choice([name for name in classes if name != label])
            found.wrong.add(f"{label}/{number}.jpg")
        elif number < 2 * planted:
            with Image.open(photo) as image:
                copy = altered(image.convert("RGB"), number)
                copy.save(folder / label / f"{number}-copy.jpg", quality=70)
            found.copies.add(f"{label}/{number}-copy.jpg")
        shutil.copy(photo, folder / label / f"{number}.jpg")
    return found


def command(*words: object) -> dict[str, Any]:
    line = [sys.executable, "-m", "mptrain", *map(str, words), "--quiet", "--print-json"]
    done = subprocess.run(line, cwd=ROOT, stdout=subprocess.PIPE)
    if done.returncode:
        raise RunError(f"{' '.join(line)} ended with status {done.returncode}")
    return json.loads(done.stdout)


def audited(folder: Path, backbone: str) -> tuple[list[dict[str, Any]], float]:
    """The findings, and the seconds that the audit took."""
    command("train", "--data", folder / "photos", "--backbone", backbone, "--out", folder / "run")
    began = time.perf_counter()
    found = command("audit", folder / "run", "--out", folder / "audit.csv")
    return found["findings"], time.perf_counter() - began


def measure(flags: argparse.Namespace, seed: int, scratch: Path) -> dict[str, Any]:
    source = flags.data / "flowers/train"
    planted = plant(source, scratch / "planted/photos", flags.photos, seed, PLANTED)
    findings, seconds = audited(scratch / "planted", flags.backbone)
    labels = [row["file"] for row in findings if row["finding"] == "wrong label"]
    copies = {row["file"] for row in findings if row["finding"] == "copy"}
    plant(source, scratch / "clean/photos", flags.photos, seed, 0)
    return {
        "seed": seed,
        f"wrong labels in the top {TOP}": len(planted.wrong.intersection(labels[:TOP])),
        "labels listed": len(labels),
        "copies found": len(planted.copies & copies),
        "photos listed as copies": len(copies),
        "clean": len(audited(scratch / "clean", flags.backbone)[0]),
        "audit s": seconds,
    }


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("tools/bench.py audit", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    add("--backbone", default=EXAMPLE, help=f"({EXAMPLE})")
    add("--photos", type=int, default=200, help="in each planting (200)")
    add("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4], help="one for each planting")
    flags = parser.parse_args(arguments)
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    print("; ".join(f"{key} {value}" for key, value in machine.describe().items()))
    table = Table(NOTE)
    for seed in flags.seeds:
        with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
            table.add(measure(flags, seed, Path(scratch)))
    print(f"\n## audit\n\n{table.markdown()}")
    return 0
