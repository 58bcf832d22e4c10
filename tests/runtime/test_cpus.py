import pytest

from mptrain.errors import InputError
from mptrain.runtime import cgroups, cpus
from tests.processes import linux_only, run_python

JOB = "system.slice/job_7"
VERSION_1 = f"5:memory:/{JOB}/step\n3:cpu,cpuacct:/{JOB}/step\n0::/"
VERSION_2 = f"0::/{JOB}/step"
PERIOD = {f"cpu/{JOB}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "MOUNT", str(tmp_path))
    monkeypatch.setattr(cgroups, "MEMBERSHIP", str(tmp_path / "membership"))
    return write


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        (VERSION_2, {f"{JOB}/cpu.max": "200000 100000", f"{JOB}/step/cpu.max": "4 1"}, 2),
        (VERSION_2, {f"{JOB}/cpu.max": "max 100000", f"{JOB}/step/cpu.max": "4 1"}, 4),
        (VERSION_2, {"system.slice/job_8/cpu.max": "100000 100000"}, 8),
        (VERSION_1, PERIOD | {f"cpu/{JOB}/cpu.cfs_quota_us": "50000"}, 1),
        (VERSION_1, PERIOD | {f"cpu/{JOB}/cpu.cfs_quota_us": "-1"}, 8),
        # A container that sees the host's path, with its own group mounted as the root.
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
    ],
)
def test_cores_are_the_least_of_affinity_and_quotas(membership, files, cores, tree, monkeypatch):
    tree(membership, files)
    monkeypatch.setattr(cpus, "allowed_cpus", lambda: list(range(8)))
    assert cpus.usable_cores() == cores


@linux_only
def test_a_pinned_process_counts_one_core():
    pin = f"import os; os.sched_setaffinity(0, [{cpus.allowed_cpus()[0]}])"
    count = "from mptrain.runtime.cpus import usable_cores; print(usable_cores())"
    assert run_python("-c", f"{pin}; {count}").stdout == "1\n"


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        ("0::/", {"memory.max": "1000000"}, 1_000_000),
        ("0::/", {"memory.max": "max", "memory.high": "7000", "memory.current": "1000"}, 6000),
        ("0::/", {"memory.max": "5000", "memory.high": "7000"}, 5000),
        ("0::/", {"memory.max": "1000", "memory.current": "1200"}, 0),
        (
            VERSION_2,
            {
                f"{JOB}/memory.max": "9000",
                f"{JOB}/memory.current": "8000",
                f"{JOB}/memory.stat": "file 700\nshmem 400\nactive_file 100\ninactive_file 200",
                f"{JOB}/step/memory.max": "5000",
                f"{JOB}/step/memory.current": "1000",
            },
            1300,
        ),
        (
            VERSION_1,
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                f"memory/{JOB}/memory.limit_in_bytes": "9000",
                f"memory/{JOB}/memory.usage_in_bytes": "4000",
                f"memory/{JOB}/memory.stat": "inactive_file 1\ntotal_inactive_file 500",
            },
            5500,
        ),
    ],
)
def test_memory_is_what_the_tightest_group_has_left(membership, files, free, tree):
    tree(membership, files)
    assert cpus.usable_memory() == free


@linux_only
def test_lists_of_cpus(monkeypatch):
    monkeypatch.setattr(cpus, "allowed_cpus", lambda: list(range(8)))
    assert cpus.parse_cpus("0, 2-4,7") == [0, 2, 3, 4, 7]
    for text in ("", "a", "3-1", "1-2-3", "-1", "8", "0-99999999999"):
        with pytest.raises(InputError, match="--cpus"):
            cpus.parse_cpus(text)


@pytest.mark.parametrize(
    ("allowed", "workers", "caches"),
    [(range(16), 8, 2), (range(4), 4, 1), ([0, 1, 8, 9], 2, 1), ([0, 8], 2, 1), ([5], 1, 1)],
)
def test_the_default_is_a_worker_for_each_physical_core(
    tree, tmp_path, monkeypatch, allowed, workers, caches
):
    """The machine has eight cores of two threads, and a cache for each four cores."""
    files = {}
    for cpu in range(16):
        files[f"cpu{cpu}/topology/thread_siblings_list"] = f"{cpu % 8},{cpu % 8 + 8}"
        files[f"cpu{cpu}/cache/index3/shared_cpu_list"] = ["0-3,8-11", "4-7,12-15"][cpu % 8 // 4]
    tree("0::/", files)
    monkeypatch.setattr(cpus, "TOPOLOGY", str(tmp_path))
    monkeypatch.setattr(cpus, "allowed_cpus", lambda: list(allowed))
    assert (cpus.default_workers(), cpus.last_level_caches()) == (workers, caches)
