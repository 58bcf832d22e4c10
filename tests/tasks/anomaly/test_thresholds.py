"""A detector's threshold: from folds of the good photos, or from labelled defects."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score

import mptrain
from mptrain.runs.held_out import read_held_out
from mptrain.tasks.anomaly.thresholds import Judged, choose
from tests.data.images.copies import drawing
from tests.data.images.making import noisy, save, with_boxes


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    for n in range(24):
        save(root / f"OK/{n}.png", noisy(128, (64, 64), n))
    for n in range(6):
        save(root / f"NG/{n}.png", with_boxes(n)[0])
    return root


@pytest.fixture
def train(backbone):
    return f"train --task anomaly --backbone {backbone} --out run --overwrite"


def judged(scores, defective):
    rows = np.arange(len(scores))
    return Judged(rows, rows.astype(str), rows, defective, scores, scores)


def test_the_error_is_not_flattered_by_the_choice_of_the_threshold():
    random = np.random.default_rng(0)
    defective = np.arange(30) < 6
    gaps = []
    for _ in range(150):
        threshold, alarms = choose(judged(random.normal(2.0 * defective), defective), None)
        new = np.resize(defective, 3000)
        gaps.append(
            ((random.normal(2.0 * new) > threshold) != new).mean() - (alarms != defective).mean()
        )
    assert abs(np.mean(gaps)) < 0.015


def test_the_threshold_has_nearly_the_best_f1():
    defective = np.arange(2000) < 200
    scores = np.random.default_rng(0).normal(10 + 2.0 * defective)
    threshold, _ = choose(judged(scores, defective), None)
    best = max(f1_score(defective, scores > cut) for cut in np.linspace(10, 13, 31))
    assert f1_score(defective, scores > threshold) > best - 0.02


def test_defects_that_cannot_be_seen_do_not_make_every_photo_one():
    defective = np.arange(200) < 150
    scores = np.random.default_rng(0).normal(size=200)
    threshold, _ = choose(judged(scores, defective), None)
    assert (scores[~defective] > threshold).mean() <= 0.05


def test_folds_score_good_photos_as_new_ones_are_scored(command, train):
    drawing.write_bursts("shots", count=20, shots=2)
    drawing.write("new", {n: drawing.drawn(n) for n in range(100, 120)})
    result = command.json(f"{train} --data 'shots/**' --shape 64x64x3")
    assert (result["split"], result["samples"]) == ("copies", 40)
    assert result["val_error_low"] <= result["val_error"] <= result["val_error_high"]
    scored = read_held_out(Path("run"))
    assert len(scored) == 40 and scored.units.max() == 19
    new = mptrain.load("run").predict(Path("new"))
    assert np.median(scored.predictions) == pytest.approx(np.median(new), rel=0.15)
    command.json(f"{train} --data 'shots/**' --shape 64x64x3 --split random")
    assert np.median(read_held_out(Path("run")).predictions) < 0.8 * np.median(new)


@pytest.mark.slow
def test_defects_set_the_threshold_wherever_they_are(command, train, parts):
    beside = command.json(f"{train} --data {parts}")
    assert (beside["samples"], beside["val_auc"], beside["val_recall"]) == (24, 1, 1)
    scored = read_held_out(Path("run"))
    good, defects = (scored.predictions[scored.targets == kind] for kind in (0, 1))
    assert (len(good), len(defects)) == (24, 6) and good.max() < beside["threshold"] < defects.min()
    given = command.json(f"{train} --data {parts}/OK --val {parts}/NG")
    assert given["threshold"] == beside["threshold"]
    asked = command.json(f"{train} --data {parts} --false-alarms 0.2")
    assert (good > asked["threshold"]).sum() == 4
    assert command.json(f"{train} --data {parts} --val-split 0.25")["samples"] == 18


def test_an_older_run_keeps_its_threshold_when_it_is_resumed(command, train, parts):
    first = command.json(
        f"{train} --data {parts} --val-split 0.25 --split random --false-alarms 0.05"
    )
    config = Path("run/config.toml")
    config.write_text(re.sub(r"(?m)^(split|false_alarms) = .*\n", "", config.read_text()))
    for _ in range(2):
        assert command.json("train --out run --resume")["threshold"] == first["threshold"]


def test_too_few_photos(command, train, parts):
    Path("one").mkdir()
    shutil.copy(parts / "OK/0.png", "one")
    command.refuses(f"{train} --data one", "too few for a threshold")
    command.refuses(f"{train} --data {parts} --folds 30", "too few for --folds 30")
