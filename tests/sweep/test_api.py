import os
import threading

import psutil
import pytest

import mptrain
from tests.sweep.support import at_work, cells, performers_of, records, shared
from tests.training.runs import MLP, assert_same_run, blobs


def test_jobs_and_performers_are_added_before_and_after_the_start(out, tmp_path):
    arrays = tuple(blobs(64, 1).values())
    sweep, told = mptrain.Sweep(out, data=arrays, net=MLP, epochs=2), []

    def on_status(row):
        told.append((row["job"], row["status"]))
        if row["status"] == "done" and row["lr"] == 0.01:
            names.append(sweep.add_job(lr=0.03))

    names = [sweep.add_job(lr=0.01)]
    assert sweep.add_job(lr="1e-2") == names[0]
    invalid = sweep.add_job(lr=-1)
    sweep.add_performer()
    sweep.start(on_status)
    sweep.add_performer(workers=2)
    rows = sweep.join()
    assert [(row["lr"], row["status"]) for row in rows] == [
        (0.01, "done"),
        (-1, "failed"),
        (0.03, "done"),
    ]
    assert told == [(invalid, "failed"), *((n, s) for n in names for s in ("running", "done"))]
    alone = mptrain.train(data=arrays, net=MLP, epochs=2, lr=0.03, out=tmp_path / "alone")
    assert rows[2]["train_loss"] == alone["train_loss"]
    assert_same_run(out / names[1], tmp_path / "alone")

    sweep.clear()
    sweep.add_job(lr=0.03)
    assert sweep.join() == rows[2:] and cells(out, "job") == names[1:]


def test_clear_and_stop_leave_nothing(out, data):
    descriptors, threads = psutil.Process().num_fds(), threading.active_count()
    with mptrain.Sweep(out, **shared(data, epochs=float("inf"))) as sweep:
        sweep.add_performer()
        names = [sweep.add_job(seed=seed) for seed in range(3)]
        sweep.start()
        at_work(os.getpid())
        sweep.clear()
        with pytest.raises(mptrain.InputError, match="in use"):
            mptrain.Sweep(out, data=data).start()
    assert [path.name for path in out.glob("job-*")] == names[:1] and not records(out)
    assert not performers_of(os.getpid()) and threading.active_count() <= threads
    assert psutil.Process().num_fds() <= descriptors


def test_errors_are_exceptions(out, data):
    with pytest.raises(mptrain.InputError, match="is it epochs"):
        mptrain.Sweep(out, data=data, epoch=2)
    with pytest.raises(mptrain.InputError, match="does not exist"):
        mptrain.Sweep(out, data="missing.npz").add_job(lr=0.1)
    sweep = mptrain.Sweep(out, **shared(data))
    sweep.add_job(lr=0.1)
    sweep.start(lambda row: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sweep.join()
    assert [row["status"] for row in sweep.join()] == ["done"]
