"""The commands and Python on one trained model of sales."""

import base64
import contextlib
import json
import re

import numpy as np
import pandas as pd
import pytest

import mptrain
from mptrain.net.model import read_model
from mptrain.service.messages import Upload
from mptrain.tasks.forecast.showing.scores import for_people
from tests.service.support import answers_of

KEYS = ["store", "item", "month"]
TRAIN = "train --data past.csv --target sales --out other"


def sales():
    random = np.random.default_rng(0)
    months = pd.period_range("2020-01", periods=42, freq="M").strftime("%b %Y")
    rows = [(s, i, m) for s in range(1, 8) for i in ("tea", "=1+1") for m in months]
    table = pd.DataFrame(rows, columns=KEYS).assign(step=[*range(42)] * 14)
    table["promo"] = (random.random(len(table)) < 0.2).astype(int)
    usual = 4.0 ** (table.store - 2) * (2 + np.sin(table.step * np.pi / 6))
    table["sales"] = random.poisson(usual * (1 + table.promo))
    return table.assign(revenue=3 * table.sales)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    table = sales()
    is_past = table.pop("step") < 36
    with contextlib.chdir(folder):
        table.to_csv("all.csv", index=False)
        table[is_past].to_csv("past.csv", index=False)
        table[~is_past].to_csv("later.csv", index=False)
        table[~is_past][[*KEYS, "promo"]].to_csv("plan.csv", index=False)
        mptrain.train(
            data="past.csv", task="forecast", target="sales", horizon=6, out="run", workers=1
        )
    return folder


@pytest.fixture(autouse=True)
def inside(folder, command, monkeypatch):
    monkeypatch.chdir(folder)


def table_of(data=None, **options):
    return pd.DataFrame(mptrain.load("run").predict_table(data, **options))


def test_predict_needs_no_data_and_writes_every_form(command, tmp_path):
    expected = table_of(interval=0.9)
    assert list(expected) == [*KEYS, "prediction", "lower", "upper"] and len(expected) == 84
    assert expected.month[:2].tolist() == ["Jan 2023", "Feb 2023"]
    assert expected.eval("0 <= lower <= prediction <= upper").all() and expected.lower.min() == 0
    readers = {
        "csv": lambda path: pd.read_csv(path).replace("'=1+1", "=1+1"),
        "jsonl": lambda path: pd.read_json(path, lines=True),
        "parquet": pd.read_parquet,
    }
    for suffix, read in [*readers.items()] * 2:
        command.run(f"predict run/best.safetensors --interval 0.9 --out {tmp_path}/a.{suffix}")
        pd.testing.assert_frame_equal(read(tmp_path / f"a.{suffix}"), expected, check_dtype=False)
    assert "'=1+1" in (tmp_path / "a.csv").read_text()
    model = mptrain.load("run")
    np.testing.assert_array_equal(model.predict()[:, 0], expected.prediction)
    np.testing.assert_array_equal(model.predict_interval()[1][:, 0], expected.upper)


def test_newer_rows_give_what_the_whole_history_gives():
    pd.testing.assert_frame_equal(table_of("past.csv"), table_of())
    pd.testing.assert_frame_equal(table_of("later.csv"), table_of("all.csv"))
    assert table_of("later.csv").month[0] == "Jul 2023"


def test_a_new_series_is_forecast_as_its_twin_is():
    twin = pd.read_csv("past.csv").query("store == 7 and item == 'tea'")
    found = table_of(twin.assign(store=99).to_dict("records"))
    assert found.store.tolist() == [99] * 6
    np.testing.assert_allclose(found.prediction, table_of(twin).prediction, rtol=0.05)


def test_a_given_plan_moves_the_forecast():
    plan = pd.read_csv("plan.csv").query("store > 4")
    plain, promoted = (table_of(plan.assign(promo=promo)).prediction for promo in (0, 1))
    np.testing.assert_allclose(promoted / plain, 2, rtol=0.15)


def test_eval_scores_the_forecasts_that_predict_writes(command):
    scores = command.json("eval run --data later.csv")
    assert scores == command.json("eval run --data all.csv")
    past = pd.read_csv("past.csv").groupby(KEYS[:2]).sales
    scales = past.apply(lambda own: own.diff(12).abs().mean())

    def errors(plan):
        both = table_of(plan).merge(pd.read_csv("later.csv"))
        return (both.prediction - both.sales).abs().groupby([both.store, both.item]).mean()

    assert scores["mase"] == pytest.approx((errors(None) / scales).mean(), rel=1e-5)
    assert scores["planned_mase"] == pytest.approx((errors("plan.csv") / scales).mean(), rel=1e-5)
    assert scores["planned_mase"] < scores["mase"] and scores["samples"] == 84
    printed = command.run("eval run --data later.csv")
    assert re.search(r"wape .*% +95% interval .* seasonal naive", printed)


def test_the_service_forecasts_the_series_of_a_request_or_else_all():
    row = {"store": 2, "item": "tea", "month": "Jan 2023", "sales": 3}
    uploads = [Upload(body, "application/json") for body in (json.dumps([row]).encode(), b"")]
    one, everything = (json.loads(own.content) for own in answers_of(read_model("run"), uploads))
    assert (len(one), one[0]["month"], len(everything)) == (6, "Feb 2023", 84)


@pytest.mark.slow
def test_plots_and_the_report_draw_chosen_series(command, tmp_path):
    out = tmp_path / "a.svg"
    assert command.json(f"plot run --out {out}")["kind"] == "forecast"
    assert "12 of 14 series" in out.read_text() and "no. 14 by size" in out.read_text()
    command.run(f"plot run --kind outcome --data later.csv --series 3,tea --out {out}")
    assert "store 3, item tea" in out.read_text() and "what came true" in out.read_text()
    command.run(f"report run --out {tmp_path}/a.html")
    page = (tmp_path / "a.html").read_text()
    assert "Seasonal naive" in page and "--series store,item" in page and "revenue" in page
    assert b"90% interval" in base64.b64decode(re.search('base64,([^"]+)', page)[1])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("eval run --data past.csv", "the model has seen all before Jan 2023"),
        ("predict run --interval 90", "--interval takes a share"),
        ("predict run --id store", "--id does not apply"),
        ("predict run --layer input", "--layer does not apply"),
        ("predict run --rejects r.csv", "--rejects does not apply"),
        ("predict run/last.safetensors", "a checkpoint keeps no history"),
        ("predict run --out past.csv", "past.csv"),
        ("explain run --data past.csv", "explain does not apply"),
        ("drift run --data past.csv", "drift does not apply"),
        ("plot run --kind outcome", "--data must give what came true"),
        ("plot run --data plan.csv --series 3", "no series '3'"),
        (f"{TRAIN} --horizon 3", "--horizon needs --task forecast"),
        (f"{TRAIN} --task forecast --weight revenue", "--weight does not apply"),
        (f"{TRAIN} --task forecast --series store", "store=1 has two rows for Jan 2020"),
    ],
)
def test_what_does_not_apply_gets_one_line(command, line, cause):
    command.refuses(line, cause)


@pytest.mark.slow
def test_a_sweep_gives_a_runs_bits_and_does_not_compare_two_scales(command, tmp_path):
    job = "train --data past.csv --task forecast --target sales --horizon 6"
    printed = command.run(f"sweep --out {tmp_path} --grid season=1,12 -- {job}")
    assert "2 done" in printed and "No job wins" in printed
    forecasts = [mptrain.load(path).predict() for path in tmp_path.glob("job-*")]
    assert sum(np.array_equal(own, mptrain.load("run").predict()) for own in forecasts) == 1


def test_a_model_that_gains_nothing_says_so(command, tmp_path):
    values = np.tile([3, 9, 4, 1], 12) + (np.arange(48) == 1)
    pd.DataFrame({"t": range(48), "y": values}).to_csv(tmp_path / "a.csv", index=False)
    flags = f"--data {tmp_path}/a.csv --task forecast --target y --season 4 --out {tmp_path}/run"
    result = command.json(f"train {flags} --workers 1")
    assert result["val_mase_naive"] == 0 and "no better than seasonal naive" in command.log
    assert re.search(r"naive \d+% \(MASE 0.00\)", for_people(result)["blend"])


def test_a_table_run_offers_the_task_and_its_model_needs_data(command):
    command.run(f"{TRAIN} --drop revenue --net dense:1 --epochs 1")
    offer = "--task forecast --target sales --time month --series store,item --out"
    assert offer in command.log
    command.refuses("predict other", "--data is needed")


def test_a_table_of_single_events_gets_no_offer(command, tmp_path):
    seconds = np.random.default_rng(0).integers(10**7, size=60)
    table = pd.DataFrame({"time": pd.to_datetime(seconds, unit="s"), "y": seconds % 97 / 2})
    table.to_csv(tmp_path / "a.csv", index=False)
    command.run(
        f"train --data {tmp_path}/a.csv --target y --out {tmp_path}/run --net dense:1 --epochs 1"
    )
    assert "dates: 'time'" in command.log and "--task forecast" not in command.log


def test_the_offer_joins_a_year_and_a_month(command, tmp_path):
    table = sales()
    table = table.assign(year=2000 + table.step // 12, month=1 + table.step % 12)
    table.drop(columns=["step", "revenue"]).to_csv(tmp_path / "a.csv", index=False)
    flags = f"--data {tmp_path}/a.csv --target sales --out {tmp_path}/run"
    command.run(f"train {flags} --net dense:1 --epochs 1")
    assert "--time year,month --series store,item --out" in command.log
