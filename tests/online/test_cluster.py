"""`--mpi` on two real ranks."""

import json
import os
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

from mptrain.online.job import run_online
from mptrain.online.options import parse_options
from tests.mpi import finish, start_ranks
from tests.online.support import examples, judged, ours, write
from tests.processes import alive, wait_until


def start(*flags):
    return start_ranks(2, "-m", "mptrain", "online", "--mpi", *flags)


def table(path):
    tensors = load_file(path)
    dense = np.zeros((2**18, 4))
    dense[tensors["slots"]] = tensors["rows"]
    return dense


@pytest.mark.slow
def test_the_auc_covers_all_ranks(tmp_path):
    flags = "--loss_function logistic --link logistic"
    parts = [examples("bit", seed=rank) for rank in range(2)]
    said = "".join(ours(f"-d {write(part, f'part{n}')} {flags}") for n, part in enumerate(parts))
    job = finish(start("-d", tmp_path / "part{rank}", *flags.split(), "--print-json"))
    assert job.returncode == 0, job.stderr
    hits, chances, weights = judged("".join(parts), said)
    result = json.loads(job.stdout)
    assert result["auc"] == pytest.approx(roc_auc_score(hits, chances, sample_weight=weights), 1e-4)
    assert result["mean_observed"] == pytest.approx(np.average(hits, weights=weights))


@pytest.mark.slow
@pytest.mark.parametrize(("data", "flags"), [("data", ""), ("part{rank}", "--sgd -l 0.1")])
def test_ranks_average_their_weights(data, flags, tmp_path):
    text = Path(write(examples("real"))).read_bytes()
    cut = text.index(b"\n", len(text) // 2 - 1) + 1
    for rank, part in enumerate([text[:cut], text[cut:]]):
        ours(f"-d {write(part, f'part{rank}')} -f model{rank} {flags}")
    files = ["-d", tmp_path / data, "-f", tmp_path / "model"]
    job = finish(start(*files, *flags.split(), "--workers", 2, "--print-json"))
    assert job.returncode == 0, job.stderr
    assert json.loads(job.stdout)["examples"] == 900 and job.stderr.count("finished run") == 1
    parts = np.stack([table("model0"), table("model1")])
    shares = np.ones((2, 1)) if flags else parts[:, :, 1] + 1e-300
    expected = (parts[:, :, 0] * shares).sum(0) / shares.sum(0)
    np.testing.assert_allclose(table("model")[:, 0], expected, rtol=1e-5, atol=1e-7)


def test_passes_on_two_ranks_learn_as_well_as_on_one(tmp_path):
    data = tmp_path / write(examples("sign", 4000))
    flags = ["-d", str(data), "--loss_function", "logistic", "--passes", "6", "-c"]
    job = finish(start(*flags, "-f", tmp_path / "two"))
    assert job.returncode == 0, job.stderr
    run_online(parse_options([*flags, "-f", "one"]))
    test = write(examples("sign", 1000, seed=1), "test")
    one, two = (run_online(parse_options([test, "-t", "-i", name])) for name in ("one", "two"))
    assert two["loss"] < 1.1 * one["loss"] < 0.5


def test_a_bad_line_on_one_rank_ends_both_and_is_named(tmp_path):
    data = tmp_path / write("1 |a x\n" * 99 + "1 |a x:1z\n")
    job = finish(start("-d", data, "--strict_parse", "-f", tmp_path / "model"))
    assert job.returncode and f"rank 1: {data}, line 100: 'x:1z' is malformed" in job.stderr
    assert os.listdir() == ["data"]


def test_a_bad_flag_is_reported_once(tmp_path):
    job = finish(start("-d", tmp_path / write("|"), "-p", tmp_path / "out"))
    assert job.returncode == 2 and job.stderr.count("--mpi cannot be used with -p") == 1


def test_a_killed_rank_leaves_nothing_running(tmp_path):
    flags = ["--passes", 10**7, "--holdout_off", "--workers", 2]
    job = start("-d", tmp_path / write(examples()), *flags)
    while not job.stderr.readline()[:1].isdigit():
        assert job.poll() is None
    family = psutil.Process(job.pid).children(recursive=True)
    [member for member in family if member.cmdline()[1:3] == ["-m", "mptrain"]][-1].kill()
    assert finish(job).returncode
    wait_until(lambda: not any(map(alive, family)))
