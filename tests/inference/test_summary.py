import json

import numpy as np
import pandas as pd
import pytest

import mptrain
from mptrain.cli.scores import print_scores
from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.engines.engine import Scores
from mptrain.inference.metrics import Classified, Metrics, ranking
from mptrain.runs.held_out import read_validation
from mptrain.runs.progress import Block
from mptrain.training.selection import BlockSelection

FAST = {"effort": "fast", "epochs": 10, "workers": 1, "quiet": True}


def machines(seed, count=60, readings=5):
    """The readings of a machine share a target, which `level` tells in part."""
    random = np.random.default_rng(seed)
    level = random.normal(size=count)
    numbers = np.repeat(np.arange(count), readings)
    return pd.DataFrame(
        {
            "machine": [f"m{seed}-{number}" for number in numbers],
            "level": level[numbers] + random.normal(0, 0.05, len(numbers)),
            "noise": random.normal(size=len(numbers)),
            "worn": np.where(level + random.normal(0, 0.5, count) > 0, "yes", "no")[numbers],
        }
    )


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    out = tmp_path_factory.mktemp("grouped")
    test = machines(1).query("worn == 'yes' or level < -1")
    data = machines(0)
    result = mptrain.train(data=data, test=test, target="worn", split_by="machine", out=out, **FAST)
    return out, result, data, test


def test_a_result_has_intervals_and_a_trivial_model_of_the_training_rows(grouped):
    _, result, data, test = grouped
    for name in ("val_error", "val_loss", "val_auc", "test_error", "test_loss", "test_auc"):
        assert result[f"{name}_low"] < result[name] <= result[f"{name}_high"]
    shares = data.worn.value_counts(normalize=True)
    assert result["test_trivial_loss"] == pytest.approx(-np.log(shares[test.worn]).mean(), 1e-5)
    assert result["val_beats_trivial"] and result["beats_trivial"] == result["test_beats_trivial"]
    assert result["val_average_precision"] > 0.7


def test_a_bagged_run_allows_for_its_calibration_and_its_ensemble(grouped):
    out, result, _, _ = grouped
    scored, optimism = read_validation(out)
    assert 0 < optimism.savings.loss < 0.3 and 0 < optimism.loss < 0.1
    assert result["val_loss"] == pytest.approx(scored.metrics.loss + optimism.loss)


def test_eval_respects_groups_and_copies(grouped):
    model = mptrain.load(grouped[0], workers=1)

    def width(frame):
        facts = model.evaluate(frame)
        return facts["error_high"] - facts["error_low"]

    new = machines(2)
    assert width(new) > 1.6 * width(new.drop(columns="machine"))
    once = machines(3, 100, 1).drop(columns="machine")
    assert width(pd.concat([once] * 4)) == pytest.approx(width(once), 0.01)


def test_a_model_of_noise_is_called_no_better_even_when_quiet(command, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("abcy"))
    frame.to_csv(tmp_path / "noise.csv", index=False)
    flags = f"--data {tmp_path}/noise.csv --quiet --workers 1"
    text = command.run(f"train {flags} --target y --effort fast --epochs 4 --out {tmp_path}/run")
    lines = text.splitlines()
    assert lines[0].startswith("val_error") and "95% interval" in lines[0] and "trivial" in lines[0]
    assert "not clearly better" in lines[-1] and "_low" not in text and len(lines) < 16
    assert json.loads((tmp_path / "run/result.json").read_text())["beats_trivial"] is False
    assert "not clearly better" in command.run(f"eval {tmp_path}/run {flags}")


def test_json_keeps_stdout_to_itself(capsys, caplog):
    print_scores({"error": 0.5, "beats_trivial": False}, as_json=True)
    assert json.loads(capsys.readouterr().out)["beats_trivial"] is False
    assert "not clearly better" in caplog.text


def test_choosing_among_random_rankings_gains_no_auc():
    random = np.random.default_rng(0)
    truths = (np.arange(200) % 7 == 0).astype(np.int32)
    val = Dataset({"y": truths}, Preprocessing(shapes={}))
    scores = Scores(np.zeros(200), np.zeros(200))
    raw = []
    fair = []
    for _ in range(25):
        selection = BlockSelection(val, "auc", False, 1)
        choices = []
        blocks = []
        for number in range(12):
            results = Classified(Metrics(0, 0), random.dirichlet([1, 1], 200), truths)
            choices = selection.updated(choices, number, scores, results)
            block = Block(block=number, samples=0, epoch=0, train_error=0, train_loss=0)
            block.val_auc, block.val_average_precision = ranking(results, 1)
            blocks.append(block)
        best = max(blocks, key=lambda block: block.val_auc)
        raw.append(best.val_auc)
        fair.append(best.val_auc - selection.optimism(choices, best).auc)
    assert np.mean(raw) > 0.57 and abs(np.mean(fair) - 0.5) < 0.035
