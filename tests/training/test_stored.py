"""Files of each stored version must keep their meaning. Never write them anew."""

import json
import shutil

import numpy as np
import pytest

import mptrain
from mptrain.runs.held_out import read_held_out
from tests.processes import ROOT
from tests.training.runs import column, contents, run

STORED = ROOT / "tests" / "stored"


def assert_predicts(model, stored):
    made = mptrain.load(model).predict(np.load(stored / "data.npz")["x"][:8])
    np.testing.assert_allclose(made, np.loadtxt(stored / "expected.txt"), atol=1e-3)


def test_a_checkpoint_from_the_middle_of_a_block_ends_as_its_unbroken_run_did(out):
    shutil.copytree(stored := STORED / "checkpoint-1", out)
    run(data=out / "data.npz", engine="cpu", resume=True, out=out)
    assert column(out, "samples") == [0, 36, 72, 108, 144, 180]
    assert_predicts(out / "last.safetensors", stored)


def test_a_finished_run_is_known_to_be_done(out):
    shutil.copytree(stored := STORED / "run-1", out)
    result = run(data=out / "data.npz", engine="cpu", resume=True, out=out)
    assert json.loads((stored / "result.json").read_text()).items() > result.items()
    assert contents(stored).items() <= contents(out).items()
    assert_predicts(out, stored)


def test_a_config_trains_the_same_model(out):
    stored = STORED / "config-1"
    mptrain.train(stored / "config.toml", workers=1, out=out)
    assert_predicts(out / "last.safetensors", stored)


def test_a_bagged_ensemble_resumes_within_a_block_and_keeps_its_intervals(out):
    shutil.copytree(stored := STORED / "ensemble-1", out)
    rows = out / "rows.csv"
    run(data=rows, engine="cpu", resume=True, out=out)
    assert column(out, "samples") == [0, 80, 160, 240, 320, 480]
    for model in map(mptrain.load, (out, stored / "finished.safetensors")):
        made = np.hstack([model.predict(rows), *model.predict_interval(rows, 0.8)])
        np.testing.assert_allclose(made[:8], np.loadtxt(stored / "expected.txt"), atol=1e-3)


def test_a_run_keeps_its_held_out_results_its_threshold_and_its_learnt_rows(out, tmp_path):
    shutil.copytree(stored := STORED / "held-out-1", out)
    result = json.loads((stored / "result.json").read_text())
    rows = out / "rows.csv"
    model = mptrain.load(out)
    np.testing.assert_allclose(model.predict(rows)[:8], np.loadtxt(out / "expected.txt"), atol=1e-3)
    assert model.threshold == pytest.approx(result["threshold"])
    held_out = read_held_out(out)
    assert (held_out.digest, held_out.metrics.error) == (result["val_rows"], result["val_error"])
    (out / "config.toml").unlink()  # The model alone must say what it has learnt.
    again = run(data=rows, target="fraud", net="dense:2", init_from=out, out=tmp_path / "again")
    assert again["val_error"] is None
