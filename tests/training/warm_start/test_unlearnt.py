"""A warm start is scored only on samples that the earlier model has not learnt."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mptrain.api.inputs import load_inputs
from mptrain.api.settings import gather_settings
from mptrain.data import learnt
from mptrain.net.model import read_model, write_model
from mptrain.runs.held_out import read_held_out
from tests.commands import Command

pytestmark = pytest.mark.slow

PLAIN = "--target y --net dense:2 --epochs 2"
BAGGED = "--target y --effort fast --epochs 1"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 4)).round(4)
Y = RANDOM.integers(0, 2, 400)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


def write(name, rows, columns=(0, 1, 2)):
    header = ",".join([*(f"x{n}" for n in columns), "y"])
    lines = [",".join([*(str(X[row, n]) for n in columns), "ab"[Y[row]]]) for row in rows]
    Path(name).write_text("\n".join([header, *lines]))
    return np.asarray(rows)


def scored_rows(folder):
    return read_held_out(Path(folder)).rows


def members(path, count, **settings):
    given = {"data": path, "target": "y", "effort": "fast", **settings}
    return load_inputs(gather_settings(given)).train.arrays["x"][:, 0, 0, -1] % count


def forget(path):
    write_model(path, replace(read_model(path), learnt=None))


@pytest.mark.parametrize("split", ["", "--val-split 0.3", "--val-split 0 --folds 2"])
def test_only_new_rows_are_scored(command, split):
    write("old.csv", range(200))
    rows = write("all.csv", RANDOM.permutation(300), columns=(3, 2, 1, 0))
    command.run(f"train --data old.csv {PLAIN} --out first")
    shutil.move("first/best.safetensors", "alone.safetensors")
    Path("old.csv").unlink()
    result = command.json(
        f"train --data all.csv {PLAIN} --init-from alone.safetensors {split} --out run"
    )
    scored = rows[scored_rows("run")]
    assert len(scored) >= 50 and scored.min() >= 200
    assert "the 100 that are new" in result["split_reason"]


def test_a_chain_remembers_and_given_rows_are_left_out(command):
    write("a.csv", range(100))
    write("b.csv", range(100, 200))
    write("c.csv", range(200, 300))
    mixed = write("mixed.csv", [*range(50), *range(150, 180), *range(300, 340)])
    command.run(f"train --data a.csv {PLAIN} --val-split 0 --out a")
    command.run(f"train --data b.csv {PLAIN} --val-split 0 --init-from a --out b")
    command.run(f"train --data c.csv {PLAIN} --val mixed.csv --test a.csv --init-from b --out c")
    assert mixed[scored_rows("c")].tolist() == list(range(300, 340))
    assert "no --test score" in command.log
    result = command.json(f"train --data a.csv {PLAIN} --init-from c --out d")
    assert result["val_error"] is None and "give --val with new samples" in command.log


def test_rows_keep_their_folds_with_their_copies(command):
    write("old.csv", range(200))
    rows = write("all.csv", RANDOM.permutation([*range(300), *range(100)]))
    command.run(f"train --data old.csv {BAGGED} --out first")
    model = read_model("first")
    count = max(model.learnt.members) + 1
    before = members("old.csv", count)
    for has_record in (True, False):
        after = members("all.csv", count, init_from="first")
        assert (after[rows < 200] == before[rows[rows < 200]]).all()
        if has_record:
            forget("first/best.safetensors")
    command.run(f"train --data all.csv {BAGGED} --init-from first --out run")
    assert len(scored_rows("run")) == len(rows)
    assert learnt.NO_MEMBER not in read_model("run").learnt.members


def test_without_a_record_or_its_data_only_given_rows_are_scored(command):
    write("old.csv", range(200))
    write("new.csv", range(300, 400))
    command.run(f"train --data old.csv {PLAIN} --val-split 0.25 --out first")
    forget("first/best.safetensors")
    line = f"train --data old.csv {PLAIN} --init-from first --out run --overwrite"
    command.run(line)
    assert set(scored_rows("run")) <= set(scored_rows("first"))
    write("old.csv", range(1, 300))
    assert command.json(line)["val_error"] is None
    assert "it is not known which" in command.log
    assert command.json(f"{line} --val new.csv")["val_error"] is not None


def test_a_run_resumes_after_replacing_its_earlier_model(command):
    write("old.csv", range(200))
    write("all.csv", range(300))
    command.run(f"train --data old.csv {PLAIN} --out run")
    line = f"train --data all.csv {PLAIN} --schedule const --folds 2 --init-from run"
    command.run(f"{line} --epochs 4 --out whole")
    command.run(f"{line} --out run --overwrite")
    command.run("train --out run --resume --epochs 4")
    for name in ("best.safetensors", "held-out.safetensors", "out-of-fold.csv"):
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes()


def test_a_stored_warm_start_resumes_without_a_score(command):
    write("old.csv", range(100))
    write("new.csv", range(100, 300))
    command.run(f"train --data old.csv {PLAIN} --out first")
    command.run(f"train --data new.csv {PLAIN} --init-from first --out run")
    forget("run/last.safetensors")
    result = command.json("train --out run --resume --epochs 3")
    assert (result["blocks"], result["val_error"]) == (3, None)
    assert not read_model("run").learnt.is_complete


def test_a_backtest_scores_only_later_rows(command):
    def dated(name, days):
        lines = [
            f"{np.datetime64('2020-01-01') + day},{X[day, 0]},{day + X[day, 1]}" for day in days
        ]
        Path(name).write_text("\n".join(["day,x,y", *lines]))

    dated("old.csv", range(280))
    dated("all.csv", range(300))
    command.run(f"train --data old.csv {BAGGED} --out first")
    command.run(f"train --data all.csv {BAGGED} --init-from first --out run")
    assert scored_rows("run").tolist() == list(range(280, 300))
    result = command.json(f"train --data all.csv {BAGGED} --init-from run --out again")
    assert result["val_error"] is None and "or later ones" in command.log


def test_photos_match_at_another_shape_and_place(command):
    def save(folder, numbers):
        for number in numbers:
            path = Path(folder, "ab"[number % 2], f"{folder}{number:03}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(number).integers(0, 256, (12, 12, 3), np.uint8)
            Image.fromarray(pixels).save(path)

    save("old", range(30))
    save("all", range(50))
    net = "--net 'conv:2:3 avgpool dense:2' --epochs 1"
    command.run(f"train --data old {net} --out first")
    command.run(f"train --data all {net} --shape 8x8x3 --val-split 0.2 --init-from first --out run")
    numbers = [int(name[-7:-4]) for name in read_held_out(Path("run")).names]
    assert len(numbers) == 10 and min(numbers) >= 30


@pytest.mark.parametrize("most", [learnt.MAX_SAMPLES, 100])
def test_arrays_match_even_past_the_records_bound(command, monkeypatch, most):
    monkeypatch.setattr(learnt, "MAX_SAMPLES", most)
    np.savez("old.npz", x=X[:200], y=Y[:200])
    np.savez("all.npz", x=X, y=Y)
    line = "--net dense:2 --epochs 1"
    command.run(f"train --data old.npz {line} --out first")
    assert len(read_model("first").learnt.members) == min(most, 200)
    command.run(f"train --data all.npz {line} --val-split 0.1 --init-from first --out run")
    assert len(scored_rows("run")) >= 30 and scored_rows("run").min() >= 200


def test_rows_of_few_values_are_not_all_taken_for_old_ones(command):
    cells = np.random.default_rng(1).integers(0, 3, (600, 4))
    for name, count in (("old.csv", 400), ("all.csv", 600)):
        lines = [f"{a},{b},{c},{'abc'[y]}" for a, b, c, y in cells[:count]]
        Path(name).write_text("\n".join(["a,b,c,y", *lines]))
    line = "--target y --net dense:3 --epochs 1"
    command.run(f"train --data old.csv {line} --val-split 0 --out first")
    command.run(f"train --data all.csv {line} --init-from first --out run")
    assert len(scored_rows("run")) == 100 and scored_rows("run").min() >= 400
