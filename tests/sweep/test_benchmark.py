import json

import pytest

from tools.benchmarks import sweep


def race(tmp_path, *arguments):
    assert sweep.main([*arguments, "--quick", "--json", str(tmp_path / "out.json")]) == 0
    (row,) = json.loads((tmp_path / "out.json").read_text("utf-8"))["rows"]
    return row


@pytest.mark.slow
def test_the_shell_loop_does_the_same_jobs(tmp_path):
    row = race(tmp_path, "small")
    assert row["jobs"] == 2 and row["mptrain error %"] == row["its error %"]


@pytest.mark.slow
def test_pytorch_learns_as_much(real_data, tmp_path):
    row = race(tmp_path, "fashion", "--data", str(real_data))
    assert abs(row["mptrain error %"] - row["its error %"]) < 1
