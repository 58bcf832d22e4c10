"""Whole runs whose model is a blend."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import mptrain
from mptrain.net.model import read_model
from mptrain.tasks.table import fit
from mptrain.tasks.table.members import blending, plan, trees
from tests.data.tables.drawn import line, mixed, rmse, saved
from tests.training.runs import assert_same_run, run

FAMILIES = ("networks", "trees", "linear")
TRAIN = "train --data table.csv --target y --effort fast"


def steps(rows, seed=0):
    """A target that trees find at once, and a linear model never."""
    frame = line(rows, seed)
    noise = np.random.default_rng(seed + 1).normal(0, 0.1, rows)
    return frame.assign(y=4 * (abs(frame.a) > 0.7) + 2 * (frame.b > 0) + noise).round(4)


def kinds(path):
    return {layer.kind for layer in read_model(path).graph.layers.values()}


def test_the_family_that_suits_the_table_takes_over_and_the_others_are_left_out(command):
    saved("table.csv", line(300, noise=0.01))
    result = command.json(f"{TRAIN} --epochs 2 --out run")
    assert [result[f"{family}_weight"] for family in FAMILIES] == [0, 0, 1]
    assert result["linear_error"] == pytest.approx(result["val_error"], 0.02)
    assert result["linear_loss"] == pytest.approx(result["val_loss"], 0.05)
    assert not kinds("run") & {"forest", "in_fold"}
    fresh = line(200, 1, noise=0)
    assert rmse(mptrain.load("run").predict(fresh), fresh.y) < 0.02
    saved("table.csv", steps(400))
    output = command.run(f"{TRAIN} --epochs 3 --out run --overwrite")
    assert Path("run/networks.safetensors").exists() == ("in_fold" not in kinds("run"))
    weights = dict(re.findall(r"(\w+) \| val RMSE .* \| weight (.*)", command.log))
    assert re.search(r"blend +networks \d+% \(loss .*\), trees \d+% .*, linear \d+% ", output)
    assert list(weights) == list(FAMILIES) and float(weights["trees"]) > 0.8


@pytest.mark.parametrize("table", [line, steps])
def test_a_longer_run_goes_on_from_the_networks_whether_the_blend_has_them_or_not(command, table):
    saved("table.csv", table(260, 0))
    plain = f"{TRAIN} --schedule const --average 0 --lr 0.02 --batch-size 32"
    command.run(f"{plain} --epochs 4 --out whole --workers 2")
    command.run(f"{plain} --epochs 2 --out parts")
    command.run("train --out parts --resume --epochs 4")
    assert_same_run(Path("whole"), Path("parts"))
    result = command.json(f"{TRAIN} --epochs 1 --init-from whole --out warm")
    assert "took " in command.log and result["trees_weight"] is not None


def test_a_model_without_networks_starts_a_run_afresh(command):
    saved("table.csv", line(100, noise=0.01))
    command.run(f"{TRAIN} --epochs 1 --out run")
    command.run(f"{TRAIN} --epochs 1 --init-from run/best.safetensors --out warm")
    assert "has no networks" in command.log


def test_a_signal_among_the_trees_loses_nothing(command, monkeypatch):
    saved("table.csv", steps(200))
    settings = {"data": "table.csv", "target": "y", "effort": "fast", "epochs": 3}
    run(**settings, out="whole")
    grown = []
    grow = trees._Booster.grow
    monkeypatch.setattr(trees._Booster, "grow", lambda *own: grown.append(grow(*own)))
    assert run({"interrupted": lambda: bool(grown)}, **settings, out="parts")["stopped"] == "signal"
    assert "forest" not in kinds("parts")
    run(resume=True, out="parts")
    assert_same_run(Path("whole"), Path("parts"))


def test_the_epochs_bound_the_trees(command):
    saved("table.csv", steps(256))
    result = command.json(f"{TRAIN} --epochs 0 --out none")
    assert "trees_weight" not in result and "blend" not in read_model("none").graph.layers
    command.run(f"{TRAIN} --epochs 1 --out one")
    assert read_model("one").graph.layers["trees1"].trees == 256 // plan.SAMPLES_A_ROUND


def test_blend_chooses_the_families(command):
    saved("table.csv", steps(100))
    for word, families in (("none", []), ("linear", ["networks", "linear"])):
        result = command.json(f"{TRAIN} --epochs 1 --blend {word} --out {word}")
        assert [family for family in FAMILIES if f"{family}_weight" in result] == families


def test_max_time_is_shared_among_the_runs_and_their_members(command, monkeypatch):
    saved("table.csv", steps(100))
    limits = []
    deadlines = []
    run_loop = fit.Loop.run
    monkeypatch.setattr(fit, "time", SimpleNamespace(perf_counter=lambda: 0.0))
    monkeypatch.setattr(
        fit.Loop, "run", lambda own: limits.append(own.max_seconds) or run_loop(own)
    )
    monkeypatch.setattr(
        blending.Blender, "weighed_on", lambda own, _: deadlines.append(own._deadline)
    )
    command.run(f"{TRAIN} --epochs 1 --folds 2 --max-time 3000000 --out run")
    assert limits == pytest.approx([1e6 * fit.NETWORKS_SHARE] * 3)
    assert deadlines == pytest.approx([1e6] * 3, 0.01)


@pytest.mark.parametrize("flags", ["", "--val-split 0.3", "--val val.csv", "--folds 2"])
def test_the_score_holds_on_new_rows(command, flags):
    saved("table.csv", steps(500))
    saved("val.csv", steps(200, 5))
    fresh = saved("test.csv", steps(1000, 9))
    result = command.json(f"{TRAIN} --epochs 4 --test test.csv {flags} --out run")
    model = mptrain.load("run")
    assert result["trees_weight"] > 0.5
    assert result["test_error"] == pytest.approx(rmse(model.predict(fresh), fresh.y), 1e-3)
    assert result["test_error_low"] < result["val_error_high"] and result["val_error"] < 0.6
    assert result.get("cv_error", 0) < 0.7
    lower, upper = model.predict_interval(fresh, 0.8)
    assert 0.7 < fresh.y.between(lower[:, 0], upper[:, 0]).mean() < 0.95


def test_a_dated_table_weighs_its_members_by_the_backtest(command):
    """Trees are the best among the known days, but only the linear model follows `price` on."""
    random = np.random.default_rng(0)
    price = np.arange(400) / 20 + random.normal(0, 1, 400)
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=400), "price": price.round(3)})
    saved("table.csv", frame.assign(y=(2 * price + random.normal(0, 0.3, 400)).round(3)))
    result = command.json(f"{TRAIN} --epochs 4 --out run")
    assert result["split"] == "time" and result["trees_error"] > 3 * result["linear_error"]
    assert result["trees_weight"] < 0.1 and result["val_error"] < 0.6


def test_row_weights_count_in_every_member(command):
    frame = line(400, noise=0.01)
    frame["w"] = np.tile([9, 1], 200)
    saved("table.csv", frame.assign(y=frame.y + 2 * (frame.w == 1)))
    fresh = line(200, 1, noise=0)
    for family in ("trees", "linear"):
        result = command.json(
            f"{TRAIN} --epochs 8 --lr 0 --weight w --blend {family} --out {family}"
        )
        assert result[f"{family}_weight"] > 0.8
        shift = mptrain.load(family).predict(fresh)[:, 0] - fresh.y
        assert shift.mean() == pytest.approx(0.2, abs=0.15)


@pytest.mark.parametrize("target", ["amount --drop high", "colour", "amount,size --drop high"])
def test_a_blend_of_all_families_exports_and_explains(command, monkeypatch, target):
    monkeypatch.setattr(blending, "blend_weights", lambda _, held, prior, worth: (prior, 0.0))
    frame = saved("table.csv", mixed(200).drop(columns="note").fillna(1))
    command.run(f"train --data table.csv --target {target} --effort fast --epochs 2 --out run")
    assert {"forest", "in_fold", "embedding"} <= kinds("run")
    command.run("export run --raw-columns --out model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {
        own.name: frame[own.name].to_numpy(float)
        if "double" in own.type
        else frame[own.name].astype(str).to_numpy(object)
        for own in session.get_inputs()
    }
    model = mptrain.load("run")
    np.testing.assert_allclose(session.run(None, feed)[0], model.predict(frame), 1e-3, 1e-4)
    np.testing.assert_allclose(model.predict(frame[:1]), model.predict(frame)[:1], 1e-5, 1e-6)
    assert "shop" in command.run("explain run --data table.csv")


@pytest.mark.slow
def test_the_best_effort_varies_its_trees_and_their_folds(command, monkeypatch):
    monkeypatch.setattr(blending, "blend_weights", lambda _, held, prior, worth: (prior, 0.0))
    saved("table.csv", steps(150))
    command.run("train --data table.csv --target y --effort best --epochs 2 --out run")
    forests = [own for own in read_model("run").graph.layers.values() if own.kind == "forest"]
    assert len({own.members for own in forests}) == 4 and len({own.depth for own in forests}) == 3
    assert json.loads(Path("run/result.json").read_text())["trees_error"] < 1.5


def test_a_pruned_job_spends_nothing_on_other_members(command):
    saved("table.csv", steps(100))
    hooks = {"on_block": lambda block: "pruned" if block.block else None}
    result = run(hooks, data="table.csv", target="y", effort="fast", epochs=3, out="run")
    assert result["stopped"] == "pruned" and result["val_error"] and "trees_weight" not in result


@pytest.mark.parametrize("weights", [[0.5, 0.5], [0.0, 1.0]])
def test_a_warm_start_takes_the_hidden_layers_of_a_blends_networks(command, monkeypatch, weights):
    """The new rows are too few to choose logarithms by themselves."""
    monkeypatch.setattr(blending, "blend_weights", lambda *_: (np.array(weights), 0.0))
    frame = line(200)
    frame["y"] = np.exp(frame.y / 3).round(4)
    saved("table.csv", frame)
    command.run(f"{TRAIN} --epochs 1 --blend linear --out run")
    saved("table.csv", frame[:50])
    command.run(f"{TRAIN} --epochs 0 --init-from run --out warm")
    assert "exp" in kinds("warm")


def test_a_run_with_folds_resumes_with_the_features_that_it_began_with(command, monkeypatch):
    saved("table.csv", line(60))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("mptrain.data.tables.features.fit._linear", lambda *_: None)
        command.run(f"{TRAIN} --epochs 1 --blend none --folds 2 --out run")
    command.run("train --out run --resume")
    assert "done already" in command.log


def test_a_blend_is_refused_where_the_features_are_plain(command):
    saved("table.csv", line(30))
    own = "train --data table.csv --target y --net dense:1 --out run"
    command.refuses(f"{own} --blend trees", "--blend is for")
