import json
from pathlib import Path

import pytest

from tools.benchmarks import online, online_tables

pytestmark = pytest.mark.slow


def test_both_programs_learn_the_same_rows():
    assert online.main(["tables", "--lines=3000", "--rounds=1", "--json=report"]) == 0
    from_csv, from_parquet = json.loads(Path("report").read_text())["tables"]["rows"]
    assert from_csv["loss of mptrain"] == from_parquet["loss of mptrain"]
    assert float(from_csv["loss of mptrain"]) == pytest.approx(
        float(from_csv["loss of VW"]), abs=0.03
    )


def test_the_defaults_are_no_worse_than_a_careful_conversion(real_data, monkeypatch):
    monkeypatch.setattr(online_tables, "RATES", [online_tables.VW_DEFAULT_RATE])
    tasks = online_tables.binary_tasks(real_data)
    chosen = [task for task in tasks if task[0] in ("adult", "lectures")]
    assert len(chosen) == 2
    for _, rows, categorical in chosen:
        ours, theirs, _ = online_tables.split_losses(Path.cwd(), rows, categorical, seed=1)
        assert ours <= theirs
