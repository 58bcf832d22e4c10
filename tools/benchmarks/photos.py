"""Time whole commands on photographs, with their quality and their peak memory.

The data folder holds flowers/{train,test}/CLASS, tiles/ in MVTec's layout, and photos/.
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
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import psutil
from PIL import Image

from mptrain.errors import RunError
from mptrain.net.backbones.families import open_backbone
from tools.benchmarks import machine
from tools.benchmarks.table import Table

ROOT = Path(__file__).resolve().parents[2]
ROWS = (
    "few",
    "default",
    "transfer",
    "finetune",
    "anomaly",
    "segment",
    "segment-scratch",
    "upscale",
)
FEW = 10
SIDE = 192
# A look at the memory holds up the workers, so a long run gets fewer of them.
LOOK_SECONDS = 0.5
LOOK_SHARE = 0.03
NOTE = (
    "Whole commands, with decoding and without compiling. MB is the peak memory of all of a "
    "command's processes. `transfer` and its peer take turns, and have the medians of {} runs."
)


class Run(NamedTuple):
    result: dict[str, Any]
    seconds: float
    megabytes: float


class Bench:
    def __init__(self, flags: argparse.Namespace, scratch: Path) -> None:
        self.data = flags.data.resolve()
        self.scratch = scratch
        self.rounds = flags.rounds
        self.draws = flags.draws
        self.every = flags.every
        self.backbone = ["--backbone", flags.backbone]
        self.more = [f"--{setting}" for setting in flags.set]
        self.out = scratch / "run"
        self.table = Table(NOTE.format(flags.rounds))

    def run(self, *arguments: object, watched: bool = True, timed: bool = True) -> Run:
        """Looking at the memory takes time, so a run that races another is not `watched`.

        A run that is `timed` finds no photo decoded or encoded.
        """
        for kept in ("data", "features") if timed else ():
            shutil.rmtree(self.scratch / "cache" / kept, ignore_errors=True)
        command = [sys.executable, "-m", *map(str, arguments)]
        environment = os.environ | {"MPTRAIN_CACHE": str(self.scratch / "cache")}
        peak = 0
        began = time.perf_counter()
        with subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE
        ) as process:
            while True:
                wait = max(LOOK_SECONDS, LOOK_SHARE * (time.perf_counter() - began))
                try:
                    output, _ = process.communicate(timeout=wait if watched else None)
                    break
                except subprocess.TimeoutExpired:
                    peak = max(peak, machine.tree_bytes(psutil.Process(process.pid)))
        if process.returncode:
            raise RunError(f"{' '.join(command)} ended with status {process.returncode}")
        return Run(json.loads(output), time.perf_counter() - began, peak / 1e6)

    def train(self, *flags: object, watched: bool = True, timed: bool = True) -> Run:
        common = ["--out", self.out, "--overwrite", "--quiet", "--print-json", *self.more]
        return self.run("mptrain", "train", *common, *flags, watched=watched, timed=timed)

    def warm_train(self, *flags: object) -> Run:
        """After one short block, which compiles the kernels."""
        self.train(*flags, "--block-size", 16, "--epochs", 0.001)
        return self.train(*flags)

    def evaluate(self, *flags: object) -> dict[str, Any]:
        return self.run("mptrain", "eval", self.out, *flags, "--quiet", "--print-json").result

    def add(self, job: str, run: Run, quality: str, turns: list[float] | None = None) -> None:
        seconds = median(turns or [run.seconds])
        row = {"job": job, "quality": quality, "seconds": seconds, "MB": run.megabytes}
        self.table.add(row, {"seconds": turns or [run.seconds]})

    def few(self) -> None:
        """Ten photos of each class, drawn several times, with no flag. The last draw is timed."""
        accuracies = []
        for seed in range(self.draws):
            folder = self.scratch / f"few{seed}"
            draw_photos(self.data / "flowers/train", folder, seed)
            flags = ["--data", folder, "--test", self.data / "flowers/test"]
            run = self.train(*flags, timed=seed == self.draws - 1)
            accuracies.append(1 - run.result["test_error"])
        spread = f"{min(accuracies):.1%} to {max(accuracies):.1%} in {self.draws} draws"
        self.add("few", run, f"accuracy {np.mean(accuracies):.1%} ({spread})")

    def default(self) -> None:
        """All the flowers with no flag, after two of each class, which compiles the kernels."""
        draw_photos(self.data / "flowers/train", self.scratch / "warm", 0, count=2)
        self.train("--data", self.scratch / "warm", "--test", self.scratch / "warm")
        flags = ["--data", self.data / "flowers"]
        for job, timed in (("default", True), ("default, again", False)):
            run = self.train(*flags, timed=timed)
            self.add(job, run, f"accuracy {1 - run.result['test_error']:.1%}")

    def tiles(self) -> Path:
        """The tiles, or with --every some of those in each folder. The masks are all there."""
        folder = self.scratch / "tiles"
        if not folder.exists():
            source = self.data / "tiles"
            shutil.copytree(source / "ground_truth", folder / "ground_truth")
            for kind in (*source.glob("train/*"), *source.glob("test/*")):
                for path in sorted(kind.iterdir())[:: self.every]:
                    copy_into(folder, path, source)
        return folder

    def flowers(self) -> list[object]:
        return ["--data", self.data / "flowers", "--shape", f"{SIDE}x{SIDE}x3", *self.backbone]

    def transfer(self) -> None:
        weights = open_backbone(self.backbone[1]).checkpoint.path
        folders = (self.data / "flowers" / part for part in ("train", "test"))
        peer = ["tools.benchmarks.resnet_peer", weights, *folders, SIDE]
        self.train(*self.flowers())
        watched = {"transfer": self.train(*self.flowers()), "PyTorch": self.run(*peer)}
        turns: dict[str, list[float]] = {name: [] for name in watched}
        for _ in range(self.rounds):
            turns["transfer"].append(self.train(*self.flowers(), watched=False).seconds)
            turns["PyTorch"].append(self.run(*peer, watched=False).seconds)
        for name, run in watched.items():
            self.add(name, run, f"accuracy {1 - run.result['test_error']:.1%}", turns[name])
        ratio = median(turns["PyTorch"]) / median(turns["transfer"])
        self.table.note += f" mptrain is {ratio:.2f} times as fast."

    def finetune(self) -> None:
        run = self.warm_train(*self.flowers(), "--finetune")
        self.add("finetune", run, f"accuracy {1 - run.result['test_error']:.1%}")

    def anomaly(self) -> None:
        flags = ["--task", "anomaly", *self.backbone, "--data"]
        draw_photos(self.data / "tiles/train", self.scratch / "good", 0)
        self.train(*flags, self.scratch / "good")
        run = self.train(*flags, self.tiles() / "train")
        facts = self.evaluate("--data", self.tiles())
        self.add("anomaly", run, f"image AUROC {facts['auc']:.3f}, pixel {facts['pixel_auc']:.3f}")

    def segment(self, pretrained: bool = True) -> None:
        folder = self.scratch / "defects"
        if not folder.exists():
            split_defects(self.tiles() / "test", folder)
        masks = ["--targets", self.data / "tiles/ground_truth"]
        backbone = self.backbone if pretrained else []
        run = self.warm_train("--task", "segment", "--data", folder / "most", *masks, *backbone)
        facts = self.evaluate("--data", folder / "held-out", *masks)
        quality = f"IoU {facts['iou']:.3f}, Dice {facts['dice']:.3f}"
        self.add("segment" if pretrained else "segment-scratch", run, quality)

    def segment_scratch(self) -> None:
        self.segment(pretrained=False)

    def upscale(self) -> None:
        run = self.warm_train("--data", self.data / "photos", "--degrade", "downscale:2")
        others = self.data / "flowers/test"
        psnr = self.evaluate("--data", others)["psnr"]
        lanczos = lanczos_psnr(sorted(others.glob("*/*")))
        self.add("upscale", run, f"{psnr:.2f} dB, {psnr - lanczos:+.2f} over Lanczos")


def copy_into(folder: Path, path: Path, source: Path) -> None:
    """Gives a file below `source` the same place below the folder."""
    copy = folder / path.relative_to(source)
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, copy)


def draw_photos(source: Path, folder: Path, seed: int, count: int = FEW) -> None:
    """Copies so many photos of each class, at random."""
    random = np.random.default_rng(seed)
    for own in sorted(source.iterdir()):
        paths = sorted(own.iterdir())
        for place in random.choice(len(paths), count, replace=False):
            copy_into(folder, paths[place], source)


def split_defects(source: Path, folder: Path) -> None:
    """Every fifth defective tile is held out."""
    defective = [path for path in sorted(source.glob("*/*")) if path.parent.name != "good"]
    for number, path in enumerate(defective):
        copy_into(folder / ("most" if number % 5 else "held-out"), path, source)


def lanczos_psnr(paths: list[Path]) -> float:
    """As `eval` measures it: from the mean of the photos' squared errors."""
    errors = []
    for path in paths:
        with Image.open(path) as image:
            whole = np.asarray(image.convert("RGB"))
        height, width = (side // 2 for side in whole.shape[:2])
        true = whole[: 2 * height, : 2 * width]
        small = np.rint(true.reshape(height, 2, width, 2, 3).mean((1, 3))).astype(np.uint8)
        large = Image.fromarray(small).resize((2 * width, 2 * height), Image.Resampling.LANCZOS)
        errors.append(np.square((np.asarray(large) - true.astype(float)) / 255).mean())
    return float(-10 * np.log10(np.mean(errors)))


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("tools/bench.py photos", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS)
    add("--backbone", default="timm/resnet18.a1_in1k", help="for the rows after `default`")
    add("--draws", type=int, default=10, help="how often `few` draws its photos (10)")
    add("--every", type=int, default=1, metavar="N", help="take only every Nth tile (1)")
    add("--rounds", type=int, default=3, help="turns that transfer and its peer get (3)")
    add("--set", action="append", default=[], metavar="FLAG=VALUE", help="a flag for train")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    flags = parser.parse_args(arguments)
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    print("; ".join(f"{key} {value}" for key, value in machine.describe().items()))
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        bench = Bench(flags, Path(scratch))
        for row in flags.rows:
            getattr(bench, row.replace("-", "_"))()
    print(f"\n## photos\n\n{bench.table.markdown()}")
    return 0
