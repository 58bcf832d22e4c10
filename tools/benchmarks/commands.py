"""The sections that time whole commands."""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import mptrain
from mptrain.engines.cpu.bfloat16 import checked_kernel, uses_amx
from mptrain.errors import InputError, RunError
from mptrain.runtime import target
from mptrain.settings.schema import flag
from tools.benchmarks.contender import Contender, race, start
from tools.benchmarks.online import write_clicks
from tools.benchmarks.table import Table
from tools.benchmarks.workloads import CIFAR, CIFAR_TEST, FASHION, WORKLOADS, Bench

TORCH_START = "import torch; torch.optim.SGD(torch.nn.Linear(4, 4).parameters(), 0.1)"
SMALL_SAMPLES = 1000
BFLOAT16_SEEDS = 3
BFLOAT16_BLOCKS = 5
SHARED_BLOCKS = {"mlp-1": 4, "mlp-64": 8}


def train_command(settings: Mapping[str, Any]) -> list[str]:
    flags = [f"{flag(key)}={value}" for key, value in settings.items()]
    return [sys.executable, "-m", "mptrain", "train", "--quiet", "--print-json", *flags]


def timed(*commands: list[str], **environment: str) -> tuple[float, list[str]]:
    """The seconds that the commands take, all at once, and what each printed."""
    began = time.perf_counter()
    processes = [start(*command, **environment) for command in commands]
    printed = [process.communicate()[0] for process in processes]
    seconds = time.perf_counter() - began
    for process, command in zip(processes, commands, strict=True):
        if process.returncode:
            raise RunError(f"{' '.join(command)} ended with status {process.returncode}")
    return seconds, printed


def _in_turns(bench: Bench, **measures: Callable[[], float]) -> dict[str, list[float]]:
    turns: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(bench.rounds):
        for name, measure in measures.items():
            turns[name].append(measure())
    return turns


def sharing(bench: Bench) -> Table:
    table = Table("Seconds for two whole runs, each with a worker for every core: medians.")
    for name, workload in bench.chosen(*SHARED_BLOCKS).items():

        def command(blocks: int = SHARED_BLOCKS.get(name, 2), workload=workload) -> list[str]:
            return train_command(bench.run_of(workload, blocks=blocks))

        timed(command(1))
        turns = _in_turns(
            bench,
            apart=lambda: timed(command())[0] + timed(command())[0],
            together=lambda: timed(command(), command())[0],
        )
        apart, together = map(median, turns.values())
        row = {"one after the other": apart, "at once": together, "ratio": together / apart}
        table.add({"row": name, **row}, turns)
    return table


def _small_jobs(bench: Bench) -> dict[str, Callable[[], list[str]]]:
    """Each makes a command that ends within a moment, once it is compiled."""
    images = bench.scratch / "small.npz"
    table = bench.scratch / "small.csv"
    clicks = bench.scratch / "small.txt"
    random = np.random.default_rng(0)
    with np.load(bench.arrays(FASHION)) as whole:
        rows = random.permutation(len(whole["y"]))[:SMALL_SAMPLES]
        np.savez(images, x=whole["x"][rows], y=whole["y"][rows])
    cells = random.normal(size=(SMALL_SAMPLES, 3))
    lines = [f"{a:.3f},{b:.3f},town{abs(c) * 9:.0f},{a > b}\n" for a, b, c in cells]
    table.write_text("".join(["age,income,town,label\n", *lines]))
    write_clicks(clicks, SMALL_SAMPLES)

    def train(**settings: Any) -> list[str]:
        return train_command({"out": tempfile.mkdtemp(dir=bench.scratch), "epochs": 1, **settings})

    return {
        "mlp-64": lambda: train_command(bench.run_of(WORKLOADS["mlp-64"], data=images, epochs=1)),
        "a table": lambda: train(data=table, target="label"),
        "convnet-64": lambda: train_command(
            bench.run_of(WORKLOADS["convnet-64"], data=images, epochs=1)
        ),
        "default images": lambda: train(data=images),
        "online": lambda: [sys.executable, "-m", "mptrain", "online", str(clicks), "--quiet"],
    }


def startup(bench: Bench) -> Table:
    """Each first run has an empty cache of its own, which a warm one then uses."""
    table = Table(
        f"Seconds for a whole run of one epoch on {SMALL_SAMPLES:,} samples, beside those that "
        "PyTorch takes to be imported and make an optimiser: medians."
    )
    for name, command in _small_jobs(bench).items():
        caches: list[str] = []

        def ours(first: bool, command=command, caches=caches) -> float:
            if first:
                caches.append(tempfile.mkdtemp(dir=bench.scratch))
            return timed(command(), MPTRAIN_CACHE=caches[-1])[0]

        measures = {"first": lambda ours=ours: ours(True), "warm": lambda ours=ours: ours(False)}
        if bench.among("torch"):
            measures["torch"] = lambda: timed([sys.executable, "-c", TORCH_START])[0]
        turns = _in_turns(bench, **measures)
        row = {run: median(seconds) for run, seconds in turns.items()}
        if "torch" in row:
            row |= {f"{run} over torch": row[run] / row["torch"] for run in ("first", "warm")}
        table.add({"row": name, **row}, turns)
    return table


def bfloat16(bench: Bench) -> Table:
    table = Table(
        f"Samples per second: medians of {bench.rounds} interleaved turns. The errors are the "
        f"mean of {BFLOAT16_SEEDS} seeds on a held-out sixth, after {BFLOAT16_BLOCKS} blocks."
    )
    if not (target.AVX512_BF16 and checked_kernel()):
        raise InputError("this CPU has no instructions for bfloat16 that pass their check")
    kinds = {"float32": {}, "bfloat16": {"bfloat16": True}}
    for name, workload in bench.chosen("mlp-64", "convnet-64").items():
        runs = {kind: bench.run_of(workload, **more) for kind, more in kinds.items()}
        contenders = {kind: Contender("mptrain", workload, run) for kind, run in runs.items()}
        for peer in bench.among("torch", "torch-autocast"):
            contenders[peer] = Contender(peer, workload, runs["float32"])
        turns = race(contenders, bench.rounds, bench.seconds)
        row = {kind: median(speeds) for kind, speeds in turns.items()}
        for other in ("float32", "torch-autocast"):
            if other in turns:
                row[f"× {other}"] = row["bfloat16"] / row[other]
        for kind, run in runs.items():
            run |= {"val_split": 1 / 6, "blocks": BFLOAT16_BLOCKS, "overwrite": True, "quiet": True}
            errors = [mptrain.train(**run, seed=n)["val_error"] for n in range(BFLOAT16_SEEDS)]
            row[f"error in {kind}, %"] = 100 * np.mean(errors)
        instructions = "AMX" if uses_amx() else "AVX-512"
        table.add({"row": name, "instructions": instructions, **row}, turns)
    return table


def ranks(bench: Bench) -> Table:
    table = Table(
        "Samples per second of the 26% network at batch 128, on MPI ranks of one worker each on "
        "this machine: medians. `apart` is the sum of two such runs at once, without MPI."
    )
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not mpiexec:
        raise InputError("it needs mpiexec: run pip install mpich")
    workload = WORKLOADS["cifar-26-64"]._replace(batch_size=128)

    def run() -> list[str]:
        return train_command(bench.run_of(workload, workers=1, blocks=1))

    def speed(*commands: list[str]) -> float:
        return sum(json.loads(printed)["samples_per_second"] for printed in timed(*commands)[1])

    turns = _in_turns(
        bench,
        one=lambda: speed(run()),
        two=lambda: speed([mpiexec, "-n", "2", *run(), "--mpi"]),
        apart=lambda: speed(run(), run()),
    )
    one, two, apart = map(median, turns.values())
    row = {"1 rank": one, "2 ranks": two, "apart": apart}
    table.add(row | {"2 over 1": two / one, "apart over 1": apart / one}, turns)
    return table


def _peer_epochs(bench: Bench) -> dict[str, list[float]]:
    """Each peer's seconds for an epoch of the cifar-26 network, from turns on parts of one."""
    workload = WORKLOADS["cifar-26-64"]
    run = bench.run_of(workload)
    with np.load(run["data"]) as arrays:
        count = len(arrays["y"])
    peers = {kind: Contender(kind, workload, run) for kind in bench.among("torch", "torch-compile")}
    speeds = race(peers, bench.rounds, bench.seconds)
    return {kind: [count / speed for speed in turns] for kind, turns in speeds.items()}


def headline(bench: Bench) -> Table:
    table = Table(
        "CIFAR-10: one whole command, in seconds and in the fastest peer's epochs of the cifar-26 "
        "network at batch 64. A peer's seconds are the median for one epoch."
    )
    run = {"preset": "cifar-quick", "data": bench.arrays(CIFAR), "test": bench.arrays(CIFAR_TEST)}
    run |= {"out": tempfile.mkdtemp(dir=bench.scratch), **bench.settings}
    timed(train_command(run | {"block_size": 1, "blocks": 1}))  # Compiles whatever is missing.
    seconds, printed = timed([*train_command(run), "--overwrite"])
    turns = _peer_epochs(bench)
    epochs = {kind: median(times) for kind, times in turns.items()}
    row = {"run": "mptrain, preset cifar-quick", "seconds": seconds}
    row["test error, %"] = 100 * json.loads(printed[0])["test_error"]
    row["in epochs"] = seconds / min(epochs.values()) if epochs else None
    table.add(row)
    for kind, epoch in epochs.items():
        table.add({"run": f"{kind}, one epoch", "seconds": epoch}, {kind: turns[kind]})
    return table
