"""A stored threshold, as the commands and Python use it."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import recall_score

import mptrain
from mptrain.net.model import read_model
from mptrain.runs.held_out import read_held_out
from mptrain.training.loop import Loop
from tests.data.images.making import save

TRAIN = "train --data old.csv --target y --net dense:2 --lr 0.05 --epochs 8 --out run"


def drawn(seed, count, gap=1.4):
    random = np.random.default_rng(seed)
    is_rare = random.random(count) < 0.04
    return (random.normal(size=(count, 2)) + gap * is_rare[:, None]).astype(np.float32), is_rare


def write(name, seed, count, rare="yes", common="no", gap=1.4):
    x, is_rare = drawn(seed, count, gap)
    labels = np.where(is_rare, rare, common)
    rows = [f"{a:.4f},{b:.4f},{label}" for (a, b), label in zip(x, labels, strict=True)]
    Path(name).write_text("\n".join(["a,b,y", *rows]))
    return labels


def predicted(command, line):
    return np.array([row["prediction"] for row in command.rows(line)])


@pytest.mark.parametrize(("rare", "common"), [("yes", "no"), ("no", "yes")])
def test_every_command_gives_the_same_verdicts(command, rare, common):
    write("old.csv", 0, 4000, rare, common)
    truths = write("new.csv", 1, 1500, rare, common)
    result = command.json(f"{TRAIN} --test new.csv --folds 2")
    assert "for the best F1" in command.log
    threshold = result["threshold"]
    assert (result["positive_class"], result["sought_class"]) == ("yes", rare)
    chosen = predicted(command, "predict run --data new.csv")
    likeliest = predicted(command, "predict run --data new.csv --threshold 0.5")
    recall = recall_score(truths, chosen, pos_label=rare)
    assert recall > recall_score(truths, likeliest, pos_label=rare) + 0.05
    assert result["test_recall"] == pytest.approx(recall)
    assert result["test_error"] == pytest.approx((chosen != truths).mean())
    assert command.json("eval run --data new.csv")["error"] == pytest.approx(result["test_error"])
    assert command.json("info run")["threshold"] == threshold
    for line in ("predict run --positive no", "explain run --reasons 1"):
        assert (predicted(command, f"{line} --data new.csv") == chosen).all()
    for row in csv.DictReader(Path("run/out-of-fold.csv").read_text().splitlines()):
        assert (row["prediction"] == "yes") == (float(row["probability_yes"]) >= threshold)
    model = mptrain.load("run")
    assert (model.threshold, model.positive) == (threshold, "yes")
    assert (model.predict_classes("new.csv") == chosen).all()
    eager = predicted(command, "predict run --data new.csv --recall 0.9")
    assert recall_score(truths, eager, pos_label=rare) > 0.75
    assert (model.predict_classes("new.csv", recall=0.9) == eager).all()
    command.refuses("predict run --data new.csv --recall 0.9 --threshold 0.1", "cannot go together")
    command.refuses("eval run --data new.csv --precision 90", "is a share")
    command.run("plot run --kind precision-recall --out curve.svg")
    assert Path("curve.svg").stat().st_size
    command.run("export run --out run.onnx")
    facts = json.loads(pytest.importorskip("onnx").load("run.onnx").metadata_props[0].value)
    assert (facts["threshold"], facts["positive"]) == (threshold, "yes")


def test_resuming_takes_another_aim_without_training(command, monkeypatch):
    write("old.csv", 0, 3000)
    write("new.csv", 1, 500)
    line = f"{TRAIN} --test new.csv --folds 2"
    wanted = command.json(f"{line} --precision 0.3 --out direct")
    first = command.json(f"{line} --recall 0.9")
    assert first["val_recall"] > 0.8
    monkeypatch.setattr(Loop, "run", None)
    revised = command.json("train --out run --resume --precision 0.3")
    for key in wanted.keys() - {"seconds", "samples_per_second"}:
        assert revised[key] == pytest.approx(wanted[key]), key
    for name in ("best.safetensors", "held-out.safetensors", "out-of-fold.csv"):
        assert Path("run", name).read_bytes() == Path("direct", name).read_bytes()
    assert command.json("train --out run --resume") == revised
    assert command.json("train --out run --resume --likeliest")["threshold"] is None


def test_a_model_that_cannot_rank_keeps_the_likeliest_class(command):
    write("old.csv", 0, 2000, gap=0)
    command.run(f"{TRAIN} --precision 0.9", status=1)
    assert "no better than chance" in command.log and "cannot be met" in command.log
    assert mptrain.load("run").threshold is None
    command.run("train --out run --resume", status=1)
    assert "unmet" not in command.json("train --out run --resume --recall 0.5")
    command.refuses("predict run --data old.csv --precision 0.9", "the most on the held-out")
    command.refuses(f"{TRAIN} --overwrite --val-split 0 --recall 0.9", "needs held-out samples")
    command.refuses("train --data old.csv --target a --recall 0.9 --out other", "two classes")


def test_arrays_get_a_threshold_unasked(tmp_path):
    x, is_rare = drawn(0, 1500)
    options = {"epochs": 5, "workers": 1, "quiet": True}
    result = mptrain.train(data=(x, is_rare.astype(int)), out=tmp_path / "run", **options)
    assert result["threshold"] < 0.5 and result["val_recall"] > 0.2


def test_the_estimator_keeps_the_likeliest_class(tmp_path):
    x, is_rare = drawn(0, 2000)
    fitted = mptrain.Classifier(net="dense:2", lr=0.05, epochs=5, workers=1).fit(x, is_rare)
    assert (fitted.predict(x) == (fitted.predict_proba(x)[:, 1] > 0.5)).all()
    fitted.save(tmp_path / "model.safetensors")
    assert read_model(tmp_path / "model.safetensors").threshold is None


@pytest.mark.slow
def test_photos_on_a_backbone_get_a_threshold_and_a_fair_warm_start(command, backbone):
    def save_photos(numbers):
        for number in numbers:
            is_rare = number % 10 == 0
            coarse = np.random.default_rng(number).integers(0, 80, (8, 8, 3), np.uint8)
            coarse[..., 0] += np.uint8(170 * is_rare)
            name = f"photos/{'rusty' if is_rare else 'clean'}/{number:03}.png"
            save(name, coarse.repeat(4, 0).repeat(4, 1))

    line = f"train --data photos --shape 32x32x3 --backbone {backbone} --epochs 40 --lr 0.03"
    save_photos(range(70))
    result = command.json(f"{line} --out run")
    assert result["threshold"] is not None and result["val_recall"] > 0.5
    assert read_model("run").threshold == result["threshold"]
    assert command.json("train --out run --resume --recall 1")["threshold"] is not None
    assert command.json(f"{line} --init-from run --out again")["val_error"] is None
    save_photos(range(70, 100))
    command.run(f"{line} --init-from run --out more")
    numbers = [int(name[-7:-4]) for name in read_held_out(Path("more")).names]
    assert sorted(numbers) == list(range(70, 100))
