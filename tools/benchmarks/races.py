"""The sections in which trainers take turns."""

from contextlib import closing
from statistics import median

from tools.benchmarks import machine
from tools.benchmarks.contender import Contender, race, turn
from tools.benchmarks.table import Table
from tools.benchmarks.workloads import MAIN_ROWS, WORKLOADS, Bench, Workload

PEERS = ("torch", "torch-compile", "torch-autocast", "torch-graph", "jax")
MEBIBYTE = 2**20
GROWTH = 10
# A GPU does an epoch in a fraction of a second, except at batch 1.
GPU_BLOCK_STEPS = 5000


def _against(bench: Bench, workload: Workload, peers: list[str], gpu: bool = False) -> tuple:
    """A row of medians and ratios, and the turns behind it."""
    run = bench.run_of(workload) | ({"engine": "xla"} if gpu else {})
    contenders = {kind: Contender(kind, workload, run, gpu) for kind in ("mptrain", *peers)}
    turns = race(contenders, bench.rounds, bench.seconds)
    row = {kind: median(speeds) for kind, speeds in turns.items()}
    ours = row["mptrain"]
    theirs = {kind: row[kind] for kind in peers}
    if "torch" in theirs:
        row["× eager"] = ours / theirs["torch"]
    if torches := [speed for kind, speed in theirs.items() if kind.startswith("torch")]:
        row["× best PyTorch"] = ours / max(torches)
    if len(torches) < len(theirs):
        row["× fastest peer"] = ours / max(theirs.values())
    tuned = [f"{kind} {contenders[kind].variant}" for kind in peers]
    return row, turns, ", ".join(tuned)


def _method(bench: Bench) -> str:
    return f"Samples per second: medians of {bench.rounds} interleaved turns."


def speed(bench: Bench) -> Table:
    peak = machine.peak_flops()
    table = Table(f"{_method(bench)} The measured peak is {peak / 1e9:,.0f} GFLOP/s.")
    for name, workload in bench.chosen().items():
        kinds = ["torch", "torch-compile"]
        if name in MAIN_ROWS:
            kinds.append("jax")
        peers = bench.among(*kinds)
        row, turns, tuned = _against(bench, workload, peers)
        share = 100 * row["mptrain"] * workload.flops / peak
        table.add({"row": name, **row, "% of peak": share, "peers' best": tuned}, turns)
    return table


def gpu(bench: Bench) -> Table:
    table = Table(f"{_method(bench)} All on one GPU, in float32 without TF32.")
    peers = bench.among("torch", "torch-compile", "torch-graph")
    for name, workload in bench.chosen(*MAIN_ROWS).items():
        epoch = bench.samples or WORKLOADS["mlp-64"].block_size
        whole = workload._replace(block_size=min(epoch, GPU_BLOCK_STEPS * workload.batch_size))
        row, turns, _ = _against(bench, whole, peers, gpu=True)
        table.add({"row": name, **row}, turns)
    return table


def memory(bench: Bench) -> Table:
    table = Table(
        "Peak MiB of the whole process tree, shared pages counted once, from the start to the end "
        "of a turn. All hold the images as bytes. Sampled: a very short peak may be missed."
    )
    for name, workload in bench.chosen().items():
        # A turn need not be long to show its memory.
        run = bench.run_of(workload._replace(block_size=max(256, workload.block_size // 10)))
        peaks = {}
        for kind in ("mptrain", *bench.among("torch")):
            contender = Contender(kind, workload, run)
            with closing(contender), machine.watching_memory(contender.process) as sizes:
                contender.answer()
                turn(contender, 0)
            peaks[kind] = max(sizes) / MEBIBYTE
        table.add({"row": name, **peaks})
    return table


def growth(bench: Bench) -> Table:
    table = Table(f"{_method(bench)} On the data, and on {GROWTH} copies of it, in equal blocks.")
    for name, workload in bench.chosen("mlp-1", "mlp-64").items():
        contenders = {}
        for copies in (1, GROWTH):
            run = bench.run_of(workload, data=str(bench.arrays(workload.data, copies)))
            contenders[f"{copies}× data"] = Contender("mptrain", workload, run)
        turns = race(contenders, bench.rounds, bench.seconds)
        row = {size: median(speeds) for size, speeds in turns.items()}
        small, large = row.values()
        table.add({"row": name, **row, "time per sample, ×": small / large}, turns)
    return table
