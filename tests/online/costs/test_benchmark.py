import json
from pathlib import Path

import pytest

from tools.benchmarks import online, online_bandits


@pytest.mark.slow
def test_both_programs_reach_the_same_loss_in_every_row():
    assert online.main(["bandits", "--lines=1200", "--rounds=1", "--json=report"]) == 0
    rows = json.loads(Path("report").read_text())["bandits"]["rows"]
    assert len(rows) == len(online_bandits.ROWS)
    for row in rows:
        assert float(row["loss of mptrain"]) == pytest.approx(float(row["loss of VW"]), abs=1e-4)
