"""The benchmark's own workings, at sizes too small to measure anything."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import pytest
from PIL import Image

from tools.benchmarks import machine

BENCH = Path(__file__).parents[2] / "tools/bench.py"
MEBIBYTE = 2**20


@pytest.mark.slow
def test_sections_give_tables_of_medians_and_a_failed_one_spoils_no_other(tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        (folder := tmp_path / f"cifar10/train/{number % 10}").mkdir(parents=True, exist_ok=True)
        image = random.integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(image).save(folder / f"{number}.png")
    flags = "headline speed growth --rows autoencoder-32 --peers torch --samples 32 --rounds 3"
    command = [sys.executable, BENCH, *flags.split(), "--seconds", "0", "--data", tmp_path]
    done = subprocess.run([*command, "--json", tmp_path / "out"], capture_output=True, text=True)
    assert done.returncode == 1
    assert f"headline failed: {tmp_path}/cifar10/test does not exist" in done.stderr
    report = json.loads((tmp_path / "out").read_text("utf-8"))
    assert list(report) == ["machine", "speed", "growth"], done.stderr
    (row,) = report["speed"]["rows"]
    (turns,) = report["speed"]["turns"]
    assert [len(speeds) for speeds in turns.values()] == [3, 3]
    assert row["× eager"] == pytest.approx(median(turns["mptrain"]) / median(turns["torch"]))
    assert done.stdout.count("\n| autoencoder-32 | ") == 2


def test_shared_pages_are_counted_once_and_private_ones_each_time():
    program = f"""
import mmap, os, sys
def fill(memory):
    for place in range(0, len(memory), mmap.PAGESIZE):
        memory[place] = 1
shared = mmap.mmap(-1, {64 * MEBIBYTE})
child = os.fork()
fill(shared)
fill(own := mmap.mmap(-1, {32 * MEBIBYTE}, mmap.MAP_PRIVATE))
os.write(1, b".")
sys.stdin.read()
child and os.wait()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-S", "-c", program], **pipes) as process:
        process.stdout.read(2)
        assert 128 < machine.tree_bytes(process) / MEBIBYTE < 158
