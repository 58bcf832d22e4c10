"""`eval` of a table in chunks, against that of the same table in memory."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mptrain
from mptrain.data.tables import chunking
from mptrain.inference.long import tally

ROWS = 4000
QUICK = {"epochs": 2, "workers": 1, "quiet": True, "net": "dense:8 relu dense:{}"}


def drawn():
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, ROWS)).round(4)
    shop = random.integers(200, size=ROWS)
    score = a + b + noise + random.normal(size=200)[shop]
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "shop": [f"s{n}" for n in shop],
            "when": np.arange(ROWS),
            "count": random.integers(1, 5, ROWS),
            "sold": np.where(score > 1, "yes", "no"),
            "band": np.digitize(score, [-1, 0, 1]),
            "price": (1000 + score).round(3),
            "cost": (a - noise).round(3),
        }
    )


CASES = {
    "two classes": (2, {"target": "sold"}, {"threshold": 0.4, "confusion": True}),
    "weighted classes": (4, {"target": "band", "weight": "count"}, {"top_k": 2}),
    "groups": (2, {"target": "sold", "split_by": "shop"}, {}),
    "copies": (2, {"target": "sold"}, {}),
    "times": (1, {"target": "price", "split_time": "when"}, {}),
    "two targets": (2, {"target": "price,cost", "weight": "count"}, {}),
    "a quantile": (1, {"target": "price", "loss": "quantile:0.8"}, {}),
    "no target": (2, {"task": "autoencode"}, {}),
}


def flat(facts, prefix=""):
    for key, value in facts.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def in_chunks(monkeypatch):
    monkeypatch.setattr(tally, "IN_MEMORY", chunking.ChunkSize(1000, 2**20))
    monkeypatch.setattr(chunking, "CHUNK", chunking.ChunkSize(700, 2**20))


@pytest.mark.parametrize("name", CASES)
def test_the_scores_are_those_of_the_whole_table(name, tmp_path, monkeypatch):
    outputs, settings, options = CASES[name]
    named = ",".join(
        settings.get(key, "a") for key in ("target", "weight", "split_by", "split_time")
    )
    frame = drawn()[list(dict.fromkeys(["a", "b", *named.split(",")]))]
    quick = QUICK | {"net": QUICK["net"].format(outputs)}
    mptrain.train(data=frame, out=tmp_path / "run", **settings, **quick)
    if name == "copies":
        frame = frame[:800].sample(ROWS, replace=True, random_state=0)
    frame.to_parquet(tmp_path / "t.parquet", index=False)
    model = mptrain.load(tmp_path / "run")
    whole = dict(flat(model.evaluate(tmp_path / "t.parquet", **options)))
    in_chunks(monkeypatch)
    found = dict(flat(model.evaluate(tmp_path / "t.parquet", **options)))
    assert list(found) == list(whole)
    for key, value in whole.items():
        score, _, end = key.rpartition("_")
        if end in ("low", "high"):
            margin = found[key] - found[score]
            assert margin == pytest.approx(value - whole[score], rel=0.1), key
        elif isinstance(value, float):
            assert found[key] == pytest.approx(value, rel=1e-4, abs=1e-9), key
        else:
            assert found[key] == value, key


def test_eval_reads_a_pipe_and_leaves_out_rejected_rows(command, monkeypatch):
    frame = drawn()[["a", "b", "sold"]][:1500]
    frame.to_csv("t.csv", index=False)
    command.run("train --data t.csv --target sold --net dense:2 --epochs 1 --out run")
    expected = command.json("eval run --data t.csv")
    text = Path("t.csv").read_text() + "abc,1,yes\n1,1,maybe\n1,1,\n"
    reader, writer = os.pipe()
    os.write(writer, text.encode())
    os.close(writer)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.FileIO(reader)))
    assert command.json("eval run --data - --rejects rejects.csv") == expected | {"rejected": 2}
    assert "left out 1 of the 1,501 rows of stdin" in command.log
    assert pd.read_csv("rejects.csv").column.tolist() == ["a", "sold"]
