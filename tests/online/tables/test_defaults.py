"""What the defaults make of logs as they come."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from mptrain.cli.main import main
from mptrain.online.model.storage import stored_schema
from mptrain.online.tables import sample, shuffling
from tests.online.support import learned, refusal, vw
from tests.online.tables.logs import (
    LONG,
    columns_of,
    learn,
    log,
    log_loss,
    predict,
    regret,
    run,
    save,
)

HONEST = {"site", "user_id", "visits"}


def test_a_long_log_comes_close_to_the_true_probabilities():
    learn(save(log(LONG), "log.parquet"))
    assert regret() < 0.003


def test_the_measures_are_those_of_the_progressive_predictions():
    rows = log()
    result = learn(save(rows), "-p answers")
    chances = np.loadtxt("answers")
    assert result["auc"] == pytest.approx(roc_auc_score(rows["click"], chances), abs=1e-3)
    assert result["loss"] == pytest.approx(log_loss(chances, rows["click"]), abs=1e-4)
    assert result["mean_predicted"] == pytest.approx(chances.mean(), abs=1e-3)


@pytest.mark.parametrize(
    "labels", [(-1, 1), (False, True), ("no", "yes"), ("view", "purchase"), (0.0, 1.0)]
)
@pytest.mark.parametrize("name", ["other.csv", "other.parquet"])
def test_any_two_labels_are_learned_alike(labels, name):
    rows = log(500)
    learn(save(rows), model="plain")
    learn(save(rows.assign(click=np.array(labels)[rows["click"]]), name))
    assert learned("model")[1] == learned("plain")[1]


def test_a_class_is_positive_beside_its_denial_even_if_it_is_the_commoner():
    rows = log(500, level=2)
    learn(save(rows.assign(click=np.where(rows["click"], "clicked", "not_clicked"))))
    assert predict("log.csv").mean() > 0.7


@pytest.mark.parametrize("order", ["drawn", "rising", "constant"])
def test_dates_of_any_form_and_order_are_stored_from_a_long_table(monkeypatch, order):
    monkeypatch.setattr(sample, "HEAD", sample.HEAD._replace(most_rows=1024))
    days = np.random.default_rng(0).integers(1 if order == "constant" else 900, size=3000)
    days = np.sort(days) if order == "rising" else days
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    forms = {"born": "%Y-%m-%d", "seen": "%Y-%m-%d %H:30", "day": "%Y%m%d", "paid": "%b %d, %Y"}
    columns = {name: dates.strftime(form) for name, form in forms.items()}
    columns["created"] = 1_600_041_600 + 86_400 * days
    learn(save(log().assign(**columns)))
    stored = [columns_of()[name] for name in columns]
    assert {(own.kind, bool(own.scale)) for own in stored} == {("date", order == "drawn")}


def test_positive_chooses_the_class():
    learn(save(log(500)))
    ones = predict("log.csv")
    learn("log.csv", "--positive 0")
    assert predict("log.csv") == pytest.approx(1 - ones, abs=1e-5)


@pytest.mark.parametrize("flags", ["", "-q site,user"])
def test_categories_are_learned_as_vowpal_wabbit_learns_them(flags):
    rows = log(800).drop(columns="visits").rename(columns={"user_id": "user"})
    rows["user"] = "u" + rows["user"].astype(str)
    run(f"-d {save(rows)} --target click --sgd -l 0.3 -b 22 -p answers -f model {flags}")
    initial = stored_schema("model").offset
    lines = (
        f"{2 * click - 1} 1 {initial} |s {site.replace(' ', '')}:0.5 |u {user}\n"
        for site, user, click in rows.itertuples(index=False)
    )
    Path("lines").write_text("".join(lines))
    own = "--loss_function logistic --link logistic --sgd -l 0.3 -b 24 --quiet"
    expected = np.array(vw(f"-d lines {own} {flags and '-q su'}").split(), float)
    assert np.loadtxt("answers") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "cross",
    ["-q 'ad slot,ad size'", "-q ::", "-q 'AD_slot,:'", "--lrq 'ad slot,ad size,2' --passes 5"],
)
def test_columns_are_crossed_by_their_full_names(cross):
    one, other = np.random.default_rng(0).integers(2, size=(2, 2000))
    rows = pd.DataFrame({"ad slot": one, "ad size": other, "click": one ^ other})
    assert learn(save(rows))["auc"] < 0.6
    assert learn("log.csv", cross)["auc"] > 0.95
    assert ((predict("log.csv") > 0.5) == rows["click"]).all()


def test_runs_of_words_can_be_features():
    random = np.random.default_rng(0)
    clicks = random.integers(2, size=1000)
    titles = [
        f"{('dog bites man', 'man bites dog')[own]} on day {n}" for n, own in enumerate(clicks)
    ]
    assert learn(save(pd.DataFrame({"title": titles, "click": clicks})))["auc"] < 0.6
    assert learn("log.csv", "--ngram 2")["auc"] > 0.95


def test_numbers_may_be_negative_missing_wild_and_bent():
    random = np.random.default_rng(0)
    balance = random.standard_cauchy(8000) * 1e4
    balance[random.random(8000) < 0.1] = np.nan
    chances = np.select([np.isnan(balance), abs(balance) > 1e4], [0.9, 0.6], 0.1)
    rows = pd.DataFrame({"balance": balance, "click": random.random(8000) < chances})
    learn(save(rows))
    assert log_loss(predict("log.csv"), rows["click"]) < log_loss(chances, rows["click"]) + 0.04


def test_whole_numbers_that_name_things_are_hashed():
    learn(save(log(8000).rename(columns={"user_id": "u"})))
    assert regret(lambda rows: rows.rename(columns={"user_id": "u"})) < 0.03


def test_counts_that_peak_beside_their_lowest_are_no_identifiers():
    rows = log(6000)
    rows["n"] = np.random.default_rng(0).negative_binomial(1.3, 0.12, len(rows))
    learn(save(rows))
    assert columns_of()["n"].kind == "number"


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_keys_that_look_like_numbers_stay_apart(name):
    rows = log(1000)
    rows["u"] = np.uint64(2**63) + (rows["user_id"] // 7).astype(np.uint64)
    rows["hash"] = np.array(["68e91456", "12345678", "00000012"])[rows["visits"] % 3]
    rows.loc[5, "visits"] = 2**63 - 1
    learn(save(rows, name))
    columns = columns_of()
    assert columns["u"].many and columns["u"].kind == columns["hash"].kind == "category"
    assert columns["visits"].kind == "number"


def test_lists_are_learned_by_their_items():
    def tagged(rows):
        random = np.random.default_rng(len(rows))
        tags = [list(random.integers(100, 140, random.integers(1, 6))) for _ in range(len(rows))]
        places = [f"t{n % 50}, c{n % 7}" for n in rows["visits"]]
        return rows.assign(tags=tags, place=places, click=[int(min(own) < 105) for own in tags])

    learn(save(tagged(log(2000)), "log.parquet"))
    assert columns_of()["place"].kind == "category"
    new = tagged(log(500, 2))
    assert roc_auc_score(new["click"], predict(save(new, "new.parquet"))) > 0.95


@pytest.mark.parametrize(
    ("name", "layout"),
    [("hour", "%y%m%d%H"), ("time", "%Y%m%d%H"), ("dt", "%Y%m%d%H%M%S"), ("day", "%Y%m%d")],
)
def test_digits_are_learned_as_the_dates_that_they_spell(name, layout):
    rows = log(600)
    stamps = pd.date_range("2015-12-20", periods=600, freq="199min").strftime(layout)
    learn(save(rows.assign(**{name: pd.to_datetime(stamps, format=layout)})), model="plain")
    learn(save(rows.assign(**{name: stamps.astype(int)}), "digits.parquet"))
    assert learned("model")[1] == learned("plain")[1]
    digits = predict(save(rows.assign(**{name: stamps}), "digits.csv"))
    assert (digits == predict("log.csv", model="plain")).all()


@pytest.mark.parametrize("length", [3000, LONG])
def test_counters_and_giveaways_are_left_out(length):
    rows = log(length)
    rows["n"] = np.arange(length) + 500
    rows["request_id"] = np.random.default_rng(0).permutation(length) * 9973
    rows["outcome"] = np.where(rows["click"], "clicked", "seen")
    rows["dwell"] = np.where(rows["click"], rows["visits"] / 8, np.nan)
    learn(save(rows, "log.parquet"))
    assert set(columns_of()) == HONEST


def test_rare_clicks_keep_their_rate_and_show_their_giveaway():
    rows = log(LONG, level=-8)
    rows.loc[:60_000, "click"] = 0
    rows["day"] = np.where(rows.index <= 60_000, "Monday", "Tuesday")
    rows["click_time"] = np.where(rows["click"], 1.7e9 + rows.index, np.nan)
    result = learn(save(rows), model="csv")
    learn(save(rows, "log.parquet"))
    assert learned("model")[1] == learned("csv")[1]
    assert set(columns_of()) == {*HONEST, "day"}
    assert 0.6 < result["mean_predicted"] / result["mean_observed"] < 1.6


def test_a_timestamp_gives_the_hour_and_no_trend():
    def timed(rows, first):
        seconds = first + np.arange(len(rows)) * 100
        is_night = seconds % 86_400 < 6 * 3600
        return rows.assign(ts=seconds, click=rows["click"] * ~is_night), is_night

    learn(save(timed(log(8000), 1_700_000_000)[0]))
    assert columns_of()["ts"].kind == "date" and not columns_of()["ts"].scale
    new, is_night = timed(log(3000, 2), 1_700_800_000)
    chances = predict(save(new, "new.csv"))
    assert chances[is_night].mean() < 0.06
    assert chances[~is_night].mean() == pytest.approx(new["click"][~is_night].mean(), abs=0.04)


@pytest.mark.parametrize("length", [3000, pytest.param(LONG, marks=pytest.mark.slow)])
def test_a_log_that_is_sorted_by_its_label_is_shuffled(length, monkeypatch, capsys):
    rows = log(length)
    ordinary = learn(save(rows, "log.parquet"))
    least = regret()
    rows = rows.sort_values("click", kind="stable", ignore_index=True)
    rows["record"] = np.random.default_rng(0).integers(1, 900, length).cumsum()
    result = learn(save(rows, "log.parquet"))
    assert set(columns_of()) == HONEST and result["examples"] == length
    assert result["loss"] == pytest.approx(ordinary["loss"], abs=0.01)
    assert regret() < least + 0.01
    monkeypatch.setattr(shuffling, "RUN_WORDS", 2**16)
    learn(save(rows), "--workers 3", "pieces")
    assert learned("pieces")[1] == learned("model")[1]
    run("-d log.parquet -i pieces -f model")
    assert regret() < least + 0.01
    line = refusal("log.parquet --target click -b 16 -f model -p answers --quiet", capsys)
    assert "--shuffle, without -p" in line


def test_shuffle_mends_runs_that_come_late():
    rows = log(LONG)
    learn(save(pd.concat([rows[:70_000], rows[70_000:].sort_values("click")])), "--shuffle")
    assert regret() < 0.003


def test_a_column_whose_type_changes_late_is_still_learned(caplog):
    rows = log(LONG).astype({"visits": str, "user_id": str})
    rows.loc[140_000::2, ["visits", "click"]] = "bot", 0
    rows.loc[140_001::10, "user_id"] = "guest"
    learn(save(rows))
    assert "row 140001: in 'visits', 'bot'" in caplog.text and "5,000 in all" in caplog.text
    assert predict(save(rows[140_000:140_400:2], "new.csv")).mean() < 0.03
    assert main(["predict", "model", "--data", "new.csv", "--out", "out.csv"]) == 0
    assert pd.read_csv("out.csv").iloc[:, -1].to_numpy() == pytest.approx(
        predict("new.csv"), abs=1e-4
    )


@pytest.mark.slow
def test_several_classes_include_one_that_comes_late():
    rows = log(LONG)
    rows["click"] = np.array(["buy", "cart", "view"])[rows["site"].str[5:].astype(int) % 3]
    rows.loc[145_000::5, ["site", "click"]] = "help", "return"
    learn(save(rows, "log.parquet"))
    classes = stored_schema("model").classes
    assert classes == ("buy", "cart", "return", "view")
    run(f"-d {save(rows[-50:])} -i model -t -p answers")
    answers = [shlex.split(line) for line in Path("answers").read_text().splitlines()]
    chances = np.array([[float(own.split(":")[1]) for own in line] for line in answers])
    assert (np.array(classes)[chances.argmax(1)] == rows["click"][-50:]).mean() > 0.9


def test_a_numeric_target_is_a_regression_without_its_codes():
    rows = log()
    amounts = 5000 + 100 * np.log(rows["visits"]) + np.random.default_rng(0).normal(0, 20, 3000)
    learn(save(rows.assign(click=amounts.round(1).mask(rows.index % 50 == 0, -999))))
    assert np.sqrt(np.mean((predict(save(rows.drop(columns="click"))) - amounts) ** 2)) < 45


def test_task_tells_classes_from_numbers():
    rows = log(600)
    learn(save(rows), "--task regress")
    assert not stored_schema("model").classes
    learn(save(rows.assign(click=rows["visits"] % 30)), "--task classify")
    assert len(stored_schema("model").classes) == 30


def test_weights_count_rows():
    rows = log()
    result = learn(save(rows.assign(w=np.where(rows["click"], 1, 3))), "--weight w")
    share = rows["click"].sum() / (3 * len(rows) - 2 * rows["click"].sum())
    assert result["mean_observed"] == pytest.approx(share, abs=1e-3)
    assert predict("log.csv").mean() < 0.7 * rows["click"].mean()
    assert set(columns_of()) == HONEST
