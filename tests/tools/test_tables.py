import numpy as np
import pandas
import pytest
from sklearn.metrics import log_loss

from tools.benchmarks import table_summary, tables, trees
from tools.benchmarks.table_cases import Case, write_split
from tools.benchmarks.table_summary import Record

TASK = {"target": "level", "task": "regress", "categorical": []}


def test_a_split_keeps_each_row_once_and_as_it_was_written(tmp_path):
    lines = [f"{n:03},NA" for n in range(50)]
    (tmp_path / "t.csv").write_text("\n".join(["code,region", *lines]))
    parts = write_split(Case("tables17", "t", TASK, tmp_path / "t.csv"), 0, tmp_path)
    train, test = (path.read_text().splitlines()[1:] for path in parts)
    assert len(test) == 10 and sorted(train + test) == lines


def test_the_loss_is_scikit_learns():
    chances = np.random.default_rng(0).dirichlet([1, 1, 1], 30)
    truths = pandas.Series(list("abc") * 10)
    loss = tables.test_loss(chances[:, ::-1], truths, list("cba"))
    assert loss == pytest.approx(log_loss(truths, chances))


def test_trees_get_categories_and_the_parts_of_dates():
    frame = pandas.DataFrame(
        {"shop": [7, 9], "when": ["2024-03-01 14:00:00", "2024-03-02 09:00:00"]}
    )
    features = trees.features_of(frame, ["shop"])
    assert features["shop"].dtype == "category" and list(features["when_hour"]) == [14, 9]


def test_a_dated_table_is_tested_on_its_latest_rows(tmp_path):
    random = np.random.default_rng(0)
    days = pandas.date_range("2020-01-01", periods=400).astype(str)
    frame = pandas.DataFrame({"day": days, "level": random.normal(size=400).cumsum()})
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False)
    _, test = write_split(Case("tables14", "t", TASK, tmp_path / "t.csv"), 0, tmp_path)
    assert sorted(pandas.read_csv(test).day) == list(days[320:])


def test_noise_columns_join_the_same_split_and_a_small_table_is_cut(tmp_path):
    pandas.DataFrame({"level": range(2000)}).to_csv(tmp_path / "t.csv", index=False)
    tests = {}
    for group in ("tables17", "noise", "small"):
        _, test = write_split(Case(group, "t", TASK, tmp_path / "t.csv"), 3, tmp_path)
        tests[group] = pandas.read_csv(test)
    assert tests["noise"].shape == (400, 101) and len(tests["small"]) == 180
    assert tests["noise"].level.equals(tests["tables17"].level)


def test_losses_are_compared_across_runs_and_times_only_within_one(tmp_path):
    peers = {"catboost": 2.0, "lightgbm": 4.0, "linear": 1.0}
    for record in (
        Record("a", "tables14", False, 0, peers, {"catboost": 10.0}),
        Record("a", "tables14", False, 0, {"default": 1.5}, {"default": 1.0}),
        Record("a", "tables14", False, 1, {"default": 99.0}, {"default": 1.0}),
        Record("b", "tables17", True, 0, peers | {"default": 6.0}, {"catboost": 2, "default": 8}),
    ):
        table_summary.append_record(tmp_path / "results", record)
    summaries = table_summary.summaries(table_summary.read_records(tmp_path / "results"))
    rows = {row["measure"]: row for row in summaries["measures"].rows}
    loss = rows["loss over CatBoost's"]
    assert (loss["mean"], loss["worst"], loss["held-out mean"]) == ("1.500", "3.000 (b)", "3.000")
    assert rows["loss over the best peer's"]["mean"] == "3.000"
    time = rows["CPU time over CatBoost's"]
    assert (time["mean"], time["tables"]) == ("4.000", 1)
