"""`train --mpi`, on real ranks."""

import contextlib
import json
import os
import signal
from unittest import mock

import numpy as np
import pytest

import mptrain
from mptrain.api import run as runs
from mptrain.cli.main import main
from mptrain.data import prefetcher
from mptrain.engines import mpi as mpi_engines
from mptrain.runtime.ranks import Ranks
from tests.data.tables.drawn import mixed
from tests.mpi import finish, run_ranks, start_ranks
from tests.processes import leaving_nothing, linux_only, wait_until, workers_of
from tests.training.runs import (
    CONVNET,
    assert_close_runs,
    bits,
    blobs,
    column,
    flags,
    run,
    tensors,
    under_way,
)


def start(count, **settings):
    words = flags(**settings, mpi=True, workers=1, print_json=True)
    return start_ranks(count, "-m", "mptrain", "train", *words)


def train(count, **settings):
    done = finish(start(count, **settings))
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def sgd(base):
    """Adam would turn the rounding of a gradient that should be zero into whole steps."""
    return base | {"optimizer": "sgd", "lr": 0.01, "epochs": 2}


def test_two_ranks_follow_one_engine_and_speak_once(sgd, files, out, tmp_path):
    # Shares are uneven, and the epoch's last batch of 1 leaves a rank with none.
    settings = sgd | files | {"net": CONVNET, "augment": "flip", "momentum": 0.9, "batch_size": 13}
    alone = run(**settings, out=tmp_path / "alone")
    done = train(2, **settings, out=out)
    assert_close_runs(out, tmp_path / "alone")
    for key in ("val_loss", "test_loss", "samples"):
        assert json.loads(done.stdout)[key] == pytest.approx(alone[key], rel=1e-4)
    assert [done.stderr.count(word) for word in ("block 1 ", "parameters", "classes")] == [1, 1, 1]
    assert train(2, resume=True, out=out).stdout == done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 13])
def test_averaging_plain_sgd_after_every_step_is_sgd(batch_size, sgd, out, tmp_path):
    run(**sgd | {"batch_size": batch_size}, out=tmp_path / "alone")
    train(2, **sgd | {"batch_size": batch_size}, sync_every=1, out=out)
    assert_close_runs(out, tmp_path / "alone")


def test_rare_averaging_is_the_mean_of_runs_on_each_ranks_samples(sgd, out, tmp_path):
    settings = sgd | {"no_shuffle": True, "epochs": 1, "momentum": 0.5}
    train(2, **settings, sync_every=1000, out=out)
    for rank in (0, 1):
        share = {name: array[rank::2] for name, array in np.load(sgd["data"]).items()}
        np.savez(path := tmp_path / f"{rank}.npz", **share)
        run(**settings | {"data": path, "batch_size": 8}, out=tmp_path / str(rank))
    for name, values in tensors(out, "best").items():
        mean = (tensors(tmp_path / "0")[name] + tensors(tmp_path / "1")[name]) / 2
        np.testing.assert_allclose(values, mean, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"sync_every": 1}], ids=str)
def test_half_precision_is_sent_and_stays_close(more, sgd, out, tmp_path):
    settings = sgd | {"net": "dense:16 tanh dense:3"}
    run(**settings, out=tmp_path / "alone")
    train(2, **settings | more, wire="half", out=out)
    assert_close_runs(out, tmp_path / "alone", 1e-3)
    misses = tensors(out)["dense2.weight"] - tensors(tmp_path / "alone")["dense2.weight"]
    assert abs(misses).max() > 2e-6


def train_with_own_flags(common, *own):
    rank = Ranks().rank
    prefetcher.WORKING_SET_BYTES = 100 * 192
    raise SystemExit(main(["train", "--mpi", "--workers=1", *common, *own[rank]]))


@pytest.mark.slow
def test_ranks_need_no_common_disk_and_may_differ_in_memory(sgd, out, tmp_path):
    settings = sgd | {"task": "autoencode", "net": "conv:3:3", "val_split": 0.4}
    run(**settings | {"epochs": 1}, out=out)
    second = flags(stream=True, out=tmp_path / "elsewhere")
    done = run_ranks(2, train_with_own_flags, ["--resume", "--epochs=2"], flags(out=out), second)
    assert done.returncode == 0, done.stderr
    run(**settings, out=tmp_path / "alone")
    assert_close_runs(out, tmp_path / "alone")
    assert not (tmp_path / "elsewhere").exists()


def train_on_own_data(words, *paths):
    load = runs.load_after
    path = paths[Ranks().rank]
    runs.load_after = lambda settings, earlier: load(settings, earlier, {"data": path})
    raise SystemExit(main(["train", "--mpi", "--workers=1", "--quiet", *words]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"), [("other.npz", "data on rank 1 differs"), ("absent.npz", "rank 1: ")]
)
def test_a_rank_with_other_data_or_none_ends_the_job_with_one_line(name, words, sgd, out, tmp_path):
    np.savez(tmp_path / "other.npz", **blobs(300, 9))
    paths = str(sgd["data"]), str(tmp_path / name)
    done = run_ranks(2, train_on_own_data, flags(**sgd, out=out), *paths)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert words in done.stderr
    assert not out.exists()


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"sync_every": 4}], ids=str)
def test_divergence_is_reported_once(more, sgd, out):
    done = finish(start(2, **sgd | more | {"lr": 1e30}, quiet=True, out=out))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "diverged" in done.stderr
    assert bits(out, "best")


@contextlib.contextmanager
def second_rank(settings, out):
    """Rank 1 of a job that is in the middle of an endless block, and the job."""
    job = start(2, **settings | {"block_size": 2**40, "epochs": "inf"}, out=out)
    try:
        wait_until(lambda: under_way(job, out))
        with leaving_nothing(job.pid):
            ranks = [worker.parent() for worker in workers_of(job.pid)]
            locks = [any(f.path.endswith(".lock") for f in rank.open_files()) for rank in ranks]
            yield ranks[locks.index(False)], job
    finally:
        job.terminate()


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("more", [{}, {"sync_every": 1}], ids=str)
def test_a_signal_to_one_rank_saves_and_three_ranks_go_on(more, sgd, out, tmp_path):
    settings = sgd | {"net": "dense:3", "lr": 1e-4}
    with second_rank(settings | more, out) as (rank, job):
        rank.send_signal(signal.SIGTERM)
        done = finish(job)
    result = json.loads(done.stdout)
    assert (done.returncode, result["stopped"]) == (143, "signal") and result["samples"]
    length = {"epochs": result["samples"] // 300 + 2}
    train(3, **length, resume=True, out=out)
    run(**settings | length, block_size=2**40, out=tmp_path / "alone")
    assert_close_runs(out, tmp_path / "alone")


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("victim", ["rank", "worker"])
def test_a_kill_ends_the_job_and_the_run_resumes_without_mpi(victim, sgd, out):
    with second_rank(sgd, out) as (rank, job):
        (rank if victim == "rank" else workers_of(rank.pid)[0]).kill()
        done = finish(job)
    assert done.returncode and "Traceback" not in done.stderr
    assert victim == "rank" or "rank 1: worker 0" in done.stderr
    assert run(epochs=1, resume=True, out=out)["samples"] == 300


@pytest.mark.slow
def test_ranks_agree_on_the_time(sgd, out):
    done = train(2, **sgd | {"epochs": "inf"}, max_time=0.3, block_size=16, out=out)
    assert json.loads(done.stdout)["stopped"] == "time" and column(out, "saved")[-1]


def test_python_and_sweeps_refuse_mpi(sgd, out):
    with pytest.raises(mptrain.InputError, match="mpiexec"):
        mptrain.train(**sgd, mpi=True, workers=1, out=out)


@pytest.mark.parametrize(
    ("ranks", "devices", "gpus", "expected", "shared"),
    [
        (2, 1, "0123", ["0", "1"], False),
        (2, 2, "4567", ["4,5", "6,7"], False),
        (3, 1, "01", ["0", "1", "0"], True),
        (2, 1, "", [None, None], False),
        (1, 1, "01", [None], False),
    ],
)
def test_ranks_on_one_machine_take_their_own_gpus(
    ranks, devices, gpus, expected, shared, monkeypatch
):
    monkeypatch.setattr(mpi_engines, "find_gpus", lambda: list(gpus))
    for rank, visible in enumerate(expected):
        with mock.patch.dict(os.environ, clear=True):
            mpi_engines.claim_gpus(mock.Mock(local_rank=rank, local_size=ranks), devices)
            assert os.environ.get("CUDA_VISIBLE_DEVICES") == visible
            assert ("XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ) == shared


@pytest.mark.slow
def test_two_ranks_train_a_tables_bagged_ensemble(out, tmp_path):
    mixed(100).to_csv(data := tmp_path / "mixed.csv", index=False)
    settings = {"data": data, "target": "high", "effort": "fast", "epochs": 2, "lr": 1e-4}
    alone = run(**settings, out=tmp_path / "alone")
    done = train(2, **settings, out=out)
    assert json.loads(done.stdout)["val_loss"] == pytest.approx(alone["val_loss"], rel=1e-3)
    assert_close_runs(out, tmp_path / "alone", 1e-3)
