"""The AUC and the calibration that end a run, and the history that its model keeps."""

import json
import shlex

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mptrain.inference.measures import calibration_error
from mptrain.online.job import run_online
from mptrain.online.model.storage import read_model
from mptrain.online.options import parse_options
from tests.online.support import examples, halves, judged, online, ours, write

LOGISTIC = "--loss_function logistic --link logistic"
MEASURES = ["auc", "mean_predicted", "mean_observed", "calibration_error"]


def result(flags, pool=None):
    return run_online(parse_options(shlex.split(flags)), pool)


def rare_clicks(negative, count=60_000):
    random = np.random.default_rng(0)
    sites = random.integers(30, size=count)
    clicks = random.random(count) < 0.0005 * np.exp(sites / 10)
    pairs = zip(clicks.tolist(), sites.tolist(), strict=True)
    return "".join(f"{1 if click else negative} |s {site}\n" for click, site in pairs)


@pytest.mark.parametrize(
    ("text", "flags", "lowest"),
    [
        (lambda: examples("sign"), LOGISTIC, 0),
        (lambda: examples("bit"), "", 0),
        (lambda: examples("sign"), "--delay 5", -1),
        (lambda: rare_clicks(0), LOGISTIC, 0),
        (lambda: rare_clicks(0), "-l 0.01", 0),
    ],
)
def test_the_measures_are_those_of_the_printed_predictions(text, flags, lowest, pools):
    text = text()
    hits, said, weights = judged(text, ours(f"-d {write(text)} {flags}"))
    found, *others = (result(f"-d data {flags}", pool) for pool in pools)
    chances = (said - lowest) / (1 - lowest)
    both = np.stack([1 - chances, chances], 1)
    assert found["auc"] == pytest.approx(roc_auc_score(hits, said, sample_weight=weights), abs=2e-4)
    assert found["mean_predicted"] == pytest.approx(np.average(chances, weights=weights), 2e-3)
    assert found["mean_observed"] == pytest.approx(np.average(hits, weights=weights))
    expected = calibration_error(both, hits, weights)
    # A line at the very edge of a tenth may count in the next one.
    assert found["calibration_error"] == pytest.approx(expected, abs=3 / len(hits))
    assert all(other[name] == found[name] for other in others for name in MEASURES)


def test_later_passes_do_not_flatter(capsys):
    first = result(f"-d {write(examples())} {LOGISTIC}")
    assert online(f"-d data {LOGISTIC} --passes 4 --holdout_off --print-json") == 0
    printed, log = capsys.readouterr()
    assert all(json.loads(printed)[name] == first[name] for name in MEASURES)
    assert f"AUC = {first['auc']:.6f} (first pass)\n" in log


def test_with_a_holdout_the_measures_are_of_the_best_pass(capsys):
    text = examples().replace("\n\n", "\n")
    flags = f"-d {write(text)} {LOGISTIC} -q ut --passes 9 --holdout_period 3 -f model"
    said = ours(flags).splitlines()
    history = read_model("model").history
    best = np.argmin(history.held_out_losses)
    held = "\n".join(said[900 * best + 2 : 900 * (best + 1) : 3])
    hits, chances, weights = judged("\n".join(text.splitlines()[2::3]), held)
    capsys.readouterr()
    assert online(f"{flags} --print-json") == 0
    printed, log = capsys.readouterr()
    auc = json.loads(printed)["auc"]
    assert auc == pytest.approx(roc_auc_score(hits, chances, sample_weight=weights), abs=2e-4)
    assert auc == history.auc and f"AUC = {auc:.6f} h\n" in log


@pytest.mark.parametrize(
    ("labels", "flags", "expected"),
    [
        ("real", "", []),
        ("count", "", []),
        ("class", "--oaa 5", []),
        ("bit", "--loss_function quantile", []),
        ("sign", "--loss_function hinge", ["auc"]),
        ("bit", "--binary", MEASURES),
    ],
)
def test_only_two_classes_get_them(labels, flags, expected):
    found = result(f"-d {write(examples(labels))} {flags}")
    assert [name for name in MEASURES if name in found] == expected


def test_one_class_has_no_auc():
    assert result(f"-d {write('1 |a x')} {LOGISTIC}")["auc"] is None


def test_the_history_covers_every_run_that_has_learned():
    whole = result(f"-d {write(examples('bit'))} -f whole")
    first, second = halves("bit")
    result(f"-d {first} -f model")
    result(f"-d {second} -i model -f model")
    result("-d data -t -i model -f copy")
    history = read_model("model").history
    assert (history.examples, history.labels) == (900, (0, 1))
    assert history.progressive_loss == pytest.approx(whole["loss"])
    assert history.auc == pytest.approx(whole["auc"], abs=5e-4)
    assert read_model("copy").history == history
