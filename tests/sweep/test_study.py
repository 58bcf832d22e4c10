import json
import sys

from tests.sweep.support import assert_as_alone, cells, records, shared, stamps, table
from tests.training.runs import column

SEARCH = ("--optuna", "--random", "lr=log:1e-7:3e-2", "--random", "batch_size=log:8:64")


def test_optuna_prunes_and_goes_on_from_earlier_trials(sweep, out, data):
    own = (*SEARCH, "--performers", 1, "--workers", 1)
    assert sweep(*own, "--trials", 14, epochs=4).returncode == 0
    rows = table(out)
    pruned = [row for row in rows if row["status"] == "pruned"]
    assert len(rows) == 14 and pruned and cells(out, "status")[:5] == ["done"] * 5
    best = min(float(row["train_error"]) for row in rows)
    assert all(int(row["blocks"]) < 4 and float(row["train_error"]) > best for row in pruned)
    assert all(1e-7 <= float(r["lr"]) <= 3e-2 and 8 <= int(r["batch_size"]) <= 64 for r in rows)
    for job, record in records(out).items():
        assert list(record["curve"].values()) == column(out / job, "train_error")[1:]

    # As if the manager had been killed before it recorded the last trial.
    (out / rows[-1]["job"] / "job.json").unlink()
    before = {job: stamps(out / job) for job in records(out)}
    done = sweep(*own, "--trials", 16, epochs=4)
    assert "16 jobs, of which 13 are finished" in done.stderr
    assert cells(out, "job")[:14] == [row["job"] for row in rows] and len(records(out)) == 16
    assert {job: stamps(out / job) for job in before} == before
    assert_as_alone(out, shared(data, epochs=4), "lr", "batch_size")


def test_few_choices_are_each_tried_once(command, out, text):
    own = ("--optuna", "--random", "q=ab,aa,x", "--random", "l=0.5,1", "--trials", 9)
    done = command("sweep", "--out", out, *own, "--print-json", "--", "online", text)
    printed = json.loads(done.stdout)
    assert (printed["done"], printed["failed"], printed["best"]["quadratic"]) == (4, 2, "ab")


def test_a_missing_extra_is_named(sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "[optuna]" in sweep(*SEARCH, "--trials", 2).stderr
    assert "[dask]" in sweep("--grid", "lr=1", "--dask", "nowhere").stderr
