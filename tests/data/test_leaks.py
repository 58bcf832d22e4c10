"""Copies of photos and of arrays' samples, in splits, folds, --val and --test."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mptrain.api.inputs import load_inputs
from mptrain.api.settings import gather_settings
from mptrain.data import leaks
from mptrain.data.images.copies.search import NearCopies
from mptrain.runs.held_out import read_held_out
from tests.data.images.copies import drawing
from tests.data.images.copies.drawing import drawn, write, write_bursts

SMALL = {"shape": "32x32x3", "net": "dense:2"}


@pytest.fixture(scope="module")
def bursts(tmp_path_factory):
    """Photos in bursts of three, with masks and with a table of labels."""
    root = tmp_path_factory.mktemp("bursts")
    write_bursts(root / "photos")
    lines = ["file,kind,site,size,tags"]
    for path in sorted(root.glob("photos/*/*")):
        name = f"{path.parent.name}/{path.stem}"
        grey = Image.open(path).convert("L")
        write(root / "masks", {name: grey.point(lambda level: 255 * (level > 128))})
        number = int(path.stem.split("-")[0])
        lines.append(f"{name}.png,{name[0]},s{number // 2},{number + 0.5},{name[0]};c")
    (root / "labels.csv").write_text("\n".join(lines))
    return root


def inputs_of(arrays=None, **settings):
    return load_inputs(gather_settings(settings), arrays)


def bursts_in(data):
    return {Path(data.files[row]).stem.split("-")[0] for row in data.ids(np.arange(len(data)))}


def samples(rows, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, 6)).astype(np.float32), random.integers(0, 2, rows)


@pytest.mark.parametrize("settings", [SMALL, {"patch": "32x32", "degrade": "noise:0.1"}])
def test_bursts_stay_on_one_side(bursts, settings):
    train, val, _ = inputs_of(data=f"{bursts}/photos", val_split=0.25, **settings)
    assert len(bursts_in(val)) == 3 and bursts_in(val).isdisjoint(bursts_in(train))
    assert train.splitter.kind == "copies" and "24 of the 36 photos" in train.splitter.reason
    listed = [{train.files[row][:-6] for row in rows} for rows in leaks.list_copies(train)]
    assert list(map(len, listed)) == [1] * 12


@pytest.mark.parametrize("settings", [{"val_split": 0.25, "split": "random"}, {}])
def test_there_is_no_search_without_a_need(bursts, monkeypatch, settings):
    monkeypatch.delattr(NearCopies, "numbers")
    assert inputs_of(data=f"{bursts}/photos", **SMALL, **settings).train.splitter is None


def test_data_without_copies_is_split_as_at_random(tmp_path):
    write(tmp_path, {f"{'ab'[n % 2]}/{n}": drawn(n) for n in range(20)})
    auto, random = (
        inputs_of(data=str(tmp_path), val_split=0.2, split=split, **SMALL)
        for split in ("auto", "random")
    )
    assert auto.val.subset.tolist() == random.val.subset.tolist()
    assert auto.train.fingerprint == random.train.fingerprint


@pytest.mark.parametrize(
    "flags",
    [
        "--shape 32x32x3 --net dense:2 --augment zoom:0.8,flip",
        "--shape 32x32x3 --net dense:1 --labels {0}/labels.csv --target size",
        "--shape 32x32x3 --net dense:3 --labels {0}/labels.csv --target tags",
        "--shape 32x32x3 --net conv:2:1 --task segment --targets {0}/masks --augment zoom:0.8",
        "--shape 32x32x3 --net conv:3:1 --task autoencode",
        "--patch 32x32 --net conv:1:1 --targets {0}/masks",
        "--patch 32x32 --net conv:3:1 --degrade noise:0.1",
    ],
)
def test_folds_keep_bursts_together_in_every_task(command, bursts, flags):
    line = f"train --data {bursts}/photos {flags.format(bursts)} --folds 2 --epochs 1 --out run"
    result = command.json(line)
    assert result["split"] == "copies" and result["val_error_high"] >= result["val_error"] >= 0
    scored = read_held_out(Path("run"))
    pairs = {(name[:-6], unit) for name, unit in zip(scored.names, scored.units, strict=True)}
    assert len(pairs) == 12 and len(set(scored.names)) == 36


def test_a_run_may_be_resumed_with_folds(command, bursts):
    line = f"train --data {bursts}/photos --shape 32x32x3 --net dense:2 --epochs 1 --out run"
    assert command.json(line)["val_error"] is None
    assert command.json(f"{line} --resume --folds 2")["split"] == "copies"


def test_too_few_bursts_are_not_grouped(tmp_path):
    write_bursts(tmp_path, count=2, shots=2)
    train, val, _ = inputs_of(data=str(tmp_path), val_split=0.5, **SMALL)
    assert len(val) == 2 and "too few differ" in train.splitter.reason


def test_a_class_of_one_scene_is_still_split_and_scored(tmp_path):
    random = np.random.default_rng(0)
    for part, first, count in (("train", 1, 40), ("val", 50, 10)):
        write(tmp_path / part, {f"full/{n}": drawn(n) for n in range(first, first + count)})
        empty = {f"empty/{n}": drawing.noisy(drawn(0), random) for n in range(count // 5)}
        write(tmp_path / part, empty)
    assert inputs_of(data=f"{tmp_path}/train", val_split=0.25, **SMALL).val.class_sizes()[0] == 2
    assert inputs_of(data=str(tmp_path), **SMALL).val.class_sizes().tolist() == [2, 10]


def test_copies_in_the_subfolders_val_and_test_are_left_out(command, tmp_path):
    write_bursts(tmp_path / "set/train")
    for part, count in (("val", 2), ("test", 3)):
        numbers = (*range(count), 50, 51, 52, 53)
        write(tmp_path / "set" / part, {f"{'ab'[n % 2]}/{n}": drawn(n) for n in numbers})
    line = f"train --data {tmp_path}/set --shape 32x32x3 --net dense:2 --epochs 1 --out run"
    result = command.json(line)
    assert (result["val_overlap"], result["test_overlap"]) == (2, 3)
    assert "left 2 of the 6 samples of --val" in command.log
    assert {Path(name).stem for name in read_held_out(Path("run")).names} == {
        "50",
        "51",
        "52",
        "53",
    }
    assert command.json(f"{line} --resume --epochs 2")["val_overlap"] == 2


def test_a_run_on_its_own_training_data_has_no_score(command):
    x, y = samples(40)
    np.savez("data.npz", x=x, y=y)
    result = command.json("train --data data.npz --val data.npz --net dense:2 --epochs 1 --out run")
    assert result["val_error"] is None and result["val_overlap"] == 40
    assert "there is no --val score" in command.log and Path("run/best.safetensors").exists()


def test_exact_copies_in_arrays():
    x, y = samples(50)
    more = np.concatenate([x[:5], x[5:10] + np.float32(1e-6)]), y[:10]
    arrays = {"data": (np.tile(x, (3, 1)), np.tile(y, 3)), "test": more}
    train, val, test = inputs_of(arrays, val_split=0.2, net="dense:2")
    assert len(val) == 30 and set(val.subset % 50).isdisjoint(train.subset % 50)
    assert test.subset.tolist() == [5, 6, 7, 8, 9] and train.overlaps == {"test": 5}


def test_samples_of_few_values_coincide_by_chance():
    x, y = samples(400)
    data = (x > 0).astype(np.float32), y
    train, _, test = inputs_of({"data": data, "test": data}, val_split=0.2, net="dense:2")
    assert train.splitter is None and len(test) == 400


def test_groups_from_a_table_of_labels(command, bursts):
    lines = [line.rsplit(",", 2)[0] for line in (bursts / "labels.csv").read_text().split()]
    Path("sites.csv").write_text("\n".join(lines))
    data = f"--data {bursts}/photos --labels sites.csv"
    line = f"train {data} --shape 32x32x3 --net dense:2 --folds 3 --epochs 1 --out run"
    result = command.json(f"{line} --split-by site")
    assert result["split"] == "groups" and "whole groups of 'site'" in result["split_reason"]
    rows = Path("run/out-of-fold.csv").read_text().split()[1:]
    sites = {(int(Path(r.split(",")[-1]).stem.split("-")[0]) // 2, r.split(",")[1]) for r in rows}
    assert len(sites) == 6
    assert command.json(f"eval run {data}")["samples"] == 36
    command.refuses(f"{line} --overwrite --split-by sight", "has no column 'sight'")
    command.refuses(f"{line} --overwrite --split-by kind --target kind", "beside")


@pytest.mark.parametrize(
    ("header", "settings", "kind"),
    [
        ("file,label,PatientID", {}, "groups"),
        ("file,kind,session", {"target": "kind"}, "groups"),
        ("file,label,site", {}, "copies"),
        ("file,label,patient", {"split": "random"}, "random"),
    ],
)
def test_a_column_that_names_groups_is_used_unasked(bursts, tmp_path, header, settings, kind):
    lines = [line.rsplit(",", 2)[0] for line in (bursts / "labels.csv").read_text().split()]
    labels = tmp_path / "labels.csv"
    labels.write_text("\n".join([header, *lines[1:]]))
    photos = f"{bursts}/photos"
    train = inputs_of(data=photos, labels=str(labels), val_split=0.3, **SMALL, **settings).train
    assert train.any_splitter().kind == kind


def test_the_folds_that_a_rare_class_gets_keep_copies_together():
    x, _ = samples(50)
    data = np.tile(x, (3, 1)), np.tile(np.arange(50) < 4, 3)
    assert inputs_of({"data": data}).train.any_splitter().kind == "copies"
