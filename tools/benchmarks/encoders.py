"""DINOv2-small and MiniLM beside PyTorch and onnxruntime, in float32 and in 8 bits.

Each peer first tries its settings on half of the inputs, and races with its fastest. Then all take
turns on the same cores. The data folder holds flowers/test and banking/test.csv.
"""

import argparse
import csv
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image, ImageOps

from mptrain.errors import RunError
from mptrain.net.backbones.families import open_backbone
from mptrain.runtime.cpus import usable_cores
from tools.benchmarks import machine, onnx_encoders
from tools.benchmarks.encoder_runs import Setting, batches, encoder_of, is_photos, prepare, twin_of
from tools.benchmarks.table import Table

ROOT = Path(__file__).resolve().parents[2]
MODELS = {"photos": "facebook/dinov2-small", "texts": "sentence-transformers/all-MiniLM-L6-v2"}
# The inputs of a turn for each core, and the batches that the peers try.
PER_CORE = {"photos": 8, "texts": 384}
BATCHES = {"photos": (1, 4), "texts": (8, 16, 48)}
PEERS = ("onnxruntime", "PyTorch")
# Threads spin for a while after their last call.
SETTLE_SECONDS = 0.1
# The largest difference from PyTorch in float32, as a share of its largest value.
TOLERANCE = 1e-4


def read_flags(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench.py encoders", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=MODELS, default=list(MODELS))
    add("--model", help="another checkpoint, with one of --rows")
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--forms", nargs="+", choices=onnx_encoders.FORMS, default=onnx_encoders.FORMS)
    add("--count", type=int, help="the inputs of a turn; by default 8 photos or 384 texts a core")
    add("--cores", type=int, default=usable_cores(), help="the threads that each program may use")
    add("--rounds", type=int, default=5, help="turns that each contender gets (5)")
    add("--no-memory", action="store_true", help="leave out the runs that measure memory")
    add("--data", type=Path, default=os.environ.get("MPTRAIN_DATA"), help="(MPTRAIN_DATA)")
    add("--json", type=Path, metavar="FILE", help="also write every figure and turn here")
    flags = parser.parse_args(arguments)
    if not flags.data:
        parser.error("name the folder of the data sets, with --data or MPTRAIN_DATA")
    return flags


def _inputs(row: str, backbone, data: Path, count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    if row == "photos":
        files = random.choice(sorted(data.glob("flowers/test/*/*")), count)
        photos = (Image.open(file).convert("RGB") for file in files)
        return np.stack([ImageOps.fit(photo, backbone.input.size[::-1]) for photo in photos])
    with open(data / "banking/test.csv", encoding="utf-8", newline="") as file:
        texts = [cells["text"] for cells in csv.DictReader(file)]
    return backbone.input.ids(random.choice(texts, count).tolist())


def _flops(graph, inputs: np.ndarray) -> float:
    """Twice the multiply-adds that the inputs need in a plain product, without any padding."""
    if is_photos(inputs):
        return 2.0 * len(inputs) * graph.macs(graph.layers)
    blocks = {name: layer for name, layer in graph.layers.items() if layer.kind == "transformer"}
    return 2.0 * sum(
        layer.macs([graph.shapes[name]._replace(width=length)])
        for length in (inputs >= 0).sum(1).tolist()
        for name, layer in blocks.items()
    )


def _onnx_files(folder: str, inputs: np.ndarray, forms: list[str], scratch: Path) -> dict:
    """The files by whether they are in 8 bits."""
    files = {False: [], True: []}
    for form in forms:
        path = scratch / f"{form}.onnx"
        if form == "exported":
            example = batches(inputs, 2)[0][1]
            onnx_encoders.export(twin_of(folder, is_photos(inputs)), example, path)
        else:
            onnx_encoders.FusedGraph(*encoder_of(folder, inputs), form).save(path)
        files[False].append(str(path))
        files[True].append(str(path.with_stem(f"{form}-int8")))
        onnx_encoders.quantize(path, files[True][-1])
    return files


def _seconds(call: Callable[[], object]) -> float:
    time.sleep(SETTLE_SECONDS)
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _fastest(first: Setting, changes: list[list[dict]], inputs: np.ndarray) -> Setting:
    """The setting that comes of trying each list of changes in turn, and keeping the best."""

    @functools.cache
    def trial(setting: Setting) -> float:
        call = prepare(setting, inputs)
        # The first call also allocates what the second reuses.
        return min(_seconds(call), _seconds(call))

    best = first
    for choices in changes:
        best = min((best._replace(**choice) for choice in choices), key=trial)
    return best


def _settings(row: str, folder: str, inputs: np.ndarray, flags, scratch: Path) -> list[Setting]:
    """Each program's setting in each precision."""
    sources = {"PyTorch": {False: [folder], True: [folder]}}
    if "onnxruntime" in flags.peers:
        sources["onnxruntime"] = _onnx_files(folder, inputs, flags.forms, scratch)
    splits = [{"threads": 1, "callers": flags.cores}, {"threads": flags.cores, "callers": 1}]
    sizes = [{"batch": batch} for batch in BATCHES[row]]
    chosen = []
    for int8 in (False, True):
        chosen.append(Setting("mptrain", int8, folder, flags.cores))
        for peer in flags.peers:
            forms = [{"source": source} for source in sources[peer][int8]]
            first = Setting(peer, int8, **forms[0], **splits[0], **sizes[0])
            chosen.append(_fastest(first, [forms, sizes, splits], _half(inputs)))
    return chosen


def _half(inputs: np.ndarray) -> np.ndarray:
    return inputs[: (len(inputs) + 1) // 2]


def _peak_megabytes(setting: Setting, inputs: Path, folder: str) -> float:
    run = [sys.executable, "-m", "tools.benchmarks.encoder_runs", json.dumps(setting), inputs]
    command = [sys.executable, "-m", "tools.benchmarks.usage", *run, folder]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return float(done.stdout.split()[2])


def _agreement(setting: Setting, vectors: np.ndarray, truth: np.ndarray) -> dict[str, str]:
    difference = np.abs(vectors - truth).max() / np.abs(truth).max()
    if not setting.int8 and not difference <= TOLERANCE:
        raise RunError(f"{setting.program} differs from PyTorch by {difference:.1e}")
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(truth, axis=1)
    cosine = np.mean((vectors * truth).sum(1) / lengths)
    return {"difference": f"{difference:.1e}", "cosine": f"{cosine:.4f}"}


def race(row: str, flags: argparse.Namespace, scratch: Path, peak: float) -> Table:
    name = flags.model or MODELS[row]
    backbone = open_backbone(name)
    folder = str(backbone.checkpoint.path.parent)
    inputs = _inputs(row, backbone, flags.data, flags.count or PER_CORE[row] * flags.cores)
    saved = scratch / "inputs.npy"
    np.save(saved, _half(inputs))
    truth = prepare(Setting("PyTorch", False, folder, flags.cores, 1, BATCHES[row][0]), inputs)()
    calls = {each: prepare(each, inputs) for each in _settings(row, folder, inputs, flags, scratch)}
    agreements = {each: _agreement(each, call(), truth) for each, call in calls.items()}
    turns = {each: [] for each in calls}
    for _, (setting, call) in itertools.product(range(flags.rounds), calls.items()):
        turns[setting].append(len(inputs) / _seconds(call))
    speeds = {setting: median(own) for setting, own in turns.items()}
    ours = {each.int8: speed for each, speed in speeds.items() if each.program == "mptrain"}
    flops = _flops(encoder_of(folder, inputs)[0], inputs) / len(inputs)
    table = Table(
        f"{name} on {len(inputs):,} {row}: medians of {flags.rounds} turns. The peak is "
        f"{peak / 1e9:.0f} GFLOP/s of float32. mptrain's int8 is {ours[True] / ours[False]:.2f} "
        "times its float32."
    )
    for setting, speed in speeds.items():
        cells = {
            "program": setting.program,
            "precision": "int8" if setting.int8 else "float32",
            f"{row}/s": speed,
            "mptrain's lead": ours[setting.int8] / speed,
            "of the peak": f"{speed * flops / peak:.0%}",
            **agreements[setting],
            "MB": None if flags.no_memory else _peak_megabytes(setting, saved, folder),
            "setting": str(setting),
        }
        table.add(cells, {setting.program: turns[setting]})
    return table


def main(arguments: list[str]) -> None:
    flags = read_flags(arguments)
    report = {"machine": machine.describe()}
    print("; ".join(f"{key} {value}" for key, value in report["machine"].items()))
    peak = machine.peak_flops() * min(1, flags.cores / usable_cores())
    for row in flags.rows:
        with tempfile.TemporaryDirectory(prefix="mptrain-bench-") as scratch:
            table = race(row, flags, Path(scratch), peak)
        print(f"\n## {row}\n\n{table.markdown()}", flush=True)
        report[row] = vars(table)
        if flags.json:
            flags.json.write_text(json.dumps(report, indent=1, ensure_ascii=False), "utf-8")
