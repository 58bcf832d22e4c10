"""The losses of a regression, several targets, and intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import mptrain
from tests.data.tables.drawn import QUICK, line, rmse, saved

LINE = "train --data line.csv --target y"


def skewed(rows, seed):
    random = np.random.default_rng(seed)
    a = random.uniform(0, 4, rows)
    return pd.DataFrame({"a": a, "y": 100 * (a + random.exponential(1, rows))})


@pytest.mark.parametrize(("loss", "level"), [("absolute", 0.5), ("quantile:0.9", 0.9)])
def test_a_quantile_has_its_share_of_rows_below_it(command, loss, level):
    train = saved("line.csv", skewed(2000, 0))
    command.run(f"{LINE} --loss {loss} {QUICK} --out run")
    fresh = saved("fresh.csv", skewed(2000, 1))
    made = mptrain.load("run").predict(fresh)[:, 0]
    assert (fresh.y < made).mean() == pytest.approx(level, abs=0.04)
    scores = command.json("eval run --data fresh.csv")
    pinball = mean_pinball_loss(fresh.y, made, alpha=level) / train.y.std(ddof=0)
    assert scores["loss"] == pytest.approx(pinball * (2 if loss == "absolute" else 1), 1e-3)
    assert scores["error"] == pytest.approx(rmse(made, fresh.y), 1e-4)


@pytest.mark.parametrize("model", [QUICK, "--net dense:1 --lr 0.03 --epochs 10"])
def test_poisson_predicts_rates(command, model):
    frame = line(2000)
    rates = np.exp(0.6 * frame.a)
    frame["y"] = np.random.default_rng(0).poisson(rates)
    saved("line.csv", frame)
    command.run(f"{LINE} --loss poisson {model} --out run")
    made = mptrain.load("run").predict(frame)[:, 0]
    assert made.min() > 0 and rmse(made, rates) < 0.3
    deviance = mean_poisson_deviance(frame.y, made) / 2 / frame.y.mean()
    assert command.json("eval run --data line.csv")["loss"] == pytest.approx(deviance, 0.03)
    assert mptrain.load("run").predict_interval(frame)[0].min() == 0


@pytest.mark.parametrize(
    "model", ["--effort fast --epochs 15", "--net dense:2 --lr 0.05 --epochs 15"]
)
def test_targets_in_different_units_are_learnt_alike(command, model):
    frame = line(1000)
    frame["y"] *= 1e4
    frame["small, too"] = 5 + (frame.a - frame.b) / 100
    frame.loc[0, "y"] = None
    saved("line.csv", frame)
    command.run(f"train --data line.csv --target 'y,small, too' {model} --out run")
    made = pd.DataFrame(command.rows("predict run --data line.csv --interval 0.8")).astype(float)
    assert len(made.columns) == 6
    for name in ("y", "small, too"):
        assert rmse(made[f"prediction_{name}"][1:], frame[name][1:]) < 0.15 * frame[name].std()
        assert frame[name].between(made[f"lower_{name}"], made[f"upper_{name}"]).mean() > 0.7
    assert command.json("eval run --data line.csv")["samples"] == 999


def uneven(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(-1, 1, (rows, 3)), columns=list("abc"))
    return frame.assign(y=3 * frame.a + random.normal(0, np.exp(1.5 * frame.b)))


@pytest.mark.parametrize("model", [QUICK, "--net dense:1 --lr 0.03 --epochs 5 --val-split 0.5"])
def test_intervals_cover_their_share_and_follow_the_noise(command, model):
    saved("line.csv", uneven(3000, 0))
    command.run(f"{LINE} {model} --out run")
    fresh = saved("fresh.csv", uneven(3000, 1))
    made = pd.DataFrame(command.rows("predict run --data fresh.csv --interval 0.9")).astype(float)
    assert list(made) == ["prediction", "lower", "upper"]
    covered = fresh.y.between(made.lower, made.upper)
    assert 0.87 < covered.mean() < 0.94
    noisy = fresh.b > 0.5
    quiet = fresh.b < -0.5
    assert covered[noisy].mean() > 0.82 and covered[quiet].mean() > 0.82
    widths = made.upper - made.lower
    assert widths[noisy].mean() > 3 * widths[quiet].mean()


def test_bad_requests_are_named(command):
    saved("line.csv", line(30).assign(kind=["p", "q"] * 15))
    command.run(f"{LINE} {QUICK} --out run")
    command.refuses("predict run --data line.csv --interval 0.99", "needs 99 held-out rows")
    command.refuses("predict run --data line.csv --interval 90", "between 0 and 1")
    command.run(f"{LINE} {QUICK} --val-split 0 --out all")
    command.refuses("predict all --data line.csv --interval 0.5", "needs held-out rows")
    command.run(f"train --data line.csv --target kind {QUICK} --out kind")
    command.refuses("predict kind --data line.csv --interval 0.5", "is for a regression")
    command.refuses(f"{LINE} --loss poisson --out x", "needs counts, but the target 'y' has -")
    command.refuses(f"{LINE} --loss quantile:90 --out x", "between 0 and 1")
    command.refuses(f"{LINE},kind --out x", "'kind' is taken as classes")
    command.refuses("train --data line.csv --target kind --loss absolute --out x", "holds text")
