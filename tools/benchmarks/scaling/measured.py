"""Measures each job on several numbers of workers, beside as many separate runs."""

import json
import sys
import tempfile
from collections.abc import Callable
from statistics import median

from mptrain.runtime.integers import ceil_div
from tools.benchmarks.commands import timed, train_command
from tools.benchmarks.contender import Contender, Crowd, race
from tools.benchmarks.scaling.jobs import ENCODER, settings_of, text_table
from tools.benchmarks.table import Table
from tools.benchmarks.workloads import WORKLOADS, Bench

# Texts for each core, and those of the run whose time counts as the start.
TEXTS = 512
START_TEXTS = 32
# The samples of a preset's block, which would otherwise take too long for a turn.
BLOCK = 2048

# The speed of so many runs at once, each with so many workers.
Speed = Callable[[int, int], float]


def _raced(bench: Bench, job: str, counts: list[int]) -> dict[str, list[float]]:
    workload = WORKLOADS.get(job, ())

    def ours(workers: int) -> Contender:
        block = {} if workload else {"block_size": min(BLOCK, bench.samples or BLOCK)}
        return Contender("mptrain", workload, settings_of(bench, job, workers=workers, **block))

    contenders = {str(count): ours(count) for count in counts}
    contenders["apart"] = Crowd(ours(1) for _ in range(max(counts)))
    if workload and bench.peers:
        contenders["PyTorch"] = Contender("torch", workload, settings_of(bench, job))
    return race(contenders, bench.rounds, bench.seconds)


def _table_speed(bench: Bench) -> Speed:
    """Whole runs an hour, by the seconds that each reports from its first block on."""

    def speed(runs: int, workers: int) -> float:
        commands = [
            train_command(settings_of(bench, "table", workers=workers)) for _ in range(runs)
        ]
        return sum(3600 / json.loads(printed)["seconds"] for printed in timed(*commands)[1])

    timed(train_command(settings_of(bench, "table", epochs=1)))
    return speed


def _embed_speed(bench: Bench, cores: int) -> Speed:
    """Texts a second, by how much longer many take than a few."""
    count = (bench.samples or TEXTS) * cores

    def seconds(runs: int, workers: int, count: int) -> float:
        command = [
            sys.executable,
            "-m",
            "mptrain",
            "embed",
            ENCODER,
            "--text",
            "text",
            "--no-cache",
        ]
        command += ["--data", str(text_table(bench, count)), "--workers", str(workers)]
        outs = [f"{tempfile.mkdtemp(dir=bench.scratch)}/vectors.npy" for _ in range(runs)]
        return timed(*([*command, "--quiet", "--out", out] for out in outs))[0]

    def speed(runs: int, workers: int) -> float:
        start = seconds(runs, workers, START_TEXTS * workers)
        return runs * count / (seconds(runs, workers, START_TEXTS * workers + count) - start)

    seconds(1, cores, START_TEXTS * cores)
    return speed


def _commands(bench: Bench, speed: Speed, counts: list[int]) -> dict[str, list[float]]:
    ways = {str(count): (1, count) for count in counts} | {"apart": (max(counts), 1)}
    turns = {name: [] for name in ways}
    for _ in range(ceil_div(bench.rounds, 2)):
        for name, way in ways.items():
            turns[name].append(speed(*way))
    return turns


def measure(bench: Bench, jobs: list[str], counts: list[int]) -> list[Table]:
    counts = sorted({1, *counts})
    most = str(max(counts))
    table = Table(
        "Measured, less the start: samples a second on one worker, or for the table runs an hour, "
        f"and the gain over that. `apart` is {most} one-worker runs at once, which exchange "
        "nothing: what the machine allows. Medians of interleaved turns."
    )
    for job in jobs:
        if job == "table":
            turns = _commands(bench, _table_speed(bench), counts)
        elif job == "embed":
            turns = _commands(bench, _embed_speed(bench, max(counts)), counts)
        else:
            turns = _raced(bench, job, counts)
        speeds = {name: median(own) for name, own in turns.items()}
        row = {"job": job, "1 worker": speeds["1"]}
        row |= {name: speeds[name] / speeds["1"] for name in (*map(str, counts[1:]), "apart")}
        row[f"{most} over apart"] = speeds[most] / speeds["apart"]
        if "PyTorch" in speeds:
            row[f"{most} over PyTorch"] = speeds[most] / speeds["PyTorch"]
        table.add(row, turns)
    return [table]
