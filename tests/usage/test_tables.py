import tomllib
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import mptrain
from mptrain.net.model import read_model
from tests.data.making import FORMS, HEADER, csv_text, orders, write

ROWS = orders(120)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    data = write(folder / "clean.csv", csv_text(ROWS))
    mptrain.train(data=data, target="label", epochs=10, workers=1, out=folder / "run")
    return folder / "run"


@pytest.mark.parametrize("form", ["all at once", "tabs", "title"])
def test_a_form_gives_the_same_model_and_predictions(form, model, command):
    write(Path("saved.csv"), FORMS[form](ROWS))
    command.run("train --data saved.csv --target LABEL --epochs 10 --out run")
    assert "'ticket': it looks like an identifier" in command.log
    assert "classify 'label': 96 training, 24 validation" in command.log
    np.testing.assert_equal(read_model("run").tensors, read_model(model).tensors)
    clean = command.rows(f"predict run --id ticket --data {model.parent}/clean.csv")
    found = command.rows("predict run --id ticket --data saved.csv")
    assert [row for row in found if row["ticket"]] == clean
    assert len(found) == len(ROWS) + FORMS[form](ROWS).count("\n;;;;;")


def test_predict_keeps_every_row_and_needs_no_target(model, command):
    rows = [
        ["007", 3000, "red", "2024-05-01", 1],
        ["=1+1", -2000, "mauve", "", ""],
        ["only an id", "", "", "", ""],
    ]
    write(Path("new.csv"), csv_text(rows, ["Ref", "amount", "kind", "day", "count"]))
    found = command.rows(f"predict {model} --data new.csv --id Ref")
    assert list(found[0]) == ["Ref", "prediction", "probability_cheap", "probability_dear"]
    assert [row["Ref"] for row in found] == ["007", "'=1+1", "only an id"]
    assert [row["prediction"] for row in found[:2]] == ["dear", "cheap"]
    assert "'kind' has an unseen category in 1 of 3 rows: 'mauve'" in command.log
    command.run(f"predict {model} --data new.csv --out new.npy")
    dear = [np.float32(row["probability_dear"]) for row in found]
    assert np.load("new.npy")[:, 1].tolist() == dear
    assert command.json(f"predict {model} --data new.csv")["probability_dear"] == dear
    command.refuses(f"eval {model} --data new.csv", "no column 'label'")


def test_refusals(model, command):
    write(Path("t.csv"), csv_text(ROWS))
    write(Path("less.csv"), csv_text(ROWS, [*HEADER[:3], "sum", *HEADER[4:]]))
    np.save("x.npy", np.ones((2, 7)))
    train = "train --data t.csv --out run"
    for line, cause in [
        (f"predict {model} --data less.csv", "no column 'amount'"),
        (f"predict {model} --data t.csv --id ref", "no column 'ref' for --id"),
        (f"predict {model} --data x.npy", "rows of 4 numbers: those of 'kind', 'day'"),
        (f"predict {model} --data t.csv --out t.csv", "which is the file of --data"),
        (f"predict {model} --data t.csv --out a.xlsx", ".csv or .npy"),
        (f"predict {model} --data t.csv --error-maps maps", "needs an autoencoder"),
        (f"predict {model} --data t.csv --threshold 2", "from 0 to 1"),
        (f"predict {model} --data t.csv --positive other", "must be a class (cheap, dear)"),
        (f"{train} --target day --drop ticket", "holds dates"),
        (f"{train} --target label --drop ticket --task regress", "which is not a number"),
        (f"{train} --target label --degrade noise:0.1", "does not apply"),
        (f"{train} --target label --drop ticket --metric auc --val-split 0", "--val-split"),
        (f"{train} --target amount --drop ticket --class-weight balanced", "needs a classifier"),
        (f"{train} --target label --drop ticket --class-weight 1,2,3", "3 class weights for 2"),
        (f"{train} --target label --drop ticket --class-weight even", "takes balanced"),
        ("train --data x.npy --target label --out run", "is not a table"),
    ]:
        command.refuses(line, cause)
    assert not Path("run").exists()


def test_labels_that_look_like_formulas_stay_text(command):
    labels = ["=SUM(A1)", "-5", "@me"]
    write(Path("t.csv"), csv_text([[n % 3, labels[n % 3]] for n in range(60)], ["v", "label"]))
    command.run("train --data t.csv --target label --epochs 30 --out run")
    found = command.rows("predict run --data t.csv")
    assert [row["prediction"] for row in found[:3]] == ["'=SUM(A1)", "-5", "'@me"]
    assert command.json("predict run --data t.csv")["prediction"][:3] == labels


def test_regression_is_in_the_targets_units_and_its_config_repeats_it(command):
    random = np.random.default_rng(0)
    size, kind = random.normal(5e4, 1e4, 400), random.integers(2, size=400)
    price = 3e6 + 20 * size + 3e5 * kind
    rows = zip(size, ["ab"[k] for k in kind], random.random(400), price, strict=True)
    write(Path("t.csv"), csv_text(rows, ["size", "kind", "noise", "price"]))
    result = command.json("train --data t.csv --target price --drop noise --epochs 30 --out run")
    found = np.array([float(row["prediction"]) for row in command.rows("predict run --data t.csv")])
    error = np.sqrt(np.mean((found - price) ** 2))
    assert max(error, result["val_error"]) < 0.05 * price.std()
    report = command.json("eval run --data t.csv")
    assert report["error"] == pytest.approx(error, rel=1e-3) and report["loss"] < 0.01
    assert mptrain.load("run").columns == {"size": (), "kind": ("a", "b")}
    np.testing.assert_allclose(mptrain.load("run").predict(np.c_[size, kind])[:, 0], found, 1e-7)
    command.run("train run/config.toml --out again")
    assert Path("run/best.safetensors").read_bytes() == Path("again/best.safetensors").read_bytes()
    assert command.json("train --data t.csv --target price --out run --resume") == result


def test_a_table_autoencoder_finds_an_odd_row(command):
    values = np.random.default_rng(0).normal(size=(300, 1)) * [1, 2, -3, 4]
    write(Path("t.csv"), csv_text(values, list("abcd")))
    write(Path("new.csv"), csv_text([[1, 2, -3, 4], [1, -2, 3, 4]], list("abcd")))
    command.run("train --data t.csv --task autoencode --epochs 20 --out run")
    top = command.json("eval run --data t.csv")["percentiles"]["100"]["error"]
    found = command.rows(f"predict run --data new.csv --threshold {top}")
    assert [row["above_threshold"] for row in found] == ["0", "1"]


def rare_rows(count, seed):
    random = np.random.default_rng(seed)
    fraud = random.random(count) < 0.04
    values = random.normal(size=(count, 2)) + 1.1 * fraud[:, None]
    rows = ([*row, "fraud" if bad else "ok"] for row, bad in zip(values, fraud, strict=True))
    return csv_text(rows, ["a", "b", "label"]), fraud


def test_rare_classes(command):
    write(Path("train.csv"), rare_rows(2000, 0)[0])
    text, fraud = rare_rows(1000, 1)
    write(Path("val.csv"), text)
    train = "train --data train.csv --val val.csv --target label --epochs 5"
    command.run(f"{train} --out plain")
    assert command.json("eval plain --data val.csv")["per_class"]["fraud"]["recall"] < 0.3
    command.run(f"{train} --out weighted --class-weight balanced")
    assert command.json("eval weighted --data val.csv")["per_class"]["fraud"]["recall"] > 0.6
    config = tomllib.loads(Path("weighted/config.toml").read_text())
    weights = list(map(float, config["class_weight"].split(",")))
    assert 1 / weights[0] + 1 / weights[1] == pytest.approx(2, 1e-4) and weights[0] > 10

    rows = command.rows("predict plain --data val.csv --threshold 0.1")
    chances = np.array([row["probability_fraud"] for row in rows], np.float32)
    said = np.array([row["prediction"] == "fraud" for row in rows])
    np.testing.assert_array_equal(said, chances >= 0.1)
    report = command.json("eval plain --data val.csv --threshold 0.1")
    assert (report["positive"], report["error"]) == ("fraud", (said != fraud).mean())
    assert report["auc"] == pytest.approx(metrics.roc_auc_score(fraud, chances))
    assert report["per_class"]["fraud"] == {
        "precision": metrics.precision_score(fraud, said),
        "recall": metrics.recall_score(fraud, said),
        "samples": fraud.sum(),
    }
    rows = command.rows("predict plain --data val.csv --threshold 0.99 --positive ok")
    assert all((r["prediction"] == "ok") == (float(r["probability_ok"]) >= 0.99) for r in rows)


@pytest.mark.parametrize("metric", ["auc", "average-precision"])
def test_a_metric_picks_the_best_block(metric, command):
    write(Path("train.csv"), rare_rows(600, 0)[0])
    write(Path("val.csv"), rare_rows(600, 1)[0])
    line = f"train --data train.csv --val val.csv --target label --epochs 8 --metric {metric}"
    result, key = command.json(f"{line} --out run"), metric.replace("-", "_")
    blocks = np.genfromtxt("run/metrics.csv", delimiter=",", names=True)
    assert result["best_block"] == blocks[f"val_{key}"].argmax() != blocks["val_loss"].argmin()
    assert command.json("eval run --data val.csv")[key] == result[f"val_{key}"]
