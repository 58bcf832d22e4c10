import csv
import pty
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import mptrain
from mptrain.cli.writers import print_columns, write_csv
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
    assert "classify 'label': 120 training, 120 out-of-fold" in command.log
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
    write(Path("new.csv"), csv_text(rows[:2], ["Ref", "amount", "kind", "day", "count"]))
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
        (f"predict {model} --data t.csv --out a.xlsx", ".parquet or .npy"),
        (f"predict {model} --data t.csv --error-maps maps", "needs an autoencoder"),
        (f"predict {model} --data t.csv --threshold 2", "from 0 to 1"),
        (f"predict {model} --data t.csv --positive other", "must be a class (cheap, dear)"),
        (f"{train} --target day --drop ticket", "holds dates"),
        (f"{train} --target label --drop ticket --task regress", "'label' holds text"),
        (f"{train} --target label --degrade noise:0.1", "--degrade needs photos"),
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


@pytest.mark.slow
def test_regression_is_in_the_targets_units_and_its_config_repeats_it(command):
    random = np.random.default_rng(0)
    size = random.normal(5e4, 1e4, 400)
    kind = random.integers(2, size=400)
    price = 3e6 + 20 * size + 3e5 * kind
    rows = zip(size, ["ab"[k] for k in kind], random.random(400), price, strict=True)
    write(Path("t.csv"), csv_text(rows, ["size", "kind", "noise", "price"]))
    result = command.json("train --data t.csv --target price --drop noise --epochs 30 --out run")
    found = np.array([float(row["prediction"]) for row in command.rows("predict run --data t.csv")])
    error = np.sqrt(np.mean((found - price) ** 2))
    assert max(error, result["val_error"]) < 0.05 * price.std()
    report = command.json("eval run --data t.csv")
    rounding = float(np.spacing(np.float32(price.max())))  # The linear member fits that closely.
    assert report["error"] == pytest.approx(error, 1e-3, rounding) and report["loss"] < 0.01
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
    assert command.json("eval plain --data val.csv")["per_class"]["fraud"]["recall"] > 0.3
    likeliest = command.json("eval plain --data val.csv --threshold 0.5")
    assert likeliest["per_class"]["fraud"]["recall"] < 0.3
    command.run(f"{train} --out weighted --class-weight balanced")
    assert (
        command.json("eval weighted --data val.csv --threshold 0.5")["per_class"]["fraud"]["recall"]
        > 0.6
    )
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
    line += " --features plain"
    result = command.json(f"{line} --out run")
    key = metric.replace("-", "_")
    blocks = np.genfromtxt("run/metrics.csv", delimiter=",", names=True)
    assert result["best_block"] == blocks[f"val_{key}"].argmax() != blocks["val_loss"].argmin()
    assert command.json("eval run --data val.csv")[key] == pytest.approx(blocks[f"val_{key}"].max())
    assert blocks[f"val_{key}"][1:].min() < result[f"val_{key}"] < blocks[f"val_{key}"].max()


def test_several_ids_pass_through_as_they_are(model, command):
    names = ["x\n,,\ny", 'a "b"', "\x1b[31mred"]
    rows = [[name, *row] for name, row in zip(names, ROWS, strict=False)]
    write(Path("new.csv"), csv_text(rows, ["name", *HEADER]))
    found = command.rows(f"predict {model} --data new.csv --id name --id ticket")
    assert [list(row.values())[:2] for row in found] == [row[:2] for row in rows]
    assert list(found[0])[:3] == ["name", "ticket", "prediction"]
    write(Path("new.csv"), csv_text(rows, ["prediction", *HEADER]))
    command.refuses(f"predict {model} --data new.csv --id prediction", "rename it")


def test_a_carriage_return_is_quoted_and_a_terminal_gets_no_escapes(tmp_path):
    columns = [("file", ["a\rb.png", "\x1b[2Jc.png"]), ("value", np.arange(2))]
    write_csv(tmp_path / "out.csv", [columns])
    with open(tmp_path / "out.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["file", *columns[0][1]]
    reader, terminal = pty.openpty()
    with open(reader, "rb", 0) as screen, open(terminal, "w") as file, redirect_stdout(file):
        print_columns([columns], as_json=False)
        file.flush()
        printed = screen.read(1000)
    assert b"[2Jc.png" in printed and b"\x1b" not in printed


@pytest.mark.parametrize("name", ["best.safetensors", "metrics.csv", "config.toml"])
def test_predict_replaces_no_file_of_its_run(name, model, command):
    before = (model / name).read_bytes()
    Path("link.csv").symlink_to(model / name)
    for out in (model / name, "link.csv"):
        command.refuses(f"predict {model} --data {model.parent}/clean.csv --out {out}", "MODEL")
    assert (model / name).read_bytes() == before


@pytest.mark.parametrize("as_table", [True, False])
def test_a_boolean_target_stays_boolean(as_table, command):
    x = np.random.default_rng(0).normal(size=(80, 1))
    y = x[:, 0] > 0
    data = {"v": x[:, 0], "y": y} if as_table else (x, y)
    mptrain.train(data=data, target="y" if as_table else None, epochs=1, workers=1, out="run")
    model = mptrain.load("run")
    assert repr(model.classes) == "(False, True)"
    report = model.evaluate(data)
    assert report["positive"] is True and report["per_class"]["True"]["samples"] == y.sum()
    np.save("x.npy", x)
    found = command.json("predict run --data x.npy --positive false")["prediction"]
    assert {type(label) for label in found} == {bool}


def test_a_file_without_a_header_in_another_encoding(command):
    rows = csv_text([[row[1], row[3], row[5]] for row in ROWS], header=["", "", ""])
    write(Path("t.txt"), rows.encode("cp1252"))
    reading = "--encoding cp1252 --no-header"
    command.run(f"train --data t.txt --target 3 {reading} --epochs 1 --out run")
    report = command.json(f"eval run --data t.txt {reading}")
    assert report == mptrain.load("run").evaluate("t.txt", encoding="cp1252", no_header=True)
    assert report["samples"] == len(command.rows(f"predict run --data t.txt {reading}")) == 120
    command.refuses("predict run --data t.txt", "--encoding")
    command.refuses(f"eval run --data t.txt {reading} --header-line 1", "cannot go together")


def test_a_class_that_validation_lacks_is_named(command):
    labels = ["common"] * 398 + ["rare"] * 2
    write(Path("t.csv"), csv_text(zip(np.arange(400) % 7, labels, strict=True), ["v", "label"]))
    command.run("train --data t.csv --target label --val-split 0.2 --epochs 0 --out run")
    assert "the validation data has no sample of rare (2)" in command.log


def test_eval_names_its_error_and_an_autoencoder_has_no_positive(command):
    write(Path("t.csv"), csv_text(np.random.default_rng(0).normal(size=(40, 3)), list("abc")))
    command.run("train --data t.csv --target c --epochs 0 --out run")
    assert "(RMSE)" in command.run("eval run --data t.csv")
    assert isinstance(command.json("eval run --data t.csv")["error"], float)
    command.run("train --data t.csv --task autoencode --epochs 0 --out auto")
    command.refuses("eval auto --data t.csv --positive bad", "this model knows no classes")
