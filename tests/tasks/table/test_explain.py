"""Scores and explanations, against scikit-learn and against data whose truth is known."""

import itertools
import math

import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure
from sklearn import calibration, dummy, metrics

import mptrain


def drawn(count, seed):
    """The deviations of the terms are 4, 2, 1 and 0.5, whatever the columns' own scales."""
    random = np.random.default_rng(seed)
    day = random.integers(0, 300, count)
    frame = pandas.DataFrame(
        {
            "noise": random.normal(0, 1000, count).round(),
            "when, exactly": np.datetime64("2024-01-01") + day,
            "=kind": random.choice(["a", "b"], count),
            "bowl": random.uniform(-1, 1, count).round(3),
            "tiny": random.normal(0, 0.001, count).round(6),
        }
    )
    signal = 4000 * frame["tiny"] + 6.7 * frame["bowl"] ** 2 + np.where(frame["=kind"] == "b", 2, 0)
    frame["value"] = (signal + day / 173 + random.normal(0, 0.2, count)).round(3)
    frame["high"] = np.where(frame["value"] + random.normal(0, 1, count) > 6, "yes", "no")
    return frame


TRUE_ORDER = ["tiny", "bowl", "'=kind", "when, exactly", "noise"]
NEW = drawn(300, 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explained")
    drawn(1500, 0).to_csv(folder / "train.csv", index=False)
    NEW.to_csv(folder / "new.csv", index=False)
    NEW[:3].drop(columns=["value", "high"]).to_csv(folder / "few.csv", index=False)
    common = {"data": folder / "train.csv", "epochs": 25, "workers": 1}
    mptrain.train(target="value", drop="high", out=folder / "value", **common)
    mptrain.train(target="high", drop="value", out=folder / "high", **common)
    return folder


@pytest.fixture
def command(command, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return command


@pytest.mark.slow
def test_regression_scores(command):
    found = command.json("eval value --data new.csv")
    truth = NEW["value"]
    trivial = dummy.DummyRegressor().fit(NEW, truth).predict(NEW)
    for prefix, predicted in (("", mptrain.load("value").predict(NEW)), ("trivial_", trivial)):
        expected = {
            "error": metrics.root_mean_squared_error(truth, predicted),
            "mae": metrics.mean_absolute_error(truth, predicted),
            "r2": metrics.r2_score(truth, predicted),
        }
        assert {key: found[prefix + key] for key in expected} == pytest.approx(expected, 1e-4, 1e-9)
    ratio = (found["trivial_error"] / found["error"]) ** 2
    assert found["trivial_loss"] / found["loss"] == pytest.approx(ratio, 1e-3)
    lines = command.run("eval value --data new.csv").splitlines()
    assert [line.split()[0] for line in lines if "trivial" in line] == [
        "error",
        "loss",
        "mae",
        "r2",
    ]


def test_class_scores(command):
    found = command.json("eval high --data new.csv --top-k 2")
    hits = NEW["high"] == "yes"
    prior = dummy.DummyClassifier().fit(NEW, hits)
    said = prior.predict_proba(NEW)[:, 1]
    expected = {
        "error": 1 - prior.score(NEW, hits),
        "loss": metrics.log_loss(hits, said),
        "auc": metrics.roc_auc_score(hits, said),
        "average_precision": metrics.average_precision_score(hits, said),
        "top_k_error": 0,
    }
    assert {key: found[f"trivial_{key}"] for key in expected} == pytest.approx(expected, 1e-5)
    chances = mptrain.load("high").predict(NEW).astype(float)
    shares, means = calibration.calibration_curve(
        chances.argmax(1) == hits, chances.max(1), n_bins=10
    )
    sizes = np.histogram(chances.max(1), 10, (0, 1))[0]
    gap = np.average(abs(shares - means), weights=sizes[sizes > 0])
    assert found["calibration_error"] == pytest.approx(gap, abs=1e-5)


def test_importance_has_the_true_order(command):
    rows = command.rows("explain value --data new.csv")
    assert [row["column"] for row in rows] == TRUE_ORDER
    # Shuffling a term of deviation d adds 2d² to the mean square.
    error = command.json("eval value --data new.csv")["error"]
    for row, deviation in zip(rows, (4, 2, 1, 0.5, 0), strict=True):
        expected = math.hypot(error, math.sqrt(2) * deviation) - error
        assert float(row["importance"]) == pytest.approx(expected, rel=0.2, abs=0.05)
        assert 0 < float(row["spread"]) < 0.3
    assert command.rows("explain value --data new.csv --workers 2") == rows
    assert command.json("explain high --data new.csv --rows 200")["column"][:2] == TRUE_ORDER[:2]


def test_reasons_are_shapley_values(command):
    NEW[5:6].to_csv("one.csv", index=False)
    inputs = list(NEW)[:5]
    model = mptrain.load("high")
    found = command.json("explain high --data few.csv --reasons 9 --background one.csv")
    assert found["probability"] == pytest.approx(model.predict(NEW[:3])[:, 1], abs=1e-6)
    assert found["typical"] == pytest.approx([model.predict(NEW[5:6])[0, 1]] * 3, abs=1e-5)

    pandas.concat([NEW[5:6]] * 32).to_csv("one.csv", index=False)
    found = command.json("explain high --data few.csv --reasons 9 --background one.csv")
    sets = list(itertools.product((False, True), repeat=5))
    mixed = {name: NEW[name][[0 if own[n] else 5 for own in sets]] for n, name in enumerate(inputs)}
    worth = dict(zip(sets, model.predict(mixed)[:, 1], strict=True))
    exact = dict.fromkeys(inputs, 0.0)
    for own, (n, name) in itertools.product(sets, enumerate(inputs)):
        if own[n]:
            without = (*own[:n], False, *own[n + 1 :])
            exact[name] += (worth[own] - worth[without]) / (5 * math.comb(4, sum(own) - 1))
    effects = {found[f"reason_{n}"][0]: found[f"effect_{n}"][0] for n in range(1, 6)}
    assert effects == pytest.approx(exact, abs=0.05)
    assert list(effects.values()) == sorted(effects.values(), key=abs, reverse=True)


def test_a_few_rows_are_compared_with_the_training_data(command):
    rows = command.rows("explain value --data few.csv --reasons 5 --id noise")
    assert "train.csv" in command.log
    for row, (_, true) in zip(rows, NEW[:3].iterrows(), strict=True):
        ranks = {row[f"reason_{n}"]: n for n in range(1, 6)}
        assert float(row["noise"]) == true["noise"]
        assert row[f"value_{ranks['when, exactly']}"] == str(true["when, exactly"].date())
        assert row[f"value_{ranks[TRUE_ORDER[2]]}"] == true["=kind"]
        assert float(row[f"effect_{ranks['tiny']}"]) == pytest.approx(4000 * true["tiny"], abs=1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("explain value --data few.csv", "no column 'value'"),
        ("explain value --data new.csv --id noise", "--id needs --reasons"),
        ("explain value --data new.csv --repeats 1", "--repeats must be from 2"),
        ("explain value --data new.csv --out new.csv", "the file of --data"),
        ("explain value --data new.csv --out train.csv", "the file of the run's --data"),
        ("explain high --data new.csv --reasons --of maybe", "--of must be a class (no, yes)"),
        ("plot value --kind roc", "needs a classifier"),
        ("plot high --kind residuals", "needs a regression"),
        ("plot high --kind dependence --column size", "no column 'size': it has 'noise'"),
        ("plot high --kind roc --column bowl", "--column needs --kind dependence"),
    ],
)
def test_refusals(command, line, cause):
    command.refuses(line, cause)


@pytest.mark.slow
def test_plots(command, monkeypatch):
    saved = []
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (saved.append(a[0]), save(*a, **k)))

    def plot(line):
        command.run(f"plot {line} --data new.csv")
        return saved[-1].axes

    [bars] = plot("value --kind importance")
    printed = command.json("explain value --data new.csv")
    assert [label.get_text() for label in bars.get_yticklabels()] == printed["column"]
    assert [bar.get_width() for bar in bars.patches] == pytest.approx(printed["importance"])

    tiny, bowl, kind, _, _ = (axes.lines[0].get_data() for axes in plot("value --kind dependence"))
    assert np.polyfit(*tiny, 1)[0] == pytest.approx(4000, 0.1)
    assert np.polyfit(*bowl, 2)[0] == pytest.approx(6.7, 0.15)
    assert np.diff(kind[1]) == pytest.approx(2, 0.1)

    predicted = mptrain.load("value").predict(NEW)[:, 0]
    dots = plot("value --kind residuals")[1].collections[0].get_offsets()
    assert np.allclose(dots, np.c_[predicted, NEW["value"] - predicted], atol=1e-4)

    hits = NEW["high"] == "yes"
    chances = mptrain.load("high").predict(NEW)[:, 1]
    false, true, _ = metrics.roc_curve(hits, chances, drop_intermediate=False)
    assert np.allclose(plot("high --kind roc")[0].lines[0].get_data(), (false, true))
    shares, means = calibration.calibration_curve(hits, chances, n_bins=10)
    assert np.allclose(plot("high --kind calibration")[0].lines[1].get_data(), (means, shares))
