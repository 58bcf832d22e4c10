"""The default model of a table: rich features, and a bagged ensemble."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import mptrain
from mptrain.data.tables.features import encode
from mptrain.data.tables.features.text import token_ids
from mptrain.net.model import read_model
from tests.data.tables.drawn import QUICK, line, mixed, rmse, saved
from tests.training.runs import after_polls, assert_close_runs, assert_same_run, run

AMOUNT = "train --data mixed.csv --target amount --drop high"
HIGH = "train --data mixed.csv --target high --drop amount"


def config_of(folder):
    return tomllib.loads(Path(folder, "config.toml").read_text())


def test_every_kind_of_column_is_learnt_from(command):
    saved("mixed.csv", mixed(2000))
    result = command.json(f"{AMOUNT} --effort fast --epochs 12 --out run")
    assert "texts: 'note'" in command.log and "dates: 'when'" in command.log
    fresh = mixed(500, 1)
    error = rmse(mptrain.load("run").predict(fresh), fresh.amount)
    # Without any one of the columns, it would be over 0.7.
    assert error < 0.55
    assert 0.9 * error < result["val_error"] < 1.4 * error
    assert result["val_trivial_error"] == pytest.approx(mixed(2000).amount.std(ddof=0), 1e-4)


def test_validation_is_honest_and_probabilities_are_calibrated_on_noise(command):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, 8)).round(3), columns=list("abcdefgh"))
    frame["y"] = random.choice(["no", "yes"], 600)
    saved("noise.csv", frame[:300])
    command.run("train --data noise.csv --target y --effort fast --epochs 40 --out run")
    last = pd.read_csv("run/metrics.csv").iloc[-1]
    assert last.train_error < 0.15 and last.val_error > 0.4
    assert log_loss(frame.y[300:], mptrain.load("run").predict(frame[300:])) < 0.71


@pytest.mark.slow
def test_the_workers_and_a_stop_change_no_bit(command, tmp_path):
    saved("mixed.csv", mixed(300))
    settings = {"data": "mixed.csv", "target": "high", "drop": "amount", "effort": "fast"}
    command.run(f"{HIGH} {QUICK} --out whole --workers 3")
    blocks = []
    hooks = {"on_block": blocks.append, "interrupted": lambda: len(blocks) > 2}
    assert run(hooks, **settings, epochs=6, out="parts")["stopped"] == "signal"
    assert any(name.startswith("average/") for name in read_model("parts/last.safetensors").extras)
    command.run("train --out parts --resume")
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    command.run("train whole/config.toml --out again")
    assert_same_run(tmp_path / "whole", tmp_path / "again")


@pytest.mark.slow
def test_xla_trains_the_same_model(command, tmp_path):
    saved("mixed.csv", mixed(64))
    for engine in ("cpu", "xla"):
        command.run(f"{AMOUNT} --effort fast --epochs 2 --lr 1e-4 --engine {engine} --out {engine}")
    assert_close_runs(tmp_path / "cpu", tmp_path / "xla", 1e-3)


@pytest.mark.parametrize("train", [AMOUNT, HIGH])
def test_onnx_gives_the_same_predictions(command, train):
    saved("mixed.csv", mixed(300))
    command.run(f"{train} {QUICK} --out run")
    command.run("export run --out run.onnx --dtype float64")
    session = onnxruntime.InferenceSession("run.onnx")
    fresh = mixed(100, 1)
    fresh.loc[:5, "shop"] = "unseen"
    fresh.loc[6:9, "when"] += pd.Timedelta(days=900)
    values = []
    for column in json.loads(session.get_modelmeta().custom_metadata_map["mptrain"])["columns"]:
        cells = fresh[column["name"]]
        if column["kind"] == "category":
            values.append(pd.Index(column["categories"]).get_indexer(cells))
        elif column["kind"] == "date":
            values.append((cells - pd.Timestamp(0)) / pd.Timedelta(days=1))
        elif column["kind"] == "text":
            values.append(token_ids(list(cells), column["tokens"], column["buckets"]))
        else:
            values.append(cells)
    [made] = session.run(None, {"x": np.column_stack(values).astype(np.float64)})
    np.testing.assert_allclose(made, mptrain.load("run").predict(fresh), atol=1e-4)


@pytest.mark.parametrize("column", ["a", "y"])
def test_a_wild_cell_does_no_harm(command, column):
    frame = line(1000)
    frame.loc[7, column] = 999_999
    saved("line.csv", frame)
    command.run("train --data line.csv --target y --effort fast --epochs 20 --out run")
    assert ("left out 1 of the 1,000 rows" in command.log) == (column == "y")
    fresh = line(300, 1)
    assert rmse(mptrain.load("run").predict(fresh), fresh.y) < 0.35


@pytest.mark.slow
def test_a_trend_does_not_run_away(command):
    days = pd.date_range("2020-01-06", periods=1200)
    sales = np.minimum(np.arange(1200), 800) / 400 + np.where(days.day_of_week >= 5, 3, 0)
    frame = pd.DataFrame({"day": days, "sales": sales})
    saved("past.csv", frame[:800])
    command.run("train --data past.csv --target sales --effort fast --epochs 30 --out run")
    assert rmse(mptrain.load("run").predict(frame[800:]), sales[800:]) < 0.8


def test_the_parts_of_dates_are_the_calendars():
    moments = pd.to_datetime(np.random.default_rng(0).integers(-(2**32), 2**33, 5000), unit="s")
    days = np.array((moments - pd.Timestamp(0)) / pd.Timedelta(days=1))
    seconds = (moments - moments.normalize()).total_seconds()
    for part, expected in {
        "weekday": moments.day_of_week / 7,
        "day": (moments.day - 1) / 31,
        "hour": seconds / 86_400,
    }.items():
        np.testing.assert_allclose(encode.cycle_position(np, days, part), expected, atol=1e-9)
    late = encode.cycle_position(np, days, "season") - moments.day_of_year / 365.25
    assert abs((late + 0.5) % 1 - 0.5).max() < 3 / 365


def test_many_categories_are_embedded_and_an_unseen_one_is_like_the_rare(command):
    random = np.random.default_rng(0)
    common = random.integers(0, 400, 4000)
    frame = pd.DataFrame(
        {
            "item": [f"{n} a" for n in common] + [f"{n} b" for n in range(400)],
            "y": np.append(np.where(common % 2 == 0, 1.0, -1.0), np.full(400, 5.5)),
        }
    )
    saved("items.csv", frame)
    command.run(f"train --data items.csv --target y --categorical item {QUICK} --out run")
    model = mptrain.load("run")
    assert len(model.columns["item"]) > 390
    made = model.predict({"item": ["398 a", "399 a", "never"]})
    np.testing.assert_allclose(made[:, 0], [1, -1, 5.5], 0.15)


def test_a_network_of_ones_own_keeps_plain_features_or_reads_rich_ones_by_name(command):
    saved("mixed.csv", mixed(200))
    command.run(f"{AMOUNT} --net 'dense:4 relu dense:1' --epochs 1 --out plain")
    assert read_model("plain").preprocessing.table.features is None
    assert "features" not in config_of("plain") and "160 training, 40 val" in command.log
    net = "piecewise:2:4:inputs=ranks:name=p dense:8:inputs=p,numbers relu dense:1"
    command.run(f"{AMOUNT} --features rich --net '{net}' --epochs 1 --out rich")
    assert "160 training, 40 val" in command.log
    command.refuses(f"{AMOUNT} --net dense:1 --effort best --out x", "--effort is for")
    command.refuses(f"{AMOUNT} --features plain --text note --out x", "--text is for")
    saved("line.csv", line(50))
    command.refuses(
        "train --data line.csv --target y --features rich --net dense:1:inputs=text1 --out x",
        "layer",
    )


def test_effort_and_epochs_bound_the_work(command):
    saved("line.csv", line(100))
    sizes = []
    for effort in ("fast", "default", "best"):
        result = command.json(
            f"train --data line.csv --target y --effort {effort} --epochs 2 --out {effort}"
        )
        assert (result["samples"], result["blocks"]) == (200, 2)
        sizes.append(Path(effort, "best.safetensors").stat().st_size)
    assert sizes == sorted(set(sizes))


def test_training_goes_on_from_a_model_with_its_own_features(command):
    saved("mixed.csv", mixed(1000))
    command.run(f"{AMOUNT} {QUICK} --out first")
    more = mixed(150, 1)
    saved("mixed.csv", more[more.columns[::-1]])
    command.run(f"{AMOUNT} --effort fast --epochs 0 --init-from first --out second")
    fresh = mixed(50, 2)
    np.testing.assert_array_equal(
        mptrain.load("second").predict(fresh), mptrain.load("first").predict(fresh)
    )


@pytest.mark.slow
def test_a_sweeps_job_that_began_with_plain_features_keeps_them(command):
    saved("line.csv", line(60))
    sweep = "sweep --out sweep --grid seed=1,2 -- train --data line.csv --target y --epochs 2"
    command.run(sweep)
    job = min(Path("sweep").glob("**/config.toml")).parent
    assert config_of(job)["features"] == "rich"
    place = job.relative_to("sweep")
    seed = config_of(job)["seed"]
    shutil.rmtree("sweep")
    settings = {"data": "line.csv", "target": "y", "epochs": 2, "seed": seed}
    run(after_polls(3), **settings, net="dense:128 relu dense:64 relu dense:1", out="old")
    shutil.copytree("old", "sweep" / place)
    command.run(sweep)
    assert json.loads((job / "result.json").read_text())["stopped"] == "length"
    assert "features" not in config_of(job)


def test_a_loss_layer_without_inputs_takes_the_datas_target(command):
    frame = line(400)
    frame["y"] = (frame.y > 0).astype(int)
    saved("line.csv", frame)
    train = "train --data line.csv --target y --net 'dense:1 binary_cross_entropy' --out run"
    assert command.json(f"{train} --lr 0.05 --epochs 10")["val_error"] < 0.1
    assert 0.4 < mptrain.load("run").predict(frame).mean() < 0.6
    saved("line.csv", frame.assign(y=frame.y.map({0: "no", 1: "yes"})))
    command.refuses(f"{train} --overwrite", "leave that out, to learn its classes")
