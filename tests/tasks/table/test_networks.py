"""The default networks of a table on their own: noise, tails, skew, and stopping in time."""

import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import mptrain
from mptrain.net.model import read_model
from tests.data.tables.drawn import line, rmse, saved
from tests.training.runs import assert_same_run, run


def train(frame, out="run", hooks=None, **settings):
    saved("rows.csv", frame)
    usual = {"data": "rows.csv", "target": "y", "effort": "fast", "blend": "none", "out": out}
    return run(hooks, **usual | settings)


def error(frame, folder="run"):
    return rmse(mptrain.load(folder).predict(frame, allow_drift=True), frame.y)


def net_of(folder):
    return tomllib.loads(Path(folder, "config.toml").read_text())["net"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def among_noise(rows, seed):
    """A product of two numbers, beside 30 numbers and 10 categories that mean nothing."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 32)).round(3)
    frame = pd.DataFrame(x).add_prefix("x")
    for place in range(10):
        frame[f"c{place}"] = [f"kind {n}" for n in random.integers(4 + 2 * place, size=rows)]
    return frame.assign(y=(x[:, 0] * x[:, 1] + random.normal(0, 0.1, rows)).round(3))


def test_columns_of_noise_are_shut_out_and_do_no_harm():
    train(among_noise(600, 0))
    # Without the screen it is over 0.6.
    assert error(among_noise(500, 1)) < 0.35
    tensors = read_model("run").tensors
    assert (tensors["gated_numbers.weight"][:, :2] != 0).all()
    for kind in ("numbers", "ranks", "categories", "linear"):
        assert (tensors[f"gated_{kind}.weight"] == 0).mean() > 0.7


def test_a_members_screen_never_sees_the_targets_that_validate_it():
    frame = among_noise(400, 0)
    frame["y"] += frame.x2
    train(frame, "before", epochs=0)
    frame.loc[17, "y"] = 1.5
    train(frame, "after", epochs=0)
    before, after = (read_model(out).tensors["gated_numbers.weight"] for out in ("before", "after"))
    assert np.count_nonzero((before == after).all(1)) == 1


def test_a_warm_start_opens_the_gate_of_a_column_that_has_come_to_matter():
    train(among_noise(400, 0), "first", epochs=3)
    place = np.flatnonzero((read_model("first").tensors["gated_linear.weight"] == 0).all(0))[0]
    frames = [among_noise(800, seed) for seed in (1, 2)]
    later, fresh = (frame.assign(y=frame.y + frame[f"x{place}"]) for frame in frames)
    train(later, init_from="first", epochs=20)
    assert error(fresh) < 0.5


def test_a_long_tail_is_followed_and_a_wild_cell_is_not():
    random = np.random.default_rng(0)
    delays = random.lognormal(2, 1.2, 2000).round(2)
    frame = pd.DataFrame({"delay": delays, "y": (delays + random.normal(0, 3, 2000)).round(2)})
    train(frame)
    cells = [delays.max(), 1.5 * delays.max(), 1e12]
    made = mptrain.load("run").predict({"delay": cells}, allow_drift=True)[:, 0]
    np.testing.assert_allclose(made[:2], cells[:2], 0.2)
    assert made[2] < 2.5 * delays.max()


def prices(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 4)).round(3)
    means = 100 * np.exp(0.5 * x.sum(1))
    frame = pd.DataFrame(x).add_prefix("x")
    return frame.assign(y=(means * random.gamma(4, 1 / 4, rows)).round(2)), means


def test_a_product_is_learnt_in_logarithms_and_its_mean_is_predicted(command):
    frame, _ = prices(1500, 0)
    result = train(frame)
    assert " exp ensemble" in net_of("run")
    assert result["val_loss"] == pytest.approx(
        (result["val_error"] / frame.y.std(ddof=0)) ** 2, 1e-3
    )
    fresh, means = prices(300, 1)
    made = mptrain.load("run").predict(fresh)
    # The exponential of a mean logarithm would be 12% too low.
    assert (made[:, 0] / means).mean() == pytest.approx(1, abs=0.06)
    command.run("export run --out run.onnx")
    session = onnxruntime.InferenceSession("run.onnx")
    [exported] = session.run(None, {"x": fresh.drop(columns="y").to_numpy(np.float32)})
    np.testing.assert_allclose(exported, made, 1e-3)
    train(fresh, "again", init_from="run", epochs=0)
    np.testing.assert_allclose(mptrain.load("again").predict(fresh), made, 1e-5)


@pytest.mark.parametrize("case", ["a sum", "a zero", "a median"])
def test_other_skewed_targets_are_learnt_as_they_are(case):
    frame, means = prices(400, 0)
    if case == "a sum":
        frame = frame.assign(x0=means.round(2), y=(means + 50 + 10 * frame.x1).round(2))
    if case == "a zero":
        frame.loc[3, "y"] = 0
    train(frame, epochs=0, **{"loss": "absolute"} if case == "a median" else {})
    assert " exp " not in net_of("run")


def test_a_noisy_table_stops_soon_after_its_best_block_and_resumes_exactly(tmp_path):
    frame = line(300, noise=6)
    result = train(frame, "whole")
    assert (result["stopped"], result["blocks"]) == ("patience", result["best_block"] + 2)
    assert result["samples"] < 300 * 30
    seen = []
    past_best = {"on_block": seen.append, "interrupted": lambda: len(seen) == result["blocks"]}
    assert train(frame, "parts", past_best)["stopped"] == "signal"
    run(out="parts", resume=True)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert train(frame, "budget", max_time="1h")["stopped"] == "patience"
    assert train(frame, "told", epochs=30)["stopped"] == "length"


def test_a_warm_start_takes_the_hidden_layers_of_an_ensemble_without_gates():
    net = (
        "piecewise:4:8:members=4:inputs=ranks dropout:0.1:name=embedded_ranks "
        "member_dense:64:4:inputs=numbers,embedded_ranks gelu member_dense:64 gelu "
        "member_dense:64 gelu member_dense:1 ensemble"
    )
    frame = line(100)
    train(frame, "old", net=net, features="rich", epochs=2)
    train(frame, "new", init_from="old", epochs=0)
    assert "gated_linear" in net_of("new")
    old, new = (mptrain.load(out).predict(frame) for out in ("old", "new"))
    np.testing.assert_allclose(new, old, atol=1e-5)


def test_the_best_efforts_members_start_with_different_settings():
    spreads = []
    for effort in ("default", "best"):
        train(line(200), effort, effort=effort, epochs=0)
        factors = read_model(effort).tensors["gated_ranks.weight"] ** 2
        spreads.append(np.ptp(np.log(factors), axis=0).min())
    assert spreads[0] < 0.3 and spreads[1] > 0.7
