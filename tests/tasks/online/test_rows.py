"""The commands on an online model that was learned from a table."""

import json
import pickle
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mptrain
from mptrain.api.models import read_any_model
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.chunking import ChunkSize
from mptrain.inference.long import tally
from mptrain.inference.session import InferenceSession
from mptrain.service import served
from mptrain.service.messages import Upload
from mptrain.tasks.online import plots
from mptrain.tasks.online.samples import plotted_sample
from tests.online.support import ours
from tests.processes import wait_until
from tests.service.support import answers_of, as_written, serving

FEATURES = ["site", "price", "day", "query", "noise"]


def frame(count, seed, rate=0.4):
    draw = np.random.default_rng(seed)
    site = draw.integers(4, size=count)
    price = draw.lognormal(1, 0.7, count).round(3)
    cheap = draw.random(count) < 0.5
    score = site - 1.5 - np.log(price) + 1 + (cheap - 0.5)
    chance = 1 / (1 + np.exp(-score) * (1 - rate) / rate)
    return pd.DataFrame(
        {
            "site": np.array(["news", "Mail", "shop", "blog"])[site],
            "price": np.where(draw.random(count) < 0.05, np.nan, price),
            "day": pd.Timestamp("2024-03-01")
            + pd.to_timedelta(draw.integers(900, size=count), "h"),
            "query": np.where(cheap, "cheap red shoes", "blue hats for sale"),
            "noise": draw.integers(50, size=count),
            "click": np.where(draw.random(count) < chance, "yes", "no"),
            "grade": np.array(["low", "mid", "top"])[np.digitize(score, [-0.5, 0.5])],
            "spent": draw.poisson(np.exp(score / 2)),
        }
    )


def learn(flags="", target="click", count=2000, rate=0.4, **spelling):
    frame(count, 0, rate)[[*FEATURES, target]].to_csv("old.csv", index=False, **spelling)
    ours(f"-d old.csv --target {target} --text query {flags} -f model")
    new = frame(count // 4, 1, rate).assign(key=lambda own: [f"k{n}" for n in own.index])
    new.to_csv("new.csv", index=False, **spelling)
    return new


def numbers(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.mark.parametrize(
    ("target", "flags", "column", "scale"),
    [
        ("click", "-q site,price", "probability_yes", (1, 0)),
        ("click", "--positive no", "probability_no", (1, 0)),
        ("click", "--task classify --loss_function squared", "probability_yes", (2, -1)),
        ("spent", "--task regress", "prediction", (1, 0)),
        ("spent", "--loss_function poisson", "prediction", (1, 0)),
    ],
)
def test_predictions_are_the_learners_own(command, target, flags, column, scale):
    new = learn(flags, target)
    expected = np.array(ours("-t -i model -d new.csv").split(), float)
    rows = command.rows("predict model --data new.csv --id key")
    found = scale[0] * numbers(rows, column) + scale[1]
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5)
    assert [row["key"] for row in rows] == list(new.key)


def test_a_count_is_predicted_under_any_link(command):
    said = []
    for link in ("poisson", "identity"):
        learn(f"--loss_function poisson --link {link}", "spent")
        said.append(command.run("predict model --data new.csv"))
    assert said[0] == said[1]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["click", "grade", "spent"])
def test_columns_and_measures_are_those_of_a_trained_model(command, target):
    task = "--task regress" if target == "spent" else ""
    learn(task, target, count=400)
    command.run(f"train --data old.csv --target {target} {task} --effort fast --epochs 1 --out run")
    for line in ("predict", "explain", "explain --reasons 2"):
        online, trained = (command.rows(f"{line} {own} --data new.csv") for own in ("model", "run"))
        assert list(online[0]) == list(trained[0])
    online, trained = (command.json(f"eval {own} --data new.csv") for own in ("model", "run"))
    assert online.keys() == trained.keys()
    assert online["trivial_error"] == pytest.approx(trained["trivial_error"])


@pytest.mark.parametrize("is_long", [False, True])
def test_weighted_scores_are_those_of_scikit_learn(command, monkeypatch, is_long):
    for name, seed in (("old.csv", 0), ("new.csv", 1)):
        new = frame(2000, seed)[[*FEATURES, "click"]].assign(times=np.arange(2000) % 3 + 1)
        new.loc[::50, "click"] = None
        new.to_csv(name, index=False)
    ours("-d old.csv --target click --weight times -f model")
    if is_long:
        monkeypatch.setattr(tally, "IN_MEMORY", ChunkSize(300, 2**20))
    chances = numbers(command.rows("predict model --data new.csv"), "probability_yes")
    known = new.click.notna()
    pair = new.click[known] == "yes", chances[known]
    scores = command.json("eval model --data new.csv")
    assert scores["samples"] == 1960 and "left out 40 rows" in command.log
    for name, measure in (("auc", metrics.roc_auc_score), ("loss", metrics.log_loss)):
        expected = measure(*pair, sample_weight=new.times[known])
        assert scores[name] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("flags", "rate"), [("", 0.03), ("--positive no", 0.03), ("", 0.97)])
def test_the_rare_class_gets_a_threshold_near_the_best(command, flags, rate):
    new = learn(flags, count=24_000, rate=rate)
    rare = "yes" if rate < 0.5 else "no"
    rows = command.rows("predict model --data new.csv")
    hits = new.click == rare
    found = metrics.f1_score(hits, [row["prediction"] == rare for row in rows])
    precision, recall, _ = metrics.precision_recall_curve(
        hits, numbers(rows, f"probability_{rare}")
    )
    assert found > 0.85 * np.max(2 * precision * recall / (precision + recall + 1e-9)) > 0.15


@pytest.mark.parametrize("spelling", [{}, {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}])
def test_reasons_add_up_to_the_prediction_in_any_format(command, spelling):
    new = learn("-q site,price", **spelling)[:40]
    new.to_csv("few.csv", index=False, **spelling)
    new.to_parquet("few.parquet")
    new.to_json("few.jsonl", orient="records", lines=True, date_format="iso")
    for name in ("few.csv", "few.parquet", "few.jsonl"):
        rows = command.rows(f"explain model --data {name} --reasons 5 --id key")
        said = numbers(command.rows(f"predict model --data {name}"), "probability_yes")
        effects = sum(numbers(rows, f"effect_{rank}") for rank in range(1, 6))
        np.testing.assert_allclose(numbers(rows, "typical") + effects, said, atol=1e-5)
        values = {rows[3][f"reason_{n}"]: rows[3][f"value_{n}"] for n in range(1, 6)}
        assert (rows[3]["key"], values["site"]) == ("k3", new.site[3])
    ranked = [row["column"] for row in command.rows("explain model --data new.csv")]
    assert ranked[:3] == ["site", "price", "query"]


def test_reasons_keep_the_time_zone_of_a_column(command):
    old = frame(500, 0)[[*FEATURES, "click"]]
    old.assign(day=old.day.dt.tz_localize("Europe/Berlin", nonexistent="NaT")).to_parquet(
        "old.parquet"
    )
    ours("-d old.parquet --target click -f model")
    rows = command.rows("explain model --data old.parquet --reasons 1")
    said = numbers(command.rows("predict model --data old.parquet"), "probability_yes")
    np.testing.assert_allclose(numbers(rows, "probability"), said, atol=1e-6)


def test_dependence_is_the_mean_prediction_at_each_value(command):
    new = learn()
    session = InferenceSession(read_any_model("model"))
    data = plotted_sample("new.csv", session.model, ReadOptions())
    figure = plots.explaining("dependence", session, data, ["price", "site", "day"])
    prices, means = figure.axes[0].lines[0].get_data()
    model = mptrain.load("model")
    for place in (0, len(prices) // 2, -2):
        expected = model.predict(new.assign(price=prices[place]))[:, 1].mean()
        assert means[place] == pytest.approx(expected, abs=1e-5)
    assert (np.diff(prices) > 0).all() and len(figure.axes[1].get_xticklabels()) == 4
    ticks = plots.progress({"model": session.model.preprocessing.reader.sparse}).axes[0].xaxis
    assert ticks.get_major_formatter()(1000, 0) == "1,000"


def test_bad_rows_stop_a_command_or_are_rejected(command):
    new = learn().astype({"price": object})[:5]
    new.loc[1, "price"] = "cheap"
    new.loc[3, "click"] = "maybe"
    new.to_csv("bad.csv", index=False)
    command.refuses("predict model --data bad.csv", "'cheap' in data row 2")
    rows = command.rows("predict model --data bad.csv --id key --rejects lost.csv")
    assert [row["key"] for row in rows if not row["prediction"]] == ["k1"] and len(rows) == 5
    assert command.json("eval model --data bad.csv --rejects lost.csv")["samples"] == 3
    assert list(pd.read_csv("lost.csv").line) == [3, 5]


def test_what_cannot_be_done_gets_one_line(command):
    new = learn()
    new[["site"]].to_json("short.jsonl", orient="records", lines=True)
    new[FEATURES].to_csv("unlabeled.csv", index=False)
    np.save("array.npy", np.zeros((3, 5)))
    for line, cause in (
        ("predict model --data short.jsonl", "lacks columns that the model needs: 'price'"),
        ("predict model --data array.npy", "must be a table with the columns 'site'"),
        ("eval model --data unlabeled.csv", "has no column 'click'"),
        ("predict model --data new.csv --id kye", "has no column 'kye'"),
        ("audit model", "mptrain report"),
        ("embed model --data new.csv --out vectors.npy", "is an online model"),
    ):
        command.refuses(line, cause)


def test_python_takes_frames_and_rows(command):
    new = learn()
    command.run("predict model --data new.csv --out said.npy")
    with mptrain.load("model") as model:
        assert (model.classes, model.positive) == (("no", "yes"), "yes")
        assert list(model.columns) == FEATURES
        np.testing.assert_allclose(model.predict(new), np.load("said.npy"), atol=1e-6)
        copy = pickle.loads(pickle.dumps(model))
        assert np.array_equal(copy.predict(new.iloc[0].to_dict()), model.predict(new)[:1])
        assert model.evaluate(new)["auc"] == command.json("eval model --data new.csv")["auc"]
        for data in (np.zeros((2, 5)), ["1 |site news"], None):
            with pytest.raises(mptrain.InputError):
                model.predict(data)


def test_a_request_is_whole_and_not_too_long(command, monkeypatch):
    new = learn()[FEATURES]
    monkeypatch.setattr(served, "MAX_ANSWER_VALUES", 300)
    frames = new[:100], new[:101], new, new[:3].rename(columns={"site": "stie"})
    uploads = [
        Upload(own.to_json(orient="records", date_format="iso").encode(), "") for own in frames
    ]
    fits, *long, misspelt = answers_of(read_any_model("model"), uploads)
    assert len(json.loads(fits.content)) == 100 and "needs: 'site'" in str(misspelt)
    assert all("the limit for this model is 100" in str(own) for own in long)


@pytest.mark.slow
def test_the_service_answers_as_predict_does_and_reloads(command):

    new = learn()
    expected = command.rows("predict model --data new.csv --id key")
    records = json.loads(new.to_json(orient="records", date_format="iso"))
    with serving(Path("model").resolve(), "--id", "key") as server:
        assert as_written(server.predict(Path("new.csv").read_bytes())) == expected
        assert as_written(server.predict(records)) == expected
        assert server.predict(records[0] | {"price": None})
        assert [own["name"] for own in server.ask("GET", "/model")[1]["columns"]] == FEATURES
        ours("-i model -d new.csv -f model")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.health()["reloads"])
        later = command.rows("predict model --data new.csv --id key")
        assert as_written(server.predict(records)) == later != expected


@pytest.mark.slow
def test_a_report_has_the_columns_and_the_scores(command):
    learn(target="grade")
    command.run("report model --data new.csv --id key")
    page = Path("report.html").read_text()
    error = command.json("eval model --data new.csv")["error"]
    assert f"{error:.1%}" in page and "<td>k" in page and "one column is shuffled" in page


@pytest.mark.parametrize(
    "line",
    ["1 |f 9:0.5 14:0.25", "-1 'a|user u1 |ad a2", "1:2:0.4 | a c", "shared |user u1", "| a c"],
)
def test_lines_in_place_of_a_table_are_named(command, line):
    learn(count=200)
    Path("lines").write_text("".join(f"{line}{number}\n" for number in range(5)))
    for use in ("predict model --data lines", "online -t -i model -d lines"):
        command.refuses(use, "Vowpal Wabbit's format, but the model has learned from a table")
    command.refuses("online -d lines --target click", "leave out --target")
