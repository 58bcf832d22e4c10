"""Splits by group and by time, cross-validation, and row weights."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

import mptrain
from mptrain.data.splits import Splitter
from tests.data.tables.drawn import QUICK, line, mixed, rmse, saved
from tests.training.runs import bits, untimed

LINE = "train --data line.csv --target y"
SMALL = "--net 'dense:64 relu dense:2' --lr 0.02"


def visits():
    """Each group repeats one row, whose label is random."""
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.normal(size=(200, 10)).round(3), columns=list("abcdefghij"))
    people["ward"] = [f"w {n}" for n in range(200)]
    people["y"] = random.choice(["ill", "well"], 200)
    return people.loc[random.permutation(1000) % 200]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["--effort fast", f"{SMALL} --val-split 0.4"])
def test_repeated_groups_give_chance(command, model):
    saved("visits.csv", visits())
    train = f"train --data visits.csv --target y {model} --epochs 25 --metric error"
    assert command.json(f"{train} --drop ward --split random --out leaky")["val_error"] < 0.15
    result = command.json(f"{train} --split-by ward --folds 3 --out run")
    assert result["val_error"] > 0.35 and result["cv_error"] > 0.4
    assert "ward" not in mptrain.load("run").columns
    predicted = pd.read_csv("run/out-of-fold.csv")
    assert predicted.groupby(visits().ward.to_numpy()).fold.nunique().max() == 1


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(2, 6), st.sampled_from(["rows", "groups", "times"]))
def test_folds_never_share_a_group_or_look_ahead(seed, count, kind):
    random = np.random.default_rng(seed)
    keys = random.permutation(200) % 23
    classes = random.integers(0, 3, 200)
    own = {} if kind == "rows" else {kind: keys}
    splitter = Splitter(np.arange(200), classes, **own)
    folds = splitter.folds(count, seed)
    held = splitter.held_out(0.2, seed)
    for train, test in [*folds, (np.flatnonzero(~held), np.flatnonzero(held))]:
        assert len(train) and len(test) and not set(train) & set(test)
        assert kind != "groups" or not set(keys[train]) & set(keys[test])
        assert kind != "times" or keys[train].max() < keys[test].min()
    tested = np.concatenate([test for _, test in folds])
    assert len(set(tested)) == len(tested) and (kind == "times" or len(tested) == 200)
    if kind == "rows":
        assert np.ptp([np.bincount(classes[test]) for _, test in folds], 0).max() <= 1


def test_the_latest_rows_validate(command):
    frame = line(500)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(500) // 5, "D")
    frame.loc[400:, "y"] += 10
    saved("line.csv", frame.sample(frac=1, random_state=0))
    result = command.json(f"{LINE} --split-time day {QUICK} --out run")
    assert "500 training" in command.log and result["val_rows"].startswith("100-")
    assert 7 < result["val_error"] < 12 and "day" in mptrain.load("run").columns


@pytest.mark.slow
def test_cross_validation_agrees_with_its_predictions(command):
    frame = mixed(300).drop(columns="amount")
    frame.loc[3, "high"] = None
    saved("mixed.csv", frame)
    train = f"train --data mixed.csv --target high {QUICK}"
    result = command.json(f"{train} --folds 3 --out run")
    predicted = pd.read_csv("run/out-of-fold.csv")
    assert list(predicted.row) == [row for row in range(1, 301) if row != 4]
    assert list(predicted.target) == list(frame.high.dropna())
    folds = [fold for _, fold in predicted.groupby("fold")]
    losses = [log_loss(fold.target, fold.probability_yes) for fold in folds]
    assert result["cv_loss"] == pytest.approx(np.mean(losses), 1e-4)
    assert result["cv_loss_std"] == pytest.approx(np.std(losses, ddof=1), 1e-3)
    assert result["cv_error"] < 0.7 * result["cv_trivial_error"]
    # The final model is the same without it, and folds can be added to a finished run.
    command.run(f"{train} --out later")
    assert untimed(command.json("train --out later --resume --folds 3")) == untimed(result)
    command.run(f"{train} --out run --overwrite")
    with pytest.raises(FileNotFoundError):
        pd.read_csv("run/out-of-fold.csv")


def test_a_users_file_is_not_taken_for_out_of_fold_predictions(command):
    saved("line.csv", line(50))
    saved("out-of-fold.csv", line(5))
    command.refuses(f"{LINE} {QUICK} --folds 2 --out .", "out-of-fold.csv")
    command.run(f"{LINE} {QUICK} --out .")
    assert len(pd.read_csv("out-of-fold.csv")) == 5


@pytest.mark.parametrize("model", [QUICK, "--net 'dense:8 relu dense:1' --epochs 2"])
def test_a_row_of_weight_zero_has_no_effect(command, tmp_path, model):
    frame = mixed(200).drop(columns="high").assign(w=1 + np.arange(200) % 3)
    saved("clean.csv", frame)
    junk = frame[:40].assign(w=0, size="broken", colour="mauve", amount=1e6)
    saved("dirty.csv", pd.concat([junk[:20], frame, junk[20:]]))
    for name in ("clean", "dirty"):
        command.run(f"train --data {name}.csv --target amount --weight w {model} --out {name}")
    assert bits(tmp_path / "clean") == bits(tmp_path / "dirty")
    assert "w" not in mptrain.load("dirty").columns
    assert len(mptrain.load("dirty").predict(frame.drop(columns="w"))) == 200


def test_weights_count_in_the_loss_the_features_and_the_metrics(command):
    frame = line(1000)
    heavy = np.arange(1000) % 2 == 0
    frame["y"] = frame.a + np.where(heavy, 2, -2)
    frame["w"] = np.where(heavy, 0.9, 0.1)
    saved("line.csv", frame)
    result = command.json(f"{LINE} --weight w --net dense:1 --lr 0.02 --epochs 30 --out run")
    made = mptrain.load("run").predict(frame)[:, 0]
    assert (made - frame.a).mean() == pytest.approx(1.6, abs=0.1)
    assert result["val_error"] == pytest.approx(1.2, abs=0.15)
    weighted = np.sqrt(np.average((made - frame.y) ** 2, weights=frame.w))
    assert command.json("eval run --data line.csv")["error"] == pytest.approx(weighted, 1e-4)
    command.run(f"{LINE} --weight w --net dense:1 --epochs 0 --val-split 0 --out start")
    target = mptrain.load("start")._session.model.preprocessing.table.target
    assert target.mean == pytest.approx(np.average(frame.y, weights=frame.w))

    frame["y"] = np.where(frame.y + frame.b > 0, "yes", "no")
    saved("line.csv", frame)
    command.run(f"{LINE} --weight w {QUICK} --out classes")
    chances = mptrain.load("classes").predict(frame)
    scores = command.json("eval classes --data line.csv")
    assert scores["loss"] == pytest.approx(log_loss(frame.y, chances, sample_weight=frame.w), 1e-4)
    assert scores["auc"] == pytest.approx(
        roc_auc_score(frame.y, chances[:, 1], sample_weight=frame.w)
    )
    assert rmse(chances.sum(1), 1) < 1e-6


@pytest.mark.parametrize(
    ("cells", "flags", "cause"),
    [
        ([1, -2], "--weight c", "the weight 'c' is negative (-2) in data row 2"),
        ([1, None], "--weight c", "the weight 'c' is missing in data row 2"),
        ([0, 0], "--weight c", "the weight 'c' is zero in every row"),
        (["x", "y"], "--weight c", "column 'c' of"),
        ([1, 2], "--weight y", "'y'"),
        ([1, 2], "--weight d", "no column 'd' for --weight"),
        (["x", "x"], "--split-by c", "'c' has a single one"),
        (["x", "y"], "--split-by c --folds 3", "too few different values of 'c'"),
        (["x", "y"], "--split-time c", "'c' holds text"),
        ([5, 5], "--split-time c", "'c' has a single one"),
        ([1, 2], "--split-time c --split-by c", "cannot go together"),
        ([1, 2], "--folds 41", "too few samples"),
    ],
)
def test_bad_input_is_named(command, cells, flags, cause):
    saved("line.csv", line(40).assign(c=cells * 20))
    command.refuses(f"{LINE} {flags} --out run", cause)
