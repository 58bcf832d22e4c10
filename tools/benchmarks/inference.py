"""`model.predict` beside onnxruntime, on the same model and the same cores."""

import functools
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median

import numpy as np

import mptrain
from mptrain.errors import RunError
from mptrain.runtime.cpus import usable_cores
from tools.benchmarks.table import Table
from tools.benchmarks.workloads import CIFAR_TEST, Bench

PRESET = "residual"
SINGLE_CALLS = 500
PEER_BATCHES = (8, 32, 128, 10_000)
# Both programs' threads spin for a while after their last call.
SETTLE_SECONDS = 0.3


def _turn(call: Callable[[], object], seconds: float) -> float:
    """Seconds for one call."""
    time.sleep(SETTLE_SECONDS)
    calls = 0
    began = time.perf_counter()
    while not calls or time.perf_counter() - began < seconds:
        call()
        calls += 1
    return (time.perf_counter() - began) / calls


def _in_batches(predict: Callable, images: np.ndarray, size: int) -> Callable[[], list]:
    batches = [images[start : start + size] for start in range(0, len(images), size)]
    return lambda: list(map(predict, batches))


def _peers(path: str) -> dict[int, Callable]:
    """By their number of threads."""
    import onnxruntime

    def predict(session: onnxruntime.InferenceSession, name: str, images: np.ndarray) -> np.ndarray:
        return session.run(None, {name: images})[0]

    peers = {}
    for threads in {1, usable_cores()}:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        peers[threads] = functools.partial(predict, session, session.get_inputs()[0].name)
    return peers


def inference(bench: Bench) -> Table:
    table = Table(
        f"Microseconds for an image with the preset {PRESET}: medians of {bench.rounds} turns. "
        "onnxruntime has its best threads and batch."
    )
    run = bench.scratch / "inference"
    data = bench.arrays(CIFAR_TEST)
    mptrain.train(preset=PRESET, data=data, out=run, block_size=256, blocks=1, quiet=True)
    exported = f"{run}.onnx"
    subprocess.run([sys.executable, "-m", "mptrain", "export", run, "--out", exported], check=True)
    with np.load(data) as arrays:
        images = arrays["x"]
    peers = _peers(exported)
    rows = {"one image": (SINGLE_CALLS, 1, [1]), "all": (None, len(images), PEER_BATCHES)}
    with mptrain.load(run) as model:
        for name, (count, size, sizes) in rows.items():
            ours = _in_batches(model.predict, images[:count], size)
            variants = {
                f"{threads} threads, batch {batch:,}": _in_batches(peer, images[:count], batch)
                for threads, peer in peers.items()
                for batch in sizes
            }
            tries = [(_turn(variants[each], bench.seconds), each) for each in [*variants] * 2]
            best = min(tries)[1]
            if not np.allclose(np.concatenate(ours()), np.concatenate(variants[best]()), atol=1e-4):
                raise RunError("the two programs' predictions differ")
            turns: dict[str, list[float]] = {"mptrain": [], "onnxruntime": []}
            for _ in range(bench.rounds):
                for times, call in zip(turns.values(), (ours, variants[best]), strict=True):
                    times.append(1e6 * _turn(call, bench.seconds) / len(images[:count]))
            row = {who: median(times) for who, times in turns.items()}
            row["ratio"] = row["onnxruntime"] / row["mptrain"]
            label = name if count else f"{len(images):,} images"
            table.add({"row": label, **row, "peer's best": best}, turns)
    return table
