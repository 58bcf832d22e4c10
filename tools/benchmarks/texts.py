"""Time whole commands that learn from texts on a pretrained encoder, with their accuracy.

The data folder holds banking/train.csv and banking/test.csv.
"""

import argparse
import csv
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from mptrain.net.backbones.hub import TEXT_EXAMPLE
from tools.benchmarks import machine, photos

ROWS = ("few", "few-float32", "few-scratch", "all", "all-float32", "embed")
TARGET = "category"
NOTE = (
    "Whole commands, without compiling. Each finds the cache of features empty, unless it runs "
    "`again`. MB is the peak memory of all of a command's processes."
)


def draw_rows(source: Path, out: Path, seed: int, count: int = photos.FEW) -> Path:
    """Writes so many rows of each class."""
    with open(source, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    classes = np.array([row[header.index(TARGET)] for row in rows])
    random = np.random.default_rng(seed)
    drawn = [random.permutation(np.flatnonzero(classes == name)) for name in np.unique(classes)]
    with open(out, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *(rows[n] for own in drawn for n in own[:count])])
    return out


class Bench(photos.Bench):
    def __init__(self, flags: argparse.Namespace, scratch: Path) -> None:
        super().__init__(flags, scratch)
        self.table.note = NOTE
        self.whole = self.data / "banking/train.csv"
        self.test = self.data / "banking/test.csv"

    def accuracy(self) -> float:
        """The last run's. It keeps the test texts out of that run's time."""
        return 1 - self.evaluate("--data", self.test)["error"]

    def on_few(self, job: str, *flags: object) -> None:
        """Ten rows of each class, drawn several times. The last draw is timed."""
        accuracies = []
        for seed in range(self.draws):
            data = draw_rows(self.whole, self.scratch / "few.csv", seed)
            run = self.train("--data", data, "--target", TARGET, *flags)
            accuracies.append(self.accuracy())
        spread = f"{min(accuracies):.1%} to {max(accuracies):.1%} in {self.draws} draws"
        self.add(job, run, f"accuracy {np.mean(accuracies):.1%} ({spread})")

    def on_all(self, job: str, *flags: object) -> None:
        flags = ("--data", self.whole, "--target", TARGET, *self.backbone, *flags)
        first = self.train(*flags)
        again = self.train(*flags, timed=False)
        quality = f"accuracy {self.accuracy():.1%}"
        self.add(job, first, quality)
        self.add(f"{job}, again", again, quality)

    def embed(self) -> None:
        command = ["mptrain", "embed", self.backbone[1], "--data", self.test, "--text", "text"]
        command += ["--quiet", "--print-json", "--out"]
        exact, quick = self.scratch / "float32.npy", self.scratch / "int8.npy"
        self.add("embed", self.run(*command, exact), "")
        self.add("embed, again", self.run(*command, exact, timed=False), "")
        run = self.run(*command, quick, "--int8")
        vectors = [np.load(path) for path in (exact, quick)]
        lengths = np.prod(np.linalg.norm(vectors, axis=2), 0)
        self.add("embed --int8", run, f"cosine {np.mean(np.prod(vectors, 0).sum(1) / lengths):.4f}")

    def warm(self) -> None:
        """A few rows in each precision, which compile the kernels."""
        data = draw_rows(self.whole, self.scratch / "warm.csv", 0, 2)
        for precision in ("--int8", "--no-int8"):
            self.train("--data", data, "--target", TARGET, *self.backbone, precision, "--epochs", 1)

    def row(self, name: str) -> None:
        size, _, kind = name.partition("-")
        precision = ["--no-int8"] if kind == "float32" else []
        if size == "few":
            self.on_few(name, *([] if kind == "scratch" else self.backbone), *precision)
        elif size == "all":
            self.on_all(name, *precision)
        else:
            self.embed()


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("tools/bench.py texts", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    add("--draws", type=int, default=5, help="of ten rows of each class (5)")
    add("--backbone", default=TEXT_EXAMPLE, metavar="NAME")
    add("--set", action="append", default=[], metavar="FLAG=VALUE", help="a flag for train")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    parser.set_defaults(rounds=1, every=1)
    flags = parser.parse_args(arguments)
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    print("; ".join(f"{key} {value}" for key, value in machine.describe().items()))
    with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
        bench = Bench(flags, Path(scratch))
        bench.warm()
        for name in flags.rows:
            print(name, file=sys.stderr)
            bench.row(name)
    print(f"\n## texts\n\n{bench.table.markdown()}")
    return 0
