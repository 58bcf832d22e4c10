"""The file of kept features: shared by runs, killed in a write, damaged, full and bounded."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from mptrain.data import feature_store
from mptrain.data.feature_store import NAME, FeatureStore
from tests.processes import ROOT


def entries(numbers, size=300):
    return {b"%d" % number: np.full(size, number, np.float32) for number in numbers}


def kept(folder, numbers):
    """Which of those numbers it has, each with its right values."""
    found = FeatureStore(folder).read(list(entries(numbers)))
    assert all((values == int(key)).all() for key, values in found.items())
    return sorted(map(int, found))


def test_the_stored_file_of_format_1_is_read(tmp_path):
    shutil.copy(ROOT / "tests/stored/features-1/features-1.sqlite", tmp_path)
    assert kept(tmp_path, range(5)) == [1, 2, 3]


def test_the_least_recently_used_go_when_it_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_store, "MAX_BYTES", 2**20)
    store = FeatureStore(tmp_path)
    for day, numbers in enumerate([range(10), range(10, 20), range(20, 40)]):
        monkeypatch.setattr(feature_store, "_today", lambda day=day: day)
        store.read([b"0"])
        store.write(entries(numbers, 10_000))
    left = kept(tmp_path, range(40))
    assert left[0] == 0 and left[1] >= 10 and left[-20:] == list(range(20, 40))
    assert store.path.stat().st_size <= 2**20


def test_what_is_long_unused_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_store, "_today", lambda: 0)
    FeatureStore(tmp_path).write(entries([1]))
    monkeypatch.setattr(feature_store, "_today", lambda: feature_store.MAX_UNUSED_DAYS + 1)
    FeatureStore(tmp_path).write(entries([2]))
    assert kept(tmp_path, range(3)) == [2]


@pytest.mark.parametrize("seed", range(12))
def test_damage_gives_no_wrong_value_and_heals(tmp_path, seed):
    FeatureStore(tmp_path).write(entries(range(20)))
    random = np.random.default_rng(seed)
    content = bytearray((tmp_path / NAME).read_bytes())
    for place in random.integers(len(content) if seed else 16, size=40):
        content[place] ^= 0xFF
    (tmp_path / NAME).write_bytes(content[: len(content) // 2] if seed == 1 else content)
    assert len(kept(tmp_path, range(20))) < 20
    for _ in range(2):
        FeatureStore(tmp_path).write(entries(range(20)))
    assert kept(tmp_path, range(20)) == list(range(20))


def test_a_file_that_stays_locked_gives_one_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(feature_store, "WAIT_SECONDS", 0)
    store = FeatureStore(tmp_path)
    store.write(entries([1]))
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        store.write(entries([2]))
        assert store.read([b"1"]) == {}
    assert len(caplog.records) == 1 and "features are not kept" in caplog.text
    assert kept(tmp_path, range(3)) == [1]


WRITER = """
import os, pathlib, signal, sys
import numpy as np
from mptrain.data import feature_store

store = feature_store.FeatureStore(pathlib.Path(sys.argv[1]))
first = int(sys.argv[2])
for number in range(first, first + 30):
    store.write({b"%d" % number: np.full(300, number, np.float32)})
    assert store.read([b"%d" % number])
if not first:  # It dies with more written than SQLite holds back in memory.
    feature_store._remove_oldest = lambda database: os.kill(os.getpid(), signal.SIGKILL)
    store.write({b"%d" % number: np.zeros(50_000, np.float32) for number in range(1, 31)})
"""


def test_runs_share_it_and_one_is_killed_in_a_write(tmp_path):
    commands = [[sys.executable, "-c", WRITER, tmp_path, str(first)] for first in (0, 30, 60)]
    writers = [subprocess.Popen(command, cwd=ROOT) for command in commands]
    assert [writer.wait() for writer in writers] == [-signal.SIGKILL, 0, 0]
    assert kept(tmp_path, range(90)) == list(range(90))
