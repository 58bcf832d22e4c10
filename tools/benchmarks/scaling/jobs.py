"""The jobs whose speed is compared across numbers of workers."""

import csv
import itertools
import json
import random
import tempfile
from pathlib import Path
from typing import Any

from mptrain.net.backbones.hub import TEXT_EXAMPLE
from tools.benchmarks.workloads import CIFAR, WORKLOADS, Bench

USUAL_JOBS = ("table", "mlp-64", "autoencoder-32", "convnet-64", "cifar-quick", "embed")
JOBS = tuple(dict.fromkeys([*USUAL_JOBS, *WORKLOADS]))
TABLE = "tables14/hpc_data"
TEXTS = "banking/train.csv"
ENCODER = TEXT_EXAMPLE


def settings_of(bench: Bench, job: str, **changes: Any) -> dict[str, Any]:
    """The settings of a job that trains, with a folder of its own."""
    if job in WORKLOADS:
        return bench.run_of(WORKLOADS[job], **changes)
    if job == "table":
        table = bench.data / TABLE
        tasks = json.loads(table.with_name("tasks.json").read_text())
        own = {"data": f"{table}.csv", "target": tasks[table.name]["target"]}
    else:
        # Its rate is held, as a race has no end.
        own = {"data": str(bench.arrays(CIFAR)), "preset": job, "schedule": "const", "warmup": 0}
    return own | {"out": tempfile.mkdtemp(dir=bench.scratch), **bench.settings, **changes}


def texts(bench: Bench, count: int) -> list[str]:
    """So many texts, in a fixed random order."""
    with open(bench.data / TEXTS, newline="", encoding="utf-8") as file:
        found = [row["text"] for row in csv.DictReader(file)]
    random.Random(0).shuffle(found)
    return list(itertools.islice(itertools.cycle(found), count))


def text_table(bench: Bench, count: int) -> Path:
    path = bench.scratch / f"texts-{count}.csv"
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([text] for text in ["text", *texts(bench, count)])
    return path
