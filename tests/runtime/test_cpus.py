import pytest

from mptrain.errors import InputError
from mptrain.runtime import cpus
from tests.processes import linux_only, run_python

VERSION_1 = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "6400000 100000"}, 8),
        (VERSION_1 | {"cpu/cpu.cfs_quota_us": "50000"}, 1),
        (VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1"}, 8),
    ],
)
def test_cores_are_the_smaller_of_affinity_and_quota(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cpus, "CGROUP", tmp_path)
    monkeypatch.setattr(cpus, "allowed_cpus", lambda: list(range(8)))
    assert cpus.usable_cores() == cores


@linux_only
def test_a_pinned_process_counts_one_core():
    pin = f"import os; os.sched_setaffinity(0, [{cpus.allowed_cpus()[0]}])"
    count = "from mptrain.runtime.cpus import usable_cores; print(usable_cores())"
    assert run_python("-c", f"{pin}; {count}").stdout == "1\n"


def test_memory_is_within_the_containers_limit(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1000000\n")
    monkeypatch.setattr(cpus, "CGROUP", tmp_path)
    assert cpus.usable_memory() == 1_000_000


@linux_only
def test_lists_of_cpus(monkeypatch):
    monkeypatch.setattr(cpus, "allowed_cpus", lambda: list(range(8)))
    assert cpus.parse_cpus("0, 2-4,7") == [0, 2, 3, 4, 7]
    for text in ("", "a", "3-1", "1-2-3", "-1", "8", "0-99999999999"):
        with pytest.raises(InputError, match="--cpus"):
            cpus.parse_cpus(text)
