import json
from pathlib import Path

import pytest

from tools.benchmarks import online


@pytest.mark.slow
def test_both_programs_learn_the_same_from_the_click_log():
    assert online.main(["speed", "memory", "--lines=3000", "--rounds=1", "--json=report"]) == 0
    report = json.loads(Path("report").read_text())
    assert len(report["speed"]["rows"]) == 3
    for row in report["speed"]["rows"]:
        assert float(row["loss of mptrain"]) == pytest.approx(float(row["loss of VW"]), abs=1e-4)
    assert [row["lines"] for row in report["memory"]["rows"]] == ["3,000", "30,000"]


@pytest.mark.slow
def test_each_learner_reaches_the_loss_of_vw():
    assert online.main(["learners", "--lines=3000", "--rounds=1", "--json=report"]) == 0
    rows = json.loads(Path("report").read_text())["learners"]["rows"]
    assert len(rows) == 5
    for row in rows:
        # Under --coin, Vowpal Wabbit's loss is not that of the predictions that it prints.
        assert float(row["loss of mptrain"]) == pytest.approx(float(row["loss of VW"]), abs=2e-3)
