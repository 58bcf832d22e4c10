"""A training table that is judged by a sample, and whose features are kept on the disk."""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mptrain.data import dataset, order
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables import chunking
from mptrain.data.tables.formats import text_file
from mptrain.data.tables.long import sample, split, stored
from mptrain.errors import InputError
from mptrain.net.model import read_model

ROWS = 6000


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr(sample, "WHOLE_TABLE", chunking.ChunkSize(1000, 2**20))
    monkeypatch.setattr(sample, "RUNS", 25)
    monkeypatch.setattr(chunking, "CHUNK", chunking.ChunkSize(1500, 2**20))
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(split, "PIECE_ROWS", 1700)
    monkeypatch.setattr(stored, "MAX_READ_BYTES", 2**13)


def drawn(**more):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, ROWS)).round(4)
    colours = random.choice(["red", "green", "blue"], ROWS)
    sold = np.where(a + b + noise > 0, "yes", "no")
    return pd.DataFrame({"a": a, "b": b, "colour": colours, "y": sold} | more)


def read(frame, path, **options):
    frame.to_csv(path / "t.csv", index=False)
    usual = {"target": "y", "features": "rich", "bagged": True}
    return load_dataset(path / "t.csv", ReadOptions(**usual | options))


def everything(data):
    arrays = data.take(np.arange(len(data)))
    splitter = [own.tolist() if isinstance(own, np.ndarray) else own for own in data.splitter]
    return (
        data.preprocessing.table.features,
        {name: own.tobytes() for name, own in arrays.items()},
        splitter,
    )


def stay_together(units, numbers):
    return pd.Series(numbers).groupby(np.asarray(units)).nunique().max() == 1


def test_the_stored_features_are_those_that_the_model_makes_of_the_file(tmp_path):
    shops = [f"shop {n % 700}" for n in np.random.default_rng(1).zipf(1.3, ROWS)]
    frame = drawn(shop=shops, times=np.arange(ROWS) % 3)
    frame.loc[4321, "a"] = frame.loc[4444, "y"] = None
    frame.loc[5555, "colour"] = "pink"
    data = read(frame, tmp_path, weight="times")
    table = data.preprocessing.table
    used = frame[frame.y.notna() & (frame.times > 0)]
    assert table.sampled and not data.resident and data.splitter.rows.tolist() == list(used.index)
    assert table.columns[0].marked and "pink" in table.columns[2].categories
    counts = used.shop.value_counts()
    assert set(table.columns[3].categories) == set(counts.index[counts > 1])
    assert table.features.rows == len(used) and abs(table.columns[0].profile.rows - len(used)) <= 1
    again = load_like(used, data.preprocessing, ReadOptions())
    places = np.random.default_rng(0).integers(len(used), size=3000)
    for some in (places, np.sort(places), np.unique(places), np.arange(len(used))):
        found, expected = data.take(some), again.take(some)
        assert np.array_equal(found["x"][..., :-1], expected["x"][..., :-1])
        assert np.array_equal(found["y"], expected["y"])
    assert np.array_equal(data.weights, used.times)
    assert np.array_equal(data.splitter.keys, again.splitter.keys)
    assert np.bincount(found["x"][:, 0, 0, -1].astype(int) % 8).min() > 0.8 * len(used) / 8


def test_nothing_depends_on_the_chunks_or_the_format(tmp_path, monkeypatch):
    frame = drawn(shop=[f"s{n * n % 97}" for n in range(ROWS)], y=np.arange(ROWS) * 37 % 1001 / 8)
    expected = everything(read(frame, tmp_path))
    frame.to_parquet(tmp_path / "t.parquet", index=False)
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    monkeypatch.setattr(chunking, "CHUNK", chunking.ChunkSize(777, 2**20))
    options = ReadOptions(target="y", features="rich", bagged=True)
    for source in (frame, *tmp_path.iterdir()):
        assert everything(load_dataset(source, options)) == expected


@pytest.mark.parametrize("many", [False, True])
def test_a_class_that_the_drawn_rows_lack_is_learnt(many, tmp_path):
    labels = [f"c{n % 300}" if many else "no" for n in range(ROWS - 3)] + ["Rare"] * 3
    data = read(drawn(y=labels), tmp_path)
    classes = data.preprocessing.labels["y"]
    assert classes == tuple(sorted(set(labels)))
    assert [classes[number] for number in data.arrays["y"]] == labels


def test_a_row_outside_the_sample_settles_a_spelling_or_is_refused(tmp_path):
    days = [f"{n % 11 + 1:02}/{n % 12 + 1:02}/2024" for n in range(ROWS)]
    days[5001] = "25/01/2024"
    day = read(drawn(day=days), tmp_path, split="random").preprocessing.table.columns[3]
    assert day.spelling.date_order == "dmy"
    frame = drawn().astype(object)
    frame.loc[5001, "b"] = "abc"
    with pytest.raises(InputError, match="'abc' in data row 5002"):
        read(frame, tmp_path)
    frame = drawn(y=np.arange(ROWS) % 99 / 7)
    frame.loc[5001, "y"] = 1e9
    with pytest.raises(InputError, match="times as large as its other values"):
        read(frame, tmp_path)


def test_copies_stay_together_wherever_they_are(tmp_path):
    source = np.random.default_rng(0).integers(ROWS // 2, size=ROWS)
    data = read(drawn().iloc[source], tmp_path)
    assert data.splitter.kind == "copies" and data.splitter.groups.max() + 1 == len(set(source))
    assert f"{ROWS - len(set(source)):,} rows repeat" in data.splitter.reason
    assert stay_together(source, data.arrays["x"].folds)
    assert read(drawn()[["colour", "y"]], tmp_path).splitter.kind == "random"


def test_groups_and_dates_are_found_in_the_sample_and_hold_for_all_rows(tmp_path):
    patients = np.arange(ROWS) // 5
    diagnoses = np.random.default_rng(0).choice(["ill", "well"], ROWS)[patients]
    frame = drawn(patient_id=[f"p{n}" for n in patients], y=diagnoses)
    for options in ({}, {"split_by": "patient_id"}):
        data = read(frame, tmp_path, **options)
        assert data.splitter.kind == "groups" and data.splitter.groups.max() + 1 == ROWS // 5
        assert stay_together(patients, data.arrays["x"].folds)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(ROWS) // 6, "D")
    splitter = read(drawn(day=days), tmp_path).splitter
    assert splitter.kind == "time"
    assert np.flatnonzero(splitter.held_out(0.1, 0)).tolist() == list(range(5400, ROWS))


@pytest.mark.parametrize("count", [5, 1000, 1337])
def test_an_epoch_in_runs_has_every_row_once(count, monkeypatch):
    monkeypatch.setattr(order, "RUN_ROWS", 8)
    monkeypatch.setattr(order, "WINDOW_ROWS", 200)
    rows = order.in_runs(np.arange(count), count, 0, 0)
    assert sorted(rows) == list(range(count))
    assert np.array_equal(order.in_runs(np.arange(3, count), count, 0, 0), rows[3:])
    assert not np.array_equal(order.in_runs(np.arange(count), count, 0, 1), rows)
    if count > 200:
        assert len(set(rows[:200] // 8)) == 25 and np.ptp(rows[:20]) > count / 2


def tensors(run):
    return {name: own.tobytes() for name, own in read_model(run).tensors.items()}


def test_a_run_has_the_same_bits_in_any_memory_and_resumes(command, monkeypatch, caplog):
    drawn().to_csv("t.csv", index=False)
    line = "train --data t.csv --target y --effort fast --schedule const --average 1 --lr 0.01"
    caplog.set_level(logging.INFO, "mptrain")
    result = command.json(f"{line} --epochs 2 --out whole")
    assert "streamed" not in command.log and "a sample of" in command.log
    assert result["val_error"] < 0.25
    monkeypatch.setattr(dataset, "usable_memory", lambda: 10**4)
    command.run(f"{line} --epochs 1 --out capped")
    assert "streamed samples" in command.log
    command.run("train --resume --epochs 2 --out capped")
    assert tensors("capped") == tensors("whole")


def test_a_run_that_has_judged_all_rows_goes_on_so(command, monkeypatch):
    drawn().to_csv("t.csv", index=False)
    line = "train --data t.csv --target y --net dense:2 --epochs 1"
    command.run(f"{line} --whole-table --out told")
    with monkeypatch.context() as older:
        older.setattr(sample, "WHOLE_TABLE", chunking.WHOLE)
        command.run(f"{line} --out older")
    assert tensors("told") == tensors("older")
    command.run("train --resume --epochs 2 --out older")
    assert json.loads(Path("older/result.json").read_text())["samples"] > ROWS
    assert not read_model("older").preprocessing.table.sampled
