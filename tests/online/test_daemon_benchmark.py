import json
from pathlib import Path

import pytest

from tests.processes import linux_only
from tools.benchmarks import daemon

pytestmark = [pytest.mark.slow, linux_only]


def measure(flags):
    assert daemon.main([*flags.split(), "--json", "report"]) == 0
    return json.loads(Path("report").read_text())


def test_the_daemon_is_timed_on_the_answers_of_a_file():
    report = measure("speed latency --lines 5000 --requests 50 --rounds 1")
    assert [row["same as -p"] for row in report["speed"]["rows"]] == [True] * 3
    assert [row["clients"] for row in report["latency"]["rows"]] == [1, 8, 1, 8]


def test_memory_stays_flat_over_millions_of_lines_and_many_connections():
    rows = measure("memory --lines 60000 --copies 40")["memory"]["rows"]
    assert (rows[-1]["lines"], rows[-1]["connections"]) == ("2,400,000", "10,000")
    sizes = [row["MB"] for row in rows]
    assert max(sizes[4:]) < max(sizes[:4]) + 4
