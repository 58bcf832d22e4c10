import pandas
import pytest

from tools.benchmarks import reading


def test_the_table_has_the_shape_that_is_reported(tmp_path):
    reading.write_table(tmp_path / "t.csv", 300, 12, 4)
    frame = pandas.read_csv(tmp_path / "t.csv")
    assert frame.shape == (300, 12) and frame["y"].nunique() == 2


@pytest.mark.slow
def test_a_row_has_the_ratio_and_the_memory(capsys):
    assert reading.main(["--shapes", "long", "--scales", "0.0001", "--rounds", "1"]) == 0
    *_, header, _, line = capsys.readouterr().out.splitlines()
    row = dict(zip(header.split(" | "), line.split(" | "), strict=True))
    assert row["columns"] == "12" and float(row["ratio"]) > 0 and float(row["mptrain MB"]) > 10


def test_a_commands_memory_is_its_own():
    held = b"x" * 200_000_000
    assert reading.measure("-c", "pass").megabytes < 100 < len(held) / 1e6
    assert 100 < reading.measure("-c", "b'x' * 100_000_000").megabytes < 200
