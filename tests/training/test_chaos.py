import signal
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.processes import linux_only, run_python
from tools import chaos, chaos_checks

pytestmark = linux_only


@pytest.mark.slow
@pytest.mark.parametrize("name", chaos.COMMANDS)
def test_a_short_round(name):
    done = run_python("tools/chaos.py", "--only", name, "--kills", 2, "--seed", 1)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"{name}: 2 kills")


def test_it_notices_a_torn_file(tmp_path):
    save_file({"weight": np.ones(9, "f")}, path := tmp_path / "best.safetensors")
    chaos.check_files(tmp_path)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(chaos.Fault, match="unreadable"):
        chaos.check_files(tmp_path)


def test_it_notices_an_orphan(tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nsleep 600 &\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(chaos_checks, "HANG_SECONDS", 0.1)
    with pytest.raises(chaos.Fault, match="orphans"):
        chaos.run_once("train", tmp_path / "out")


def test_it_notices_other_bits_and_a_draft(tmp_path):
    save_file({"weight": np.ones(9, "f")}, path := tmp_path / "best.safetensors")
    unbroken = chaos.outcome(tmp_path)
    (tmp_path / ".best.safetensors.1.tmp").touch()
    with pytest.raises(chaos.Fault, match="left behind"):
        chaos.check_finished("train", tmp_path, unbroken)
    save_file({"weight": np.zeros(9, "f")}, path)
    with pytest.raises(chaos.Fault, match="not that of the unbroken run"):
        chaos.check_finished("train", tmp_path, unbroken)


def test_it_excuses_a_traceback_only_while_python_starts():
    kill = chaos.Kill(signal.SIGINT, "group", in_save=False)
    log = 'Traceback (most recent call last):\n  File "a", line 1, in main\nKeyboardInterrupt\n'
    chaos.check_exit(1, f"Fatal Python error: init_import_site\n{log}", kill)
    with pytest.raises(chaos.Fault, match="a traceback"):
        chaos.check_exit(130, log, kill)
