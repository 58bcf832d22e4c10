import csv
import json
import shutil

import pytest

from mptrain.sweep.results.record import Record
from mptrain.sweep.results.tables import Tables
from tests.processes import ROOT
from tests.sweep.support import cells, shared, stamps, table
from tests.training.runs import after_polls, run

STORED = ROOT / "tests/stored/sweep-1"


def record(job, settings=None, status="done", varied=None, **result):
    return Record(
        job=job,
        command="train",
        status=status,
        varied=varied or {},
        settings=settings or {},
        result=result,
    )


def ranked(*records, keys=()):
    return [entry.best.job for entry in Tables(records, keys).ranking()]


def test_jobs_rank_by_error_then_loss_on_validation_data():
    results = {
        "a": {"train_error": 0.0, "val_error": 0.2, "val_loss": 0.1, "val_auc": 0.8},
        "b": {"train_error": 0.1, "val_error": 0.1, "val_loss": 0.9, "val_auc": 0.9},
        "c": {"train_error": 0.2, "val_error": 0.1, "val_loss": 0.5, "val_auc": 0.7},
    }
    for metric, order in {"error": "cba", "loss": "acb", "auc": "bac"}.items():
        records = [record(job, {"metric": metric}, **result) for job, result in results.items()]
        assert ranked(*records, record("d", status="failed")) == list(order)
    unvalidated = record("e", train_error=0.05)
    assert ranked(*(record(job, **results[job]) for job in "ab"), unvalidated) == ["b", "a"]


def test_settings_rank_by_their_mean_and_not_by_a_lucky_seed():
    errors = {"lucky": (0.0, 0.5), "steady": (0.2, 0.1), "fragile": (0.0, None)}
    records = [
        record(f"{net}{seed}", None, "failed", {"net": net, "seed": seed})
        if error is None
        else record(f"{net}{seed}", None, "done", {"net": net, "seed": seed}, train_error=error)
        for net, pair in errors.items()
        for seed, error in enumerate(pair)
    ]
    assert ranked(*records, keys=["net", "seed"]) == ["steady1", "lucky0", "fragile0"]


def test_collect_takes_any_run_folders(command, data, tmp_path):
    runs = tmp_path / "runs"
    for seed in (0, 1):
        run(**shared(data), seed=seed, out=runs / "deep" / f"={seed}")
    run(after_polls(5), **shared(data, epochs="inf"), out=runs / "unfinished")
    done = command("collect", runs, runs / "deep" / "=0", "--out", tmp_path / "tables")
    assert done.returncode == 0 and "1 runs that have not finished" in done.stderr
    assert cells(tmp_path / "tables", "job", "seed") == [("'=0", "0"), ("'=1", "1")]
    assert table(tmp_path / "tables", "summary.csv")[0]["count"] == "2"
    for folder in (tmp_path / "tables", tmp_path / "missing"):
        assert command("collect", folder).returncode == 2


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    return tmp_path / "stored"


GRID = ("--out", "grid", "--grid", "lr=0.1,x", "--grid", "seed=0,1")
SEARCH = ("--out", "search", "--optuna", "--random", "l=log:0.01:1", "--trials", 2)
TRAIN = ("--", "train", "--data", "data.npz", "--net", "dense:2", "--epochs", 1, "--engine", "xla")


@pytest.mark.parametrize("words", [(*GRID, *TRAIN), (*SEARCH, "--", "online", "data.vw")])
def test_a_stored_sweep_is_known_again(words, stored, command):
    folder = words[1]
    models = {path: stamp for path, stamp in stamps(stored).items() if "safetensors" in path.name}
    assert "2 are finished already" in command("sweep", *words).stderr
    assert models.items() <= stamps(stored).items()
    expected = table(STORED / folder)
    collected = list(csv.DictReader(command("collect", folder).stdout.splitlines()))
    for rows in (table(stored / folder), collected):
        for row, then in zip(rows, expected, strict=True):
            assert then["status"] == row["status"] == "failed" or then.items() <= row.items()


@pytest.mark.parametrize(
    ("change", "cause"), [({"format": 2}, "upgrade"), ({"status": 7}, "delete it")]
)
def test_a_record_that_cannot_be_read_is_named(change, cause, stored, command):
    path = next(stored.glob("grid/*/best.safetensors")).with_name("job.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    for done in (command("collect", "grid"), command("sweep", *GRID, *TRAIN)):
        assert done.returncode == 2 and cause in done.stderr and path.parent.name in done.stderr
