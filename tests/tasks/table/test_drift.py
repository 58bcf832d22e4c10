"""`mptrain drift`, and the distance that it ranks by."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from scipy.stats import chi2_contingency

import mptrain
from mptrain.data.tables.columns import Column
from mptrain.data.tables.drift import distance, histograms
from mptrain.data.tables.drift.learn import counted_profile
from mptrain.net.model import read_model, write_model
from mptrain.tasks.table.drift import _moved
from tests.processes import ROOT


def houses(count, seed, first=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.lognormal(4.5, 0.3, count).round(1),
            "rooms": random.integers(1, 6, count),
            "town": random.choice(["Bonn", "Köln", "Trier"], count, p=[0.6, 0.3, 0.1]),
            "noise": random.normal(size=count).round(3),
            "sold": np.datetime64("2020-01-01") + first + random.integers(300, size=count),
        }
    )
    prices = 3 * frame["area"] + 30 * frame["rooms"] + 60 * (frame["town"] == "Köln")
    return frame.assign(price=(prices + random.normal(size=count)).round(2))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    houses(1000, 0).to_csv(data := folder / "houses.csv", index=False)
    mptrain.train(data=data, target="price", epochs=8, workers=1, out=folder / "run")
    return folder / "run"


def drift(command, run, frame, status, flags=""):
    frame.drop(columns="price").to_csv("new.csv", index=False)
    found = json.loads(command.run(f"drift {run} --data new.csv --print-json {flags}", status))
    assert found["drifted"] == bool(status) and found["rows"] == len(frame)
    return {own["column"]: own for own in found["columns"]}


def moved(columns):
    return [name for name, own in columns.items() if own["moved"]]


@pytest.mark.parametrize("count", [1, 20, 3000])
def test_like_rows_of_a_later_time_have_not_moved(command, run, count):
    columns = drift(command, run, houses(count, 1, first=900), 0)
    assert not moved(columns)
    shares = {name: own["importance"] for name, own in columns.items()}
    assert sum(shares.values()) == pytest.approx(1) and max(shares, key=shares.get) == "area"


NEW = houses(400, 2)


@pytest.mark.parametrize(
    ("name", "cells", "change"),
    [
        ("area", NEW["area"] * 1.25, "over"),
        ("area", NEW["area"] / 10.76, "under"),
        ("area", 0, "0"),
        ("area", NEW["area"].mask(NEW.index % 3 == 0), "empty"),
        ("area", NEW["area"].astype(object).mask(NEW.index % 3 == 0, "large"), "empty"),
        ("rooms", NEW["rooms"].clip(4), "over 3"),
        ("town", NEW["town"].replace("Bonn", "Trier"), "'Trier'"),
        ("town", NEW["town"].replace("Köln", "Cologne"), "an unseen category"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_column_that_has_moved_comes_first(command, run, name, cells, change):
    columns = drift(command, run, NEW.assign(**{name: cells}), 3)
    assert moved(columns) == [name] == list(columns)[:1]
    assert columns[name]["change"].startswith(change) and columns[name]["importance"] > 0.05
    assert columns[name]["share_now"] > columns[name]["share_then"] + 0.2


def test_what_decides_the_status(command, run):
    noisy = NEW.assign(noise=NEW["noise"] + 5)
    assert moved(drift(command, run, noisy, 0, "--min-importance 0.1")) == ["noise"]
    assert moved(drift(command, run, noisy, 3, "--min-importance 0")) == ["noise"]
    larger = NEW.assign(area=NEW["area"] * 1.25)
    assert "area" not in drift(command, run, larger, 0, "--ignore Area")
    drift(command, run, larger, 0, "--limit 3")
    larger.to_csv("earlier.csv", index=False)
    drift(command, run, larger, 0, "--reference earlier.csv")
    command.refuses(f"drift {run} --data new.csv --ignore size", "no column 'size'")


def test_empty_rows_of_a_spreadsheet_are_no_drift(command, run):
    Path("new.csv").write_text(NEW.to_csv(index=False) + ",,,,,\n" * 200)
    assert command.run(f"drift {run} --data new.csv").startswith("no column has moved in 400 rows")


@pytest.mark.parametrize(
    ("name", "is_running", "change", "has_moved"),
    [
        ("area", True, lambda old: old / 10, True),
        ("area", True, lambda old: old * 10.76, True),
        ("area", True, lambda old: (old * 1.5).round(), True),
        ("number_of_rooms", True, lambda old: old + 1000, True),
        ("serial", True, lambda old: old + 1000, False),
        ("order_id", False, lambda old: old + 1000, False),
        ("month", True, lambda old: old * 0 + 103, False),
    ],
)
def test_only_a_counter_may_move_on(name, is_running, change, has_moved):
    old = np.arange(100.0, 500)
    column = Column(name, "number")
    profile = replace(counted_profile(column, old), running=is_running)
    now = histograms.histogram(column, profile, change(old))
    assert _moved(column, profile, change(old), now, None, 0.25, 0.001).has_moved == has_moved


@pytest.mark.parametrize("text", ["", "timeout"])
def test_texts_that_are_gone_are_drift(command, text):
    stored = ROOT / "tests/stored/text-model-1"
    old = pd.concat([pd.read_csv(stored / "rows.csv")] * 20)
    old.to_csv("old.csv", index=False)
    old.assign(review=text).to_csv("new.csv", index=False)
    flags = "--data new.csv --reference old.csv"
    assert command.run(f"drift {stored}/model.safetensors {flags}", 3).startswith(
        "moved in 100 rows: 'review'\n"
    )


def test_the_text_and_the_plot(command, run):
    NEW.assign(area=NEW["area"] * 2).to_csv("new.csv", index=False)
    for _ in range(2):
        printed = command.run(f"drift {run} --data new.csv --plot drift.svg", 3)
    assert printed.startswith("moved in 400 rows: 'area', with ") and "town" in printed
    Path("mine.png").write_text("mine")
    assert command.run(f"drift {run} --data new.csv --plot mine.png", 2) == ""
    assert Path("mine.png").read_text() == "mine"


def test_a_model_without_histograms_is_held_against_its_training_table(command, run, tmp_path):
    model = read_model(run)
    table = model.preprocessing.table
    table = replace(table, columns=tuple(replace(own, profile=None) for own in table.columns))
    model.preprocessing = replace(model.preprocessing, table=table)
    for folder in (run, tmp_path):
        write_model(folder / "older.safetensors", model)
    larger = NEW.assign(area=NEW["area"] * 2)
    assert drift(command, run / "older.safetensors", larger, 3) == drift(command, run, larger, 3)
    command.refuses("drift older.safetensors --data new.csv", "--reference")


@pytest.mark.parametrize("seed", range(30))
def test_each_event_has_the_share_that_its_words_say(seed):
    random = np.random.default_rng(seed)
    old, new = (random.normal(shift, 3, 300).round(seed % 3) for shift in (seed % 5 - 2, 0))
    column = Column("x", "number")
    profile = counted_profile(column, old)
    counts = histograms.histogram(column, profile, new)
    for words, bins in histograms.events(column, profile)[2:]:
        side, bound = words.split()
        holds = new < float(bound) if side == "under" else new > float(bound)
        assert counts[bins].sum() == holds.sum(), words


def test_new_rows_of_a_long_tail_are_expected_to_be_unseen():
    old, new = np.random.default_rng(0).integers(3000, size=(2, 2500))
    listed = np.bincount(old, minlength=3000) > 1
    old, new = (np.where(listed[own], own, -1.0) for own in (old, new))
    column = Column("user", "category")
    profile = counted_profile(column, old)
    counts = histograms.histogram(column, profile, new)
    assert distance.stability_index(np.array(profile.counts), counts) < 0.1


def test_the_index_and_the_test_follow_their_definitions():
    random = np.random.default_rng(0)
    old, new = random.dirichlet(np.full(8, 5), 2)
    counts = [random.multinomial(10**6, shares) for shares in (old, new)]
    assert distance.stability_index(*counts) == pytest.approx((new - old) @ np.log(new / old), 0.02)
    for _ in range(20):
        counts = [random.multinomial(300, old), random.multinomial(100, (old + new) / 2)]
        chance = chi2_contingency(counts, lambda_="log-likelihood").pvalue
        assert distance.is_beyond_chance(*counts, min(0.999, chance * 1.5))
        assert not distance.is_beyond_chance(*counts, chance / 1.5)
