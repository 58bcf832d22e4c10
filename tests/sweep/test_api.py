import os
import threading

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file

import mptrain
from tests.sweep.support import at_work, cells, performers_of, records, shared
from tests.training.runs import MLP, assert_same_run, blobs


def test_jobs_and_performers_are_added_before_and_after_the_start(out, tmp_path):
    arrays = tuple(blobs(64, 1).values())
    sweep = mptrain.Sweep(out, data=arrays, net=MLP, epochs=2)
    told = []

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
    descriptors = psutil.Process().num_fds()
    threads = threading.active_count()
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


@pytest.mark.parametrize("form", [pd.DataFrame, dict])
def test_a_table_in_memory_gives_the_run_made_alone(form, out, tmp_path):
    draw = np.random.default_rng(0)
    columns = {
        "size": np.where(draw.random(90) < 0.1, np.nan, draw.normal(size=90)).astype("f"),
        "rooms": draw.integers(1, 9, 90),
        "town": [["Oslo", "Zürich", None][n] for n in draw.integers(3, size=90)],
        "sold": draw.random(90) < 0.5,
        "day": np.datetime64("2024-01-01") + draw.integers(400, size=90),
        "y": [["cheap", "dear"][n] for n in draw.integers(2, size=90)],
    }
    table = form(columns)
    if form is pd.DataFrame:
        table = table.astype({"town": "category", "rooms": "Int64"})
    settings = {"data": table, "target": "y", "epochs": 1, "lr": 0.01, "workers": 1}
    sweep = mptrain.Sweep(out, **settings)
    name = sweep.add_job()
    assert [row["status"] for row in sweep.join()] == ["done"]
    mptrain.train(**settings, out=tmp_path / "alone")
    found, expected = (
        load_file(run / "last.safetensors") for run in (out / name, tmp_path / "alone")
    )
    assert {k: v.tobytes() for k, v in found.items()} == {
        k: v.tobytes() for k, v in expected.items()
    }
    assert mptrain.Sweep(out, **settings).add_job() == name
    with pytest.raises(mptrain.InputError, match="all of one length"):
        mptrain.Sweep(out, data={"x": [1, 2], "y": [1]}, target="y")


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
