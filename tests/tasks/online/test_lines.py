"""The commands on a model that was learned from Vowpal Wabbit's text."""

import gzip
import json
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import mptrain
from mptrain.api.models import read_any_model
from mptrain.data.tables.chunking import ChunkSize
from mptrain.inference.long import tally
from mptrain.online import line_scorer
from mptrain.service.messages import Upload
from mptrain.tasks.online import samples
from tests.online.support import examples, judged, ours, vw, write
from tests.processes import ROOT
from tests.service.support import answers_of, as_written

LOGISTIC = "--loss_function logistic"


def learn(flags=LOGISTIC, labels="sign"):
    ours(f"-d {write(examples(labels))} {flags} -f model")
    return write(examples(labels, count=300, seed=1), "new")


def numbers(rows, name):
    return np.array([float(row[name]) for row in rows])


def first_words(text):
    return np.array([float(line.split()[0]) for line in text.splitlines()])


def clicks(count, seed=0, rate=0.5):
    """The click follows from `site`, and from `user` and `ad` only together."""
    draw = random.Random(seed)
    lines = []
    for _ in range(count):
        site, user, ad, noise = (draw.randrange(size) for size in (4, 2, 2, 50))
        odds = rate / (1 - rate) * np.exp(site - 1.5 + (1 if user == ad else -1))
        click = 1 if draw.random() < odds / (1 + odds) else 0
        lines.append(f"{click} |site s{site} |user u{user} |ad a{ad} |url n{noise}\n")
    return "".join(lines)


@pytest.mark.parametrize(
    ("labels", "flags", "link", "column", "scale"),
    [
        ("sign", f"{LOGISTIC} -q ut", "--link logistic", "probability_1", (1, 0)),
        ("bit", f"{LOGISTIC} --binary", "--link logistic", "probability_1", (1, 0)),
        ("bit", "", "", "probability_1", (1, 0)),
        ("sign", "--l1 1e-5", "", "probability_1", (2, -1)),
        ("real", "--ngram 2", "", "prediction", (1, 0)),
        ("count", "--loss_function poisson", "--link poisson", "prediction", (1, 0)),
        ("class", "--oaa 5", "", "prediction", (1, 0)),
    ],
)
def test_predictions_are_the_learners_own(command, labels, flags, link, column, scale):
    new = learn(flags, labels)
    expected = ours(f"-t -i model -d {new} {link}")
    rows = command.rows(f"predict model --data {new} --id tag")
    found = scale[0] * numbers(rows, column) + scale[1]
    np.testing.assert_allclose(found, first_words(expected), atol=1e-5, rtol=1e-5)
    assert [row["tag"] for row in rows] == [own.partition(" ")[2] for own in expected.splitlines()]
    if labels == "bit":
        assert list(rows[0]) == ["tag", "prediction", "probability_0", "probability_1"]


def test_many_classes_have_the_probabilities_of_the_learner(command):
    new = learn(f"--oaa 5 {LOGISTIC}", "class")
    printed = ours(f"-t -i model -d {new} --probabilities").splitlines()
    expected = [[float(word[2:]) for word in line.split()[:5]] for line in printed]
    command.run(f"predict model --data {new} --out said.npy")
    np.testing.assert_allclose(np.load("said.npy"), expected, atol=1e-5)
    scores = command.json(f"eval model --data {new} --top-k 2 --confusion")
    assert scores["classes"] == [1, 2, 3, 4, 5] and scores["top_k_error"] < scores["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "flags", "link", "column"),
    [
        ("sign", LOGISTIC, "--link logistic", "probability_1"),
        ("bit", "", "", "prediction"),
        ("class", f"--oaa 5 {LOGISTIC}", "", "prediction"),
        ("real", "-q ut", "", "prediction"),
    ],
)
def test_a_model_of_vowpal_wabbit_predicts_as_there(command, labels, flags, link, column):
    vw(f"-d {write(examples(labels))} {flags} -f model --quiet")
    expected = first_words(vw(f"-t -i model -d data {link} --quiet"))
    found = numbers(command.rows("predict model --data data"), column)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert command.json("eval model --data data")["beats_trivial"]
    command.refuses("plot model", "keeps no curve")
    if labels == "sign":
        command.refuses("eval model --data data --recall 0.9", "train with `mptrain online -d`")
    command.run("report model")
    assert "That is not known" in Path("report.html").read_text()


@pytest.mark.parametrize("folder", ["online-model-1", "online-model-2", "online-vw-9"])
def test_stored_models_open(command, folder):
    paths = [*(ROOT / "tests/stored" / folder).iterdir()]
    models = [path for path in paths if mptrain.api.models.is_online_model(path)]
    assert models
    for path in models:
        assert command.json(f"info {path}")["parameters"] > 0


@pytest.mark.parametrize("is_long", [False, True])
def test_scores_are_those_of_scikit_learn(command, monkeypatch, is_long):
    new = learn()
    if is_long:
        monkeypatch.setattr(tally, "IN_MEMORY", ChunkSize(50, 2**20))
        monkeypatch.setattr(line_scorer, "BATCH_BYTES", 1)
    text = Path(write(examples(count=1500, seed=1), new)).read_text()
    hits, chances, weights = judged(text, ours(f"-t -i model -d {new} --link logistic"))
    scores = command.json(f"eval model --data {new} --threshold 0.3")
    assert scores["samples"] == len(hits) and "have no label" in command.log
    expected = {
        "auc": metrics.roc_auc_score(hits, chances, sample_weight=weights),
        "average_precision": metrics.average_precision_score(hits, chances, sample_weight=weights),
        "loss": metrics.log_loss(hits, chances, sample_weight=weights),
        "error": metrics.zero_one_loss(hits, chances >= 0.3, sample_weight=weights),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert scores["auc_low"] < scores["auc"] < scores["auc_high"] and scores["beats_trivial"]


def test_a_regression_is_scored_as_one(command):
    new = learn("", "real")
    text = "".join(line for line in Path(new).read_text().splitlines(True) if line[0] not in " \n")
    labels = first_words(text)
    _, said, weights = judged(text, ours(f"-t -i model -d {write(text)}"))
    scores = command.json("eval model --data data")
    assert scores["r2"] == pytest.approx(
        metrics.r2_score(labels, said, sample_weight=weights), 1e-4
    )
    command.refuses("predict model --data data --threshold 0.5", "needs a classifier")


def test_copies_of_lines_do_not_narrow_an_interval(command):
    new = learn()
    once = command.json(f"eval model --data {new}")
    write(4 * Path(new).read_text(), "copied")
    copied = command.json("eval model --data copied")
    widths = [own["auc_high"] - own["auc_low"] for own in (once, copied)]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_rare_clicks_get_a_threshold_and_a_recall_is_met(command):
    ours(f"-d {write(clicks(20_000, rate=0.02))} {LOGISTIC} -q ua -f model")
    write(clicks(20_000, 1, rate=0.02), "new")
    usual = command.json("eval model --data new")
    assert usual["threshold"] == command.json("info model")["threshold"] < 0.3
    assert usual["beats_trivial"] and usual["per_class"]["1"]["recall"] > 0.2
    found = command.json("eval model --data new --recall 0.8")["per_class"]["1"]["recall"]
    assert 0.72 < found < 0.9
    command.refuses("predict model --data new --precision 0.99", "cannot be met")


def test_pipes_and_gzip_give_the_same_rows(command):
    new = learn()
    text = Path(new).read_bytes()
    expected = command.run(f"predict model --data {new}")
    write(gzip.compress(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")), "packed")
    assert command.run("predict model --data packed") == expected
    reading, writing = os.pipe()
    os.write(writing, text)
    os.close(writing)
    assert command.run(f"predict model --data /dev/fd/{reading}") == expected
    os.close(reading)


def test_unreadable_lines_stop_a_command_or_are_rejected(command):
    learn()
    write(
        "1 a|user u1\n\n1 b|item size:1,5\n7 c|user u2\n-1 d|item size:inf\n-1 e|user u3\n", "bad"
    )
    command.refuses("predict model --data bad --out said.csv", "bad, line 3: 'size:1,5'")
    assert not Path("said.csv").exists()
    rows = command.rows("predict model --data bad --id tag --rejects lost.jsonl")
    assert [row["tag"] for row in rows if not row["prediction"]] == ["b", "d"] and len(rows) == 5
    scores = command.json("eval model --data bad --rejects lost.jsonl")
    lost = [json.loads(line) for line in Path("lost.jsonl").read_text().splitlines()]
    assert (scores["samples"], scores["rejected"]) == (2, 3)
    assert [(own["line"], own["row"]) for own in lost] == [(3, 2), (4, 3), (5, 4)]
    assert lost[1]["text"] == "7 c|user u2" and "none of the model's classes" in lost[1]["reason"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict model --data table.csv", "as in a table, but the model was learned from lines"),
        ("eval model --data table.parquet", "is a table, but the model was learned from lines"),
        ("predict model --data .", "is not one file"),
        ("predict model --data empty", "empty has no lines"),
        ("eval model --data unlabeled", "no lines with a label"),
        ("predict model --data new --id user", "--id tag copies its tag"),
        ("predict model --data new --out new --overwrite", "--data"),
        ("predict model --data new --out model --overwrite", "MODEL"),
        ("predict model --data new --out table.csv", "--overwrite"),
        ("predict model --data new --interval 0.9", "--interval does not apply"),
        ("predict model --data new --layer score", "has no layers"),
        ("explain model --data unlabeled --reasons", "--background"),
        ("plot model --kind confusion", "needs --data"),
        ("plot model --kind dependence --data new", "needs a table's columns"),
        ("plot model --kind filters", "does not apply"),
        ("export model --out model.onnx", "--vw_model"),
        ("drift model --data table.csv", "mptrain eval"),
        ("train --data table.csv --target b --init-from model --out run", "mptrain online -i"),
    ],
)
def test_what_cannot_be_done_gets_one_line(command, line, cause):
    learn()
    write("a,b\n" + "1,2\n3,4\n" * 20, "table.csv")
    write(b"PAR1\x15", "table.parquet")
    write("", "empty")
    write("|user u1\n", "unlabeled")
    command.capsys.readouterr()
    command.refuses(line, cause)


def test_explanations_name_the_namespaces_that_matter(command):
    ours(f"-d {write(clicks(3000))} {LOGISTIC} -q ua -f model")
    lines = clicks(1100, 1).replace("1 |site s3", "1 1 0.5 |site s3") + "1 last|late x | y\n"
    write(lines, "new")
    importance = {
        row["column"]: float(row["importance"]) for row in command.rows("explain model --data new")
    }
    assert min(importance[name] for name in ("site", "user", "ad")) > 0.1 > 5 * importance["url"]
    rows = command.rows("explain model --data new --reasons 5 --id tag")
    said = command.rows("predict model --data new")
    chances = numbers(rows, "probability")
    np.testing.assert_allclose(chances, numbers(said, "probability_1"), atol=1e-5)
    effects = sum(numbers(rows, f"effect_{rank}") for rank in range(1, 6))
    np.testing.assert_allclose(numbers(rows, "typical") + effects, chances, atol=0.01)
    values = {row[f"reason_{n}"]: row[f"value_{n}"] for row in rows[:1] for n in range(1, 6)}
    assert f"|site {values['site']} |user {values['user']} " in lines.splitlines()[0]
    assert rows[-1]["tag"] == "last"


def test_a_reservoir_does_not_depend_on_the_chunks():
    def drawn(step):
        sample = samples.Reservoir(50, seed=3)
        for start in range(0, 2000, step):
            sample.add(rows=sample.offer(np.arange(start, start + step)))
        return sample.kept()["rows"].tolist()

    keys = np.random.default_rng(3).random(2000)
    assert drawn(10) == drawn(2000) == sorted(np.argsort(keys)[:50])


def test_python_takes_lines_and_files(command):
    new = learn()
    lines = [line for line in Path(new).read_text().splitlines() if line]
    command.run(f"predict model --data {new} --out said.npy")
    with mptrain.load("model") as model:
        assert (model.classes, model.positive) == ((-1, 1), 1)
        assert np.array_equal(model.predict(lines), np.load("said.npy"))
        assert np.array_equal(model.predict(lines[0]), np.load("said.npy")[:1])
        copy = pickle.loads(pickle.dumps(model))
        assert np.array_equal(copy.predict_classes(new), model.predict_classes(lines))
        assert model.evaluate(lines) == command.json(f"eval model --data {new}")
        for data, cause in (({"user": ["u1"]}, "is a table"), (["|a x", ""], "line 2")):
            with pytest.raises(mptrain.InputError, match=cause):
                model.predict(data)


def test_the_service_answers_as_predict_does(command):
    new = learn()
    text = Path(new).read_text()
    bodies = [text, json.dumps([*filter(None, text.splitlines())]), '[{"a": 1}]', "1 |a x:1,5"]
    uploads = [Upload(body.encode(), "text/plain") for body in bodies]
    *answers, rows, bad = answers_of(read_any_model("model"), uploads, id_column=("tag",))
    expected = command.rows(f"predict model --data {new} --id tag")
    assert all(as_written(json.loads(answer.content)) == expected for answer in answers)
    assert "a JSON list of lines" in str(rows) and str(bad).startswith("the request, line 1: ")


def test_plots_need_no_data_where_the_model_keeps_enough(command, monkeypatch):
    new = learn(f"{LOGISTIC} --passes 3")
    assert command.json("plot model")["kind"] == "curves"
    command.run("plot model --kind roc --out roc.svg")
    assert f"AUC {command.json('info model')['auc']:.3f}" in Path("roc.svg").read_text()
    monkeypatch.setattr(samples, "MAX_PLOTTED_ROWS", 100)
    command.run(f"plot model --kind mistakes --data {new} --out mistakes.svg")
    assert "of 100 are wrong" in Path("mistakes.svg").read_text() and "drawing 100" in command.log


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "flags"), [("bit", LOGISTIC), ("real", "")])
def test_a_report_is_of_the_data_or_of_the_run(command, labels, flags):
    new = learn(flags, labels)
    command.run("report model")
    page = Path("report.html").read_text()
    assert "Each of the 900 lines was predicted before" in page and "How training went" in page
    scores = command.json(f"eval model --data {new}")
    command.run(f"report model --data {new}")
    page = Path("report.html").read_text()
    assert f"{scores['loss']:.3g}" in page and "The worst mistakes" in page
    assert "one namespace is shuffled" in page
