import numpy as np
import pandas
import pytest
from sklearn.metrics import log_loss

from tools.benchmarks import tables, trees


def test_a_split_keeps_each_row_once_and_as_it_was_written(tmp_path):
    lines = [f"{n:03},NA" for n in range(50)]
    (tmp_path / "t.csv").write_text("\n".join(["code,region", *lines]))
    parts = tables.split(tmp_path / "t.csv", tmp_path, 0)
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
    task = {"target": "level", "task": "regress", "categorical": []}
    latest = tables.latest_rows(tmp_path / "t.csv", task)
    _, test = tables.split(tmp_path / "t.csv", tmp_path, 0, latest)
    assert sorted(pandas.read_csv(test).day) == list(days[320:])
