import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.processes import ROOT, ended, started
from tests.sweep.support import assert_as_alone, cells, records, shared, stamps, table, words
from tests.training.runs import CONVNET, assert_same_run, blobs


def test_a_grid_gives_the_runs_made_alone(sweep, command, out, data, tmp_path, monkeypatch):
    more = {"net": CONVNET, "val_split": 0.25, "test": data, "split": "random", "greedy": True}
    done = sweep("--grid", "lr=1e-2,0.001", "--grid", "batch-size=1,32", "--performers", 2, **more)
    assert done.returncode == 0, done.stderr
    rows = table(out)
    assert list(rows[0])[:5] == ["job", "status", "lr", "batch_size", "train_error"]
    assert cells(out, "status", "lr", "batch_size", "engine") == [
        ("done", lr, size, "cpu") for lr in ("1e-2", "0.001") for size in ("1", "32")
    ]
    assert set(cells(out, "performer")) <= {"cpu0", "cpu1"}
    assert not (out / "summary.csv").exists()
    assert_as_alone(out, shared(data, **more), "lr", "batch_size")
    for row in rows:
        result = json.loads((out / row["job"] / "result.json").read_text())
        assert float(row["test_loss"]) == result["test_loss"]
        assert done.stderr.count(f"{row['job']} lr={row['lr']}") == 1
    assert "\r" not in done.stderr and done.stderr.count("3 classes") == 1

    monkeypatch.chdir(tmp_path)
    best = min(rows, key=lambda row: (float(row["val_error"]), float(row["val_loss"])))
    assert command(*shlex.split(done.stdout.splitlines()[-1])[1:]).returncode == 0
    assert_same_run(tmp_path / "winner", out / best["job"])
    assert command("collect", out).stdout == (out / "results.csv").read_text()


def test_again_skips_and_a_wider_grid_runs_only_the_new(sweep, out, data, tmp_path):
    sweep("--grid", "lr=0.01,0.001", "--performers", 1)
    before = {job: stamps(out / job) for job in records(out)}
    assert "performers" not in sweep("--grid", "lr=0.01,0.001").stderr
    # Another order, another spelling, a new key, other cores, and the data in another place.
    moved = shutil.copy(data, tmp_path)
    done = sweep(
        "--grid", "seed=1,0", "--grid", "lr=1e-3,.01", "--print-json", data=moved, workers=2
    )
    assert "4 jobs, of which 2 are finished" in done.stderr and "cpu0 (2 workers)" in done.stderr
    assert {job: stamps(out / job) for job in before} == before
    assert_as_alone(out, shared(data), "seed", "lr")

    printed = json.loads(done.stdout)
    summary = table(out, "summary.csv")
    assert printed["done"] == len(printed["results"]) == 4 and len(summary) == 2
    for row in summary:
        losses = [float(r["train_loss"]) for r in table(out) if r["lr"] == row["lr"]]
        assert row["count"] == "2"
        assert float(row["train_loss_mean"]) == pytest.approx(statistics.mean(losses))
        assert float(row["train_loss_deviation"]) == pytest.approx(statistics.stdev(losses))
    assert printed["best"]["lr"] == float(summary[0]["lr"])


def test_changed_settings_or_data_make_other_jobs(sweep, command, out, tmp_path):
    path = tmp_path / "data.npz"
    names = []
    for seed, epochs in ((1, 1), (1, 2), (2, 2)):
        np.savez(path, **blobs(64, seed))
        done = sweep("--grid", "lr=0.01", "--workers", 1, data=path, epochs=epochs)
        assert cells(out, "blocks") == [str(epochs)]
        names += cells(out, "job")
    assert len(set(names)) == 3 and "2 more jobs" in done.stderr
    collected = json.loads(command("collect", out, "--print-json").stdout)["results"]
    assert len({(row["data"], row["epochs"]) for row in collected}) == 3


def test_a_failure_is_recorded_and_the_rest_go_on(sweep, out, tmp_path):
    jobs = tmp_path / "jobs.csv"
    jobs.write_text("lr,net,data\n=1+1,,\n1e30,,\n,dense:7,\n,,missing.npz\n,,jobs.csv\n0.01,,\n")
    done = sweep("--jobs", jobs, "--performers", 1, "--workers", 1, optimizer="sgd")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert cells(out, "status") == ["failed"] * 5 + ["done"]
    reasons = ["--lr cannot be", "diverged", "7", "does not exist", "jobs.csv"]
    assert all(part in cell for part, cell in zip(reasons, cells(out, "reason"), strict=False))
    assert cells(out, "lr")[0] == "'=1+1"
    assert "1 done, 5 failed" in done.stdout


def test_fail_fast_stops_at_the_first_failure(sweep, out):
    done = sweep("--grid", "lr=1e30,0.1", "--performers", 1, "--fail-fast", optimizer="sgd")
    assert done.returncode == 1 and cells(out, "status") == ["failed"]


@pytest.mark.slow
def test_a_job_past_its_time_fails_and_keeps_its_checkpoint(sweep, out):
    done = sweep("--grid", "blocks=inf,1", "--job-timeout", "3s", "--workers", 1, epochs=None)
    assert done.returncode == 1
    assert cells(out, "set_blocks", "status") == [("inf", "failed"), ("1", "done")]
    assert "time limit of 3 s" in cells(out, "reason")[0]
    assert (out / cells(out, "job")[0] / "last.safetensors").exists()


@pytest.mark.parametrize(
    ("own", "more", "cause"),
    [
        ("--grid rate=1", {}, "'rate' is no flag"),
        ("--grid lr", {}, "KEY=VALUE"),
        ("--grid lr=", {}, "no values"),
        ("--grid lr=1 --grid lr=2", {}, "twice"),
        ("--grid lr=1 --random lr=1,2 --trials 2", {}, "more than one"),
        ("--grid out=a,b", {}, "each job gets a folder"),
        ("--grid lr=log:1:2", {}, "--random"),
        ("--random lr=log:0:1 --trials 2", {}, "above 0"),
        ("--random lr=normal:0:1 --trials 2", {}, "uniform:LOW:HIGH"),
        ("--random net=log:1:2 --trials 2", {}, "no range"),
        ("--random lr=log:1:2", {}, "--trials"),
        ("--random lr=log:1:2 --trials 1000000000", {}, "100,000"),
        (
            " ".join(
                f"--grid {k}={','.join(map(str, range(999)))}" for k in ("lr", "seed", "clip")
            ),
            {},
            "at most",
        ),
        ("--grid lr=1 --optuna", {}, "--random"),
        ("--grid lr=1 --shard 3/2", {}, "I/N"),
        ("--grid lr=1 --performers 0", {}, "from 1"),
        ("--grid lr=1 --job-timeout soon", {}, "--job-timeout"),
        ("--grid lr=1 --epochs 2", {}, "after --"),
        ("--grid lr=1 --perf 2", {}, "--perf"),
        ("", {}, "nothing varies"),
        ("--jobs missing.csv", {}, "missing.csv"),
        ("--grid lr=1,x", {"data": "missing.npz"}, "missing.npz does not exist"),
        ("--grid lr=1", {"data": None}, "--data is needed"),
        ("--grid lr=1", {"epochs": "many"}, "--epochs"),
        ("--grid lr=1", {"colour": "red"}, "--colour"),
        ("--grid lr=1", {"mpi": True}, "--dask"),
        ("--grid lr=1", {"command": "eval"}, "train or online"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_is_one_line_and_writes_nothing(sweep, out, own, more, cause):
    done = sweep(*own.split(), **more)
    assert done.returncode == 2 and not done.stdout and not out.exists()
    assert cause in done.stderr and done.stderr.count("\n") == 1


def test_data_that_no_job_can_load_is_refused_once(sweep, out, tmp_path):
    (broken := tmp_path / "broken.npz").write_bytes(b"<html>")
    done = sweep("--grid", "lr=1,2,3", "--quiet", data=broken)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "broken.npz" in done.stderr
    assert not records(out)


def test_a_dry_run_lists_the_jobs(sweep, out):
    own = ("--grid", 'augment=,"crop:6,flip"', "--grid", "greedy=true,false,perhaps")
    jobs = json.loads(sweep(*own, "--dry-run", "--print-json").stdout)["jobs"]
    assert [job["status"] for job in jobs] == ["waiting", "waiting", "invalid"] * 2
    assert [job["augment"] for job in jobs] == [""] * 3 + ["crop:6,flip"] * 3
    assert all(job["job"] in sweep(*own, "--dry-run").stdout for job in jobs) and not out.exists()


def test_shards_run_side_by_side_and_make_one_table(sweep, out, data):
    own = ("--grid", "seed=0,1,2,3,4", "--performers", 1, "--workers", 1)

    def part(shard):
        listed = sweep(*own, "--shard", shard, "--dry-run", "--print-json")
        return [job["seed"] for job in json.loads(listed.stdout)["jobs"]]

    assert (part("1/2"), part("2/2"), part("0/2")) == ([0, 2, 4], [1, 3], [1, 3])
    one, two = (words(out, *own, "--shard", f"{n}/2", **shared(data)) for n in (1, 2))
    with started("-m", "mptrain", *one) as first, started("-m", "mptrain", *two) as second:
        ends = [ended(first), ended(second)]
    assert [(end.returncode, end.stderr.count("done on")) for end in ends] == [(0, 3), (0, 2)]
    assert cells(out, "seed", "status") == [(str(seed), "done") for seed in range(5)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stream", "patches", "table"])
def test_data_of_any_kind_is_loaded_once_and_shared(kind, sweep, out, tmp_path):
    arrays = blobs(64, 1, (16, 16, 3))
    if kind == "stream":
        arrays["x"].tofile(path := tmp_path / "images.raw")
        more = {"shape": "16x16x3", "stream": True, "net": None}
    elif kind == "patches":
        (path := tmp_path / "photos").mkdir()
        for number, image in enumerate(arrays["x"][:4]):
            Image.fromarray(image).save(path / f"{number}.png")
        more = {"patch": "8x8", "net": "conv:3:3", "degrade": "noise:0.1"}
    else:
        lines = [
            f"{x[0, 0, 0]},{'ab'[x[0, 0, 1] % 2]},c{y}"
            for x, y in zip(*arrays.values(), strict=True)
        ]
        (path := tmp_path / "rows.csv").write_text("\n".join(["size,kind,class", *lines]))
        more = {"target": "class"}
    done = sweep("--grid", "seed=0,1,2", "--performers", 2, "--workers", 1, data=path, **more)
    assert done.returncode == 0, done.stderr
    assert sum(" training" in log.read_text() for log in out.glob("*/log.txt")) == 1
    assert_as_alone(out, shared(path, **more), "seed")


def test_online_jobs_give_the_models_made_alone(command, out, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = ("--grid", "q=,ab", "--grid", "passes=1,2", "--grid", "l=0.5,x")
    done = command("sweep", "--out", out, *own, "--", "online", text.name, "-c", "-p", "said.txt")
    assert done.returncode == 1 and cells(out, "status") == ["done", "failed"] * 4
    for row in table(out)[::2]:
        cross = ["-q", row["quadratic"]] if row["quadratic"] else []
        flags = [*cross, "--passes", row["set_passes"], "-f", "alone", "-p", "alone.txt"]
        alone = command("online", text, "-l", 0.5, *flags, "--print-json")
        assert json.loads(alone.stdout)["loss"] == float(row["loss"])
        for ours, theirs in (("model.safetensors", "alone"), ("said.txt", "alone.txt")):
            assert (out / row["job"] / ours).read_bytes() == (tmp_path / theirs).read_bytes()
    again = command(*shlex.split(done.stdout.splitlines()[-1])[1:], "--print-json")
    assert json.loads(again.stdout)["loss"] == min(float(x) for x in cells(out, "loss") if x)
    assert command("collect", out).stdout == (out / "results.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "stdin"),
        ("-d {} -p -", "job's folder"),
        ("-d {} --audit", "stdout"),
        ("{} --nn 3", "--nn"),
    ],
)
def test_online_jobs_have_no_terminal(command, out, text, flags, cause):
    done = command(
        "sweep", "--out", out, "--grid", "l=1", "--", "online", *flags.format(text).split()
    )
    assert done.returncode == 2 and cause in done.stderr


def test_the_shell_sweep(data, tmp_path):
    (program := tmp_path / "mptrain").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -m mptrain "$@"\n'
    )
    program.chmod(0o755)
    out = tmp_path / "with space"
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "RATES": "0.01 0.001", "BATCHES": "16 32"}
    flags = ["--data", data, "--net", "dense:16 relu dense:3", "--epochs", "2"]
    done = subprocess.run(
        [ROOT / "tools/sweep.sh", out, *flags], env=os.environ | env, cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert sorted(cells(out, "lr", "batch_size")) == [
        (lr, size) for lr in ("0.001", "0.01") for size in ("16", "32")
    ]
    printed = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
    assert {row["train_loss"] for row in printed} == set(map(float, cells(out, "train_loss")))
